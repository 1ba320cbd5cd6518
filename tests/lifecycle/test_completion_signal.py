"""The completion signal: the specification's scenarios, then each case of the design."""

from unittest import mock

import pytest

from kandev.core.errors import ApplicationError, Forbidden
from tasks import lifecycle
from tasks.lifecycle.dispatch.run_outcome import RunOutcome
from tasks.lifecycle.maintenance.reconciler import reconcile_tasks
from tests.factories import DONE, NEXT, QUEUE_RUN, WORK, ProfileFactory, TaskFactory, build_user_actor, create_workflow
from tests.lifecycle.helpers import (
    UNGATED,
    ask_question,
    build_external_agent_actor,
    build_guarded_move,
    build_work_step,
    cancel_turn,
    create_child_task,
    create_task_in_workspace,
    create_task_with_steps,
    fail_turns,
    get_stored_signal,
    get_task_state,
    move_task,
    send_message,
    start_task,
)
from tests.support.fake_runner import (
    claim_next_turn,
    claim_run,
    get_step_name,
    get_wait_reason,
    list_events,
    reload_task,
)

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


def test_a_gated_step_with_its_own_profile_stays_in_task_mode_and_instructs_discovery():
    profile = ProfileFactory()
    create_task_with_steps(build_work_step(agent_profile=profile), DONE)
    turn = claim_next_turn()
    assert (turn.claim.profile, turn.claim.mcp_mode) == (profile, "task")
    assert all(part in turn.prompt for part in ("`step_complete_kandev`", "last action", "tool search"))


def test_an_office_sessions_first_turn_context_never_names_the_tool():
    TaskFactory(workflow=create_workflow(build_work_step(signal_reminders=1), DONE, style="office"))
    turn = claim_next_turn()
    assert turn.claim.mcp_mode == "office"
    assert "step_complete" not in turn.prompt


def test_an_agent_that_finishes_a_gated_step_without_the_tool_stays_on_it():
    task = create_task_with_steps(WORK, DONE)
    claim_next_turn().end()
    reconcile_tasks()
    assert (get_step_name(task), claim_run()) == ("s0", None)
    assert (get_wait_reason(task).kind, get_wait_reason(task).needs_person) == ("signal", True)


def test_a_users_cancel_completes_a_gated_step_that_opts_in():
    task = create_task_with_steps(build_work_step(cancel_triggers_turn_complete=True), DONE)
    cancel_turn(claim_next_turn())
    assert get_task_state(task) == "COMPLETED"


def test_the_instructions_relate_the_canonical_name_to_its_qualified_alias():
    create_task_with_steps(WORK, DONE)
    prompt = claim_next_turn().prompt
    assert all(part in prompt for part in ("canonical", "mcp__kandev__step_complete_kandev", "connection dropped"))


def test_the_reported_agent_name_and_version_are_recorded(caplog):
    task = create_task_with_steps(WORK, DONE)
    claim_next_turn()
    assert (task.sessions.get().agent_name, task.sessions.get().agent_version) == ("test", "1")
    assert "test 1" in caplog.text


def test_unlisted_tools_in_office_mode_cause_no_reload():
    task = TaskFactory(workflow=create_workflow(build_work_step([]), style="office"))
    claim_next_turn(lists_tools=False).end()
    assert (claim_run(), list_events(task, "no_catalog")) == (None, [])


def test_after_a_turn_without_a_signal_the_user_can_retry_the_agent():
    task = create_task_with_steps(WORK, DONE)
    claim_next_turn().end()
    start_task(task)
    claim_next_turn(task).finish()
    assert get_task_state(task) == "COMPLETED"


def test_a_step_that_is_not_gated_does_not_ask_for_the_signal_and_moves_without_it():
    task = create_task_with_steps(UNGATED, DONE)
    assert "last action" not in claim_next_turn().end().prompt
    assert get_task_state(task) == "COMPLETED"


def test_the_first_prompt_of_every_gated_visit_says_to_signal():
    task = create_task_with_steps(WORK, WORK, {"auto_advance_requires_signal": True})
    claim_next_turn().finish()
    assert "last action" in claim_next_turn().finish().prompt
    send_message(task)
    assert "last action" in claim_next_turn().prompt


