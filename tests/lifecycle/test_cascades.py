"""A change that affects many tasks is applied in bounded transactions, each task once, and resumes after a crash."""

import traceback
from collections import Counter
from contextlib import contextmanager
from itertools import pairwise
from unittest import mock

import pytest
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext
from django_q.models import OrmQ

from kandev.core.errors import Conflict
from tasks import lifecycle, signals
from tasks.lifecycle.maintenance import cascades
from tasks.lifecycle.maintenance.reconciler import reconcile_tasks
from tasks.lifecycle.rules import dependencies, subtrees, wip_limits
from tasks.lifecycle.store import history, wip_slots
from tasks.models import OPEN, DeferredBatch, Message, Run, Task, TaskEvent
from tests.factories import DONE, NEXT, WORK, TaskFactory, build_user_actor, create_workflow
from tests.lifecycle.cascade_scenarios import (
    CASCADES,
    create_tree,
    enable_pull,
    prepare_cancel,
    prepare_chain,
    prepare_fan_out,
    prepare_pull,
)
from tests.lifecycle.helpers import (
    complete_tasks,
    copy_task,
    count_wake_events,
    create_child_task,
    create_child_tasks,
    create_task_in_workspace,
    create_task_with_steps,
    create_waiting_parent,
    get_step,
    get_task_state,
    patch_task,
    send_message,
    set_state,
    start_task,
    update_step,
)
from tests.support.fake_runner import claim_next_turn, claim_run, get_wait_reason, reload_task

pytestmark = pytest.mark.usefixtures("run_commit_hooks")
BATCH_SIZE = 4


@pytest.fixture(autouse=True)
def use_small_batches(settings):
    settings.KANDEV_BATCH_SIZE = BATCH_SIZE


def skip_inline_batches():
    """As if the process had crashed after the first transaction."""
    return mock.patch.object(cascades, "continue_cascade")


def process_all_batches():
    while cascades.process_oldest_batch():
        pass


def count_instructions(operation):
    """In hundreds of SQLite's instructions."""
    connection.connection.set_progress_handler(count_call := mock.Mock(return_value=0), 100)
    operation()
    connection.connection.set_progress_handler(None, 0)
    return count_call.call_count


@contextmanager
def record_query_counts():
    """Yield a list of the number of queries in each transaction's flush."""
    query_counts, flush_pending_work = [], signals.flush_pending_work

    def flush_and_count(unit):
        with CaptureQueriesContext(connection) as captured:
            flush_pending_work(unit)
        query_counts.append(len(captured))

    with mock.patch.object(signals, "flush_pending_work", flush_and_count):
        yield query_counts


@pytest.mark.slow
@pytest.mark.parametrize("name", CASCADES)
def test_a_cascade_has_bounded_transactions_and_changes_each_task_once(name):
    prepare_change, event_kind, other_count = CASCADES[name]

    def measure_largest_transaction(count, *, crashes):
        apply_change = prepare_change(count)
        TaskEvent.objects.all().delete()
        with record_query_counts() as query_counts:
            if crashes:
                with skip_inline_batches():
                    apply_change()
                assert DeferredBatch.objects.exists()
                process_all_batches()
            else:
                apply_change()
        assert not DeferredBatch.objects.exists()
        event_counts = Counter(TaskEvent.objects.filter(kind=event_kind).values_list("task", flat=True))
        assert list(event_counts.values()) == [1] * (count + other_count)
        return max(query_counts)

    small_count = measure_largest_transaction(2 * BATCH_SIZE, crashes=False)
    assert measure_largest_transaction(6 * BATCH_SIZE, crashes=True) <= small_count + BATCH_SIZE


