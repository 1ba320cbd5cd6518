"""Agent failures end in a retry, a failed task or a request for user action."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.factories import AGENT_COMMAND, AUTO_START, DONE, NEXT, WORK
from tests.runner.helpers import (
    create_profile,
    find_task_processes,
    list_event_kinds,
    list_run_statuses,
    send_message,
    wait_for_agent_message,
    wait_for_runs,
)
from tests.support.server import SIGNAL, Server, wait_until

UNGATED = {"events": {**AUTO_START, "on_turn_complete": NEXT}}


def build_first_attempt_op(first_ops, retry_ops):
    """The op that runs `first_ops` in the first attempt, and `retry_ops` in later attempts."""
    return ["if", "mkdir tried", first_ops, retry_ops]


def test_crashing_agent_fails_the_task_after_three_attempts(shared_server):
    server = shared_server
    task = server.create_task(server.create_workflow(WORK, DONE), ["sh", "echo broken > /proc/$PPID/fd/2"], ["exit"])
    assert "Exit status 1. broken" in server.wait_for_state(task, "FAILED")["error"]
    assert list_run_statuses(server, task) == ["failed"] * 3


def test_retry_prompt_states_that_the_first_attempt_was_interrupted(shared_server):
    server = shared_server
    server.wait_for_state(
        task := server.create_task(server.create_workflow(WORK, DONE), build_first_attempt_op([["exit"]], [SIGNAL])),
        "COMPLETED",
    )
    assert ["was interrupted" in prompt for prompt in server.list_messages(task, "prompt")] == [False, True]


def test_crash_after_the_signal_completes_the_step(shared_server):
    server = shared_server
    server.wait_for_state(task := server.create_task(server.create_workflow(WORK, DONE), SIGNAL, ["exit"]), "COMPLETED")
    assert list_run_statuses(server, task) == ["done"]


def test_missing_command_or_sign_in_requires_user_action(shared_server):
    server, definition = shared_server, shared_server.create_workflow(WORK, DONE)
    missing_command_task = server.create_task(
        definition, agent_profile_id=create_profile(server, command=["no-such-agent"])
    )
    assert "Install no-such-agent" in server.wait_for_reason(missing_command_task, "setup")["detail"]
    script = build_first_attempt_op([["error", -32000, "Authentication required"]], [SIGNAL])
    signed_out_task = server.create_task(definition, script, agent_profile_id=create_profile(server, agent_id="codex"))
    assert "cli login`" in server.wait_for_reason(signed_out_task, "setup")["detail"]
    server.call_api("POST", f"/tasks/{signed_out_task}/start")
    server.wait_for_state(signed_out_task, "COMPLETED")


@pytest.mark.slow
def test_rate_limited_run_is_retried_at_the_reset_time_after_a_restart(server):
    resets_at = (datetime.now(UTC) + timedelta(seconds=4)).isoformat()
    task = server.create_task(
        server.create_workflow(WORK, DONE),
        build_first_attempt_op([["error", -32003, "Quota exceeded", {"resetsAt": resets_at}]], [SIGNAL]),
    )
    wait_until(lambda: "retry" in list_event_kinds(server, task))
    server.kill()
    server.start()
    # If resetsAt has passed when the agent sends it, the longer default backoff applies.
    server.wait_for_state(task, "COMPLETED", timeout=90)
    assert datetime.fromisoformat(server.list_history(task, "runs")[1]["started_at"]) >= datetime.fromisoformat(
        resets_at
    )


def test_hidden_error_or_token_limit_does_not_complete_the_step(shared_server):
    server, definition = shared_server, shared_server.create_workflow(UNGATED, DONE)
    system_error_update = {
        "sessionUpdate": "session_info_update",
        "_meta": {"codex": {"threadStatus": {"type": "systemError"}}},
    }
    failed_task = server.create_task(definition, ["send", system_error_update], ["say", "High demand"])
    assert server.wait_for_state(failed_task, "FAILED")["error"] == "High demand"
    limited_task = server.create_task(definition, ["reply", {"stopReason": "max_tokens"}])
    assert "token limit" in server.wait_for_reason(limited_task, "nothing")["detail"]


def test_gated_turn_without_tools_list_reloads_once_then_reports_it(shared_server):
    server = shared_server
    task = server.create_task(
        server.create_workflow(WORK, DONE),
        agent_profile_id=create_profile(server, command=[*AGENT_COMMAND, "--no-catalog"]),
    )
    assert "never listed our MCP tools" in server.wait_for_reason(task, "signal")["detail"]
    assert [run["cause"] for run in server.list_history(task, "runs")] == ["entry", "reload"]


def test_long_lines_unknown_updates_and_large_stderr_are_tolerated(shared_server):
    server = shared_server
    unknown_update_ops = [
        ["send", {"sessionUpdate": "from_the_future"}],
        ["send", {"sessionUpdate": "tool_call_update"}],
    ]
    garbage_output_op = [
        "sh",
        "head -c 300000 /dev/zero | tr '\\0' x > /proc/$PPID/fd/2; echo 'not json' > /proc/$PPID/fd/1",
    ]
    task = server.create_task(
        server.create_workflow(WORK, DONE),
        *unknown_update_ops,
        garbage_output_op,
        ["say", "a\u0000\ud800" + "b" * 150_000],
        SIGNAL,
    )
    server.wait_for_state(task, "COMPLETED")
    assert "".join(server.list_messages(task, "agent")) == "a\ufffd?" + "b" * 150_000


def test_unbounded_line_terminates_the_agent_and_the_run_is_retried(shared_server):
    server = shared_server
    endless_line_op = ["sh", "cat /dev/zero > /proc/$PPID/fd/1"]
    server.wait_for_state(
        task := server.create_task(
            server.create_workflow(WORK, DONE), build_first_attempt_op([endless_line_op], [SIGNAL])
        ),
        "COMPLETED",
    )
    assert list_run_statuses(server, task) == ["failed", "done"]


@pytest.mark.slow
def test_inactive_turn_stalls_then_times_out_unless_a_tool_call_is_open(tmp_path):
    with Server(tmp_path, KANDEV_STALL_SECONDS="0.3", KANDEV_SILENCE_SECONDS="1", KANDEV_IDLE_SECONDS="0.2") as server:
        definition = server.create_workflow(WORK, {})
        tool_call_op = [
            "send",
            {"sessionUpdate": "tool_call", "toolCallId": "1", "title": "make", "status": "in_progress"},
        ]
        busy_task = server.create_task(
            definition, tool_call_op, ["say", "building"], ["wait", str(tmp_path / "built")], SIGNAL
        )
        wait_for_agent_message(server, busy_task, "building")
        silent_task = server.create_task(definition, build_first_attempt_op([["hang"]], [SIGNAL]))
        wait_until(lambda: list_run_statuses(server, silent_task) == ["failed", "done"])
        assert "stall" in list_event_kinds(server, silent_task)
        assert list_run_statuses(server, busy_task) == ["running"]
        assert 'The tool call "make"' in server.wait_for_reason(busy_task, "stalled")["detail"]
        # The session becomes IDLE when its process is evicted.
        wait_until(lambda: server.list_history(silent_task, "sessions")[0]["state"] == "IDLE")
        assert not find_task_processes(silent_task)


@pytest.mark.slow
def test_hung_tool_call_is_named_then_interrupted_and_the_agent_is_told(tmp_path):
    with Server(tmp_path, KANDEV_STALL_SECONDS="0.1", KANDEV_TOOL_SECONDS="1.5") as server:
        call = {"sessionUpdate": "tool_call", "toolCallId": "1", "title": "sleep 603", "status": "in_progress"}
        script = build_first_attempt_op([["send", call], ["sh", "sleep 603"]], [SIGNAL])
        task = server.create_task(server.create_workflow(WORK, DONE), script)
        server.wait_for_state(task, "COMPLETED")
        stall_texts = [event["text"] for event in server.list_history(task, "events") if event["kind"] == "stall"]
        assert any('"sleep 603" has produced no output' in text for text in stall_texts)
        assert list_run_statuses(server, task) == ["failed", "done"]
        assert "no output for 1.5 seconds:\n> sleep 603" in server.list_messages(task, "prompt")[1]
        [notice] = server.list_messages(task, "notice")
        assert notice.startswith("The turn failed.")
        assert not [process for process in find_task_processes(task) if process.name() == "sleep"]


def test_agent_behind_a_terminal_escape_is_authenticated(shared_server):
    server = shared_server
    command = ["sh", "-c", r"printf '\033]0;title\007'; exec " + '"$@"', "sh", *AGENT_COMMAND, "--needs-auth"]
    profile_id = create_profile(server, command=command)
    task = server.create_task(server.create_workflow(WORK, DONE), SIGNAL, agent_profile_id=profile_id)
    server.wait_for_state(task, "COMPLETED")
    assert list_run_statuses(server, task) == ["done"]


@pytest.mark.parametrize(("code", "is_conversation_lost"), [(-32004, False), (-32002, True)])
def test_resume_error_discards_only_a_conversation_that_is_not_found(shared_server, code, is_conversation_lost):
    server, error = shared_server, json.dumps({"code": code, "message": "Error"})
    task = server.create_task(server.create_workflow(WORK, DONE), ["sh", f"echo '{error}' > resume-error.json"])
    wait_for_runs(server, task)
    server.call_api("POST", f"/tasks/{task}/stop")
    send_message(server, task, SIGNAL)
    if not is_conversation_lost:
        server.wait_for_reason(task, "retry")
        server.call_api("POST", f"/tasks/{task}/start")
    server.wait_for_state(task, "COMPLETED")
    assert any("could not be resumed" in text for text in server.list_messages(task, "notice")) is is_conversation_lost


def test_permission_request_by_id_alone_shows_the_updated_call(shared_server):
    server = shared_server
    task = server.create_task(
        server.create_workflow(WORK, DONE),
        ["send", {"sessionUpdate": "tool_call", "toolCallId": "1", "title": "Terminal"}],
        ["send", {"sessionUpdate": "tool_call_update", "toolCallId": "1", "title": "rm -rf build"}],
        ["ask", {"toolCallId": "1", "title": None}],
    )
    assert server.wait_for_reason(task, "permission")["detail"].endswith("rm -rf build")
    server.call_api("POST", f"/tasks/{task}/stop")


def test_prompt_over_the_expansion_limit_holds_the_run_of_a_live_agent(shared_server):
    server = shared_server
    definition = server.create_workflow(WORK, {**WORK, "prompt": "{{task_prompt}}" * 1000}, DONE)
    task = server.create_task(definition, ["say", "x" * 1000], SIGNAL)
    assert "more than 1,000,000 characters" in server.wait_for_reason(task, "setup")["detail"]
    assert len(server.list_messages(task, "prompt")) == 1


def test_task_that_is_moved_during_its_setup_script_reports_the_move(shared_server, tmp_path):
    server = shared_server
    definition = server.create_workflow(WORK, {})
    script = f"touch {tmp_path}/started; until [ -e {tmp_path}/moved ]; do sleep 0.05; done"
    task = server.create_task(definition, repository=server.create_repository(setup_script=script))
    wait_until((tmp_path / "started").exists)
    server.call_api("POST", f"/tasks/{task}/move", {"workflow_step_id": definition["steps"][1]["id"]})
    (tmp_path / "moved").touch()
    assert "was moved" in wait_for_runs(server, task)[0]["error"]
