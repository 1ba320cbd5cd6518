"""Permissions, questions, cancelling, and session configuration."""

import json

import pytest

from kandev.demo.scripted_agent import build_script
from tests.factories import AGENT_COMMAND, AUTO_START, DONE, NEXT, WORK
from tests.runner.helpers import (
    build_signal_op,
    create_profile,
    find_task_processes,
    list_event_kinds,
    list_run_statuses,
    send_message,
    wait_for_agent_message,
)
from tests.support.server import SIGNAL, wait_until

SHELL_PERMISSION_OP = ["ask", {"toolCallId": "1", "title": "rm -rf build", "kind": "execute"}]
UNGATED = {"events": {**AUTO_START, "on_turn_complete": NEXT}}
SETTINGS = ["say", "$SETTINGS"]


def answer_question(server, task, kind, **reply):
    server.call_api("POST", f"/questions/{server.wait_for_reason(task, kind)['question_id']}/answer", reply)


def test_permission_request_waits_for_the_user_and_selects_allow_once(shared_server):
    server = shared_server
    task = server.create_task(server.create_workflow(UNGATED, DONE), SHELL_PERMISSION_OP)
    answer_question(server, task, "permission", answers=[{"question_id": "permission", "selected_options": ["Allow"]}])
    server.wait_for_state(task, "COMPLETED")
    wait_for_agent_message(server, task, '"optionId": "allow_once"')


def test_denied_permission_prevents_step_completion(shared_server):
    server = shared_server
    task = server.create_task(server.create_workflow(UNGATED, DONE), SHELL_PERMISSION_OP)
    answer_question(server, task, "permission", rejected=True)
    assert "denied" in server.wait_for_reason(task, "nothing")["detail"]
    wait_for_agent_message(server, task, '"optionId": "reject_once"')


def test_auto_approve_creates_no_permission_question(shared_server):
    server = shared_server
    task = server.create_task(
        server.create_workflow(UNGATED, DONE),
        SHELL_PERMISSION_OP,
        agent_profile_id=create_profile(server, auto_approve=True),
    )
    server.wait_for_state(task, "COMPLETED")
    assert "permission" not in list_event_kinds(server, task)


@pytest.mark.slow
def test_question_survives_a_restart_and_its_answer_is_delivered_once(server):
    question_op = ["call", "ask_user_question_kandev", {"questions": [{"id": "q", "prompt": "Which?"}]}]
    task = server.create_task(server.create_workflow(WORK, DONE), question_op, SIGNAL)
    wait_until(lambda: list_run_statuses(server, task) == ["done"])
    server.stop()
    assert server.process.returncode == 0
    assert not find_task_processes(task)
    server.start()
    answer_question(server, task, "answer", answers=[{"question_id": "q", "custom_text": build_script(SIGNAL)}])
    server.wait_for_state(task, "COMPLETED")
    assert len(server.list_messages(task, "prompt")) == 2


def test_cancel_triggers_turn_complete_completes_a_gated_step_without_a_signal(shared_server):
    server = shared_server
    definition = server.create_workflow({**WORK, "cancel_triggers_turn_complete": True}, DONE)
    task = server.create_task(definition, ["say", "busy"], ["wait", "never"])
    wait_for_agent_message(server, task, "busy")
    server.call_api("POST", f"/tasks/{task}/cancel")
    server.wait_for_state(task, "COMPLETED")


@pytest.mark.slow
def test_agent_ignoring_cancel_is_terminated_and_parked_messages_join_the_next_prompt(shared_server):
    server = shared_server
    tool_call_op = ["send", {"sessionUpdate": "tool_call", "toolCallId": "1", "title": "make", "status": "in_progress"}]
    task = server.create_task(server.create_workflow(WORK, DONE), tool_call_op, ["say", "busy"], ["hang"])
    wait_for_agent_message(server, task, "busy")
    server.call_api("POST", f"/tasks/{task}/messages", {"content": "the earlier one"})
    server.call_api("POST", f"/tasks/{task}/cancel")
    server.wait_for_reason(task, "parked_messages")
    assert not find_task_processes(task)
    [session] = server.list_history(task, "sessions")
    messages = server.call_api("GET", f"/task-sessions/{session['id']}/messages")["messages"]
    assert [message["data"]["status"] for message in messages if message["role"] == "tool"] == ["failed"]
    send_message(server, task, SIGNAL)
    server.wait_for_state(task, "COMPLETED")
    assert "the earlier one" in server.list_messages(task, "prompt")[1]


