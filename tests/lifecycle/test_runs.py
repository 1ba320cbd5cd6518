"""The order of runs, their retries, their leases and their failures."""

from datetime import timedelta
from functools import partial
from unittest import mock

import pytest
from django.db import IntegrityError, transaction
from django.utils import timezone

from kandev.core.errors import ApplicationError
from tasks import lifecycle
from tasks.lifecycle.dispatch import control_state, run_reports, run_results
from tasks.lifecycle.dispatch.run_outcome import RunOutcome, RunResult
from tasks.lifecycle.maintenance.reconciler import reconcile_tasks, recover_host
from tasks.lifecycle.rules import merges, session_selection
from tasks.models import Heartbeat, Message, Run
from tasks.unit_of_work import UnitOfWork
from tests.factories import DONE, NEXT, WORK, TaskFactory, build_user_actor, create_workflow
from tests.lifecycle.helpers import (
    build_action,
    build_work_step,
    create_child_task,
    create_repository_task,
    create_task_with_steps,
    create_waiting_parent,
    fail_turns,
    get_child_summaries,
    get_task_state,
    patch_task,
    send_message,
    skip_retry_delays,
    start_task,
)
from tests.support.fake_runner import claim_next_turn, claim_run, get_step_name, get_wait_reason, reload_task

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


def test_runs_start_by_priority_then_age():
    workflow = create_workflow(WORK)
    low, old, new, critical = (
        TaskFactory(workflow=workflow, priority=priority) for priority in ("low", "medium", "medium", "critical")
    )
    assert [claim.task_id for claim in iter(claim_run, None)] == [critical.id, old.id, new.id, low.id]


def test_a_change_of_priority_reorders_the_queue():
    _, second = TaskFactory.create_batch(2, workflow=create_workflow(WORK))
    patch_task(second, priority="high")
    claim_next_turn(second)


def test_the_database_allows_one_running_run_for_a_task():
    task = create_task_with_steps(WORK)
    claim_next_turn()
    with pytest.raises(IntegrityError), transaction.atomic():
        Run.objects.filter(id=send_message(task).id).update(status="running")


def test_a_restart_records_the_run_as_interrupted_and_sends_it_again_immediately_with_a_note():
    task = create_task_with_steps(build_work_step(prompt="Build it."))
    assert "interrupted" not in claim_next_turn().prompt
    recover_host()
    prompt = claim_next_turn().prompt
    assert "Build it." in prompt and "interrupted" in prompt
    assert [run.status for run in task.runs.all()] == ["interrupted", "running"]


def test_a_run_whose_signal_was_stored_counts_as_finished_after_a_restart():
    task = create_task_with_steps(WORK, DONE)
    claim_next_turn().signal()
    recover_host()
    assert (get_task_state(task), claim_run()) == ("COMPLETED", None)


def test_restarts_do_not_count_as_agent_failures():
    task = create_task_with_steps(WORK)
    for _ in range(5):
        claim_next_turn(task)
        recover_host()
    assert reload_task(task).is_open


def test_a_runner_that_lost_its_lease_is_fenced_and_another_host_takes_the_run(settings):
    task = create_task_with_steps(WORK, DONE)
    stale_turn = claim_next_turn()
    settings.KANDEV_HOST = "other"
    reconcile_tasks()
    recover_host()
    assert claim_run() is None
    Heartbeat.objects.update(seen_at=timezone.now() - timedelta(minutes=1))
    assert get_wait_reason(task).kind == "host"
    reconcile_tasks()
    for attempt in (stale_turn.signal, stale_turn.end, partial(create_child_task, task, actor=stale_turn.actor)):
        with pytest.raises(ApplicationError):
            attempt()
    claim_next_turn(task).finish()
    assert get_task_state(task) == "COMPLETED"


def test_a_tree_with_worktrees_stays_on_its_host_and_reports_when_that_host_is_down(settings):
    parent = create_waiting_parent(create_parent=create_repository_task)
    child = create_child_task(parent, WORK)
    Heartbeat.objects.all().delete()
    settings.KANDEV_HOST = "other"
    assert (claim_run(), get_wait_reason(child).kind, get_wait_reason(child).needs_person) == (None, "host", True)


def test_after_three_attempts_one_and_five_seconds_apart_the_task_fails_and_its_parent_is_woken():
    parent = create_waiting_parent()
    child = create_child_task(parent, WORK, DONE)
    for delay_seconds in (1, 5):
        start_time = timezone.now()
        fail_turns(child, 1)
        retry = child.runs.last()
        assert start_time <= retry.not_before - timedelta(seconds=delay_seconds) <= timezone.now()
    assert (claim_run(), get_wait_reason(child).kind, get_wait_reason(child).until) == (None, "retry", retry.not_before)
    fail_turns(child, 1)
    assert (get_task_state(child), get_child_summaries(parent)[0]["summary"]) == ("FAILED", "Agent error.")


def test_on_agent_error_moves_the_task_instead_of_failing_it():
    task = create_task_with_steps(build_work_step(on_agent_error=NEXT), WORK, DONE)
    fail_turns(task, 2)
    assert get_step_name(task) == "s0"
    fail_turns(task, 1)
    assert "> Agent error." in claim_next_turn().finish().prompt
    assert get_task_state(task) == "COMPLETED"


@pytest.mark.parametrize("kind", ["auto_start_agent", "queue_run"])
def test_on_agent_error_can_prompt_a_new_session(kind):
    task = create_task_with_steps(build_work_step(on_agent_error=[build_action(kind)], prompt="Build it."), DONE)
    fail_turns(task)
    assert "Build it." in claim_next_turn().finish().prompt
    assert (get_task_state(task), task.sessions.count()) == ("COMPLETED", 2)


