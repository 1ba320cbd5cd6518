"""The subtask completion trigger's specification: its scenarios, then its rules and failure modes."""

from unittest import mock
from uuid import uuid4

import pytest
from django.db import DatabaseError, connection
from django_q.models import OrmQ

from tasks import jobs, lifecycle
from tasks.lifecycle.maintenance.reconciler import reconcile_tasks, recover_host
from tasks.models import Task
from tests.factories import DONE, NEXT, QUEUE_RUN, WAIT, WORK, build_user_actor
from tests.lifecycle.helpers import (
    build_action,
    build_work_step,
    complete_tasks,
    count_wake_events,
    create_child_task,
    create_child_tasks,
    create_task_with_steps,
    create_waiting_parent,
    get_child_summaries,
    get_task_state,
    move_task,
    set_state,
    skip_job_execution,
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


def test_the_first_child_completing_while_another_is_in_progress_does_not_fire():
    parent = create_waiting_parent()
    first, _ = create_child_tasks(parent, 2, state="IN_PROGRESS")
    complete_tasks(first)
    assert (count_wake_events(parent), get_step_name(parent)) == (0, "s1")


def test_the_second_child_completing_fires_one_trigger():
    parent = create_waiting_parent()
    complete_tasks(*create_child_tasks(parent, 2, state="IN_PROGRESS"))
    assert count_wake_events(parent) == 1


def test_a_child_in_review_moved_into_a_completing_final_step_is_completed_and_counts():
    parent = create_waiting_parent()
    child = create_child_task(parent, state="REVIEW")
    move_task(child, "s1")
    assert (get_task_state(child), count_wake_events(parent)) == ("COMPLETED", 1)


def test_move_to_next_moves_the_parent_and_runs_the_next_steps_on_enter():
    parent = create_waiting_parent(NEXT)
    complete_tasks(create_child_task(parent))
    assert get_step_name(parent) == "s2"
    assert "# Step: s2" in claim_next_turn(parent).prompt


def test_queue_run_queues_a_parent_run_with_the_reason_and_the_child_summaries():
    parent = create_waiting_parent(QUEUE_RUN)
    child = create_child_task(parent, WORK, DONE)
    claim_next_turn(child).finish("Wrote the parser.")
    turn = claim_next_turn(parent)
    assert all(part in turn.prompt for part in ("children_completed", "Wrote the parser.", str(child.id), "COMPLETED"))
    assert turn.claim.session_id == parent.sessions.get().id
    assert get_step_name(parent) == "s1"


@pytest.mark.parametrize("state", ["FAILED", "CANCELLED"])
def test_the_last_child_finishing_without_success_fires(state):
    parent = create_waiting_parent()
    first, last = create_child_tasks(parent, 2)
    complete_tasks(first)
    set_state(last, state)
    assert [summary["status"] for summary in get_child_summaries(parent)] == ["COMPLETED", state]


def test_a_duplicate_update_to_completed_fires_no_duplicate_trigger():
    parent = create_waiting_parent(QUEUE_RUN)
    child = create_child_task(parent)
    complete_tasks(child)
    claim_next_turn(parent).end()
    complete_tasks(child)
    reload_task(child).save(update_fields=["state"])
    assert (count_wake_events(parent), claim_run()) == (1, None)


def test_a_child_reopened_and_completed_again_fires_for_the_new_cycle():
    parent = create_waiting_parent(QUEUE_RUN)
    child, other = create_child_tasks(parent, 2)
    complete_tasks(child, other)
    claim_next_turn(parent).end()
    set_state(child, "IN_PROGRESS")
    assert (count_wake_events(parent), get_wait_reason(parent).kind) == (1, "children")
    complete_tasks(child)
    assert len({event.data["operation_id"] for event in list_events(parent, "children_completed")}) == 2


def test_a_grandchild_completing_evaluates_only_its_direct_parent():
    root = create_waiting_parent()
    middle = create_child_task(root, WORK, WAIT, {}, DONE)
    claim_next_turn(middle).finish()
    complete_tasks(create_child_task(middle))
    assert (count_wake_events(middle), count_wake_events(root)) == (1, 0)


def test_a_parent_without_a_session_gets_none_and_the_skip_is_logged(caplog):
    parent = create_task_with_steps(WAIT, WORK)
    complete_tasks(create_child_task(parent))
    reconcile_tasks()
    [skip_record] = [record for record in caplog.records if "skipped" in record.message]
    assert skip_record.levelname in ("DEBUG", "INFO") and str(parent.id) in skip_record.message
    assert (parent.sessions.count(), get_step_name(parent), claim_run()) == (0, "s0", None)
    assert len(list_events(parent, "wake_skipped")) == 1


def test_an_open_grandchild_does_not_block_the_roots_wake():
    root = create_waiting_parent()
    middle = create_child_task(root)
    create_child_task(middle)
    complete_tasks(middle)
    assert [summary["task_id"] for summary in get_child_summaries(root)] == [str(middle.id)]


@pytest.mark.parametrize("steps", [({}, {"name": "Done"}), ({}, DONE, {})], ids=["name and position", "not final"])
def test_only_the_setting_on_the_final_step_establishes_completion(steps):
    parent = create_waiting_parent()
    child = create_child_task(parent, *steps)
    move_task(child, steps[1].get("name", "s1"))
    assert not reload_task(child).is_terminal
    assert count_wake_events(parent) == 0


def test_archived_and_ephemeral_children_are_ignored():
    parent = create_waiting_parent()
    archived, active_child = create_child_tasks(parent, 2)
    create_child_task(parent, is_ephemeral=True)
    lifecycle.archive_task(archived, build_user_actor())
    complete_tasks(active_child)
    assert [summary["task_id"] for summary in get_child_summaries(parent)] == [str(active_child.id)]


def test_an_ephemeral_child_completing_causes_no_wake():
    parent = create_waiting_parent()
    complete_tasks(create_child_task(parent, is_ephemeral=True))
    assert count_wake_events(parent) == 0


def test_a_task_without_a_parent_schedules_nothing():
    with skip_job_execution():
        complete_tasks(create_task_with_steps({}))
    assert not OrmQ.objects.exists()


def test_a_workflow_without_the_event_is_unchanged():
    parent = create_waiting_parent([])
    complete_tasks(create_child_task(parent))
    assert (count_wake_events(parent), get_step_name(parent), claim_run()) == (0, "s1", None)


def test_the_transition_runs_on_exit_then_the_data_patch_then_on_enter():
    def build_data_action(key, value):
        return build_action("set_workflow_data", key=key, value=value)

    source_events = {
        "on_children_completed": [*NEXT, build_data_action("woken", "yes")],
        "on_exit": [build_data_action("left", "s1"), build_data_action("last", "exit")],
    }
    target_step = build_work_step(
        on_enter=[build_action("auto_start_agent"), build_data_action("last", "enter")],
        prompt="{data.woken} {data.left} {data.last}",
    )
    parent = create_task_with_steps(WORK, {"events": source_events}, target_step)
    claim_next_turn().finish()
    complete_tasks(create_child_task(parent))
    assert "yes s1 enter" in claim_next_turn(parent).prompt


def test_the_payload_has_each_childs_id_status_summary_and_pull_requests():
    parent = create_waiting_parent()
    child_without_summary, child = create_child_task(parent), create_child_task(parent, WORK, DONE)
    link = "https://github.com/org/repo/pull/123"
    complete_tasks(child_without_summary)
    claim_next_turn(child).finish(f"See {link}, and {link}.")
    assert [
        (summary["task_id"], summary["status"], summary["summary"], summary["pr_links"])
        for summary in get_child_summaries(parent)
    ] == [
        (str(child_without_summary.id), "COMPLETED", "", []),
        (str(child.id), "COMPLETED", f"See {link}, and {link}.", [link]),
    ]


def test_the_operation_id_is_stored_and_deduplicates_the_trigger():
    parent = create_waiting_parent(QUEUE_RUN)
    complete_tasks(create_child_task(parent))
    claim_next_turn(parent).end()
    Task.objects.update(reported_cycle=0)
    jobs.evaluate_parent(str(parent.id))
    [wake_event] = list_events(parent, "children_completed")
    assert parent.operations.get().id == wake_event.data["operation_id"]
    assert str(parent.id) in wake_event.data["operation_id"]


def test_an_applied_event_is_not_applied_again_after_a_restart():
    parent = create_waiting_parent(QUEUE_RUN)
    complete_tasks(create_child_task(parent))
    claim_next_turn(parent).end()
    recover_host()
    reconcile_tasks()
    jobs.evaluate_parent(str(parent.id))
    assert (count_wake_events(parent), claim_run()) == (1, None)


@pytest.mark.parametrize("event", [None, "not an id", {"parent": 1}])
def test_an_event_that_cannot_be_decoded_is_dropped_with_a_warning(event, caplog):
    jobs.evaluate_parent(event)
    assert [record.levelname for record in caplog.records] == ["WARNING"]


def test_a_failed_sibling_lookup_warns_and_a_later_transition_retries(caplog):
    def fail_task_queries(execute, sql, *arguments):
        if "tasks_task" in sql:
            raise DatabaseError("The lookup failed.")
        return execute(sql, *arguments)

    parent = create_waiting_parent()
    child = create_child_task(parent)
    with skip_job_execution():
        complete_tasks(child)
    with connection.execute_wrapper(fail_task_queries):
        jobs.evaluate_parent(str(parent.id))
    assert (count_wake_events(parent), caplog.records[-1].levelname) == (0, "WARNING")
    set_state(child, "TODO")
    complete_tasks(child)
    assert count_wake_events(parent) == 1


def test_a_move_whose_completion_is_not_persisted_supplies_no_outcome():
    def fail_completion_update(execute, sql, parameters, *arguments):
        if sql.startswith('UPDATE "tasks_task"') and "COMPLETED" in parameters:
            raise DatabaseError("The disk is full.")
        return execute(sql, parameters, *arguments)

    parent = create_waiting_parent()
    child = create_child_task(parent)
    with connection.execute_wrapper(fail_completion_update), pytest.raises(DatabaseError):
        move_task(child, "s1")
    reconcile_tasks()
    assert (get_step_name(child), get_task_state(child), count_wake_events(parent)) == ("s0", "CREATED", 0)


def test_a_failing_action_is_logged_and_retried_and_the_childs_state_is_kept(caplog):
    parent = create_waiting_parent()
    child = create_child_task(parent)
    with mock.patch("tasks.lifecycle.rules.transitions.fire_trigger", side_effect=RuntimeError("No engine.")):
        complete_tasks(child)
    assert "ERROR" in [record.levelname for record in caplog.records]
    assert (get_task_state(child), count_wake_events(parent), get_step_name(parent)) == ("COMPLETED", 0, "s1")
    assert "No engine." in list_events(parent, "action_failed")[0].text
    reconcile_tasks()
    assert (count_wake_events(parent), get_step_name(parent)) == (1, "s2")


def test_an_action_that_keeps_failing_needs_a_user_who_can_start_it_again():
    parent = create_waiting_parent()
    with mock.patch(
        "tasks.lifecycle.rules.transitions.fire_trigger", side_effect=RuntimeError("No engine.")
    ) as fire_trigger:
        complete_tasks(create_child_task(parent))
        for _ in range(6):
            reconcile_tasks()
    assert fire_trigger.call_count == 3
    assert get_wait_reason(parent).needs_person and "No engine." in get_wait_reason(parent).detail
    start_task(parent)
    assert (count_wake_events(parent), get_step_name(parent)) == (1, "s2")


def test_an_action_that_the_engine_rejects_is_logged_and_shown(caplog):
    unknown_task_id = str(uuid4())
    parent = create_waiting_parent([build_action("queue_run", task_id=unknown_task_id)])
    child = create_child_task(parent)
    complete_tasks(child)
    assert get_task_state(child) == "COMPLETED"
    assert unknown_task_id in list_events(parent, "action_failed")[0].text
    assert any(
        record.levelname in ("WARNING", "ERROR") and unknown_task_id in record.message for record in caplog.records
    )
