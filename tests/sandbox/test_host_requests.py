"""Requests to public hosts. The server's own proxy setting sends them to a loopback server."""

import pytest

from tests.factories import AUTO_START, DONE, NEXT, WORK
from tests.runner.helpers import find_task_processes, get_worktree_path
from tests.sandbox.sandbox_server import SandboxServer, serve_http
from tests.support.server import SIGNAL, wait_until

ALWAYS = "Always allow for this workspace"


@pytest.fixture(scope="module")
def network():
    with serve_http(lambda target: b"public") as port_and_targets:
        yield port_and_targets


@pytest.fixture(scope="module")
def server(tmp_path_factory, network):
    proxy_url = f"http://127.0.0.1:{network[0]}"
    with SandboxServer(tmp_path_factory.mktemp("hosts"), HTTP_PROXY=proxy_url, HTTPS_PROXY=proxy_url) as server:
        server.workflow = server.create_workflow(WORK, DONE)
        yield server


def build_fetch_op(host, options=""):
    return ["sh", f"curl --silent --show-error {options} http://{host}/file"]


def answer_request(server, task, label):
    question_id = server.wait_for_reason(task, "permission")["question_id"]
    answers = [{"question_id": "permission", "selected_options": [label]}]
    server.call_api("POST", f"/questions/{question_id}/answer", {"answers": answers})


def test_connections_to_a_new_host_wait_for_one_request_that_covers_only_its_task(server, network):
    command = build_fetch_op("once.test")[1]
    ops = (["sh", f"{command} & {command} --proxytunnel & wait"], build_fetch_op("once.test"), SIGNAL)
    task = server.create_task(server.workflow, *ops)
    assert "Connect to once.test" in server.wait_for_reason(task, "permission")["detail"]
    assert not any("once.test" in target for target in network[1])
    answer_request(server, task, "Allow")
    server.wait_for_state(task, "COMPLETED")
    assert str(server.list_tool_outputs(task)).count("public") == 3
    assert server.list_event_texts(task, "permission") == ["The sandbox asks for permission: Connect to once.test"]
    assert server.list_event_texts(task, "answer") == ["Permission granted: Connect to once.test"]
    server.wait_for_reason(server.create_task(server.workflow, *ops), "permission")


def test_denial_is_explained_and_is_not_asked_again(server, network):
    task = server.create_task(server.workflow, build_fetch_op("denied.test"), build_fetch_op("denied.test"), SIGNAL)
    answer_request(server, task, "Deny")
    server.wait_for_state(task, "COMPLETED")
    assert str(server.list_tool_outputs(task)).count("The Kandev sandbox refuses denied.test") == 2
    assert not any("denied.test" in target for target in network[1])


def test_always_grants_every_waiting_and_later_task_of_the_workspace(server):
    ops = (build_fetch_op("always.test"), SIGNAL)
    tasks = [server.create_task(server.workflow, *ops) for _ in range(2)]
    server.wait_for_reason(tasks[1], "permission")
    answer_request(server, tasks[0], ALWAYS)
    for task in (*tasks, later_task := server.create_task(server.workflow, *ops)):
        server.wait_for_state(task, "COMPLETED")
        assert "public" in server.list_tool_outputs(task)[0]
    assert server.call_api("GET", f"/workspaces/{server.workspace}")["allowed_hosts"] == ["always.test"]
    assert "which allows always.test" in server.list_messages(later_task, "prompt")[0]


def test_request_outlives_its_turn_and_a_restart_and_its_answer_is_the_next_prompt(server):
    """The step needs no signal, so it would otherwise complete with the work undone."""
    workflow = server.create_workflow({"events": {**AUTO_START, "on_turn_complete": NEXT}}, DONE)
    task = server.create_task(workflow, build_fetch_op("late.test", "--max-time 1"))
    question_id = server.wait_for_reason(task, "permission")["question_id"]
    wait_until(lambda: server.list_event_texts(task, "turn_ended"))
    server.kill()
    server.start()
    assert server.get_task(task)["waiting_on"]["question_id"] == question_id
    answer_request(server, task, "Allow")
    server.wait_for_state(task, "COMPLETED")
    assert "late.test: allowed" in server.list_messages(task, "prompt")[-1]


def test_answer_between_a_clients_timeout_and_the_end_of_its_turn_is_the_next_prompt(server, network):
    workflow = server.create_workflow({"events": {**AUTO_START, "on_turn_complete": NEXT}}, DONE)
    ops = (build_fetch_op("missed.test", "--max-time 1"), ["sh", "touch timed-out"], ["wait", "answered"])
    task = server.create_task(workflow, *ops, title="Missed")
    marker = wait_until(lambda: next(server.data_directory.glob("worktrees/missed-*/timed-out"), None))
    answer_request(server, task, "Allow")
    marker.with_name("answered").touch()
    server.wait_for_state(task, "COMPLETED")
    assert not any("missed.test" in target for target in network[1])
    assert "missed.test: allowed" in server.list_messages(task, "prompt")[-1]


def test_script_that_gave_up_runs_again_once_its_request_is_granted(server):
    commands = [build_fetch_op(f"{name}.test", "--fail --max-time 1")[1] for name in ("setup", "check")]
    repository = server.create_repository(
        setup_script=f"echo run >> runs; {commands[0]}", checks={"fetch": commands[1]}
    )
    task = server.create_task(
        server.create_workflow({**WORK, "required_checks": ["fetch"]}, DONE), SIGNAL, repository=repository
    )
    server.wait_for_reason(task, "permission")
    wait_until(lambda: not find_task_processes(task))
    answer_request(server, task, "Allow")
    wait_until(lambda: len(server.list_event_texts(task, "permission")) == 2)
    answer_request(server, task, "Allow")
    server.wait_for_state(task, "COMPLETED")
    assert (get_worktree_path(server, task) / "runs").read_text() == "run\nrun\n"
    assert not server.list_event_texts(task, "check_failed")


def test_auto_approve_grants_a_public_host_but_no_private_one(server):
    ops = (build_fetch_op("auto.test"), build_fetch_op(f"127.0.0.1:{server.port}", "--noproxy ''"), SIGNAL)
    task = server.create_task(server.workflow, *ops, agent_profile_id=server.create_profile(auto_approve=True))
    server.wait_for_state(task, "COMPLETED")
    public_output, private_output, _ = server.list_tool_outputs(task)
    assert "public" in public_output
    assert "a private address" in private_output
    assert server.list_event_texts(task, "answer") == ["Permission granted by auto_approve: Connect to auto.test"]
    assert f"refuses 127.0.0.1:{server.port}" in server.list_event_texts(task, "host_refused")[0]
