"""Delegation to subtasks and waking the parent, with a real server and real agent processes."""

import subprocess
import sys

import pytest

from kandev.demo.scripted_agent import build_script
from tests.factories import AGENT_COMMAND, AUTO_START, DONE, NEXT, QUEUE_RUN, WAIT, WORK
from tests.runner.helpers import (
    build_signal_op,
    build_subtask_op,
    create_profile,
    list_children,
    list_event_kinds,
    list_run_statuses,
    send_message,
    wait_for_agent_message,
)
from tests.support.server import MANAGE_PY, SIGNAL, wait_until

pytestmark = pytest.mark.slow

VERIFY = {**WORK, "prompt": build_script(SIGNAL)}


@pytest.mark.database_independent
def test_demo_command_prints_the_delegation_events_and_exits_0():
    output = subprocess.check_output([sys.executable, MANAGE_PY, "demo"], text=True)
    assert output.count("Woken: 3 subtasks finished.") == 1
    assert output.count("Merged the work of") == 3
    assert output.count('The check "tests" failed.') == 1
    assert output.count('The check "tests" passed.') == 4


def test_parent_is_woken_once_with_the_child_summaries(shared_server):
    server, leaf_workflow = shared_server, shared_server.create_workflow(WORK, DONE)
    subtask_ops = [build_subtask_op(leaf_workflow, build_signal_op(f"part {number}")) for number in range(3)]
    parent = server.create_task(server.create_workflow(WORK, WAIT, VERIFY, DONE), *subtask_ops, SIGNAL)
    server.wait_for_state(parent, "COMPLETED")
    _, wake_prompt = server.list_messages(parent, "prompt")
    assert all(f"> part {number}" in wake_prompt for number in range(3))
    assert list_event_kinds(server, parent).count("children_completed") == 1


def test_child_finished_through_rest_or_mcp_wakes_a_kanban_parent(shared_server):
    server, manual_workflow = shared_server, shared_server.create_workflow({})
    parent = server.create_task(server.create_workflow({"events": {**AUTO_START, "on_children_completed": QUEUE_RUN}}))
    server.wait_for_state(parent, "REVIEW")
    server.call_api("PATCH", f"/tasks/{server.create_task(manual_workflow, parent_id=parent)}", {"state": "COMPLETED"})
    wait_until(lambda: list_run_statuses(server, parent) == ["done"] * 2)
    fail_op = ["call", "update_task_kandev", {"task_id": "$TASK", "state": "FAILED"}]
    server.create_task(manual_workflow, fail_op, parent_id=parent, start_agent=True)
    wait_until(lambda: list_run_statuses(server, parent) == ["done"] * 3)
    assert "FAILED" in server.list_messages(parent, "prompt")[2]


def test_grandchild_completion_wakes_only_its_direct_parent(shared_server):
    server = shared_server
    leaf, delegate = server.create_workflow(WORK, DONE), server.create_workflow(WORK, WAIT, VERIFY, DONE)
    root = server.create_task(
        delegate, build_subtask_op(delegate, build_subtask_op(leaf, build_signal_op("deep")), SIGNAL), SIGNAL
    )
    server.wait_for_state(root, "COMPLETED")
    [middle] = list_children(server, root)
    assert "> deep" in server.list_messages(middle["id"], "prompt")[1]
    assert "> deep" not in server.list_messages(root, "prompt")[1]


def test_turn_started_before_a_user_move_cannot_complete_the_new_visit(shared_server, tmp_path):
    server = shared_server
    definition = server.create_workflow(WORK, {**WORK, "prompt": build_script(["say", "second"])}, DONE)
    task = server.create_task(definition, ["say", "first"], ["wait", str(tmp_path / "go")], SIGNAL)
    wait_for_agent_message(server, task, "first")
    server.call_api("POST", f"/tasks/{task}/move", {"workflow_step_id": definition["steps"][1]["id"]})
    (tmp_path / "go").touch()
    server.wait_for_reason(task, "signal")
    assert server.get_task(task)["workflow_step_id"] == definition["steps"][1]["id"]
    assert len(server.list_messages(task, "prompt")) == 2


def test_kill_after_the_last_child_completes_loses_no_wake(server):
    parent = server.create_task(
        server.create_workflow({"events": {**AUTO_START, "on_children_completed": NEXT}}, VERIFY, DONE)
    )
    server.wait_for_state(parent, "REVIEW")
    child = server.create_task(server.create_workflow({}), parent_id=parent)
    server.call_api("PATCH", f"/tasks/{child}", {"state": "COMPLETED"})
    server.kill()
    server.start()
    server.wait_for_state(parent, "COMPLETED")
    assert list_event_kinds(server, parent).count("children_completed") == 1
    assert "You are working on" not in server.list_messages(parent, "prompt")[-1]  # The conversation was resumed.
    assert "replayed" not in "".join(server.list_messages(parent, "agent"))


def test_transcript_is_recorded_in_order_with_the_agent_name(shared_server):
    server = shared_server
    task = server.create_task(
        server.create_workflow(WORK, DONE), ["stream", 3000, 0], ["sh", "true"], ["say", "end"], SIGNAL
    )
    server.wait_for_state(task, "COMPLETED")
    assert server.list_messages(task, "agent") == ["".join(f"{number} " for number in range(3000)), "end"]
    [session] = server.list_history(task, "sessions")
    assert (session["agent_name"], session["agent_version"]) == ("kandev-scripted-agent", "1.0")


def test_office_session_has_no_signal_instruction_or_tool(shared_server):
    server = shared_server
    task = server.create_task(server.create_workflow({"events": AUTO_START}, style="office"), ["list"])
    wait_for_agent_message(server, task, "list_related_tasks_kandev")
    assert "step_complete" not in "".join(server.list_messages(task, "prompt") + server.list_messages(task, "agent"))


def test_agent_without_http_mcp_uses_stdio(shared_server):
    server = shared_server
    profile_id = create_profile(server, command=[*AGENT_COMMAND, "--no-http"])
    server.wait_for_state(
        server.create_task(server.create_workflow(WORK, DONE), SIGNAL, agent_profile_id=profile_id), "COMPLETED"
    )


def test_messages_are_delivered_as_turns_in_order(shared_server, tmp_path):
    server = shared_server
    task = server.create_task(server.create_workflow({"events": AUTO_START}), ["wait", str(tmp_path / "go")])
    for word in "abc":
        send_message(server, task, ["say", word])
    (tmp_path / "go").touch()
    wait_until(lambda: server.list_messages(task, "agent") == ["a", "b", "c"])
