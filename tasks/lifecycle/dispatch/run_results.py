"""The effects of a run's end: usage, the session's state, and then completion, a reminder or a retry."""

import logging

from tasks.lifecycle.dispatch import retry_policy, review_results
from tasks.lifecycle.dispatch.run_outcome import RunOutcome, RunResult
from tasks.lifecycle.rules import host_access, limits, merges, rework, step_completion
from tasks.lifecycle.rules.prompt_builder import is_prompt_built, mark_prompt_received
from tasks.lifecycle.store.children import has_open_children
from tasks.lifecycle.store.completion_signal import clear_signal, get_signal
from tasks.lifecycle.store.loaders import get_definition, get_step
from tasks.lifecycle.store.merge_queue import get_conflicting_children
from tasks.lifecycle.store.questions import get_blocking_question, withdraw_questions
from tasks.lifecycle.store.revisions import record_work
from tasks.lifecycle.store.run_queue import end_run, enqueue_retry, enqueue_run, get_unstarted_runs, update_run
from tasks.lifecycle.store.sessions import (
    add_notice,
    get_primary_session,
    get_run_session,
    revoke_session_token,
    update_session,
    update_session_metadata,
)
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import enqueue_capture, get_git_worktree
from tasks.models import Checkpoint, EventKind, Message, Run, SessionState, Task, TaskSession
from tasks.queries.wake_condition import is_wake_pending
from workflows.engine import policies
from workflows.engine.triggers import Trigger
from workflows.prompts import render_prompt_template

logger = logging.getLogger(__name__)

TOOLS_NOT_LISTED_MESSAGE = (
    "The agent never listed our MCP tools, even after its session was reloaded, so it cannot signal. "
    "Check that it can reach the server's /mcp, then start the task again."
)
_STOP_NOTICES: dict[str, str] = {
    Run.Stop.CANCEL: "The turn was cancelled.",
    Run.Stop.INTERRUPT: "The turn was interrupted.",
    Run.Stop.STOP: "The agent was stopped during this turn.",
}


def apply_run_result(task: Task, run: Run, result: RunResult) -> None:
    logger.info("task=%s run=%s %s ended: %s", task.id, run.id, run.kind, result.outcome.name.lower())
    if run.kind == Run.Kind.REVIEW:
        _record_usage(task, run, get_run_session(run), result)
        review_results.apply_review_result(task, run, result)
        return
    has_changed_files = False
    if run.kind == Run.Kind.PROMPT:
        _update_session_after_turn(task, run, result)
        has_changed_files = record_work(task, result.worktree, Checkpoint.Cause.TURN, run.id)
        if result.worktree and result.worktree.revision:
            update_run(run, revision=result.worktree.revision)
    is_current_turn = run.kind == Run.Kind.PROMPT and run.visit == task.visit and task.is_open
    has_agent_ended_turn = result.outcome in (RunOutcome.FINISHED, RunOutcome.HALTED)
    if run.stop:
        _handle_stopped_run(task, run, is_current_turn)
    elif is_prompt_built(run) and (has_agent_ended_turn or (is_current_turn and _has_declared_completion(task))):
        mark_prompt_received(task, run)
        end_run(task, run, Run.Status.DONE, error=result.error)
        record_event(task, EventKind.TURN_ENDED, f"The turn ended. {result.error}".strip(), run_id=str(run.id))
        if is_current_turn:
            _handle_ended_turn(task, result)
    else:
        retry_policy.handle_failed_run(task, run, result)
    is_final_attempt = run.stop or run.status == Run.Status.DONE
    was_aborted = result.outcome in (RunOutcome.LOST, RunOutcome.FAILED) and not result.worktree
    if is_final_attempt and was_aborted and is_prompt_built(run) and get_git_worktree(task):
        enqueue_capture(task, run)  # The runner ended before it had captured the turn's work.
    if has_changed_files or run.payload.get("has_changed_files"):
        _handle_changed_files(task, run, result)


def _handle_changed_files(task: Task, run: Run, result: RunResult) -> None:
    for child in get_conflicting_children(task):  # The turn may have resolved their conflicts.
        merges.request_merge(task, child)
    if run.payload.get("is_follow_up"):
        is_work_done = result.outcome == RunOutcome.FINISHED and not run.stop
        rework.reopen_changed_task(task, "a turn changed its files", is_work_done=is_work_done)
    elif task.merged_cycle == task.completion_cycle:  # This turn belongs to its completion, so it stays completed.
        merges.deliver_completed_work(task)


def _update_session_after_turn(task: Task, run: Run, result: RunResult) -> None:
    session = get_run_session(run)
    _record_usage(task, run, session, result)
    if not result.was_prompt_sent and is_prompt_built(run):
        update_run(run, result={})
        session.messages.filter(run_id=run.id, role=Message.Role.PROMPT).delete()
    if run.stop and result.forgets_cancelled_turn and is_prompt_built(run):
        update_session_metadata(session, forgotten_run_id=str(run.id))
    withdraw_questions(task, lambda question: question.ends_with_turn and question.run_id in (None, run.id))
    if result.keeps_process and session.token_hash:
        update_session(session, state=SessionState.WAITING_FOR_INPUT)
    else:
        revoke_session_token(session)


