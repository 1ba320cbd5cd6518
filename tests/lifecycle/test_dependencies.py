"""`blocked_by`: blocking, unblocking, failed predecessors and cycle detection."""

import random
from functools import partial
from graphlib import CycleError, TopologicalSorter

import pytest

from kandev.core.errors import ApplicationError
from tasks import lifecycle
from tasks.lifecycle.maintenance.reconciler import reconcile_tasks, sweep_tasks
from tasks.models import Task
from tasks.schemas.requests import TaskPatch
from tests.factories import DONE, WORK, TaskFactory, build_user_actor, create_workflow
from tests.lifecycle.helpers import (
    complete_tasks,
    create_child_task,
    create_task_in_workspace,
    create_task_with_steps,
    create_waiting_parent,
    get_child_summaries,
    move_task,
    patch_task,
    send_message,
    set_state,
    start_task,
)
from tests.support.fake_runner import claim_next_turn, claim_run, get_wait_reason

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


def create_predecessors_and_dependent(count=1):
    """Return `count` predecessors that start no agent, followed by a dependent that starts one."""
    workflow = create_workflow({}, DONE)
    predecessors = TaskFactory.create_batch(count, workflow=workflow)
    return *predecessors, create_task_in_workspace(workflow, WORK, DONE, blocked_by=[task.id for task in predecessors])


def test_a_task_starts_once_when_all_its_predecessors_are_completed():
    first, second, task = create_predecessors_and_dependent(2)
    complete_tasks(first)
    assert (claim_run(), get_wait_reason(task).kind, get_wait_reason(task).task_id) == (None, "predecessor", second.id)
    assert not get_wait_reason(task).needs_person
    complete_tasks(second)
    claim_next_turn(task).end()
    set_state(second, "TODO")
    complete_tasks(second)
    assert claim_run() is None


def test_a_predecessor_reopened_before_the_others_finish_is_waited_for_again():
    first, second, task = create_predecessors_and_dependent(2)
    complete_tasks(first)
    set_state(first, "TODO")
    complete_tasks(second)
    assert (claim_run(), get_wait_reason(task).task_id) == (None, first.id)


def test_a_predecessor_completed_by_update_unblocks_its_dependent_on_reconciliation():
    first, task = create_predecessors_and_dependent()
    Task.objects.filter(id=first.id).update(state="COMPLETED")
    reconcile_tasks()
    claim_next_turn(task)


def test_a_predecessor_that_is_already_completed_does_not_block():
    claim_next_turn(
        create_task_in_workspace(predecessor := create_task_with_steps(DONE), WORK, blocked_by=[predecessor.id])
    )


@pytest.mark.parametrize("remove", [lifecycle.archive_task, lifecycle.delete_task])
def test_a_completed_predecessor_still_counts_after_it_is_archived_or_deleted(remove):
    first, second, task = create_predecessors_and_dependent(2)
    complete_tasks(first)
    remove(first, build_user_actor())
    complete_tasks(second)
    claim_next_turn(task)


PREDECESSOR_FAILURES = {
    "failed": lambda task: set_state(task, "FAILED"),
    "was cancelled": lambda task: set_state(task, "CANCELLED"),
    "was deleted": lambda task: lifecycle.delete_task(task, build_user_actor()),
    "was archived unfinished": lambda task: lifecycle.archive_task(task, build_user_actor()),
}


@pytest.mark.parametrize("failure", PREDECESSOR_FAILURES)
def test_a_predecessor_that_cannot_complete_blocks_its_dependent_and_the_parent_is_notified_once(failure):
    parent = create_waiting_parent()
    first = create_child_task(parent)
    second = create_child_task(parent, WORK, DONE, blocked_by=[first.id])
    PREDECESSOR_FAILURES[failure](first)
    assert failure in get_wait_reason(second).detail
    prompt = claim_next_turn(parent).end().prompt
    assert failure in prompt and str(second.id) in prompt
    reconcile_tasks()
    sweep_tasks()
    assert (claim_run(), get_wait_reason(second).needs_person) == (None, True)
    lifecycle.remove_dependency(second, build_user_actor(), first.id)
    claim_next_turn(second)


