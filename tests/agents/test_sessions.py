"""Models, modes, plan mode, resuming and usage, with each real agent."""

import json

import pytest

from tests.agents.driver import AGENT_PARAMS
from tests.factories import DONE, NEXT, WORK
from tests.support.server import SIGNAL
from workflows.agent_presets import PRESETS

# The profile's model, and the model name expected in API requests.
MODELS = {
    "claude": ("haiku", "haiku"),
    "codex": ("gpt-5.5", "gpt-5.5"),
    "gemini": ("gemini-2.5-pro", "gemini-2.5-pro"),
    "opencode": ("mock/other", "other"),
}
# A mode in which the agent writes a file without a permission request.
MODES = {"claude": "acceptEdits", "codex": "agent-full-access", "gemini": "yolo", "opencode": "build"}
# Text that the agent sends to its model on entering and on leaving plan mode. Gemini's plan mode is not used.
PLAN_MODE_MARKERS = {
    "claude": ("Plan mode is active", "Exited Plan Mode"),
    "codex": ("# Plan Mode", "# Collaboration Mode: Default"),
    "opencode": ("Plan mode ACTIVE", "from plan to build"),
}
HAIKU_DOLLARS = 0.000015  # Claude's price for one reply of the mock.
PLAN = {
    **WORK,
    "events": {
        "on_enter": [{"type": "enable_plan_mode"}, {"type": "auto_start_agent"}],
        "on_turn_complete": [{"type": "disable_plan_mode"}, *NEXT],
    },
}


@pytest.mark.parametrize("agent", AGENT_PARAMS, indirect=True)
def test_new_process_resumes_the_session_with_the_profile_settings_and_counts_usage_once(agent):
    profile_model, api_model = MODELS[agent.id]
    task = agent.create_task(["say", "The word is "], ["say", "quince."], model=profile_model, mode=MODES[agent.id])
    agent.wait_for_reason(task, "signal")
    assert agent.find_processes(task)
    agent.stop_task(task)

    agent.send_message(task, ["say", "Resumed."])
    agent.wait_for_runs(task)
    agent.send_message(task, ["sh", "touch created && ls"], SIGNAL)

    completed_task = agent.wait_for_completion(task)
    assert "The word is quince." in str(agent.model.requests[-1].body)
    assert "created" in agent.model.requests[-1].results[0]
    assert all(api_model in request.model for request in agent.model.requests)
    assert agent.server.list_messages(task, "agent") == ["The word is quince.", "Resumed.", "Done."]
    assert agent.server.list_messages(task, "notice") == []
    first, second, third = agent.list_prompt_runs(task)
    if agent.id == "claude":  # It counts title requests too, except in the first turn after a resume.
        assert (first["tokens"], second["tokens"]) == (110 * round(first["cost"] / HAIKU_DOLLARS), 110)
        assert 0 <= completed_task["tokens"] - agent.model.token_count <= 110 * len(agent.model.side_requests)
    else:
        assert first["tokens"] == second["tokens"] == 110
        assert completed_task["tokens"] == agent.model.token_count
    assert [run["cost"] > 0 for run in (first, second, third)] == [agent.id == "claude"] * 3
    if agent.id == "claude":  # Its cost includes the title requests that finish before the turn ends.
        assert (
            0
            <= round(completed_task["cost"] / HAIKU_DOLLARS) - len(agent.model.requests)
            <= len(agent.model.side_requests)
        )


@pytest.mark.parametrize("setting", ["model", "mode"])
def test_unsupported_setting_is_an_error_that_lists_the_offered_values(agent, setting):
    task = agent.create_task(SIGNAL, **{setting: "nonesuch"})

    wait_reason = agent.wait_for_reason(task, "setup")

    assert f'does not offer the {setting} "nonesuch"' in wait_reason["detail"]
    assert {"model": MODELS[agent.id][0], "mode": MODES[agent.id]}[setting] in wait_reason["detail"]
    assert agent.model.requests == []


def test_planning_step_can_save_a_plan_and_signal_and_the_next_step_can_write(agent):
    plan = [["call", "create_task_plan_kandev", {"content": "Write a file."}], SIGNAL]
    build = [["sh", "echo built > built.txt && cat built.txt"], SIGNAL]

    task = agent.create_task(
        ["if", "This step is for planning", plan, build], steps=(PLAN, WORK, DONE), auto_approve=True
    )

    agent.wait_for_completion(task)
    assert agent.server.call_api("GET", f"/tasks/{task}/plan")["content"] == "Write a file."
    assert "built" in agent.model.requests[-1].results[0]
    if agent.id in PLAN_MODE_MARKERS:
        entry_marker, exit_marker = PLAN_MODE_MARKERS[agent.id]
        first, last = (str(agent.model.requests[index].body) for index in (0, -1))
        assert (entry_marker in first, exit_marker in first, exit_marker in last) == (True, False, True)


