"""The HTTP transport, tested with the SDK's client against a real server."""

import asyncio
import json
import subprocess

import pytest
from mcp.shared.exceptions import MCPError
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import Request

from mcp_gateway.transports import fast_path
from mcp_gateway.transports.http import McpEndpoint
from tests.factories import DONE, WORK
from tests.mcp_gateway.clients import PROTOCOL_ERAS, connect_http, get_session_token, start_recorded_agent
from tests.support.server import Server

LIST_REQUEST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
ACCEPT_HEADERS = {"Accept": "application/json, text/event-stream"}


def post_mcp(server, query="", body=LIST_REQUEST, **headers):
    return server.request("POST", f"/mcp{query}", body, {**ACCEPT_HEADERS, **headers})


@pytest.fixture
def active_turn(shared_server, tmp_path):
    """A task whose running turn must signal, its session token, and the file whose creation ends the turn."""
    end_turn_file = tmp_path / "go"
    task, server_config = start_recorded_agent(
        shared_server, shared_server.create_workflow(WORK, DONE), ["wait", str(end_turn_file)]
    )
    yield task, get_session_token(server_config), end_turn_file
    end_turn_file.touch()


@pytest.mark.parametrize("era", PROTOCOL_ERAS)
def test_a_task_session_discovers_step_complete_without_vendor_metadata(shared_server, active_turn, era):
    task, token, end_turn_file = active_turn
    with connect_http(shared_server, token, era=era) as agent:
        tool = agent.list_tools()["step_complete_kandev"].model_dump(by_alias=True, exclude_none=True)
        assert tool.keys() == {"name", "description", "inputSchema", "annotations"} and "alwaysLoad" not in str(tool)
        assert list(tool["inputSchema"]["properties"]) == ["summary", "handoff", "blockers"]
        assert tool["inputSchema"]["required"] == ["summary"]
        assert "summary: Field required" in agent.call_tool("step_complete")["error"]
        assert agent.call_tool("step_complete", summary="Done.")["accepted"]
    end_turn_file.touch()
    shared_server.wait_for_state(task, "COMPLETED")


def test_an_office_session_neither_lists_nor_calls_step_complete(shared_server):
    _, server_config = start_recorded_agent(
        shared_server, shared_server.create_workflow(WORK, DONE, style="office"), ["stream", 600, 0.1]
    )
    with connect_http(shared_server, get_session_token(server_config)) as agent:
        assert "step_complete_kandev" not in agent.list_tools() and "get_task_plan_kandev" in agent.list_tools()
        assert (
            "no tool step_complete_kandev in office mode" in agent.call_tool("step_complete", summary="Done.")["error"]
        )
        shared_server.call_api("POST", f"/tasks/{agent.call_tool('list_related_tasks')['task']['id']}/stop")


@pytest.mark.parametrize("era", PROTOCOL_ERAS)
def test_a_user_token_selects_external_mode_unless_config_is_requested(shared_server, era):
    with (
        connect_http(shared_server, era=era) as external,
        connect_http(shared_server, query="?mode=config", era=era) as config,
    ):
        assert "create_task_kandev" in external.list_tools() and "create_task_kandev" not in config.list_tools()
        assert shared_server.workspace in [row["id"] for row in config.call_tool("list_workspaces")["workspaces"]]


def test_requesting_a_mode_that_the_token_does_not_allow_returns_400(shared_server, active_turn):
    status, content = post_mcp(shared_server, "?mode=task")
    assert status == 400 and "external or config" in content["error"]
    status, content = post_mcp(shared_server, "?mode=config", Authorization=f"Bearer {active_turn[1]}")
    assert status == 400 and "allows task mode" in content["error"]


def test_a_session_token_is_revoked_when_its_session_ends(shared_server, active_turn):
    task, token, _ = active_turn
    assert post_mcp(shared_server, Authorization=f"Bearer {token}")[0] == 200
    shared_server.call_api("POST", f"/tasks/{task}/stop")
    assert post_mcp(shared_server, Authorization=f"Bearer {token}")[0] == 401


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer kdu_wrong", "Bearer kds_wrong", "Basic YTpi", "Bearer é"])
def test_a_missing_or_invalid_token_returns_401_with_a_json_error(shared_server, header):
    status, content = post_mcp(shared_server, Authorization=header)
    assert status == 401 and "`manage.py token`" in content["error"]


def test_oauth_discovery_endpoints_return_404(shared_server):
    for name in ("oauth-protected-resource/mcp", "oauth-protected-resource", "oauth-authorization-server"):
        assert shared_server.request("GET", f"/.well-known/{name}")[0] == 404
    assert shared_server.request("POST", "/register", {})[0] == 404


def test_no_list_change_is_advertised_and_no_stream_is_offered(shared_server):
    with connect_http(shared_server) as agent:
        assert not agent.client.server_capabilities.tools.list_changed
    assert shared_server.request("GET", "/mcp", headers=ACCEPT_HEADERS)[0] == 405


