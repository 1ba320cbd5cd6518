"""How each real agent reports model API errors, and how the runner classifies them."""

import time
from datetime import datetime

import pytest

from tests.agents import agent_settings
from tests.agents.driver import AgentDriver
from tests.factories import DONE, WORK
from tests.support.server import SIGNAL, Server
from workflows.agent_presets import PRESETS

UNGATED = ({**WORK, "auto_advance_requires_signal": False}, DONE)


def test_rate_limited_turn_is_retried_and_completes_the_step(agent):
    task = agent.create_task(["if", "An earlier attempt", [SIGNAL], [["error", 429]]], steps=UNGATED)

    wait_reason = agent.wait_for_reason(task, "retry")
    assert not wait_reason["needs_person"]
    assert [text[:12] for text in agent.list_event_texts(task, "retry")] == ["Rate limited"]
    agent.post_action(task, "start")

    assert agent.wait_for_completion(task)["summary"] == "Done."


def test_overloaded_model_delays_the_retry(agent):
    task = agent.create_task(["error", 503], steps=UNGATED)

    texts = agent.wait_until(task, lambda: agent.list_event_texts(task, "retry"))

    assert texts[0].startswith("The model is unavailable")


@pytest.mark.parametrize("agent", ["codex"], indirect=True)
def test_codex_is_authenticated_with_the_api_key_in_its_environment(agent):
    directory = agent.home / ".codex"
    config = (directory / "config.toml").read_text()
    (directory / "config.toml").write_text(config.replace('env_key = "MOCK_API_KEY"', "requires_openai_auth = true"))
    agent.variables["OPENAI_API_KEY"] = agent.variables.pop("MOCK_API_KEY")

    assert agent.wait_for_completion(agent.create_task(SIGNAL))["summary"] == "Done."
    assert not (directory / "auth.json").exists()


def test_rejected_api_key_requires_user_action_with_the_sign_in_command(agent):
    task = agent.create_task(["error", 401], steps=UNGATED)

    wait_reason = agent.wait_for_reason(task, "setup")

    assert wait_reason["needs_person"]
    assert PRESETS[agent.id].sign_in in wait_reason["detail"]


def test_persistent_model_error_fails_the_task_without_completing_the_step(agent):
    task = agent.create_task(["error", 500], steps=UNGATED)

    failed = agent.server.wait_for_state(task, "FAILED", 100)

    assert failed["visit"] == 1
    assert [run["status"] for run in agent.list_prompt_runs(task)] == ["failed"] * 3
    assert agent.server.list_history(task, "sessions")[0]["state"] != "FAILED"


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini"], indirect=True)
def test_missing_api_key_reports_the_sign_in_command(agent):
    agent.variables = {name: value for name, value in agent.variables.items() if value != agent_settings.API_KEY}

    assert PRESETS[agent.id].sign_in in agent.wait_for_reason(agent.create_task(SIGNAL), "setup")["detail"]


def test_reply_truncated_at_the_token_limit_does_not_complete_a_gated_step(agent):
    task = agent.create_task(["limit"])

    if agent.id in ("claude", "codex"):
        assert "token" in agent.server.wait_for_state(task, "FAILED", 100)["error"]
    else:  # These agents do not report the truncation.
        agent.wait_for_reason(task, "signal")
    assert agent.server.get_task(task)["visit"] == 1


def test_restart_after_a_kill_terminates_claude_and_retries_the_turn(tmp_path, model):
    with (
        Server(tmp_path, **agent_settings.build_server_environment(tmp_path)) as server,
        AgentDriver("claude", server, model) as claude,
    ):
        busy = [["sh", "touch busy; sleep 600"]]
        task = claude.create_task(["if", "An earlier attempt", [SIGNAL], busy])
        claude.wait_until(task, lambda: claude.has_file(task, "busy"))
        old_processes = claude.find_processes(task)

        server.kill()
        server.start()

        claude.wait_for_completion(task)
        assert old_processes
        assert not old_processes & claude.find_processes(task)
        assert [run["status"] for run in claude.list_prompt_runs(task)] == ["interrupted", "done"]
        assert server.list_messages(task, "notice") == ["The turn was interrupted. The server stopped."]


def test_exhausted_claude_subscription_delays_the_retry_until_its_reset(claude):
    claude.variables["CLAUDE_CODE_OAUTH_TOKEN"] = claude.variables.pop("ANTHROPIC_API_KEY")
    resets_at = int(time.time()) + 7200

    wait_reason = claude.wait_for_reason(claude.create_task(["quota", resets_at]), "retry")

    assert datetime.fromisoformat(wait_reason["until"]).timestamp() == resets_at
    assert wait_reason["needs_person"]
