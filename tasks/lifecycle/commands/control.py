"""Starting, cancelling, stopping and approving."""

from uuid import UUID

from kandev.core.errors import Conflict, Forbidden
from tasks.actor import Actor
from tasks.lifecycle.commands.authorization import (
    STALE_REVISION_MESSAGE,
    lock_task_for_actor,
    require_unarchived,
    require_user,
)
from tasks.lifecycle.rules import quorum, reviews, state_changes, transitions
from tasks.lifecycle.store.completion_signal import clear_signal, has_pending_check
from tasks.lifecycle.store.loaders import get_step, lock_task
from tasks.lifecycle.store.merge_queue import get_landing_run, withdraw_merge_requests
from tasks.lifecycle.store.pull_requests import request_pull_requests
from tasks.lifecycle.store.questions import get_blocking_question, withdraw_questions
from tasks.lifecycle.store.run_queue import (
    clear_queue,
    get_open_runs,
    get_review_runs,
    get_unstarted_runs,
    has_prompt_or_check,
    request_stop,
    requeue_runs,
    supersede_runs,
    update_run,
)
from tasks.lifecycle.store.sessions import get_attached_session, revoke_session_token
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import enqueue_capture, get_revision, set_approved_revision
from tasks.models import EventKind, Plan, Run, SessionState, State, Task
from tasks.models.json_types import MoveHold
from tasks.models.plan import get_plan_version


def start_task(task: Task | UUID, actor: Actor) -> Task:
    """Start the task, whatever stopped it: a brake, a held or parked run, an attached session or a terminal state."""
    require_user(actor)
    with lock_task(task) as task:
        resumes_work = bool(task.limit_kind or task.wake_failures)  # Read before `lock_task_for_actor` resets both.
        with lock_task_for_actor(task, actor):
            require_unarchived(task)
            record_event(task, EventKind.START_REQUESTED, "Asked to start.")
            # Without its session, the attached agent's check would run in a worktree that lacks its work.
            attached_session = get_attached_session(task)
            keeps_session = attached_session is not None and has_pending_check(task)
            if attached_session and not keeps_session:
                revoke_session_token(attached_session, SessionState.COMPLETED)
            if task.is_terminal and not any(run.status == Run.Status.HELD for run in get_open_runs(task)):
                transitions.reopen_task(task, "it was started again")
                transitions.start_agent(task)
            resumes_work |= requeue_runs(task, Run.Status.HELD, Run.Status.PARKED)
            resumes_work |= quorum.resume_reviews(task)
            _skip_retry_delays(task)
            is_busy = keeps_session or has_prompt_or_check(task)
            if not (resumes_work or is_busy or task.is_terminal):
                _start_step(task)
    return task


def _skip_retry_delays(task: Task) -> None:
    for run in get_unstarted_runs(task):
        if run.attempt > 1:
            update_run(run, not_before=run.created_at, status=Run.Status.QUEUED)


def _start_step(task: Task) -> None:
    if get_blocking_question(task):
        raise Conflict("The agent has asked a question. Answer or reject it, and the agent continues.")
    if entry := task.current_visit.pending_entry:
        task.current_visit.pending_entry = {**entry, "start": True}
    elif (step := get_step(task)).pull_request_action and not step.starts_agent:
        task.current_visit.stop_reason = ""
        request_pull_requests(task, step.pull_request_action)
    elif step.merge_action and not step.starts_agent:
        if not get_landing_run(task):
            task.current_visit.merge_strategy = step.merge_action.strategy or ""
    else:
        clear_signal(task, "it was started again")
        transitions.start_agent(task)


def cancel_turn(task: Task | UUID, actor: Actor) -> Task:
    require_user(actor)
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        reviews.cancel_reviews(task, review_runs := get_review_runs(task))
        if not request_stop(task, Run.Stop.CANCEL):
            has_prompt = any(run.kind == Run.Kind.PROMPT for run in get_unstarted_runs(task))
            if not (has_prompt or review_runs):
                raise Conflict("The task has no turn to cancel.")
            if not has_prompt and all(run.is_advisory for run in review_runs):  # Its pending move and its merge stay.
                record_event(task, EventKind.CANCEL_REQUESTED, "Asked to cancel the review.")
                return task
            clear_signal(task, "the turn was cancelled")
        clear_queue(task)
        withdraw_merge_requests(task)
        task.current_visit.stop_reason = "The turn was cancelled."
        record_event(task, EventKind.CANCEL_REQUESTED, "Asked to cancel the turn.")
    return task


def stop_agent(task: Task | UUID, actor: Actor) -> Task:
    """End the turn, the process and the session. The task stays open, and `start_task` resumes the conversation."""
    require_user(actor)
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        clear_signal(task, "the agent was stopped")
        withdraw_questions(task)
        clear_queue(task)
        supersede_runs(task, lambda run: run.status == Run.Status.HELD)  # Abandon a merge that keeps failing.
        state_changes.terminate_session(task)
        task.current_visit.stop_reason = "Its agent was stopped."
        record_event(task, EventKind.AGENT_STOPPED, task.current_visit.stop_reason)
    return task


def stop_task(task: Task | UUID, actor: Actor) -> Task:
    """An agent abandons a descendant of its task. That ends CANCELLED, so that its parent does not wait for it."""
    with lock_task_for_actor(task, actor) as task:
        if actor.task_id == task.id:
            raise Forbidden("You cannot stop your own task. End your turn, or set its state to FAILED.")
        if not task.is_terminal:
            task.state, task.error = State.CANCELLED, f"Stopped by the {actor.name}."
            task.save()
    return task


def approve_move(
    task: Task | UUID,
    actor: Actor,
    *,
    visit: int | None = None,
    expected_revision: str = "",
    expected_plan_version: str = "",
) -> Task:
    """Release the pending move. The visit, revision and plan version, if given, must be the task's current ones."""
    require_user(actor)
    with lock_task_for_actor(task, actor) as task:
        move = task.current_visit.pending_move
        if not task.is_open or not move or move["hold"] == MoveHold.TURN:
            raise Conflict("No move of this task waits for approval.")
        if visit not in (None, task.visit):
            raise Conflict("The task has moved on since you looked at it. Look again.")
        if expected_revision not in ("", revision := get_revision(task)):
            raise Conflict(STALE_REVISION_MESSAGE, "expected_revision")
        require_plan_version(task, expected_plan_version)
        record_event(task, EventKind.APPROVED, "The move was approved.", **({"revision": revision} if revision else {}))
        set_approved_revision(task, revision)
        task.current_visit.pending_move = {**move, "hold": MoveHold.TURN, "is_approved": True}
    return task


def require_plan_version(task: Task, expected_plan_version: str) -> None:
    plan_contents = Plan.objects.filter(task=task).values_list("content", flat=True)
    if expected_plan_version and expected_plan_version != get_plan_version(plan_contents.first()):
        raise Conflict("The plan has changed since you looked at it. Read it again.", "expected_plan_version")


def recheck_edited_files(task: Task | UUID, actor: Actor, current_revision: str) -> bool:
    """If the files were edited while a move waits for approval, have them captured, which withdraws that move."""
    require_user(actor)
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        move = task.current_visit.pending_move
        is_edited = move is not None and current_revision != "" and move.get("revision") not in (None, current_revision)
        if is_edited:
            enqueue_capture(task)
    return is_edited