def _record_usage(task: Task, run: Run, session: TaskSession, result: RunResult) -> None:
    cost = _update_running_total(session, "cost", result.session_cost)
    tokens = max(result.tokens, int(_update_running_total(session, "tokens", result.session_tokens)))
    if cost or tokens:
        update_run(run, tokens=tokens, cost=cost)
        task.tokens += tokens
        task.cost += cost
        if run.payload.get("has_budget") or get_step(task).get_actions(Trigger.BUDGET_ALERT):
            task.save(update_fields=["tokens", "cost"])  # The tree's usage is summed in SQL.
            limits.schedule_budget_alerts(task)


def _update_running_total(session: TaskSession, name: str, total: float | None) -> float:
    """Store `total` in the session's metadata, and return its increase. Some agents restart at 0 in each process."""
    if total is None:
        return 0
    previous_total: float = session.metadata.get(name, 0)
    update_session_metadata(session, **{name: total})
    return total - previous_total if total >= previous_total else total


def _has_declared_completion(task: Task) -> bool:
    """Whether the turn signalled or moved its task. A turn clears both when it starts, so any stored one is its own."""
    move = task.current_visit.pending_move
    return bool(get_signal(task) or (move and move["ends_turn"]))


def _handle_stopped_run(task: Task, run: Run, is_current_turn: bool) -> None:
    is_interrupt = run.stop == Run.Stop.INTERRUPT
    end_run(task, run, Run.Status.INTERRUPTED if is_interrupt else Run.Status.CANCELLED)
    text = f"The {'turn' if run.cause else run.kind_name} was {run.status}."
    record_event(task, EventKind.TURN_ENDED, text, run_id=str(run.id))
    if is_prompt_built(run):
        mark_prompt_received(task, run)
        add_notice(task, get_run_session(run), _STOP_NOTICES[run.stop], run_id=run.id)
    elif run.is_user_message or (is_interrupt and is_current_turn):
        enqueue_retry(task, run, status=Run.Status.QUEUED if is_interrupt else Run.Status.PARKED)
    if not is_current_turn:
        return
    if run.stop == Run.Stop.CANCEL and get_step(task).cancel_triggers_turn_complete:
        step_completion.mark_turn_complete(task)
    else:
        clear_signal(task, f"the turn was {run.status}")
        task.current_visit.stop_reason = task.current_visit.stop_reason or text


def _handle_ended_turn(task: Task, result: RunResult) -> None:
    requires_signal = get_definition(task).requires_signal(get_step(task))
    has_declared_completion = _has_declared_completion(task)
    if not has_declared_completion and host_access.defer_turn_end(task, has_missed_answer=result.missed_host_answer):
        return
    if has_declared_completion or (result.outcome == RunOutcome.FINISHED and not requires_signal):
        step_completion.mark_turn_complete(task)
        return
    task.current_visit.stop_reason = result.error
    if result.outcome != RunOutcome.HALTED and not _expects_another_prompt(task):
        _handle_missing_signal(task, result)


def _expects_another_prompt(task: Task) -> bool:
    if any(run.kind == Run.Kind.PROMPT for run in get_unstarted_runs(task)) or get_blocking_question(task):
        return True
    return has_open_children(task.id) or is_wake_pending(task.id)


def _handle_missing_signal(task: Task, result: RunResult) -> None:
    step, session = get_step(task), get_primary_session(task)
    visit_runs = Run.objects.filter(task=task, visit=task.visit, attempt=1)
    reminder_limit = policies.get_reminder_limit(step, denied_plan_exit=result.denied_plan_exit)
    if session and not session.has_listed_tools:
        if visit_runs.filter(cause=Run.Cause.RELOAD).exists():
            task.current_visit.stop_reason = TOOLS_NOT_LISTED_MESSAGE
            record_event(task, EventKind.TOOLS_NOT_LISTED, TOOLS_NOT_LISTED_MESSAGE)
        else:
            revoke_session_token(session)
            enqueue_run(task, cause=Run.Cause.RELOAD, text=render_prompt_template("reloaded"))
    elif reminder_limit and visit_runs.filter(cause=Run.Cause.REMINDER).count() < reminder_limit:
        enqueue_run(task, cause=Run.Cause.REMINDER, text=render_prompt_template("reminder"))
    else:
        task.current_visit.stop_reason = task.current_visit.stop_reason or _describe_unresolved_failure(task)
        text = f'The turn ended without a signal, so the task stays on "{step.name}".'
        record_event(task, EventKind.NO_SIGNAL, text)


def _describe_unresolved_failure(task: Task) -> str:
    """Why the last check run of this visit failed; empty if there is none, or it passed."""
    check_run = Run.objects.filter(task=task, visit=task.visit, kind=Run.Kind.CHECK, result__has_key="checks").last()
    if not check_run:
        return ""
    if names := [f'"{check["name"]}"' for check in check_run.result["checks"] if not check["passed"]]:
        return f"The check {', '.join(names)} failed, and the agent then stopped without signalling again."
    return check_run.error and f"The agent stopped after its work could not be committed. {check_run.error}"