def test_on_agent_error_that_neither_moves_nor_prompts_fails_the_task():
    task = create_task_with_steps(build_work_step(on_agent_error=[build_action("move_to_previous")]))
    fail_turns(task)
    assert get_task_state(task) == "FAILED"


def test_a_failed_task_that_is_started_again_has_three_attempts_again():
    task = create_task_with_steps(WORK, DONE)
    fail_turns(task)
    start_task(task)
    fail_turns(task, 2)
    start_task(task)
    claim_next_turn().finish()
    assert (get_task_state(task), reload_task(task).error, reload_task(task).completion_cycle) == ("COMPLETED", "", 2)


@pytest.mark.parametrize("resume", [start_task, send_message])
def test_an_error_that_needs_a_user_holds_the_run_until_a_user_acts(resume):
    task = create_task_with_steps(build_work_step(prompt="Build it."))
    claim_next_turn().end(RunOutcome.USER_ACTION_REQUIRED, error="Run `agent login`.")
    recover_host()
    assert (claim_run(), reload_task(task).is_open) == (None, True)
    assert (get_wait_reason(task).needs_person, get_wait_reason(task).detail) == (True, "Run `agent login`.")
    resume(task)
    assert "Build it." in claim_next_turn().prompt


def test_a_rate_limit_waits_across_a_restart_and_is_not_a_failure():
    task, retry_at = create_task_with_steps(WORK, DONE), timezone.now() + timedelta(minutes=10)
    for _ in range(4):
        claim_next_turn().end(RunOutcome.RATE_LIMITED, retry_at=retry_at)
        recover_host()
        assert (claim_run(), get_wait_reason(task).until, get_wait_reason(task).needs_person) == (None, retry_at, False)
        skip_retry_delays()
    claim_next_turn().finish()
    assert get_task_state(task) == "COMPLETED"


def test_a_run_that_crashes_its_runner_on_every_attempt_eventually_fails(monkeypatch):
    monkeypatch.setattr("tasks.lifecycle.dispatch.retry_policy.MAX_LOST_ATTEMPTS", 2)
    task = create_task_with_steps(WORK)
    for _ in range(4):
        skip_retry_delays()
        claim_next_turn()
        recover_host()
    assert get_task_state(task) == "FAILED"


def test_the_log_of_a_run_has_the_task_id_and_the_run_id(caplog):
    task = create_task_with_steps(WORK)
    turn = claim_next_turn().end()
    assert f"task={task.id} run={turn.claim.run_id} prompt ended" in caplog.text


@pytest.mark.parametrize(
    ("module", "function"), [(session_selection, "select_session"), (merges, "unblock_merges_from")]
)
def test_an_internal_error_in_one_claim_parks_that_task_and_blocks_no_other_task(module, function):
    failing_task, other_task = create_task_with_steps(WORK, DONE), create_task_with_steps(WORK, DONE)
    original_function = getattr(module, function)
    with mock.patch.object(module, function, lambda task: {other_task.id: original_function}[task.id](task)):
        claim_next_turn(other_task)
    assert get_wait_reason(failing_task).needs_person and "KeyError" in get_wait_reason(failing_task).detail
    lifecycle.start_task(failing_task, build_user_actor())
    claim_next_turn(failing_task)


def end_turn_with_internal_error(turn, *messages):
    with mock.patch.object(run_results, "apply_run_result", side_effect=KeyError):
        run_reports.finish_run(turn.task_id, turn.claim.run_id, RunResult(outcome=RunOutcome.FINISHED), messages)


def test_an_internal_error_at_the_end_of_a_turn_parks_the_task_and_the_turn_can_be_repeated():
    task = create_task_with_steps(WORK, DONE)
    turn = claim_next_turn(task)
    run_reports.request_permission(task.id, turn.claim.run_id, "make deploy", "")
    end_turn_with_internal_error(
        turn, Message(task=task, session_id=turn.claim.session_id, role="agent", content="Last message.")
    )
    assert get_wait_reason(task).needs_person and not claim_run()
    assert task.messages.last().content == "Last message."
    lifecycle.start_task(task, build_user_actor())
    turn = claim_next_turn(task)
    assert get_wait_reason(task).kind == "agent"
    turn.finish()
    assert reload_task(task).state == "COMPLETED"


def test_an_internal_error_repeats_no_turn_of_an_earlier_visit():
    task = create_task_with_steps(WORK, WORK, DONE)
    turn = claim_next_turn(task)
    lifecycle.move_task(task, build_user_actor(), step_id=task.workflow.steps.get(name="s1").id)
    end_turn_with_internal_error(turn)
    lifecycle.start_task(task, build_user_actor())
    claim_next_turn(task).end()
    assert not claim_run()


def test_a_retry_that_becomes_due_after_the_last_claim_sets_next_retry_at():
    create_task_with_steps(WORK, DONE)
    claimed_at = timezone.now() - timedelta(seconds=1)
    assert control_state.read_control_state([], [], claimed_at).next_retry_at == Run.objects.get().not_before


def test_a_save_whose_commit_failed_can_be_repeated():
    task = reload_task(create_task_with_steps({}, DONE))
    task.state = "COMPLETED"
    with mock.patch.object(UnitOfWork, "flush", side_effect=KeyError), pytest.raises(KeyError):
        task.save()
    task.save()
    assert (reload_task(task).state, reload_task(task).completion_cycle) == ("COMPLETED", 1)
