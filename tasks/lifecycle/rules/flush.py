"""What a unit of work does before its commit, in order."""

from django.db import transaction

from kandev.core import pubsub
from kandev.core.fault_injection import reach_fault_point
from tasks.job_queue.enqueue import enqueue_parent_evaluations
from tasks.lifecycle.rules import dependencies, limits, scheduler, subtrees, wip_limits
from tasks.lifecycle.store import deferred_batches, merge_queue, timeline, worktrees
from tasks.lifecycle.store.dependencies import select_waiting_dependent_ids
from tasks.unit_of_work import UnitOfWork


def flush_pending_work(unit: UnitOfWork) -> None:
    if timeline.get_buffered_events():
        transaction.on_commit(lambda: reach_fault_point("after_commit"))
    while _process_next_set(unit):
        pass
    if unit.remaining_capacity <= 0:
        deferred_batches.defer_remaining_work(unit)
    timeline.insert_buffered_events()
    if unit.topics:
        pubsub.publish(unit.topics)
    if timeline.get_buffered_events():
        reach_fault_point("before_commit")


def _process_next_set(unit: UnitOfWork) -> bool:
    """Process the first set that is not empty. That can add to any set, so the caller repeats until none is left.

    The sets that can grow without limit are skipped once the unit's capacity is used. Dirty tasks have unsaved changes,
    so they are never skipped, and are saved before slots are filled, which selects its candidates in SQL. Jobs come
    last, so that each parent gets one.
    """
    pending, has_capacity = unit.pending, unit.remaining_capacity > 0
    if pending.subtree_changes and has_capacity:
        subtrees.apply_next_change()
    elif pending.deleted_task_ids:
        timeline.delete_timelines(pending.deleted_task_ids.drain())
    elif pending.root_ids_with_deletions:
        subtrees.update_orphan_positions(pending.root_ids_with_deletions.drain())
    elif pending.changed_predecessor_ids:
        pending.dependent_ids_to_check.add_all(select_waiting_dependent_ids(pending.changed_predecessor_ids.drain()))
    elif pending.dependent_ids_to_check and has_capacity:
        dependencies.check_dependents(unit.take_ids(pending.dependent_ids_to_check))
    elif pending.dirty_task_ids:
        scheduler.schedule_tasks(pending.dirty_task_ids.drain())
    elif pending.workspace_ids_with_ended_landings:
        merge_queue.advance_landing_queues(pending.workspace_ids_with_ended_landings.drain())
    elif pending.task_ids_to_release and has_capacity:
        limits.release_tree_brakes(unit.take_ids(pending.task_ids_to_release))
    elif pending.task_ids_to_schedule and has_capacity:
        scheduler.schedule_tasks(unit.take_ids(pending.task_ids_to_schedule))
    elif pending.step_ids_to_fill and has_capacity:
        wip_limits.fill_wip_slots(*unit.take_ids(pending.step_ids_to_fill, max_count=1))
    elif pending.worktree_ids_to_release:
        worktrees.release_unused_worktrees(pending.worktree_ids_to_release.drain())
    elif pending.parent_ids_to_evaluate:
        enqueue_parent_evaluations(pending.parent_ids_to_evaluate.drain())
    else:
        return False
    return True
