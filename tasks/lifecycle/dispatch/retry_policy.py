"""What follows a run that did not finish: another attempt, a wait for a user, or the task's failure."""

from datetime import timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone

from kandev.core.text import truncate_text
from tasks.lifecycle.dispatch.run_outcome import RunOutcome, RunResult
from tasks.lifecycle.rules import transitions
from tasks.lifecycle.rules.prompt_builder import is_prompt_built
from tasks.lifecycle.store.loaders import get_definition, get_step
from tasks.lifecycle.store.questions import get_blocking_question
from tasks.lifecycle.store.run_queue import end_run, enqueue_retry, get_unstarted_runs, hold_run
from tasks.lifecycle.store.sessions import add_notice, find_session, get_run_session, revoke_session_token
from tasks.lifecycle.store.timeline import record_event
from tasks.models import EventKind, Run, SessionState, State, Task
from workflows.engine.actions import Trigger
from workflows.prompts import quote_text, render_prompt_template

MAX_LOST_ATTEMPTS = 50  # A run that crashes its runner on every attempt must fail eventually.
MAX_NOTICE_LENGTH = 300
MIN_BACKOFF = timedelta(seconds=30)
MAX_BACKOFF = timedelta(minutes=30)
_DELAY_CAUSES = {
    RunOutcome.RATE_LIMITED: "Rate limited",
    RunOutcome.UNAVAILABLE: "The model is unavailable",
    RunOutcome.REMOTE_UNAVAILABLE: "The remote is unavailable",
}


def handle_failed_run(task: Task, run: Run, result: RunResult) -> None:
    outcome, error = result.outcome, result.error
    if outcome == RunOutcome.LOST and run.attempt >= MAX_LOST_ATTEMPTS:
        outcome = RunOutcome.FAILED
    if run.visit != task.visit and not run.survives_transition:
        end_run(task, run, Run.Status.SUPERSEDED, error=error)
        return
    end_run(task, run, Run.Status.INTERRUPTED if outcome == RunOutcome.LOST else Run.Status.FAILED, error=error)
    if is_prompt_built(run):
        text = f"The turn {'was interrupted' if outcome == RunOutcome.LOST else 'failed'}. {error}".strip()
        add_notice(task, get_run_session(run), truncate_text(text, MAX_NOTICE_LENGTH), run_id=run.id)
    if task.is_terminal and not run.survives_transition and not get_definition(task).completes_task(get_step(task)):
        return
    if run.payload.get("is_optional"):
        return
    payload = {**run.payload, "repeated": is_prompt_built(run) or run.payload.get("repeated", False)}
    if result.retry_note:
        payload["retry_note"] = result.retry_note
    if run.result.get("is_first_turn"):  # An agent may drop a failed prompt from its conversation.
        payload["repeats_first_turn"] = True
    delays = settings.KANDEV_RETRY_SECONDS
    if outcome == RunOutcome.REMOTE_UNAVAILABLE and run.failures < len(delays) and not result.retry_at:
        outcome = RunOutcome.FAILED  # The short delays come first.
    if outcome == RunOutcome.USER_ACTION_REQUIRED:
        hold_run(task, enqueue_retry(task, run, payload=payload, result={"needs_setup": 1}), error)
    elif outcome in _DELAY_CAUSES:
        _delay_retry(task, run, result, payload)
    elif outcome != RunOutcome.FAILED:
        enqueue_retry(task, run, payload=payload)
        _record_retry(task, run, f"The {run.kind_name} was interrupted, and is repeated. {error}")
    elif run.failures < len(delays):
        retry_at = timezone.now() + timedelta(seconds=delays[run.failures])
        enqueue_retry(task, run, payload=payload, not_before=retry_at, has_failed=True, error=error)
        _record_retry(task, run, f"Attempt {run.failures + 1} failed, and is repeated: {error}")
    elif run.kind != Run.Kind.PROMPT:
        hold_run(task, enqueue_retry(task, run), f"The {run.kind_name} keeps failing: {error}")
    elif get_blocking_question(task):
        enqueue_retry(task, run, payload=payload, error=error)  # The task neither moves nor fails before the answer.
    else:
        _fail_turn(task, run, result)


def _delay_retry(task: Task, run: Run, result: RunResult, payload: dict[str, Any]) -> None:
    """This is not a failure. The task is in the inbox once `total_delay_seconds` exceeds an hour."""
    now, backoff_count = timezone.now(), payload.get("backoff_count", 0)
    if result.retry_at and result.retry_at > now:
        retry_at, backoff_count = result.retry_at, 0
    else:
        retry_at, backoff_count = now + min(MAX_BACKOFF, MIN_BACKOFF * 2 ** min(backoff_count, 10)), backoff_count + 1
    # A short delay counts as `MIN_BACKOFF`, so that an agent which always names the next second reaches the inbox too.
    total_seconds = payload.get("total_delay_seconds", 0) + int(max(retry_at - now, MIN_BACKOFF).total_seconds())
    payload = {**payload, "backoff_count": backoff_count, "total_delay_seconds": total_seconds}
    needs_person = result.outcome == RunOutcome.REMOTE_UNAVAILABLE and not result.retry_at  # Its URL may be wrong.
    marker = {"needs_setup": 1} if needs_person else {}
    enqueue_retry(task, run, payload=payload, not_before=retry_at, error=result.error, result=marker)
    cause = _DELAY_CAUSES[result.outcome]
    _record_retry(task, run, f"{cause}; it continues at {retry_at:%Y-%m-%d %H:%M:%S} UTC. {result.error}")


def _record_retry(task: Task, run: Run, text: str) -> None:
    record_event(task, EventKind.RUN_RETRIED, text, run_id=str(run.id))


def _fail_turn(task: Task, run: Run, result: RunResult) -> None:
    """Fire `on_agent_error`, and fail the task if that neither moves nor prompts it."""
    error = result.error
    record_event(task, EventKind.AGENT_ERROR, f"The agent failed {run.failures + 1} times: {error}", run_id=str(run.id))
    if run.is_user_message:
        enqueue_retry(task, run, status=Run.Status.PARKED)
    if not result.keeps_conversation and (session := find_session(run.session_id)):
        revoke_session_token(session, SessionState.FAILED)
    if not task.is_open or run.visit != task.visit:
        return
    note = render_prompt_template("agent_error", error=quote_text(error))
    decision = transitions.fire_trigger(task, Trigger.AGENT_ERROR, note=note)
    if not decision.target and all(other.survives_transition for other in get_unstarted_runs(task)):
        task.state, task.error = State.FAILED, error
        task.save()
