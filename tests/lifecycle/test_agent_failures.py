"""What follows a turn that was delayed, failed or ended too early, and what the task then reports."""

from datetime import timedelta

import pytest
from django.utils import timezone

from kandev.core.errors import Conflict
from tasks.lifecycle.dispatch import run_reports
from tasks.lifecycle.dispatch.run_outcome import RunOutcome, RunResult
from tasks.queries.inbox import list_inbox_items
from tests.factories import DONE, WORK
from tests.lifecycle.helpers import (
    build_work_step,
    create_repository_task,
    create_task_with_steps,
    move_task,
    run_checks,
    set_state,
    skip_retry_delays,
    start_task,
)
from tests.support.fake_runner import claim_next_turn, claim_run, get_step_name, get_wait_reason, reload_task

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


def test_wait_of_over_an_hour_is_in_the_inbox_with_its_date():
    task, retry_at = create_task_with_steps(WORK, DONE), timezone.now() + timedelta(days=6)
    claim_next_turn().end(RunOutcome.RATE_LIMITED, retry_at=retry_at)
    [(row, reason)] = list_inbox_items([task.workspace_id])
    assert (row["id"], reason.kind, f"{retry_at:%Y-%m-%d}" in reason.detail) == (task.id, "retry", True)


@pytest.mark.parametrize("outcome", [RunOutcome.RATE_LIMITED, RunOutcome.UNAVAILABLE])
def test_backoff_doubles_from_30_seconds_and_reaches_the_inbox_after_an_hour_in_total(outcome):
    task, waits = create_task_with_steps(WORK, DONE), []
    for _ in range(7):
        claim_next_turn().end(outcome, retry_at=timezone.now() - timedelta(seconds=1))
        reason = get_wait_reason(task)
        delay = reason.until - task.runs.filter(status="failed").last().ended_at
        waits.append((delay // timedelta(seconds=30), reason.needs_person))
        skip_retry_delays()
    assert waits == [(1, False), (2, False), (4, False), (8, False), (16, False), (32, False), (60, True)]


@pytest.mark.parametrize("keeps_conversation", [True, False])
def test_task_that_failed_on_server_errors_resumes_its_conversation(keeps_conversation):
    task = create_task_with_steps(WORK, DONE)
    for _ in range(3):
        claim_next_turn().end(RunOutcome.FAILED, keeps_conversation=keeps_conversation)
        skip_retry_delays()
    assert reload_task(task).state == "FAILED"
    start_task(task)
    assert bool(claim_next_turn().claim.acp_session_id) is keeps_conversation


def test_retry_of_a_first_turn_introduces_the_task_again():
    task = create_task_with_steps(WORK, DONE)
    claim_next_turn().end(RunOutcome.UNAVAILABLE)
    skip_retry_delays()
    assert f"You are working on Kandev task {task.id}" in claim_next_turn().prompt


def test_cumulative_token_total_is_counted_by_its_increase():
    task = create_task_with_steps(WORK, WORK, WORK, DONE)
    for total in (100, 250, 40):  # The last process restarted its count.
        turn = claim_next_turn()
        turn.signal()
        turn.end(session_tokens=total)
    assert [run.tokens for run in task.runs.all()] == [100, 150, 40]


@pytest.mark.parametrize(
    "call",
    [
        lambda task, turn: turn.signal(),
        lambda task, turn: move_task(task, "s2", turn.actor),
        lambda task, turn: set_state(task, "COMPLETED", turn.actor),
    ],
    ids=["signal", "move", "complete"],
)
def test_launched_agent_cannot_advance_its_task_between_turns(call):
    task = create_task_with_steps(WORK, WORK, DONE)
    claim_next_turn().finish()
    turn = claim_next_turn().end()
    with pytest.raises(Conflict, match="Your turn has ended"):
        call(task, turn)
    assert (get_step_name(task), get_wait_reason(task).kind) == ("s1", "signal")


def test_agent_that_stops_after_a_failed_check_is_reported_with_that_check():
    task = create_repository_task(build_work_step(required_checks=["tests"]), DONE)
    claim_next_turn().finish()
    run_checks(task, passed=False)
    claim_next_turn().end()
    assert 'The check "tests" failed' in get_wait_reason(task).detail


def test_check_run_that_is_held_by_the_setup_script_waits_on_setup():
    task = create_repository_task(build_work_step(required_checks=["tests"]), DONE)
    claim_next_turn().finish()
    result = RunResult(outcome=RunOutcome.USER_ACTION_REQUIRED, error="The setup script failed.")
    run_reports.finish_run(task.id, claim_run().run_id, result)
    assert (get_wait_reason(task).kind, get_wait_reason(task).detail) == ("setup", result.error)
