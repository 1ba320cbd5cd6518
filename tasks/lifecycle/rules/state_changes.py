"""The effects of a task finishing, reopening, being archived, changing parent or being deleted, by any code path."""

from kandev.core.pubsub import Topic
from tasks.lifecycle.rules import dependencies, merges, reviews, subtrees, transitions
from tasks.lifecycle.store.completion_signal import clear_signal, pop_signal
from tasks.lifecycle.store.loaders import get_referenced_task, get_step
from tasks.lifecycle.store.merge_queue import withdraw_merge_requests
from tasks.lifecycle.store.questions import withdraw_questions
from tasks.lifecycle.store.run_queue import clear_queue, get_review_runs, request_stop, supersede_runs
from tasks.lifecycle.store.sessions import get_live_session, revoke_session_token
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.wip_slots import release_wip_slot
from tasks.lifecycle.store.worktrees import update_worktree
from tasks.models import EventKind, Run, SessionState, State, Task
from tasks.models.json_types import PendingEntry
from tasks.unit_of_work import SubtreeAction, get_pending_work, get_unit_of_work, mark_dirty, publish_on_commit


def apply_save_effects(task: Task, previous_values: dict[str, object]) -> None:
    """`previous_values` has a key for each field that the save changed."""
    if "finished_at" in previous_values or ("state" in previous_values and task.is_terminal):
        record_state_event(task)
        get_pending_work().changed_predecessor_ids.add(task.id)
        if task.is_terminal:
            _handle_finished(task)
        else:
            task.summary = task.error = task.current_visit.stop_reason = ""
            _handle_reopened(task)
        mark_dirty(task)
    if "archived_at" in previous_values:
        get_pending_work().changed_predecessor_ids.add(task.id)
        if task.archived_at:
            _handle_archived(task)
        else:
            _handle_unarchived(task)
        mark_dirty(task)
    if "parent_id" in previous_values:
        _handle_parent_changed(task)


def record_state_event(task: Task) -> None:
    record_event(task, EventKind.STATE_CHANGED, f"The task is {task.state}.", state=task.state)


def _handle_finished(task: Task) -> None:
    visit = task.current_visit
    visit.pending_entry = visit.pending_move = None
    visit.is_turn_complete_due = visit.requires_new_signal = False
    task.limit_kind = task.limit_reason = ""
    pop_signal(task)
    withdraw_questions(task, lambda question: not question.ends_with_turn)
    release_wip_slot(task)
    if task.state == State.COMPLETED:
        supersede_runs(task, lambda run: not run.is_file_operation and not run.is_user_message)
        merges.deliver_completed_work(task)
        return
    clear_queue(task)
    if get_unit_of_work().actor.task_id != task.id:  # An agent that fails its own task may finish its turn.
        terminate_session(task)
    if task.state == State.CANCELLED:
        subtrees.request_change(task, SubtreeAction.CANCEL)


def terminate_session(task: Task) -> None:
    """End the task's turn, its agent process, its session and its reviews."""
    reviews.cancel_reviews(task, get_review_runs(task))
    request_stop(task, Run.Stop.STOP)
    withdraw_merge_requests(task)
    if session := get_live_session(task):
        revoke_session_token(session, SessionState.CANCELLED)


def _handle_reopened(task: Task, *, is_unarchived: bool = False) -> None:
    """It has released its WIP slot, and its predecessors may have finished in the meantime."""
    if not task.is_open:
        return
    if get_step(task).wip_limit and not task.current_visit.pending_entry:
        task.current_visit.pending_entry = PendingEntry(on_enter=False, start=None)
    if is_unarchived and task.awaits_predecessors:  # The same request may still unarchive a predecessor.
        get_pending_work().dependent_ids_to_check.add(task.id)
        task.save()
    else:
        dependencies.check_predecessors(task)
    transitions.request_entry(task)


def _handle_archived(task: Task) -> None:
    record_event(task, EventKind.ARCHIVED, "Archived.")
    clear_signal(task, "it was archived")
    withdraw_questions(task)
    clear_queue(task)
    terminate_session(task)
    release_wip_slot(task)
    subtrees.request_change(task, SubtreeAction.ARCHIVE, task.archived_at)


def _handle_unarchived(task: Task) -> None:
    record_event(task, EventKind.UNARCHIVED, "Unarchived.")
    if task.worktree_id:
        update_worktree(task.worktree_id, released_at=None)
    _handle_reopened(task, is_unarchived=True)


def _handle_parent_changed(task: Task) -> None:
    parent = get_referenced_task(task.parent_id, task.workspace_id, "parent_id") if task.parent_id else None
    if parent:
        dependencies.reject_cycle(parent, [task], "parent_id")
    text = f'Now a subtask of "{parent.title}".' if parent else "Detached from its parent."
    record_event(task, EventKind.PARENT_CHANGED, text)
    task.reported_cycle = task.merged_cycle = 0
    task.merge_conflicts = []
    subtrees.update_positions(task)
    merges.deliver_completed_work(task)


def apply_delete_effects(task: Task) -> None:
    pending = get_pending_work()
    get_unit_of_work().get_rows(Task).pop(task.id, None)
    pending.deleted_task_ids.add(task.id)
    if not get_unit_of_work().is_changing_subtree:  # That looks for orphans once, not in each batch.
        pending.root_ids_with_deletions.add(task.root_id)
    record_event(task, EventKind.DELETED, f'"{task.title}" was deleted.')
    dependencies.detach_deleted_predecessor(task)
    merges.unblock_merges_from(task)
    if get_step(task).wip_limit:
        pending.step_ids_to_fill.add(task.workflow_step_id)
    if task.worktree_id:
        pending.workspace_ids_with_ended_landings.add(task.workspace_id)
        pending.worktree_ids_to_release.add(task.worktree_id)
    publish_on_commit(Topic.CONTROL)  # The runner ends the processes of deleted sessions.
