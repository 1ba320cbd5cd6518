import json
import subprocess

import pytest

from tests.mcp_gateway.test_http import post_mcp

NOTIFICATION = {"jsonrpc": "2.0", "method": "notifications/initialized"}


def build_request(request_id, method, **params):
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


CLIENT_INFO = {"name": "test", "version": "1"}
INITIALIZE = build_request(0, "initialize", protocolVersion="2025-03-26", capabilities={}, clientInfo=CLIENT_INFO)
BATCH = [
    NOTIFICATION,
    build_request(1, "tools/list"),
    build_request("two", "tools/call", name="list_workspaces_kandev"),
    build_request(3, "no/such/method"),
    INITIALIZE,
    "not a message",
]


def assert_batch_responses(responses):
    responses_by_id = {response["id"]: response for response in responses}
    assert len(responses) == 5 and responses_by_id[1]["result"]["tools"]
    assert "Default" in responses_by_id["two"]["result"]["content"][0]["text"]
    assert [responses_by_id[request_id]["error"]["code"] for request_id in (3, 0, None)] == [-32601, -32600, -32600]


def test_http_serves_a_batch_only_in_the_revision_that_has_batches(shared_server):
    for headers in ({}, {"MCP-Protocol-Version": "2025-03-26"}):
        status, responses = post_mcp(shared_server, body=BATCH, **headers)
        assert status == 200
        assert_batch_responses(responses)
    for body, headers, expected_status in [
        ([NOTIFICATION], {}, 202),
        ([], {}, 400),
        ([NOTIFICATION] * 101, {}, 400),
        (BATCH, {"MCP-Protocol-Version": "2025-06-18"}, 400),
        (BATCH, {"Authorization": "Bearer wrong"}, 401),
        (BATCH, {"Accept": "text/plain"}, 406),
    ]:
        assert post_mcp(shared_server, body=body, **headers)[0] == expected_status


@pytest.mark.slow
def test_stdio_answers_a_batch_with_one_array(shared_server):
    command, pipe = shared_server.build_forked_command("run_mcp", "--mode", "external"), subprocess.PIPE
    with subprocess.Popen(command, env=shared_server.environment, stdin=pipe, stdout=pipe, text=True) as process:

        def exchange_message(message):
            print(json.dumps(message), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        assert exchange_message(INITIALIZE)["result"]["protocolVersion"] == "2025-03-26"
        assert_batch_responses(exchange_message(BATCH))
        assert exchange_message([])["error"]["code"] == -32600
        assert exchange_message(build_request(1, "ping"))["result"] == {}
    assert process.returncode == 0