def test_profile_settings_apply_and_plan_mode_is_entered_and_left(shared_server):
    server = shared_server
    planning = {"on_enter": [{"type": "enable_plan_mode"}, *AUTO_START["on_enter"]], "on_turn_complete": NEXT}
    planning["on_exit"] = [{"type": "disable_plan_mode"}]
    bold_events = {"on_enter": [{"type": "set_session_mode", "config": {"mode": "bold"}}, *AUTO_START["on_enter"]]}
    definition = server.create_workflow(
        {"events": planning}, UNGATED, {"events": {**bold_events, "on_turn_complete": NEXT}}, DONE
    )
    profile_id = create_profile(server, model="large", config_options={"effort": "high"})
    server.wait_for_state(task := server.create_task(definition, SETTINGS, agent_profile_id=profile_id), "COMPLETED")
    expected = [{"model": "large", "mode": mode, "effort": "high"} for mode in ("plan", "default", "bold")]
    assert list(map(json.loads, server.list_messages(task, "agent"))) == expected


def test_unsupported_model_holds_the_task_until_the_profile_is_corrected(shared_server):
    server = shared_server
    profile_id = create_profile(server, model="huge")
    task = server.create_task(server.create_workflow(WORK, DONE), SIGNAL, agent_profile_id=profile_id)
    assert "It offers: small, large." in server.wait_for_reason(task, "setup")["detail"]
    server.call_api("PATCH", f"/agent-profiles/{profile_id}", {"model": "large"})
    server.call_api("POST", f"/tasks/{task}/start")
    server.wait_for_state(task, "COMPLETED")


def test_context_reset_and_profile_change_start_new_conversations_in_the_same_worktree(shared_server):
    server = shared_server
    reset = {"on_enter": [{"type": "reset_agent_context"}, *AUTO_START["on_enter"]], "on_turn_complete": NEXT}
    definition = server.create_workflow(
        UNGATED, {"events": reset}, {**UNGATED, "agent_profile_id": create_profile(server)}, DONE
    )
    count_op = ["if", "test $(wc -l < turns) = 3", [["say", "three"]], []]
    server.wait_for_state(task := server.create_task(definition, ["sh", "echo >> turns"], count_op), "COMPLETED")
    assert ["You are working on" in prompt for prompt in server.list_messages(task, "prompt")] == [True] * 3
    assert len(server.list_history(task, "sessions")) == 2
    assert server.list_messages(task, "agent") == ["three"]


def test_reported_tokens_and_cost_are_accumulated(shared_server):
    server = shared_server

    def build_usage_script(total_cost):
        cost = {
            "sessionUpdate": "usage_update",
            "used": 1,
            "size": 9,
            "cost": {"amount": total_cost, "currency": "USD"},
        }
        return build_script(["send", cost], ["reply", {"usage": {"totalTokens": 100}}])

    task = server.create_task(
        server.create_workflow(
            {**UNGATED, "prompt": build_usage_script(0.5)}, {**UNGATED, "prompt": build_usage_script(0.75)}, DONE
        )
    )
    completed_task = server.wait_for_state(task, "COMPLETED")
    assert (completed_task["tokens"], completed_task["cost"]) == (200, 0.75)
    assert [run["cost"] for run in server.list_history(task, "runs")] == [0.5, 0.25]


def test_prompt_interrupted_before_delivery_is_resent(shared_server, tmp_path):
    server, request_marker, release_file = shared_server, tmp_path / "request_marker", tmp_path / "go"
    delay_command = (
        f'case "$line" in *\\"bold\\"*) touch {request_marker}; until [ -e {release_file} ]; do sleep 0.02; done;; esac'
    )
    proxy_script = f'while IFS= read -r line; do {delay_command}; printf "%s\\n" "$line"; done | "$@"'
    bold_events = [{"type": "set_session_mode", "config": {"mode": "bold"}}, {"type": "auto_start_agent"}]
    second = {**WORK, "prompt": build_script(["say", "second"]), "events": {"on_enter": bold_events}}
    agent = create_profile(server, command=["sh", "-c", proxy_script, "sh", *AGENT_COMMAND])
    task = server.create_task(
        server.create_workflow(WORK, second),
        build_signal_op("Done.", handoff="The handoff text."),
        agent_profile_id=agent,
    )
    wait_until(request_marker.exists, explain=lambda: server.format_task_history(task))
    send_message(server, task, ["say", "hello"], delivery_mode="interrupt")
    wait_until(lambda: "interrupted" in list_run_statuses(server, task))
    release_file.touch()
    wait_for_agent_message(server, task, "secondhello")
    assert sum("The handoff text." in prompt for prompt in server.list_messages(task, "prompt")[1:]) == 1
