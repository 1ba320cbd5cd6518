"""The event stream, and other API behaviour that needs a real server."""

import http.client
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import psutil
import pytest

from tasks.queries import events
from tests.api.client import Api
from tests.factories import DONE, WORK, TaskFactory, create_workflow
from tests.support.server import SIGNAL, wait_until


def parse_blocks(lines):
    """Yield each block of a stream as a dict of its fields."""
    block = {}
    for line in lines:
        name, _, value = line.decode().rstrip("\n").partition(": ")
        if name:
            block[name] = value
        else:
            yield block
            block = {}


@contextmanager
def open_stream(server, query="", token=None, **headers):
    """Yield the id that the stream starts from, and an iterator of its events."""
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)) as connection:
        headers["Authorization"] = f"Bearer {token or server.token}"
        connection.request("GET", f"/api/v1/events{query}", headers=headers)
        response = connection.getresponse()
        assert (response.status, response.getheader("Content-Type")) == (200, "text/event-stream")
        blocks = parse_blocks(response)
        yield int(next(blocks)["id"]), (json.loads(block["data"]) for block in blocks if "data" in block)


def list_client_ports(process):
    return {socket.raddr.port for socket in process.net_connections() if socket.raddr}


def create_isolated_workflow(server):
    return server.create_workflow({}, workspace_id=server.call_api("POST", "/workspaces", {"name": "Own"})["id"])


def test_a_reconnecting_client_misses_no_event_during_concurrent_writes(shared_server):
    workflow, other_workflow = create_isolated_workflow(shared_server), create_isolated_workflow(shared_server)
    query, received_events = f"?workspace_id={workflow['workspace_id']}", []
    with open_stream(shared_server, query) as (last_id, _):
        pass
    with ThreadPoolExecutor(4) as pool:
        created_ids = pool.map(shared_server.create_task, [workflow, other_workflow] * 20)
        while len(received_events) < 20:
            with open_stream(shared_server, query, **{"Last-Event-ID": str(last_id)}) as (_, stream):
                received_events += [next(stream), next(stream)]
            last_id = received_events[-1]["id"]
    assert sorted(event["task_id"] for event in received_events) == sorted(list(created_ids)[::2])
    assert [event["id"] for event in received_events] == sorted(event["id"] for event in received_events)


def test_a_live_stream_delivers_more_than_one_batch(shared_server):
    workflow = create_isolated_workflow(shared_server)
    with open_stream(shared_server, f"?workspace_id={workflow['workspace_id']}") as (_, stream):
        task_bodies = [{"workflow_id": workflow["id"], "title": "T"}] * (events.BATCH_SIZE + 1)
        created_ids = [
            task["id"] for task in shared_server.call_api("POST", "/tasks/bulk", {"tasks": task_bodies})["tasks"]
        ]
        assert [next(stream)["task_id"] for _ in created_ids] == created_ids


def test_a_stream_ends_when_its_token_is_revoked(shared_server):
    token, workflow = shared_server.call_api("POST", "/tokens", {}), create_isolated_workflow(shared_server)
    with open_stream(shared_server, f"?workspace_id={workflow['workspace_id']}", token["token"]) as (_, stream):
        shared_server.call_api("DELETE", f"/tokens/{token['id']}")
        shared_server.create_task(workflow)
        assert list(stream) == []


@pytest.mark.slow
def test_a_shutdown_ends_open_streams_cleanly(server):
    with open_stream(server) as (_, stream):
        server.stop()
        assert list(stream) == []
    assert server.process.returncode == 0
    assert "ERROR" not in server.read_log()


def test_open_streams_hold_no_threads_and_closed_ones_no_sockets(shared_server):
    process = psutil.Process(shared_server.process.pid)
    initial_thread_count = process.num_threads()
    streams = [open_stream(shared_server) for _ in range(40)]
    for stream in streams:
        stream.__enter__()
    ports = list_client_ports(process)
    assert process.num_threads() < initial_thread_count + 20
    assert shared_server.call_api("GET", "/workspaces")["total"]
    for stream in streams:
        stream.__exit__(None, None, None)
    wait_until(lambda: len(ports - list_client_ports(process)) >= 40)


def test_the_stream_and_the_routes_return_errors_as_json(shared_server):
    cases = [
        (400, "GET", "/events", {"Host": "elsewhere.invalid"}),
        (400, "GET", "/workspaces", {"Host": "elsewhere.invalid"}),
        (401, "GET", "/events", {"Authorization": "Bearer wrong"}),
        (400, "GET", "/events", {"Last-Event-ID": "x"}),
        (404, "GET", f"/events?workspace_id={uuid.uuid4()}", {}),
        (405, "POST", "/events", {}),
        (413, "POST", "/tasks", {"Content-Length": str(2**40)}),
    ]
    for expected_status, method, path, headers in cases:
        status, body = shared_server.request(method, f"/api/v1{path}", headers=headers)
        assert (status, next(iter(body))) == (expected_status, "error"), (path, headers, body)


def test_the_stream_contains_only_the_callers_workspaces(workflow):
    own_tasks = [TaskFactory(workflow=workflow), TaskFactory(workflow=workflow)]
    foreign_task = TaskFactory(workflow=create_workflow({}))
    api = Api.for_member(workflow.workspace)

    def list_task_ids(query):
        blocks = parse_blocks(api.send_request("GET", f"/events?{query}").content.splitlines())
        return [json.loads(block["data"])["task_id"] for block in blocks if "data" in block]

    assert list_task_ids("after=0") == [str(task.id) for task in own_tasks]
    assert list_task_ids(f"after=0&task_id={own_tasks[1].id}") == [str(own_tasks[1].id)]
    assert list_task_ids(f"after=0&task_id={foreign_task.id}") == list_task_ids("") == []


def test_concurrent_retries_with_one_external_id_create_one_task(shared_server):
    body = {"workflow_id": create_isolated_workflow(shared_server)["id"], "title": "T", "external_id": "once"}
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: shared_server.call_api("POST", "/tasks", body), range(16)))
    assert len({response["id"] for response in responses}) == 1
    assert sum(not response["deduplicated"] for response in responses) == 1


def test_a_chunked_body_is_read(shared_server):
    task = shared_server.create_task(create_isolated_workflow(shared_server))
    with closing(http.client.HTTPConnection("127.0.0.1", shared_server.port)) as connection:
        headers = {"Authorization": f"Bearer {shared_server.token}"}
        connection.request("PATCH", f"/api/v1/tasks/{task}", iter([b'{"title"', b': "Chunked"}']), headers)
        assert json.load(connection.getresponse())["title"] == "Chunked"


def test_the_diff_shows_what_the_agent_wrote(shared_server):
    workflow, repository = shared_server.create_workflow(WORK, {}, DONE), shared_server.create_repository()
    task = shared_server.create_task(workflow, ["sh", "echo fresh > new.txt"], SIGNAL, repository=repository)
    shared_server.wait_for_reason(task, "review")
    diff = shared_server.call_api("GET", f"/tasks/{task}/diff")
    assert (diff["base"], diff["truncated"]) == ("main", False)
    assert "+fresh" in diff["patch"]
