"""WIP limits, pull and auto-archive."""

from datetime import timedelta

import pytest
from django.utils import timezone

from tasks import lifecycle
from tasks.lifecycle.maintenance.reconciler import reconcile_tasks, sweep_tasks
from tasks.lifecycle.store.wip_slots import MAX_CANDIDATES
from tasks.models import Task
from tasks.schemas.requests import NewTask
from tests.factories import DONE, QUEUE_RUN, TaskFactory, build_user_actor, create_workflow
from tests.lifecycle.helpers import (
    APPROVAL,
    ask_question,
    build_work_step,
    copy_task,
    create_child_task,
    create_task_in_workspace,
    create_task_with_steps,
    get_step,
    move_task,
    send_message,
    set_state,
    start_task,
    update_step,
)
from tests.support.fake_runner import Turn, claim_next_turn, claim_run, get_step_name, get_wait_reason, reload_task

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


def start_ready_turns():
    return [Turn(claim) for claim in iter(claim_run, None)]


def test_of_fifty_tasks_entering_a_step_with_limit_two_never_more_than_two_run_and_in_order():
    workflow = create_workflow(build_work_step(wip_limit=2), DONE)
    requests = [NewTask(title="Task", workspace_id=workflow.workspace_id, workflow_id=workflow.id)] * 50
    tasks = [created.task for created in lifecycle.create_tasks(build_user_actor(), requests)]
    assert (get_wait_reason(tasks[2]).kind, get_wait_reason(tasks[2]).needs_person) == ("slot", False)
    running, finished = start_ready_turns(), []
    while running:
        assert len(running) == min(2, 50 - len(finished))
        finished.append(running.pop(0).finish().task_id)
        running += start_ready_turns()
    assert finished == [task.id for task in tasks]


def test_a_move_into_a_full_step_queues_there():
    holder = create_task_with_steps(build_work_step(wip_limit=1), {})
    queued_task = TaskFactory(workflow=holder.workflow, workflow_step_id=get_step(holder, "s1").id)
    move_task(queued_task, "s0")
    send_message(queued_task)
    start_task(queued_task)
    assert [turn.task_id for turn in start_ready_turns()] == [holder.id]
    assert (get_step_name(queued_task), get_wait_reason(queued_task).kind) == ("s0", "slot")


SLOT_RELEASE_PATHS = {
    "moved": lambda task: move_task(task, "s1"),
    "failed": lambda task: set_state(task, "FAILED"),
    "archived": lambda task: lifecycle.archive_task(task, build_user_actor()),
    "deleted": lambda task: lifecycle.delete_task(task, build_user_actor()),
    "updated": lambda task: (Task.objects.filter(id=task.id).update(state="CANCELLED"), reconcile_tasks()),
    "limit raised": lambda task: (update_step(task, "s0", wip_limit=2), reconcile_tasks()),
    "limit removed": lambda task: (update_step(task, "s0", wip_limit=0), reconcile_tasks()),
}


@pytest.mark.parametrize("path", SLOT_RELEASE_PATHS)
def test_the_first_queued_task_enters_when_a_slot_is_free(path):
    holder, second = TaskFactory.create_batch(2, workflow=create_workflow(build_work_step(wip_limit=1), {}))
    claim_next_turn(holder).end()
    assert claim_run() is None
    SLOT_RELEASE_PATHS[path](holder)
    claim_next_turn(second)


def test_a_reopened_task_queues_for_its_slot_again():
    first, second = TaskFactory.create_batch(2, workflow=create_workflow(build_work_step(wip_limit=1), DONE))
    claim_next_turn(first).end()
    set_state(first, "FAILED")
    start_task(first)
    [turn] = start_ready_turns()
    assert turn.finish().task_id == second.id
    claim_next_turn(first)


def test_a_blocked_task_takes_no_slot():
    workflow = create_workflow(build_work_step(wip_limit=1), DONE)
    TaskFactory(workflow=workflow, blocked_by=[create_task_in_workspace(workflow).id])
    claim_next_turn(TaskFactory(workflow=workflow))


def test_a_task_that_becomes_blocked_by_a_queued_task_releases_its_slot():
    first, second = TaskFactory.create_batch(2, workflow=create_workflow(build_work_step(wip_limit=1), DONE))
    lifecycle.add_dependency(first, build_user_actor(), second.id)
    claim_next_turn(second).finish()
    claim_next_turn(first)


def test_an_idle_parent_lends_its_slot_only_to_its_descendants():
    workflow = create_workflow(build_work_step(wip_limit=1, on_children_completed=QUEUE_RUN), DONE)
    parent, unrelated_task = TaskFactory.create_batch(2, workflow=workflow)
    turn = claim_next_turn(parent)
    first, second = TaskFactory.create_batch(2, parent=parent)
    assert claim_run() is None
    turn.end()
    [turn] = start_ready_turns()
    grandchild = TaskFactory(parent=first)
    turn.end()
    for task in (grandchild, first, second, parent, unrelated_task):
        [turn] = start_ready_turns()
        assert turn.finish().task_id == task.id


def start_borrowers_turn():
    """Return an idle parent on a step with a limit of 1, and the turn of the child that has borrowed its slot."""
    parent = create_task_with_steps(build_work_step(wip_limit=1, on_children_completed=QUEUE_RUN), DONE)
    claim_next_turn(parent).end()
    return parent, claim_next_turn(TaskFactory(parent=parent))