@pytest.mark.skipif(connection.vendor != "sqlite", reason="It counts SQLite's instructions.")
@pytest.mark.parametrize("prepare_change", [prepare_pull, prepare_chain])
def test_a_batch_of_pulls_does_not_read_the_other_tasks_of_the_step(prepare_change):
    def measure_batch(count):
        with skip_inline_batches():
            prepare_change(count)()
        instruction_count = count_instructions(cascades.process_oldest_batch)
        DeferredBatch.objects.all().delete()
        Task.objects.update(archived_at=F("created_at"))
        return instruction_count

    assert measure_batch(100) * 1.2 > measure_batch(400)


@pytest.mark.skipif(connection.vendor != "sqlite", reason="It counts SQLite's instructions.")
@pytest.mark.parametrize("is_lent", [False, True])
def test_a_freed_slot_is_filled_without_reading_the_whole_queue(is_lent):
    def measure_completion(queue_length):
        holder = create_task_with_steps({"wip_limit": 1}, DONE)
        fields = {"parent": holder} if is_lent else {"workflow": holder.workflow}
        if is_lent:
            holder = TaskFactory(**fields)
        first, second, *_ = copy_task(TaskFactory(**fields), queue_length)
        Task.objects.filter(id=first.id).update(entered_at=holder.entered_at)
        instruction_count = count_instructions(lambda: complete_tasks(holder))
        assert [reload_task(task).has_pending_entry for task in (first, second)] == [False, True]
        return instruction_count

    assert measure_completion(20) * 1.5 > measure_completion(200)


def test_a_large_history_is_deleted_in_bounded_transactions_before_its_task(monkeypatch):
    monkeypatch.setattr(history, "MAX_ROW_COUNT", 2)
    root, other_task = create_task_with_steps({}), create_task_with_steps({})
    child = create_child_task(root)
    for task in [other_task, *[child] * 4]:
        send_message(task)
        claim_next_turn(task).end()

    def count_rows(task):
        return [model.objects.filter(task=task.id).count() for model in (Message, TaskEvent, Run)]

    other_row_counts, row_counts = count_rows(other_task), [count_rows(child)]
    assert min(row_counts[0]) > 2
    with skip_inline_batches():
        lifecycle.delete_task(root.id, build_user_actor(), cascade=True)
    with pytest.raises(Conflict, match="request to delete"):
        send_message(child)
    while cascades.process_oldest_batch():
        row_counts.append(count_rows(child))
    assert max(old - new for pair in pairwise(row_counts) for old, new in zip(*pair, strict=True)) == 2
    assert (row_counts[-1], count_rows(other_task)) == ([0, 1, 0], other_row_counts)  # The `deleted` event remains.
    assert list(Task.objects.all()) == [other_task]


def test_a_small_cascade_is_one_transaction():
    with skip_inline_batches():
        prepare_cancel(BATCH_SIZE)()
    assert not DeferredBatch.objects.exists() and not Task.objects.filter(OPEN).exists()


def test_a_write_during_a_pull_cascade_starts_no_second_one():
    with skip_inline_batches():
        prepare_pull(5 * BATCH_SIZE)()
    TaskFactory(workflow=Task.objects.first().workflow)
    assert DeferredBatch.objects.count() == 1


def test_a_batch_that_two_workers_have_read_is_applied_once():
    with skip_inline_batches():
        prepare_pull(5 * BATCH_SIZE)()
    batch = DeferredBatch.objects.get()
    cascades.process_oldest_batch()
    event_count = TaskEvent.objects.count()
    with mock.patch.object(cascades.deferred_batches, "select_oldest_batch", lambda: [batch]):
        cascades.process_oldest_batch()
    assert TaskEvent.objects.count() == event_count


def test_a_deferred_dependent_says_that_it_is_about_to_start():
    with skip_inline_batches():
        prepare_fan_out(2 * BATCH_SIZE)()
    reason = get_wait_reason(Task.objects.filter(awaits_predecessors=True).first())
    assert (reason.kind, reason.needs_person, "about to start" in reason.detail) == ("predecessor", False, True)


