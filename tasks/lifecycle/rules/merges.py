"""Merging a completed child's or predecessor's work into a task's branch."""

from datetime import datetime
from uuid import UUID

from tasks.lifecycle.rules import rework
from tasks.lifecycle.store.loaders import find_task, get_definition, get_step, get_task
from tasks.lifecycle.store.merge_queue import get_repository_ids_for_parent
from tasks.lifecycle.store.repositories import get_repository_ids
from tasks.lifecycle.store.revisions import mark_landed
from tasks.lifecycle.store.run_queue import (
    enqueue_notice,
    enqueue_run,
    get_open_runs,
    get_unstarted_runs,
    select_task_ids_merging_from,
)
from tasks.lifecycle.store.sessions import get_attached_session, get_live_session
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import get_checkouts, get_git_worktree, update_row
from tasks.models import EventKind, MergeStatus, Run, State, Task
from tasks.models.json_types import MoveHold
from tasks.queries.worktrees import get_checkout_state
from tasks.unit_of_work import get_pending_work, get_unit_of_work, mark_dirty
from workflows.engine.actions import Trigger
from workflows.prompts import quote_text, render_prompt_template

MAX_REPORTED_CONFLICTS = 50


def deliver_completed_work(task: Task) -> None:
    """Merge a completed task's work into its parent. If no parent takes it, commit it on the task's own branch."""
    if task.state != State.COMPLETED or not _has_work(task):
        return
    if task.parent_id and get_repository_ids_for_parent(task):
        request_merge(get_task(task.parent_id), task)
    elif task.worktree_id and not task.shares_parent_worktree and not _has_just_landed(task):
        enqueue_merge(task, task.title, task.worktree_id)


def _has_just_landed(task: Task) -> bool:
    """Its landing has committed and captured the files in this unit of work."""
    worktree = get_git_worktree(task)
    if not worktree or task.id not in get_unit_of_work().task_ids_with_ended_runs or get_open_runs(task):
        return False
    states = [get_checkout_state(checkout) for checkout in get_checkouts(worktree)]
    return any(state.landed_commit for state in states) and not any(state.has_unmerged_work for state in states)


def request_merge(task: Task, source: Task) -> None:
    if _has_work(source) and get_repository_ids(source) & get_repository_ids(task):
        enqueue_merge(task, source.title, source.worktree_id, source.id)


def enqueue_merge(task: Task, title: str, worktree_id: UUID | None, source_id: UUID | None = None) -> None:
    """Nothing is merged for an attached agent, whose working directory is the user's own."""
    is_queued = source_id and any(run.source_id == source_id for run in get_unstarted_runs(task))
    if not is_queued and not get_attached_session(task):
        payload = {"title": title, "worktree_id": worktree_id and str(worktree_id)}
        enqueue_run(task, kind=Run.Kind.MERGE, source_id=source_id, payload=payload)


def _has_work(task: Task) -> bool:
    return bool((task.worktree_id or get_open_runs(task)) and get_repository_ids(task))


def is_source_idle(merge_run: Run) -> bool:
    """A merge waits for its source's last turn, and for the merges into its source."""
    source = find_task(merge_run.source_id)
    if not source or source.state != State.COMPLETED:
        return True
    busy_statuses = (Run.Status.READY, Run.Status.RUNNING)
    return not any(run.status in busy_statuses or run.is_file_operation for run in get_open_runs(source))


def unblock_merges_from(source: Task) -> None:
    """Reschedule the tasks whose next merge may have been waiting for `is_source_idle`."""
    if source.completion_cycle and (source.worktree_id or source.run_count):
        get_pending_work().task_ids_to_schedule.add_all(select_task_ids_merging_from(source.id))


def apply_merge_result(task: Task, run: Run, branch: str, conflicts: list[str]) -> None:
    title, conflicts, source = run.payload["title"], conflicts[:MAX_REPORTED_CONFLICTS], find_task(run.source_id)
    child = source if source and source.parent_id == task.id else None
    is_known_conflict = bool(child and child.merge_conflicts and child.merge_conflicts == conflicts)
    if child:
        _record_child_merge(child, run, conflicts)
    if conflicts:
        _report_conflicts(task, title, branch, conflicts, is_child=child is not None, is_known=is_known_conflict)
    elif run.payload["worktree_id"] == str(task.worktree_id) and not run.source_id:
        record_event(task, EventKind.WORK_COMMITTED, f"Its work is committed on the branch {branch}.", branch=branch)
    else:
        record_event(task, EventKind.MERGED, f'Merged the work of "{title}".', branch=branch)


def _record_child_merge(child: Task, run: Run, conflicts: list[str]) -> None:
    child.merge_conflicts = conflicts
    child.merged_cycle = child.merged_cycle if conflicts else run.payload["cycle"]
    child.save()
    worktree = None if child.shares_parent_worktree else get_git_worktree(child)
    for checkout in get_checkouts(worktree) if worktree else ():
        state = get_checkout_state(checkout)
        if checkout.repository_id in get_repository_ids_for_parent(child) and state.has_work:
            if conflicts:
                update_row(checkout, merge_failure=MergeStatus.CONFLICT)
            else:
                mark_landed(checkout, state.head_commit)
    mark_dirty(child)


def mark_unmerged(child: Task, since: datetime) -> None:
    """Make the child's parent merge again, before it completes, the work that it has merged `since` then."""
    child.merged_cycle = 0
    # Each merge has advanced the child's `base_commit` past the work that it took.
    checkpoint = child.checkpoints.filter(created_at__lt=since).last() or child.checkpoints.first()
    worktree = None if child.shares_parent_worktree else get_git_worktree(child)
    for checkout in get_checkouts(worktree) if worktree else ():
        if checkout.repository_id in get_repository_ids_for_parent(child):
            commits = checkpoint.commits.get(str(checkout.id)) if checkpoint else None
            base = {"base_commit": commits["base"]} if commits else {}
            update_row(checkout, state={**checkout.state, **base, "landed_commit": "", "is_on_base": False})
    mark_dirty(child)


def _report_conflicts(
    task: Task, title: str, branch: str, conflicts: list[str], *, is_child: bool, is_known: bool
) -> None:
    visit, text = task.current_visit, f'The work of "{title}" conflicts in {", ".join(conflicts)}.'
    is_moving = visit.pending_move is not None and visit.pending_move["hold"] == MoveHold.TURN
    is_completing = visit.is_turn_complete_due or is_moving or task.state == State.COMPLETED
    if is_known and not is_completing:
        return  # This merge only tested whether the agent's last turn had resolved the conflict.
    record_event(
        task, EventKind.MERGE_CONFLICT, f"{text} It stays on the branch {branch}.", branch=branch, files=conflicts
    )
    note = render_prompt_template("conflict", branch=branch, files=quote_text("\n".join([title, *conflicts])))
    if is_completing and rework.can_rework(task):
        visit.pending_move = None
        user_message = f"{text} Have the agent merge it, or cancel or archive that task to discard it."
        rework.send_back_once(task, "a merge conflicted", note, user_message)
    elif _may_complete_on_wake(task) and task.is_open and get_live_session(task):
        enqueue_notice(task, note)
    elif not (is_child and get_step(task).waits_for_children):  # Otherwise the child's summary reports the conflict.
        task.notes.append(note)


def _may_complete_on_wake(task: Task) -> bool:
    """Such a task would get no further prompt, in which a note could tell it of a conflict."""
    definition, step = get_definition(task), get_step(task)
    targets = (definition.get_move_target(step, move) for move in step.get_moves(Trigger.CHILDREN_COMPLETED))
    return any(target and definition.completes_task(target) for target in targets)
