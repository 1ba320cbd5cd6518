"""Permissions, cancel and stop, with each real agent."""

import json

import psutil

from tests.agents.mock_model import build_script
from tests.support.server import SIGNAL

ASKING_MODES = {"claude": "default", "codex": "workspace-write", "gemini": "default", "opencode": "build"}


def build_permission_op(agent, command):
    """The op for a shell command that makes this agent request permission. Configures `agent` if necessary."""
    agent.mode = ASKING_MODES[agent.id]
    if agent.id == "opencode":  # It requests permission only for the configured tools.
        agent.variables["OPENCODE_PERMISSION"] = json.dumps({"bash": "ask", "kandev_*": "ask"})
    if agent.id == "codex":  # It requests permission only to leave its sandbox.
        arguments = {"cmd": command, "sandbox_permissions": "require_escalated", "justification": "It must."}
        return ["tool", "exec_command", arguments]
    return ["sh", command]


def test_shell_command_requires_user_permission_and_a_kandev_tool_does_not(agent):
    task = agent.create_task(build_permission_op(agent, "touch marker"), SIGNAL)

    wait_reason = agent.wait_for_reason(task, "permission")
    assert not agent.has_file(task, "marker")
    agent.answer_permission(wait_reason, "Allow")

    agent.wait_for_completion(task)
    assert agent.has_file(task, "marker")
    [permission_text] = agent.list_event_texts(task, "permission")
    assert "touch marker" in permission_text


def test_denied_command_does_not_run_and_does_not_complete_an_ungated_step(agent):
    events = {"on_enter": [{"type": "auto_start_agent"}], "on_turn_complete": [{"type": "move_to_next"}]}
    task = agent.create_task(build_permission_op(agent, "touch marker"), steps=({"events": events}, {}))

    agent.answer_permission(agent.wait_for_reason(task, "permission"), "Deny")

    agent.wait_for_runs(task)
    assert not agent.has_file(task, "marker")
    assert agent.server.get_task(task)["visit"] == 1
    assert agent.server.get_task(task)["waiting_on"]["needs_person"]


def test_message_after_a_cancel_continues_the_same_conversation(agent, tmp_path):
    task = agent.create_task(["call", "list_related_tasks_kandev", {}], ["wait", tmp_path / "never"])
    agent.wait_until(task, lambda: any(request.results for request in agent.model.requests))

    agent.post_action(task, "cancel")
    assert [run["status"] for run in agent.wait_for_runs(task)] == ["cancelled"]
    agent.send_message(task, SIGNAL)

    agent.wait_for_completion(task)
    assert "Do the work." in str(agent.model.requests[-1].body)
    assert agent.server.list_messages(task, "notice") == ["The turn was cancelled."]


def test_stop_terminates_the_processes_of_shell_commands(agent):
    command = ["sh", "setsid sleep 601 >/dev/null 2>&1 & sleep 602"]
    task = agent.create_task(command)

    def find_sleep_processes():
        command_lines = (["sleep", "601"], ["sleep", "602"])
        return [process for process in psutil.process_iter(["cmdline"]) if process.info["cmdline"] in command_lines]

    agent.wait_until(task, lambda: len(find_sleep_processes()) == 2)

    agent.stop_task(task)

    agent.wait_until(task, lambda: not find_sleep_processes())
    assert [run["status"] for run in agent.wait_for_runs(task)] == ["cancelled"]


def test_interrupting_message_ends_a_running_command_and_continues_the_conversation(agent):
    task = agent.create_task(["sh", "sleep 604"])

    def find_sleep_processes():
        return [process for process in psutil.process_iter(["cmdline"]) if process.info["cmdline"] == ["sleep", "604"]]

    agent.wait_until(task, find_sleep_processes)

    message = {"content": f"Stop that. {build_script(SIGNAL)}", "delivery_mode": "interrupt"}
    agent.server.call_api("POST", f"/tasks/{task}/messages", message)

    agent.wait_for_completion(task)
    assert [run["status"] for run in agent.wait_for_runs(task)] == ["interrupted", "done"]
    assert "Do the work." in str(agent.model.requests[-1].body)
    agent.wait_until(task, lambda: not find_sleep_processes())
