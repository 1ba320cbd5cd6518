"""The effects of the end of a reviewer agent's run."""

from tasks.lifecycle.dispatch import retry_policy
from tasks.lifecycle.dispatch.run_outcome import RunOutcome, RunResult
from tasks.lifecycle.rules import quorum
from tasks.lifecycle.rules.prompt_builder import is_prompt_built
from tasks.lifecycle.store.decisions import get_current_decisions
from tasks.lifecycle.store.questions import withdraw_questions
from tasks.lifecycle.store.run_queue import end_run, enqueue_retry, hold_run
from tasks.lifecycle.store.sessions import get_run_session, revoke_session_token
from tasks.lifecycle.store.timeline import record_event
from tasks.models import EventKind, Run, SessionState, Task


def has_decided(task: Task, run: Run) -> bool:
    return any(decision.session_id == run.session_id for decision in get_current_decisions(task))


def apply_review_result(task: Task, run: Run, result: RunResult) -> None:
    """A decision takes effect here, so that findings which follow it in the same turn still reach the author."""
    withdraw_questions(task, lambda question: question.run_id == run.id)
    revoke_session_token(get_run_session(run), SessionState.CANCELLED if run.stop else SessionState.COMPLETED)
    has_ended_turn = is_prompt_built(run) and result.outcome in (RunOutcome.FINISHED, RunOutcome.HALTED)
    if run.stop:
        end_run(task, run, Run.Status.CANCELLED)
        record_event(task, EventKind.REVIEW_ENDED, f"The review by {run.author} was stopped.", run_id=str(run.id))
    elif has_decided(task, run) or (has_ended_turn and run.is_advisory):
        end_run(task, run, Run.Status.DONE, error=result.error)
        text = f"{run.author} has finished its review. {result.error}".strip()
        record_event(task, EventKind.REVIEW_ENDED, text, run_id=str(run.id))
        if not run.is_advisory:
            quorum.evaluate_quorum(task)
    elif has_ended_turn:
        error = f"{run.author} ended its review without a decision. {result.error}".strip()
        end_run(task, run, Run.Status.FAILED, error=error)
        hold_run(task, enqueue_retry(task, run), f"{error} Start the task again to repeat the review.")
    else:
        retry_policy.handle_failed_run(task, run, result)