@pytest.mark.parametrize("auto_approve", [False, True])
def test_claude_plan_mode_exit_is_denied_and_followed_by_a_signal_reminder(claude, auto_approve):
    """Claude's system prompt has it end every planning turn with ExitPlanMode, and a denial ends the turn."""
    task = claude.create_task(["tool", "ExitPlanMode", {}], steps=(PLAN, DONE), auto_approve=auto_approve)

    claude.wait_for_reason(task, "signal")

    assert [run["cause"] for run in claude.list_prompt_runs(task)] == ["entry", "reminder"]
    assert claude.list_event_texts(task, "permission") == []
    assert "`step_complete_kandev`" in claude.model.requests[-1].prompt
    assert PLAN_MODE_MARKERS["claude"][1] not in str(claude.model.requests[-1].body)


def test_imported_profile_sets_the_model_and_the_mode(agent):
    server, (profile_model, api_model) = agent.server, MODELS[agent.id]
    mode = "plan" if agent.id == "opencode" else MODES[agent.id]  # OpenCode's other mode is its default.
    profile = {"agent_name": PRESETS[agent.id].name, "model": profile_model, "mode": mode}
    steps = [
        {"name": "Work", "agent_profile": profile, "complete_task_on_enter": False, **WORK},
        {"name": "Done", **DONE},
    ]
    document = {
        "version": 2,
        "type": "kandev_workflow",
        "workflows": [{"name": f"Imported {agent.id}", "steps": steps}],
    }
    server.call_api("POST", f"/workspaces/{server.workspace}/workflows/import", document)
    workflows = server.call_api("GET", f"/workspaces/{server.workspace}/workflows")["workflows"]
    workflow = next(workflow for workflow in workflows if workflow["name"] == f"Imported {agent.id}")
    profile_id = server.call_api("GET", f"/workflows/{workflow['id']}/workflow/steps")["steps"][0]["agent_profile_id"]
    server.call_api("PATCH", f"/agent-profiles/{profile_id}", {"env_vars": agent.variables})

    task = agent.create_task(["sh", "touch created && ls"], SIGNAL, workflow=workflow)

    agent.wait_for_completion(task)
    assert all(api_model in request.model for request in agent.model.requests)
    assert agent.list_event_texts(task, "permission") == []
    last_request = str(agent.model.requests[-1].body)
    assert {"codex": "danger-full-access", "opencode": "Plan mode ACTIVE"}.get(agent.id, "created") in last_request


@pytest.mark.parametrize("agent", ["claude", "opencode"], indirect=True)
def test_reported_cost_is_in_the_usage_and_exhausts_the_budget(agent):
    server, workspace_path = agent.server, f"/workspaces/{agent.server.workspace}"
    if agent.id == "opencode":  # These prices per million tokens equal Haiku's.
        config = json.loads(agent.variables["OPENCODE_CONFIG_CONTENT"])
        config["provider"]["mock"]["models"]["other"]["cost"] = {"input": 0.1, "output": 0.5}
        agent.variables["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
    server.call_api("PATCH", workspace_path, {"cost_budget": HAIKU_DOLLARS / 2})
    try:
        task = agent.create_task(["say", "First."], model=MODELS[agent.id][0])
        agent.wait_for_reason(task, "signal")
        agent.send_message(task, SIGNAL)

        assert "budget" in agent.wait_for_reason(task, "brake")["detail"]
    finally:
        server.call_api("PATCH", workspace_path, {"cost_budget": 0})
    request_count = server.get_task(task)["cost"] / HAIKU_DOLLARS
    assert 1 <= round(request_count, 3) <= 1 + len(agent.model.side_requests)


def test_session_that_the_agent_does_not_find_is_replaced_in_the_same_attempt(agent):
    task = agent.create_task(["say", "First."])
    agent.wait_for_reason(task, "signal")
    agent.stop_task(task)
    script = (
        f"session = TaskSession.objects.get(task='{task}');"
        "session.acp_session_id = session.acp_session_id[:-8] + '0' * 8; session.save()"
    )
    agent.server.run_command("shell", "--command", script)

    agent.send_message(task, SIGNAL)

    agent.wait_for_completion(task)
    assert [run["status"] for run in agent.wait_for_runs(task)] == ["done", "done"]
    assert any("could not be resumed" in text for text in agent.server.list_messages(task, "notice"))