def test_a_partly_cancelled_subtree_accepts_no_command_and_starts_no_turn():
    root = create_task_with_steps({})
    subtree_root, sibling = create_child_tasks(root, 2)
    create_child_tasks(subtree_root, BATCH_SIZE + 1, WORK, DONE)
    with skip_inline_batches():
        set_state(subtree_root, "CANCELLED")
    open_child = subtree_root.children.get(OPEN)
    for command in (start_task, send_message, create_child_task):
        for task in (subtree_root, open_child):
            with pytest.raises(Conflict, match="request to cancel"):
                command(task)
    start_task(sibling)
    assert claim_run() is None
    process_all_batches()
    claim_next_turn(sibling)
    assert (get_task_state(open_child), claim_run()) == ("CANCELLED", None)


def test_a_partly_deleted_parent_is_not_woken_and_its_root_keeps_the_usage():
    parent = create_waiting_parent(NEXT)
    patch_task(parent, parent_id=(root := create_task_in_workspace(parent)).id)
    open_child, *other_children = create_child_tasks(parent, BATCH_SIZE)
    complete_tasks(*other_children)
    create_child_task(open_child)
    Task.objects.exclude(id=root.id).update(tokens=1)
    with skip_inline_batches():
        lifecycle.delete_task(parent.id, build_user_actor(), cascade=True)
    parent.children.filter(OPEN).update(state="COMPLETED")
    reconcile_tasks()
    assert count_wake_events(parent) == 0
    process_all_batches()
    assert list(Task.objects.values_list("tokens", flat=True)) == [BATCH_SIZE + 2]


def test_a_task_on_which_a_batch_fails_gets_a_brake_and_blocks_no_other():
    with skip_inline_batches():
        prepare_fan_out(3 * BATCH_SIZE)()
    failing_task, check_predecessors = Task.objects.filter(awaits_predecessors=True)[0], dependencies.check_predecessors

    def check_or_fail(task):
        if task == failing_task:
            raise RuntimeError("Injected.")
        check_predecessors(task)

    with mock.patch.object(dependencies, "check_predecessors", check_or_fail):
        process_all_batches()
    assert list(Task.objects.filter(awaits_predecessors=True)) == [failing_task]
    assert (get_wait_reason(failing_task).kind, get_wait_reason(failing_task).needs_person) == ("brake", True)


def test_a_step_that_cannot_be_filled_does_not_stop_the_reconciler():
    tasks, fill_wip_slots = [create_task_with_steps({}, DONE) for _ in range(2)], wip_limits.fill_wip_slots
    for task in tasks:
        update_step(task, "s1", wip_limit=1, pull_from_step=get_step(task, "s0"))

    def fill_or_fail(step_id):
        if step_id == get_step(tasks[0], "s1").id:
            raise RuntimeError("Injected.")
        fill_wip_slots(step_id)

    with mock.patch.object(wip_limits, "fill_wip_slots", fill_or_fail):
        reconcile_tasks()
    assert [reload_task(task).workflow_step.name for task in tasks] == ["s0", "s1"]


def test_the_ancestor_of_a_partly_unarchived_subtree_cannot_be_cancelled():
    root = create_task_with_steps({}, DONE)
    copy_task(create_child_task(subtree_root := create_child_task(root)), 2 * BATCH_SIZE)
    lifecycle.archive_task(subtree_root.id, build_user_actor())
    with skip_inline_batches():
        lifecycle.unarchive_task(subtree_root.id, build_user_actor())
    with pytest.raises(Conflict, match="request to unarchive"):
        set_state(root, "CANCELLED")
    process_all_batches()
    set_state(root, "CANCELLED")
    assert not Task.objects.filter(OPEN).exists()


def test_moving_a_subtree_costs_the_same_for_any_size():
    def measure_query_count(count):
        root = create_tree(count)
        new_root = create_task_in_workspace(root)
        with CaptureQueriesContext(connection) as captured:
            patch_task(root, parent_id=new_root.id)
        assert Task.objects.filter(root_id=new_root.id, depth=2).count() == count
        return len(captured)

    assert measure_query_count(2) == measure_query_count(50)


