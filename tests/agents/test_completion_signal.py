"""The scenarios of the completion signal that depend on what a real client does."""

import json
import subprocess
import time

import pytest

from tests.agents import agent_settings
from tests.agents.driver import AGENT_PARAMS, AgentDriver
from tests.factories import DONE, WORK
from tests.support.server import SIGNAL, Server, wait_until
from workflows.agent_presets import PRESETS

QUALIFIED_TOOL_NAME = "mcp__kandev__step_complete_kandev"
OUTAGE_SECONDS = 60


@pytest.mark.parametrize("agent", AGENT_PARAMS, indirect=True)
def test_qualified_tool_name_completes_a_gated_step_without_a_permission_question(agent):
    task = agent.create_task(SIGNAL, ["say", "Finished."])

    assert agent.wait_for_completion(task)["summary"] == "Done."
    assert "`step_complete_kandev`" in agent.model.requests[0].prompt
    assert agent.list_event_texts(task, "permission") == []
    assert [run["status"] for run in agent.list_prompt_runs(task)] == ["done"]
    assert agent.server.list_messages(task, "agent")[-1] == "Finished."


def test_turn_without_a_signal_stays_on_the_step(agent):
    task = agent.create_task(["say", "All done, I think."])

    assert agent.wait_for_reason(task, "signal")["needs_person"]
    assert agent.server.get_task(task)["visit"] == 1
    assert [(run["cause"], run["status"]) for run in agent.list_prompt_runs(task)] == [("entry", "done")]


@pytest.mark.quick
def test_signal_tool_is_discoverable_by_tool_search_without_eager_load_metadata(claude):
    claude.wait_for_completion(claude.create_task(SIGNAL))

    before, after, *_ = claude.model.requests
    assert QUALIFIED_TOOL_NAME not in before.tools
    assert '{"query": "step_complete_kandev"}' in json.dumps(after.body["messages"])
    assert QUALIFIED_TOOL_NAME in after.tools


@pytest.mark.quick
def test_office_mode_omits_the_signal_tool_from_the_tool_list_and_the_first_prompt(claude):
    office = claude.server.create_workflow({"events": {"on_enter": [{"type": "auto_start_agent"}]}}, style="office")
    task = claude.create_task(["call", "list_related_tasks_kandev", {}], workflow=office)
    claude.wait_for_runs(task)

    request_bodies = json.dumps([request.body for request in claude.model.requests])
    assert task in claude.model.requests[-1].results[0]
    assert "mcp__kandev__ask_user_question_kandev" in request_bodies
    assert "step_complete" not in request_bodies

    claude.send_message(task, SIGNAL)

    assert [run["cause"] for run in claude.wait_for_runs(task)] == ["entry", "message"]
    assert "No such tool" in claude.model.requests[-1].results[0]


@pytest.mark.quick
def test_reported_agent_name_and_version_are_recorded(claude):
    task = claude.create_task(SIGNAL)
    claude.wait_for_completion(task)

    command = [PRESETS["claude"].program, "--version"]
    version = subprocess.check_output(command, env=claude.server.environment, text=True).strip()
    [session] = claude.server.list_history(task, "sessions")
    assert (session["agent_name"], session["agent_version"]) == (PRESETS["claude"].package, version)


def test_cancel_triggers_turn_complete_completes_a_gated_step_without_a_signal(claude, tmp_path):
    steps = ({**WORK, "cancel_triggers_turn_complete": True}, DONE)
    task = claude.create_task(["wait", tmp_path / "never"], steps=steps)
    claude.wait_until(task, lambda: claude.model.requests)

    claude.post_action(task, "cancel")

    claude.wait_for_completion(task)
    assert [run["status"] for run in claude.list_prompt_runs(task)] == ["cancelled"]


@pytest.fixture
def claude_on_separate_runner(tmp_path, model):
    """Claude under a separate `run_agents`, because stopping `serve` terminates the agents that it started."""
    with Server(tmp_path, ["--no-agents"], **agent_settings.build_server_environment(tmp_path)) as server:
        environment = {**server.environment, "KANDEV_URL": server.url}
        with subprocess.Popen(server.build_command("run_agents"), env=environment) as runner:
            try:
                with AgentDriver("claude", server, model) as driver:
                    yield driver
            finally:
                runner.terminate()


@pytest.mark.timeout(240)
def test_client_reconnects_after_an_outage_and_signals_without_another_prompt(claude_on_separate_runner, tmp_path):
    claude = claude_on_separate_runner
    outage_marker, recovery_marker, list_op = (
        tmp_path / "down",
        tmp_path / "up",
        ["call", "list_related_tasks_kandev", {}],
    )
    task = claude.create_task(list_op, ["wait", outage_marker], SIGNAL, ["wait", recovery_marker], SIGNAL)
    claude.wait_until(task, lambda: any(request.results for request in claude.model.requests))
    old_processes = claude.find_processes(task)

    claude.server.stop()
    restart_at = time.monotonic() + OUTAGE_SECONDS
    outage_marker.touch()
    wait_until(lambda: time.monotonic() > restart_at, OUTAGE_SECONDS + 1)
    outage_request = claude.model.requests[-1]
    claude.server.start()
    assert claude.find_processes(task) & old_processes
    recovery_marker.touch()

    claude.wait_for_completion(task)
    assert "connect" in outage_request.results[1]
    assert QUALIFIED_TOOL_NAME in outage_request.tools
    assert [(run["cause"], run["status"]) for run in claude.list_prompt_runs(task)] == [("entry", "done")]
    assert len(claude.server.list_messages(task, "prompt")) == 1