def test_the_first_call_is_stored_in_the_session_and_applied_when_the_turn_ends():
    task = create_task_with_steps(WORK, {})
    turn = claim_next_turn()
    result = turn.signal("Summary text.", handoff="Handoff text.", blockers="Blocker text.")
    step_id = str(task.workflow_step_id)
    assert result == {"accepted": True, "step_id": step_id, "signaled_at": mock.ANY}
    assert get_stored_signal(task) == {
        "step_id": step_id,
        "visit": 1,
        "run_id": str(turn.claim.run_id),
        "source": "agent",
        "summary": "Summary text.",
        "handoff": "Handoff text.",
        "blockers": "Blocker text.",
        "signaled_at": result["signaled_at"],
    }
    assert get_step_name(task) == "s0"
    turn.end()
    assert (get_step_name(task), get_stored_signal(task)) == ("s1", None)


def test_a_duplicate_signal_is_not_accepted_and_the_first_is_kept():
    task = create_task_with_steps(WORK, {}, {})
    turn = claim_next_turn()
    turn.signal("First.")
    assert turn.signal("Second.") == {"accepted": False, "reason": "already_signaled"}
    assert get_stored_signal(task)["summary"] == "First."


@pytest.mark.parametrize("summary", ["", " \n\t"])
def test_a_blank_summary_is_an_error(summary):
    task = create_task_with_steps(WORK, DONE)
    with pytest.raises(ApplicationError, match="summary"):
        claim_next_turn().signal(summary)
    assert get_stored_signal(task) is None


def test_on_a_step_that_is_not_gated_the_summary_and_handoff_are_kept():
    task = create_task_with_steps(UNGATED, WORK)
    claim_next_turn().finish("Summary text.", handoff="Handoff text.")
    assert reload_task(task).summary == "Summary text."
    assert "Handoff text." in claim_next_turn().prompt


@pytest.mark.parametrize("route", [["s1"], ["s1", "s0"]], ids=["away", "away and back"])
def test_a_turn_that_began_on_an_earlier_visit_cannot_signal_and_the_new_visit_gets_a_new_turn(route):
    task = create_task_with_steps(WORK, WORK, DONE)
    superseded_turn = claim_next_turn()
    for step_name in route:
        move_task(task, step_name)
    with pytest.raises(ApplicationError, match="End your turn"):
        superseded_turn.signal()
    superseded_turn.end()
    assert f"# Step: {route[-1]}" in claim_next_turn(task).end().prompt
    assert (get_step_name(task), claim_run()) == (route[-1], None)


def test_a_late_duplicate_signal_cannot_complete_the_next_step():
    task = create_task_with_steps(WORK, WORK, DONE)
    with pytest.raises(ApplicationError):
        claim_next_turn().finish().signal()
    assert get_step_name(task) == "s1"


@pytest.mark.parametrize("build_actor", [build_user_actor, build_external_agent_actor])
@pytest.mark.parametrize("signals_first", [True, False])
def test_a_message_before_the_move_clears_the_signal_and_the_next_prompt_says_to_signal_again(
    build_actor, signals_first
):
    task = create_task_with_steps(WORK, DONE)
    turn = claim_next_turn()
    for operation in [turn.signal, lambda: send_message(task, "One more thing.", build_actor())][
        :: 1 if signals_first else -1
    ]:
        operation()
    turn.end()
    assert (get_step_name(task), get_stored_signal(task)) == ("s0", None)
    next_turn = claim_next_turn(task)
    assert "One more thing." in next_turn.prompt and "signal again" in next_turn.prompt
    next_turn.finish()
    assert get_task_state(task) == "COMPLETED"


@pytest.mark.parametrize("first_step", [WORK, UNGATED, build_work_step(cancel_triggers_turn_complete=True)])
def test_nothing_moves_while_a_question_is_open(first_step):
    task = create_task_with_steps(first_step, DONE)
    turn = claim_next_turn()
    ask_question(turn)
    turn.signal()
    cancel_turn(turn) if "cancel_triggers_turn_complete" in first_step else turn.end()
    reconcile_tasks()
    assert (get_step_name(task), get_wait_reason(task).kind) == ("s0", "answer")


@pytest.mark.parametrize("first_step", [WORK, UNGATED])
def test_a_cancel_completes_no_step_that_has_not_opted_in_even_after_a_signal(first_step):
    task = create_task_with_steps(first_step, DONE)
    turn = claim_next_turn()
    turn.signal()
    lifecycle.cancel_turn(task, build_user_actor())
    turn.end()
    assert (get_step_name(task), claim_run()) == ("s0", None)
    assert get_wait_reason(task).needs_person


@pytest.mark.parametrize("operation", ["stop", "interrupt", "archive"])
def test_internal_cancellations_never_complete_a_step(operation):
    task = create_task_with_steps({**UNGATED, "cancel_triggers_turn_complete": True}, DONE)
    turn = claim_next_turn()
    turn.signal()
    if operation == "interrupt":
        send_message(task, interrupt=True)
    else:
        (lifecycle.stop_agent if operation == "stop" else lifecycle.archive_task)(task, build_user_actor())
    turn.end()
    assert get_step_name(task) == "s0"