def test_a_chain_of_wakes_does_not_recurse():
    workflow, parents = create_workflow(WORK, {"events": {"on_children_completed": NEXT}}, DONE), []
    for _ in range(8):
        claim_next_turn(parent := TaskFactory(workflow=workflow, parent=parents[-1] if parents else None)).finish()
        parents.append(parent)
    leaf, stack_depths, flush_pending_work = create_child_task(parents[-1]), [], signals.flush_pending_work

    def flush_and_measure(unit):
        stack_depths.append(sum(1 for _ in traceback.walk_stack(None)))
        flush_pending_work(unit)

    with mock.patch.object(signals, "flush_pending_work", flush_and_measure):
        complete_tasks(leaf)
    assert (reload_task(parents[0]).state, OrmQ.objects.count()) == ("COMPLETED", 0)
    assert len(set(stack_depths[1:])) == 1


@pytest.mark.skipif(connection.vendor != "sqlite", reason="It counts SQLite's instructions.")
def test_an_idle_parent_does_not_read_the_queued_tasks_of_other_trees():
    def measure_fill(queue_length):
        parent = create_task_with_steps({"wip_limit": 1}, DONE)
        create_child_task(parent)
        copy_task(TaskFactory(workflow=parent.workflow), queue_length)
        return count_instructions(lambda: TaskFactory(workflow=parent.workflow))

    assert measure_fill(60) * 1.3 > measure_fill(600)


@pytest.mark.parametrize("is_other_branch_first", [False, True])
def test_a_pull_into_a_lent_slot_reads_a_large_subtree_only_behind_another_branch(is_other_branch_first, monkeypatch):
    monkeypatch.setattr(wip_slots, "MAX_SMALL_TREE_SIZE", 2)
    workflow = create_workflow({}, {}, DONE)
    root = TaskFactory(workflow=create_workflow({}, workspace=workflow.workspace))
    lender = TaskFactory(parent=root, workflow=workflow, workflow_step_id=workflow.steps.get(name="s1").id)
    if is_other_branch_first:
        TaskFactory(parent=create_child_task(root), workflow=workflow)
    children = [TaskFactory(parent=lender, workflow=workflow, priority=name) for name in ("low", "medium", "low")]
    with mock.patch.object(wip_limits, "get_descendant_ids", wraps=wip_limits.get_descendant_ids) as read_subtree:
        enable_pull(lender)
    assert [reload_task(child).workflow_step.name for child in children] == ["s0", "s1", "s0"]
    assert (reload_task(children[1]).has_pending_entry, read_subtree.called) == (False, is_other_branch_first)


def test_a_delete_batch_that_is_retried_still_precedes_the_parents():
    root = create_tree(3 * BATCH_SIZE)
    with skip_inline_batches():
        lifecycle.delete_task(root.id, build_user_actor(), cascade=True)
    with mock.patch.object(subtrees, "_delete_tasks", side_effect=RuntimeError("Injected.")):
        cascades.process_oldest_batch()
    process_all_batches()
    deleted_ids = list(TaskEvent.objects.filter(kind="deleted").order_by("id").values_list("task", flat=True))
    assert (len(deleted_ids), deleted_ids[-1]) == (3 * BATCH_SIZE + 1, root.id)


@pytest.mark.parametrize("sibling_count", [0, 2 * BATCH_SIZE])
def test_unarchiving_a_tree_reports_no_archived_predecessor(sibling_count):
    root = create_task_with_steps({}, DONE)
    *_, sibling = create_child_tasks(root, sibling_count + 1)
    dependent = create_child_task(root, blocked_by=[(predecessor := create_child_task(sibling)).id])
    lifecycle.archive_task(root.id, build_user_actor())
    lifecycle.unarchive_task(root.id, build_user_actor())
    assert not dependent.events.filter(kind="predecessor").exists()
    complete_tasks(predecessor)
    assert not reload_task(dependent).awaits_predecessors
