"""The conditions for waking a parent, on every code path, and the child summaries that it receives."""

import pytest
from django.db import transaction
from django.db.models.functions import Now
from django_q.models import OrmQ

from tasks import jobs, lifecycle
from tasks.lifecycle.dispatch import run_reports
from tasks.lifecycle.dispatch.run_outcome import RunOutcome
from tasks.lifecycle.maintenance.reconciler import reconcile_tasks, recover_host
from tasks.models import Message, State, Task
from tests.factories import DONE, NEXT, QUEUE_RUN, WAIT, WORK, TaskFactory, build_user_actor
from tests.lifecycle.helpers import (
    UNGATED,
    answer_question,
    ask_question,
    build_external_agent_actor,
    build_guarded_move,
    build_work_step,
    cancel_turn,
    complete_tasks,
    count_wake_events,
    create_child_task,
    create_child_tasks,
    create_task_in_workspace,
    create_task_with_steps,
    create_waiting_parent,
    fail_turns,
    get_child_summaries,
    get_task_state,
    move_task,
    patch_task,
    send_message,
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


def complete_by_save(child):
    child = reload_task(child)
    child.state = "COMPLETED"
    child.save()


def complete_by_stale_save(child):
    stale_task = reload_task(child)
    set_state(child, "IN_PROGRESS")
    stale_task.state = "COMPLETED"
    stale_task.save(update_fields=["state"])


def complete_by_update(child):
    Task.objects.filter(id=child.id).update(state="COMPLETED")
    reconcile_tasks()


def build_queryset_update(**fields):
    return lambda child: (Task.objects.filter(id=child.id).update(**fields), reconcile_tasks())


COMPLETION_PATHS = {
    "state": complete_tasks,
    "patch": lambda child: patch_task(child, state="COMPLETED"),
    "bulk": lambda child: lifecycle.set_states([child.id], build_user_actor(), State.COMPLETED),
    "agent": lambda child: set_state(child, "COMPLETED", build_external_agent_actor()),
    "move": lambda child: move_task(child, "s1"),
    "save": complete_by_save,
    "stale save": complete_by_stale_save,
    "update": complete_by_update,
}
REMOVAL_PATHS = {
    "archived": lambda child: lifecycle.archive_task(child, build_user_actor()),
    "deleted": lambda child: lifecycle.delete_task(child, build_user_actor()),
    "detached": lambda child: lifecycle.detach_task(child, build_user_actor()),
    "reparented": lambda child: patch_task(child, parent_id=create_task_in_workspace(child).id),
    "made ephemeral": lambda child: patch_task(child, is_ephemeral=True),
    "model delete": lambda child: reload_task(child).delete(),
    "archived by update": build_queryset_update(archived_at=Now()),
    "detached by update": build_queryset_update(parent=None),
}


@pytest.mark.parametrize("path", COMPLETION_PATHS)
def test_the_last_child_wakes_the_parent_once_by_any_path(path):
    parent = create_waiting_parent(QUEUE_RUN)
    first, last = create_child_tasks(parent, 2)
    complete_tasks(first)
    COMPLETION_PATHS[path](last)
    assert (count_wake_events(parent), reload_task(last).completion_cycle) == (1, 1)
    claim_next_turn(parent).end()
    reconcile_tasks()
    assert (count_wake_events(parent), claim_run()) == (1, None)


@pytest.mark.parametrize("path", REMOVAL_PATHS)
def test_removing_the_last_open_child_wakes_the_parent(path):
    parent = create_waiting_parent()
    first, last = create_child_tasks(parent, 2)
    complete_tasks(first)
    REMOVAL_PATHS[path](last)
    assert [summary["task_id"] for summary in get_child_summaries(parent)] == [str(first.id)]


def test_removing_the_only_child_causes_no_wake_and_needs_a_user():
    parent = create_waiting_parent()
    lifecycle.archive_task(create_child_task(parent), build_user_actor())
    assert (count_wake_events(parent), get_wait_reason(parent).kind, get_wait_reason(parent).needs_person) == (
        0,
        "nothing",
        True,
    )


@pytest.mark.parametrize("path", ["archived", "deleted", "detached"])
def test_removing_a_reported_child_causes_no_wake(path):
    parent = create_waiting_parent(QUEUE_RUN)
    first, second = create_child_tasks(parent, 2)
    complete_tasks(first, second)
    claim_next_turn(parent).end()
    REMOVAL_PATHS[path](second)
    assert count_wake_events(parent) == 1


def test_a_finished_child_wakes_its_new_parent():
    old_parent = create_waiting_parent(QUEUE_RUN)
    new_parent = TaskFactory(workflow=old_parent.workflow)
    claim_next_turn(new_parent).finish()
    child = create_child_task(old_parent)
    complete_tasks(child)
    patch_task(child, parent_id=new_parent.id)
    assert (count_wake_events(old_parent), count_wake_events(new_parent)) == (1, 1)


def test_a_child_created_on_its_completing_step_wakes_the_parent():
    parent = create_waiting_parent()
    create_child_task(parent, DONE)
    assert count_wake_events(parent) == 1


def test_changing_from_completed_to_cancelled_causes_no_second_wake():
    parent = create_waiting_parent(QUEUE_RUN)
    child = create_child_task(parent)
    complete_tasks(child)
    claim_next_turn(parent).end()
    set_state(child, "CANCELLED")
    reconcile_tasks()
    assert (count_wake_events(parent), reload_task(child).completion_cycle) == (1, 1)


def test_a_stale_instance_cannot_revert_a_cycle_or_reopen_a_child():
    parent = create_waiting_parent(QUEUE_RUN)
    stale_task = reload_task(create_child_task(parent))
    complete_tasks(stale_task)
    claim_next_turn(parent).end()
    stale_task.title = "Renamed"
    stale_task.save()
    reconcile_tasks()
    stored_task = reload_task(stale_task)
    assert (stored_task.title, stored_task.state, stored_task.completion_cycle, count_wake_events(parent)) == (
        "Renamed",
        "COMPLETED",
        1,
        1,
    )


def test_a_stale_instance_that_completes_a_completed_child_counts_no_cycle():
    stale_task = reload_task(create_child_task(create_waiting_parent()))
    complete_tasks(stale_task)
    stale_task.state = "COMPLETED"
    stale_task.save()
    assert reload_task(stale_task).completion_cycle == 1


def test_a_stale_instance_that_completes_a_reopened_child_counts_the_next_cycle():
    stale_task = reload_task(create_child_task(create_waiting_parent()))
    complete_tasks(stale_task)
    set_state(stale_task, "TODO")
    stale_task.state = "COMPLETED"
    stale_task.save()
    assert reload_task(stale_task).completion_cycle == 2


def test_a_save_with_update_fields_writes_no_other_field():
    task = reload_task(create_task_with_steps({}))
    task.title, task.state = "Not to be saved", "COMPLETED"
    task.save(update_fields=["state"])
    assert (reload_task(task).title != task.title, get_task_state(task)) == (True, "COMPLETED")


def test_a_child_reopened_by_update_blocks_the_wake_and_then_begins_a_new_cycle():
    parent = create_waiting_parent()
    first, last = create_child_tasks(parent, 2)
    complete_tasks(first)
    Task.objects.filter(id=first.id).update(state="TODO")
    complete_tasks(last)
    reconcile_tasks()
    assert count_wake_events(parent) == 0
    complete_tasks(first)
    assert (count_wake_events(parent), reload_task(first).completion_cycle) == (1, 2)


def test_a_completion_that_is_rolled_back_causes_no_wake():
    parent = create_waiting_parent()
    child = create_child_task(parent)
    with pytest.raises(RuntimeError), transaction.atomic():
        complete_by_save(child)
        raise RuntimeError
    reconcile_tasks()
    assert (count_wake_events(parent), OrmQ.objects.count()) == (0, 0)


def test_a_completion_stays_unreported_until_a_step_has_on_children_completed():
    parent = create_task_with_steps(WORK, {}, WAIT, WORK)
    claim_next_turn().finish()
    complete_tasks(create_child_task(parent))
    assert count_wake_events(parent) == 0
    move_task(parent, "s2")
    assert (count_wake_events(parent), get_step_name(parent)) == (1, "s3")


def test_a_parent_that_is_still_creating_children_is_not_woken_by_the_first():
    parent = create_task_with_steps(build_work_step(on_children_completed=QUEUE_RUN), DONE)
    turn = claim_next_turn()
    complete_tasks(create_child_task(parent, actor=turn.actor))
    second = create_child_task(parent, actor=turn.actor)
    turn.end()
    assert count_wake_events(parent) == 0
    complete_tasks(second)
    assert (count_wake_events(parent), len(get_child_summaries(parent))) == (1, 2)


def test_children_that_finish_during_the_parents_turn_wake_it_after_on_turn_complete():
    parent = create_task_with_steps(build_work_step(on_children_completed=QUEUE_RUN), WAIT, WORK)
    turn = claim_next_turn()
    complete_tasks(create_child_task(parent))
    turn.finish()
    assert (count_wake_events(parent), get_step_name(parent)) == (1, "s2")


def test_an_unstarted_entry_prompt_runs_before_the_wake():
    parent = create_task_with_steps(WORK, build_work_step(on_children_completed=NEXT), {})
    claim_next_turn().finish()
    complete_tasks(create_child_task(parent))
    assert count_wake_events(parent) == 0
    claim_next_turn(parent).end()
    assert get_step_name(parent) == "s2"


def test_an_open_question_blocks_the_wake_until_it_is_answered():
    parent = create_task_with_steps(build_work_step(on_children_completed=QUEUE_RUN))
    turn = claim_next_turn()
    question = ask_question(turn)
    turn.end()
    complete_tasks(create_child_task(parent))
    assert count_wake_events(parent) == 0
    answer_question(question)
    assert "Blue" in claim_next_turn(parent).end().prompt
    assert count_wake_events(parent) == 1


def test_a_parked_message_does_not_block_the_wake():
    parent = create_task_with_steps(build_work_step(on_children_completed=NEXT), {})
    turn = claim_next_turn()
    send_message(parent)
    cancel_turn(turn)
    complete_tasks(create_child_task(parent))
    assert get_step_name(parent) == "s1"


@pytest.mark.parametrize("state", ["COMPLETED", "FAILED"])
def test_a_finished_parent_is_not_woken(state):
    parent = create_waiting_parent()
    child = create_child_task(parent)
    set_state(parent, state)
    complete_tasks(child)
    assert (count_wake_events(parent), get_step_name(parent)) == (0, "s1")


def test_an_archived_parent_is_not_woken():
    parent = create_waiting_parent()
    child = create_child_task(parent)
    with skip_job_execution():
        complete_tasks(child)
    lifecycle.archive_task(parent, build_user_actor())
    jobs.evaluate_parent(str(parent.id))
    assert count_wake_events(parent) == 0


def test_a_parent_whose_session_ended_is_skipped_and_is_woken_once_it_is_started():
    parent = create_waiting_parent()
    lifecycle.stop_agent(parent, build_user_actor())
    complete_tasks(create_child_task(parent))
    assert (
        count_wake_events(parent),
        len(list_events(parent, "wake_skipped")),
        get_wait_reason(parent).needs_person,
    ) == (0, 1, True)
    start_task(parent)
    claim_next_turn(parent).end()
    assert (count_wake_events(parent), get_step_name(parent)) == (1, "s2")


def test_a_parent_whose_process_has_ended_is_woken_in_the_same_conversation():
    parent = create_waiting_parent()
    recover_host()
    assert parent.sessions.get().state == "IDLE"
    complete_tasks(create_child_task(parent))
    assert claim_next_turn(parent).claim.acp_session_id == "c"


def test_the_summary_is_the_last_signal_else_the_last_message_or_the_error():
    parent = create_waiting_parent()
    signalling_child = create_child_task(parent, WORK, WORK, DONE)
    open_child = create_child_task(parent)
    claim_next_turn().finish("Earlier.")
    claim_next_turn().finish("Later.")
    messaging_child = create_child_task(parent, UNGATED, DONE)
    turn = claim_next_turn(messaging_child)
    messages = [
        Message(task=messaging_child, session_id=turn.claim.session_id, role="agent", content=text) for text in "AB"
    ]
    run_reports.save_messages(messaging_child.id, turn.claim.run_id, messages)
    turn.end()
    failing_child = create_child_task(parent, WORK)
    fail_turns(failing_child)
    lifecycle.delete_task(open_child, build_user_actor())
    summaries = {summary["task_id"]: summary["summary"] for summary in get_child_summaries(parent)}
    assert summaries == {
        str(signalling_child.id): "Later.",
        str(messaging_child.id): "B",
        str(failing_child.id): "Agent error.",
    }


def test_child_summaries_are_sent_once_even_after_a_step_without_an_agent():
    parent = create_task_with_steps(WORK, WAIT, {}, WORK, WORK)
    claim_next_turn().finish()
    create_child_task(parent, WORK, DONE)
    claim_next_turn().finish("Wrote the parser.")
    move_task(parent, "s3")
    assert ["Wrote the parser." in claim_next_turn().finish().prompt for _ in range(2)] == [True, False]


def test_child_summaries_are_sent_again_if_the_turn_that_received_them_crashes():
    parent = create_waiting_parent(QUEUE_RUN)
    child = create_child_task(parent)
    complete_tasks(child)
    claim_next_turn(parent).end(RunOutcome.LOST)
    assert str(child.id) in claim_next_turn(parent).prompt


def test_the_children_guard_does_not_count_a_replaced_failure_twice():
    parent = create_waiting_parent([build_guarded_move("move_to_next", children="all_succeeded"), *QUEUE_RUN])
    set_state(create_child_task(parent), "FAILED")
    assert get_step_name(parent) == "s1"
    claim_next_turn(parent).end()
    complete_tasks(create_child_task(parent))
    assert get_step_name(parent) == "s2"


@pytest.mark.parametrize(("state", "target"), [("COMPLETED", "s2"), ("FAILED", "s0"), ("CANCELLED", "s0")])
def test_the_children_guard_routes_the_parent(state, target):
    parent = create_waiting_parent([build_guarded_move("move_to_previous", children="any_failed"), *NEXT])
    first, last = create_child_tasks(parent, 2)
    set_state(first, state)
    complete_tasks(last)
    assert get_step_name(parent) == target


def test_rework_requested_by_the_parent_ends_in_a_new_wake():
    parent = create_waiting_parent(QUEUE_RUN)
    child = create_child_task(parent, WORK, WORK, DONE)
    for _ in range(2):
        claim_next_turn(child).finish("First try.")
    turn = claim_next_turn(parent)
    send_message(child, "Again, please.", turn.actor)
    turn.end()
    assert (get_step_name(child), reload_task(child).is_open) == ("s1", True)
    assert "Again, please." in claim_next_turn(child).finish("Second try.").prompt
    assert (count_wake_events(parent), get_child_summaries(parent)[0]["summary"]) == (2, "Second try.")