@pytest.mark.parametrize("outcome", [outcome for outcome in RunOutcome if outcome != RunOutcome.FINISHED])
def test_an_error_or_a_crash_does_not_complete_a_step(outcome):
    task = create_task_with_steps({**UNGATED, "cancel_triggers_turn_complete": True}, DONE)
    claim_next_turn().end(outcome, error="Agent error.")
    assert get_step_name(task) == "s0"


@pytest.mark.parametrize("outcome", [RunOutcome.FAILED, RunOutcome.LOST, RunOutcome.RATE_LIMITED])
def test_a_run_that_had_signalled_counts_as_finished_however_it_ends(outcome):
    task = create_task_with_steps(WORK, DONE)
    turn = claim_next_turn()
    turn.signal()
    turn.end(outcome, error="Agent error.")
    assert (get_task_state(task), task.runs.count()) == ("COMPLETED", 1)


def test_an_earlier_runs_signal_does_not_finish_a_later_run_that_crashes():
    task = create_task_with_steps(build_work_step([build_guarded_move("move_to_next", blockers=False)]), DONE)
    claim_next_turn().finish(blockers="No key.")
    send_message(task, "Here is the key.")
    fail_turns(task, 1)
    assert (get_step_name(task), get_wait_reason(task).kind) == ("s0", "retry")


def test_only_the_tasks_own_agent_signals():
    task = create_task_with_steps(WORK, DONE)
    claim_next_turn(task).end()
    other_task = create_task_in_workspace(task, WORK)
    for actor in (claim_next_turn(other_task).actor, build_external_agent_actor()):
        with pytest.raises(Forbidden):
            lifecycle.signal_step(task, actor, summary="Done.")
    assert get_step_name(task) == "s0"


def test_a_user_completes_a_step_manually():
    task = create_task_with_steps(WORK, DONE)
    claim_next_turn().end()
    lifecycle.complete_step_manually(task, build_user_actor())
    assert get_task_state(task) == "COMPLETED"


def test_a_step_completed_manually_during_a_turn_moves_once_when_it_ends():
    task = create_task_with_steps(WORK, {"events": {"on_turn_complete": NEXT}}, DONE)
    turn = claim_next_turn()
    lifecycle.complete_step_manually(task, build_user_actor())
    assert get_step_name(task) == "s0"
    turn.end()
    assert get_step_name(task) == "s1"


def test_a_step_completed_manually_before_its_turn_supersedes_that_turn():
    task = create_task_with_steps(WORK, {})
    lifecycle.complete_step_manually(task, build_user_actor())
    assert (get_step_name(task), claim_run()) == ("s1", None)


def test_signal_reminders_limits_the_reminders_per_visit_and_none_moves_the_task():
    task = create_task_with_steps(build_work_step(signal_reminders=2), {})
    for _ in range(2):
        claim_next_turn().end()
        assert all("without signalling" in claim_next_turn().end().prompt for _ in range(2))
        assert (claim_run(), get_step_name(task), get_wait_reason(task).kind) == (None, "s0", "signal")
        move_task(task, "s1")
        move_task(task, "s0")


@pytest.mark.parametrize("reason", ["question", "children"])
def test_an_agent_that_waits_for_an_answer_or_children_is_not_reminded(reason):
    task = create_task_with_steps(build_work_step(signal_reminders=1, on_children_completed=QUEUE_RUN), DONE)
    turn = claim_next_turn()
    ask_question(turn) if reason == "question" else create_child_task(task)
    turn.end()
    assert task.runs.count() == 1


def test_a_parked_message_does_not_block_a_reminder():
    task = create_task_with_steps(build_work_step(signal_reminders=1), DONE)
    turn = claim_next_turn()
    send_message(task)
    cancel_turn(turn)
    send_message(task, "Go on.", build_external_agent_actor())
    claim_next_turn().end()
    assert "without signalling" in claim_next_turn().prompt


def test_a_gated_turn_that_never_listed_the_tools_reloads_the_session_once_then_needs_a_user():
    task = create_task_with_steps(WORK, DONE)
    first = claim_next_turn(lists_tools=False).end()
    second = claim_next_turn(lists_tools=False).end()
    assert second.claim.session_id == first.claim.session_id and "reloaded" in second.prompt
    assert claim_run() is None
    assert get_wait_reason(task).needs_person and "never listed" in get_wait_reason(task).detail