def test_only_loopback_hosts_and_origins_are_served(shared_server):
    assert post_mcp(shared_server, Host="localhost:1234", Origin="http://127.0.0.1:6274")[0] == 200
    assert post_mcp(shared_server, Host="other.example")[0] == 421
    assert post_mcp(shared_server, Origin="https://other.example")[0] == 403


def test_the_public_address_is_an_allowed_host_and_origin(settings):
    settings.KANDEV_URL = "https://kandev.example"

    def get_rejection(host, origin):
        request = Request({"type": "http", "headers": [(b"host", host), (b"origin", origin)]})
        return asyncio.run(McpEndpoint().security.validate_request(request))

    assert not get_rejection(b"kandev.example", b"https://kandev.example")
    assert get_rejection(b"kandev.example", b"http://kandev.example") and get_rejection(b"kandev.example.org", b"")


def test_a_malformed_or_oversized_request_is_rejected(shared_server):
    assert post_mcp(shared_server, body=b"{")[0] == 400
    assert post_mcp(shared_server, body=b"", **{"Content-Length": str(9 * 2**20)})[0] == 413
    status, content = post_mcp(shared_server, body={**LIST_REQUEST, "params": {"junk": [0] * 300_000}})
    assert status == 413 and "200,000 values" in content["error"]
    assert post_mcp(shared_server, **{"Content-Type": "text/plain"})[0] in (400, 415)


def test_a_tool_call_without_tools_list_counts_as_tool_access(shared_server):
    workflow = shared_server.create_workflow(WORK, DONE)
    task, _ = start_recorded_agent(
        shared_server, workflow, ["call", "list_related_tasks_kandev", {}], flags=["--no-catalog"]
    )
    shared_server.wait_for_reason(task, "signal")
    assert [run["cause"] for run in shared_server.list_history(task, "runs")] == ["entry"]


@pytest.mark.slow
def test_after_its_connection_drops_a_client_lists_and_calls_step_complete_without_another_message(tmp_path):
    """The runner is a separate process, so that the agent and its token outlive the server."""
    with Server(tmp_path, ["--no-agents"]) as server:
        environment = {**server.environment, "KANDEV_URL": server.url}
        with subprocess.Popen(server.build_forked_command("run_agents"), env=environment) as runner:
            try:
                task, server_config = start_recorded_agent(
                    server, server.create_workflow(WORK, DONE), ["wait", str(tmp_path / "go")]
                )
                legacy, modern = (
                    connect_http(server, get_session_token(server_config), era=era) for era in PROTOCOL_ERAS
                )
                with legacy as legacy_client, modern as modern_client:
                    initial_tools = legacy_client.list_tools()
                    server.kill()
                    with pytest.raises(MCPError):
                        modern_client.call_tool("step_complete", summary="Lost.")
                    server.start()
                    assert (
                        legacy_client.list_tools() == initial_tools
                        and modern_client.list_tools().keys() == initial_tools.keys()
                    )
                    assert modern_client.call_tool("step_complete", summary="Done.")["accepted"]
                    assert legacy_client.call_tool("step_complete", summary="Done.")["reason"] == "already_signaled"
                (tmp_path / "go").touch()
                assert server.wait_for_state(task, "COMPLETED")["summary"] == "Done."
                assert len(server.list_messages(task, "prompt")) == 1
            finally:
                runner.terminate()


@pytest.mark.parametrize("protocol_version", HANDSHAKE_PROTOCOL_VERSIONS)
def test_the_fast_path_and_the_sdk_return_identical_responses(shared_server, protocol_version):
    """Padding a request beyond `MAX_BODY_BYTES` routes it to the SDK."""
    call_request = {**LIST_REQUEST, "method": "tools/call"}
    params = [
        {"name": "list_repositories_kandev", "arguments": {"workspace_id": "none"}, "_meta": {"progressToken": 1}},
        {"name": "list_workspaces_kandev"},
        {"name": "list_workspaces_kandev", "arguments": None},
        {"name": "list_workspaces_kandev", "arguments": []},
        {"name": "unknown"},
        {"name": 1},
        {},
    ]
    edge_cases = [{"id": value} for value in ("é", 0, -1, 2**70, 1.5, True, None)] + [
        {"params": None},
        {"jsonrpc": "1.0"},
    ]
    for message in (
        LIST_REQUEST,
        *({**call_request, "params": value} for value in params),
        *({**LIST_REQUEST, **overrides} for overrides in edge_cases),
    ):
        body, headers = json.dumps(message).encode(), {"MCP-Protocol-Version": protocol_version}
        padded = body + b" " * fast_path.MAX_BODY_BYTES
        assert post_mcp(shared_server, body=body, **headers) == post_mcp(shared_server, body=padded, **headers), message