def test_a_parent_that_stops_a_blocked_child_is_woken():
    parent = create_waiting_parent()
    first = create_child_task(parent)
    second = create_child_task(parent, blocked_by=[first.id])
    set_state(first, "FAILED")
    turn = claim_next_turn(parent)
    lifecycle.stop_task(second, turn.actor)
    turn.end()
    assert [summary["status"] for summary in get_child_summaries(parent)] == ["FAILED", "CANCELLED"]


def test_a_failed_predecessor_that_later_completes_unblocks_its_dependent():
    first, task = create_predecessors_and_dependent()
    for state in ("FAILED", "TODO", "COMPLETED"):
        set_state(first, state)
    claim_next_turn(task)


def test_neither_a_start_nor_a_message_nor_a_move_starts_a_blocked_task():
    first = create_task_with_steps({}, DONE)
    task = create_task_in_workspace(first, WORK, WORK, DONE, blocked_by=[first.id])
    start_task(task)
    send_message(task, "Early.")
    move_task(task, "s1")
    assert claim_run() is None
    complete_tasks(first)
    assert "# Step: s1" in claim_next_turn(task).end().prompt
    assert "Early." in claim_next_turn(task).prompt


def test_a_dependency_added_before_the_first_turn_blocks_it():
    task = create_task_with_steps(WORK, DONE)
    first = create_task_in_workspace(task)
    lifecycle.add_dependency(task, build_user_actor(), first.id)
    assert claim_run() is None
    complete_tasks(first)
    claim_next_turn(task).end()
    assert claim_run() is None


def test_a_cycle_is_rejected_with_its_path():
    task_a = create_task_with_steps({}, title="A")
    task_b = create_task_in_workspace(task_a, title="B", blocked_by=[task_a.id])
    task_c = create_task_in_workspace(task_a, title="C", blocked_by=[task_b.id])
    with pytest.raises(ApplicationError, match='"A" → "C" → "B" → "A"') as error:
        patch_task(task_a, blocked_by=[task_c.id])
    assert "blocked_by" in error.value.fields
    assert not task_a.dependencies.exists()


def test_a_task_cannot_wait_for_itself_an_ancestor_or_an_ancestors_dependent():
    root = create_task_with_steps({})
    leaf = create_child_task(create_child_task(root))
    for awaited in (leaf, root, create_task_in_workspace(root, blocked_by=[root.id])):
        with pytest.raises(ApplicationError, match="for ever"):
            lifecycle.add_dependency(leaf, build_user_actor(), awaited.id)
    with pytest.raises(ApplicationError, match="for ever"):
        create_child_task(root, blocked_by=[root.id])


@pytest.mark.parametrize("seed", range(3))
def test_a_dependency_or_parent_is_rejected_if_and_only_if_it_closes_a_cycle(seed):
    generator, first = random.Random(seed), create_task_with_steps({})
    task_ids = [first.id, *(create_task_in_workspace(first).id for _ in range(7))]
    dependencies, parents = set(), {}
    for _ in range(40):
        waiter, awaited = generator.choices(task_ids, k=2)
        if generator.random() < 0.3:
            new_edges = (dependencies, {**parents, awaited: waiter})
            add_edge = partial(lifecycle.update_task, awaited, build_user_actor(), TaskPatch(parent_id=waiter))
        else:
            new_edges = (dependencies | {(waiter, awaited)}, parents)
            add_edge = partial(lifecycle.add_dependency, waiter, build_user_actor(), awaited)
        graph = TopologicalSorter()
        for edge in (*new_edges[0], *((parent, child) for child, parent in new_edges[1].items())):
            graph.add(*edge)
        try:
            graph.prepare()
        except CycleError:
            with pytest.raises(ApplicationError, match=r"for ever|own parent"):
                add_edge()
        else:
            add_edge()
            dependencies, parents = new_edges


def test_a_task_cannot_become_the_child_of_its_predecessor():
    first, task = create_predecessors_and_dependent()
    with pytest.raises(ApplicationError, match="parent_id"):
        patch_task(task, parent_id=first.id)


def test_a_predecessor_must_be_in_the_same_workspace():
    with pytest.raises(ApplicationError, match="blocked_by"):
        create_task_with_steps({}, blocked_by=[create_task_with_steps({}).id])