@pytest.mark.parametrize("is_detached", [False, True])
def test_a_lender_that_gets_a_message_waits_for_the_borrowers_turn(is_detached):
    parent, child_turn = start_borrowers_turn()
    if is_detached:
        lifecycle.detach_task(child_turn.task_id, build_user_actor())
    send_message(parent)
    reason = get_wait_reason(parent)
    assert (claim_run(), reason.kind, reason.needs_person) == (None, "slot", False)
    assert "limit of 1 working task" in reason.detail
    child_turn.end()
    parent_turn = claim_next_turn(parent)
    lifecycle.send_message(child_turn.task_id, build_user_actor(), "Hello.")
    assert claim_run() is None
    parent_turn.end()
    assert claim_next_turn().task_id == child_turn.task_id


def test_a_lender_can_answer_its_borrowers_question():
    parent, child_turn = start_borrowers_turn()
    ask_question(child_turn, to_parent=True)
    assert claim_run() is None
    child_turn.end()
    parent_turn = claim_next_turn(parent)
    lifecycle.send_message(child_turn.task_id, parent_turn.actor, "Blue.")
    assert claim_run() is None
    parent_turn.end()
    assert claim_next_turn().task_id == child_turn.task_id


def test_a_lowered_limit_applies_to_the_tasks_that_have_entered():
    tasks = TaskFactory.create_batch(3, workflow=create_workflow(build_work_step(), DONE))
    update_step(tasks[0], "s0", wip_limit=1)
    for _ in tasks:
        [turn] = start_ready_turns()
        turn.end()


def create_pull_workflow(source_step, *later_steps):
    workflow = create_workflow(source_step, build_work_step(wip_limit=1), *(later_steps or [DONE]))
    pulling_step = workflow.steps.get(name="s1")
    pulling_step.pull_from_step = workflow.steps.first()
    pulling_step.save()
    return workflow


def test_a_step_with_a_free_slot_pulls_by_priority_then_age():
    workflow = create_pull_workflow({})
    first, old, new, urgent = (
        TaskFactory(workflow=workflow, priority=priority) for priority in ("low", "low", "low", "high")
    )
    assert (get_step_name(old), get_wait_reason(old).kind) == ("s0", "slot")
    for task in (first, urgent, old, new):
        [turn] = start_ready_turns()
        assert turn.finish().task_id == task.id


def test_a_pull_waits_for_the_signal():
    task = TaskFactory(workflow=create_pull_workflow(build_work_step([])))
    claim_next_turn().end()
    reconcile_tasks()
    assert get_step_name(task) == "s0"
    start_task(task)
    claim_next_turn().finish()
    assert get_step_name(task) == "s1"


def test_an_idle_parents_slot_pulls_its_own_child_from_the_source_step():
    parent = TaskFactory(workflow=create_pull_workflow({}))
    turn = claim_next_turn(parent)
    unrelated_task, child = TaskFactory(workflow=parent.workflow), TaskFactory(parent=parent, actor=turn.actor)
    turn.end()
    claim_next_turn(child)
    assert (get_step_name(child), get_step_name(unrelated_task)) == ("s1", "s0")


def test_tasks_that_cannot_be_pulled_do_not_starve_one_that_can():
    workflow = create_pull_workflow({"auto_advance_requires_signal": True})
    copy_task(TaskFactory(workflow=workflow), MAX_CANDIDATES)
    task = TaskFactory(workflow=workflow, start_agent=True)
    claim_next_turn(task).finish()
    assert get_step_name(task) == "s1"


@pytest.mark.parametrize("blocker", ["approval", "question", "predecessor"])
def test_a_pull_bypasses_no_approval_question_or_predecessor(blocker):
    workflow = create_pull_workflow(build_work_step(APPROVAL if blocker == "approval" else []))
    task = TaskFactory(workflow=workflow)
    turn = claim_next_turn()
    if blocker == "question":
        ask_question(turn)
    elif blocker == "predecessor":
        lifecycle.add_dependency(task, build_user_actor(), create_task_in_workspace(task).id)
    turn.finish()
    reconcile_tasks()
    assert get_step_name(task) == "s0"


def backdate_task(task, hours):
    timestamp = timezone.now() - timedelta(hours=hours)
    Task.objects.filter(id=task.id).update(entered_at=timestamp, updated_at=timestamp)


def test_a_task_is_archived_after_auto_archive_after_hours_and_not_before():
    old, new = TaskFactory.create_batch(2, workflow=create_workflow({**DONE, "auto_archive_after_hours": 2}))
    kept = create_task_in_workspace(old, DONE)
    for task, hours in [(old, 3), (new, 1), (kept, 3)]:
        backdate_task(task, hours)
    sweep_tasks()
    assert [task.id for task in Task.objects.exclude(archived_at=None)] == [old.id]


@pytest.mark.parametrize("activity", ["turn", "child"])
def test_auto_archive_skips_work_in_progress(activity):
    task = create_task_with_steps(build_work_step(auto_archive_after_hours=1))
    turn = claim_next_turn()
    if activity == "child":
        create_child_task(task)
        turn.end()
    backdate_task(task, 2)
    sweep_tasks()
    assert reload_task(task).archived_at is None


@pytest.mark.parametrize("is_queued_on_earlier_step", [False, True])
def test_a_message_to_a_completed_task_goes_before_the_queue_of_a_full_step(is_queued_on_earlier_step):
    completed_task = create_task_with_steps(build_work_step(wip_limit=1), DONE)
    claim_next_turn(completed_task).end()
    set_state(completed_task, "COMPLETED")
    holder, queued_task = (TaskFactory(workflow=completed_task.workflow) for _ in range(2))
    turn = claim_next_turn(holder)
    send_message(completed_task)
    if is_queued_on_earlier_step:
        completed_task.runs.filter(ended_at=None).update(step_id=get_step(holder, "s1").id)
        sweep_tasks()
    assert claim_run() is None
    turn.finish()
    [turn] = start_ready_turns()
    assert turn.task_id == completed_task.id
    turn.end()
    assert [turn.task_id for turn in start_ready_turns()] == [queued_task.id]
