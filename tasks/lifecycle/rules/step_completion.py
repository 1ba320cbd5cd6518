"""From a completed turn to `on_turn_complete`: the children's merges, the commit, the required checks, the approval."""

from typing import Literal

from kandev.core.text import truncate_text
from tasks.lifecycle.rules import landing, merges, transitions
from tasks.lifecycle.store.completion_signal import clear_signal, get_signal
from tasks.lifecycle.store.loaders import get_step
from tasks.lifecycle.store.merge_queue import get_unmerged_children
from tasks.lifecycle.store.pull_requests import list_due_check_names, mark_revision_checked
from tasks.lifecycle.store.questions import get_blocking_question
from tasks.lifecycle.store.repositories import describe_undefined_check, resolve_checks
from tasks.lifecycle.store.run_queue import enqueue_run, get_open_runs, get_unstarted_runs, supersede_runs
from tasks.lifecycle.store.sessions import get_attached_session
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import get_checkouts, get_git_worktree, get_revision
from tasks.models import EventKind, Run, Task
from tasks.models.json_types import CheckResult, MoveHold
from workflows.engine.actions import Trigger
from workflows.engine.guards import GuardContext
from workflows.prompts import render_failed_checks


def mark_turn_complete(task: Task) -> None:
    """Make `on_turn_complete` due, unless the agent has a prompt to read first.

    The flush then calls `scheduler.schedule_tasks`, which fires it through `advance_task`.
    """
    signal = get_signal(task)
    if get_attached_session(task) and task.current_visit.is_prompted:  # A reconnect has queued the same prompt again.
        supersede_runs(task, lambda run: run.cause == Run.Cause.ENTRY)
    has_unread_prompt = any(run.is_user_message or run.cause == Run.Cause.ENTRY for run in get_unstarted_runs(task))
    if has_unread_prompt and not (signal and signal["source"] == "person"):
        clear_signal(task, "the agent has a prompt to read first")
    else:
        task.current_visit.is_turn_complete_due = True


def advance_task(task: Task) -> None:
    """Apply a pending move, or act on a completed turn, once nothing blocks the task."""
    visit = task.current_visit
    if visit.pending_move:
        _withdraw_stale_move(task)
    if not (visit.is_turn_complete_due or visit.pending_move) or is_blocked(task):
        return
    if visit.pending_move and visit.pending_move["hold"] == MoveHold.APPROVAL:
        visit.is_turn_complete_due = False
    elif children := get_unmerged_children(task) if _may_leave_step(task) else ():
        for child in children:
            merges.request_merge(task, child)
    elif visit.pending_move:
        visit.is_turn_complete_due = False
        transitions.apply_move(task, visit.pending_move)
    elif _needs_check_run(task):
        enqueue_run(
            task, kind=Run.Kind.CHECK, payload={"names": list(resolve_checks(task, list_due_check_names(task)))}
        )
    else:
        _fire_turn_complete(task, has_failed_checks=False)


def _withdraw_stale_move(task: Task) -> None:
    """The checks and the approval behind a pending move count only for the revision that they were about."""
    visit = task.current_visit
    move = visit.pending_move
    if not move or move.get("revision") in (None, revision := get_revision(task)):
        return
    record_event(task, EventKind.APPROVAL_WITHDRAWN, "Its files have changed, so its move is decided anew.")
    if move["ends_turn"]:
        visit.pending_move, visit.is_turn_complete_due = None, True
    else:
        visit.pending_move = {
            **move,
            "revision": revision,
            "hold": MoveHold.BRAKE if task.limit_kind else MoveHold.APPROVAL,
        }


def is_blocked(task: Task) -> bool:
    if not task.is_open or task.limit_kind or task.awaits_predecessors:
        return True
    if any(run.status == Run.Status.RUNNING or run.kind != Run.Kind.PROMPT for run in get_open_runs(task)):
        return True
    return get_blocking_question(task) is not None


def _may_leave_step(task: Task) -> bool:
    """False for a turn that merely ends on a step where that moves nothing, such as a reply in a conversation."""
    return bool(
        task.current_visit.pending_move or get_signal(task) or any(get_step(task).get_moves(Trigger.TURN_COMPLETE))
    )


def _needs_check_run(task: Task) -> bool:
    """That run commits the work first, so it is also needed, without checks, if something is uncommitted."""
    names = list_due_check_names(task)
    if resolve_checks(task, names) or describe_undefined_check(task, names):
        return True
    if task.shares_parent_worktree or get_attached_session(task) or not (worktree := get_git_worktree(task)):
        return False
    is_uncommitted = any(row.state.get("is_dirty") or row.state.get("problem") for row in get_checkouts(worktree))
    return is_uncommitted and _may_leave_step(task)


def apply_check_results(task: Task, results: list[CheckResult]) -> None:
    if not task.current_visit.is_turn_complete_due or not task.is_open or get_blocking_question(task):
        return
    if any(run.is_file_operation for run in get_open_runs(task)):
        return  # That may change the files, so `advance_task` queues the checks again after it.
    if task.current_visit.pending_triggers:
        return  # They fire first. If the step is still complete then, its checks are queued again.
    failed_outputs = {result["name"]: result["output"] for result in results if not result["passed"]}
    report = render_failed_checks(failed_outputs) if failed_outputs else ""
    has_move = _fire_turn_complete(task, has_failed_checks=bool(failed_outputs), note=report)
    if not failed_outputs or has_move:
        return
    signal = get_signal(task)
    clear_signal(task, "a required check failed")
    if signal and signal["blockers"]:  # The agent has said that it cannot finish, so another prompt would not help.
        task.notes.append(report)
        blockers = truncate_text(signal["blockers"], 300)
        task.current_visit.stop_reason = (
            f'The check "{next(iter(failed_outputs))}" fails, and its agent is blocked: {blockers}'
        )
    else:
        enqueue_run(task, cause=Run.Cause.CHECK_FAILED, text=report)


def _fire_turn_complete(task: Task, *, has_failed_checks: bool, note: str = "") -> bool:
    """Return whether a move matched."""
    task.current_visit.is_turn_complete_due = False
    signal = get_signal(task)
    checks: Literal["passed", "failed"] = "failed" if has_failed_checks else "passed"
    context = GuardContext(
        checks=checks if has_failed_checks or get_step(task).required_checks else None,
        blockers=bool(signal and signal["blockers"]),
    )
    if not has_failed_checks and not context.blockers:
        landing.mark_reworked(task)
        mark_revision_checked(task)
    return transitions.fire_trigger(task, Trigger.TURN_COMPLETE, context, note=note).target is not None
