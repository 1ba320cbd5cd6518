"""Signalling that a step is complete. `rules.step_completion` acts on the signal."""

from typing import NotRequired, TypedDict
from uuid import UUID

from kandev.core.errors import Conflict, Forbidden, ValidationFailed
from kandev.core.text import sanitize_text, truncate_text
from kandev.core.types import MAX_TEXT
from tasks.actor import Actor
from tasks.lifecycle.commands.authorization import (
    STALE_VISIT_MESSAGE,
    lock_task_for_actor,
    require_running_turn,
    require_user,
)
from tasks.lifecycle.rules import step_completion
from tasks.lifecycle.store.completion_signal import get_signal, store_signal
from tasks.lifecycle.store.loaders import get_step
from tasks.lifecycle.store.questions import get_blocking_question
from tasks.lifecycle.store.run_queue import get_running_turn, supersede_runs
from tasks.lifecycle.store.sessions import get_primary_session
from tasks.lifecycle.store.timeline import record_event
from tasks.models import EventKind, Run, Task
from tasks.models.json_types import MoveHold


class SignalResult(TypedDict):
    accepted: bool
    step_id: NotRequired[str]
    signaled_at: NotRequired[str]
    reason: NotRequired[str]


def signal_step(
    task: Task | UUID, actor: Actor, *, summary: str, handoff: str = "", blockers: str = ""
) -> SignalResult:
    """Store an agent's signal. It takes effect in `run_results._handle_ended_turn`, or at once if it is attached."""
    if not summary.strip():
        raise ValidationFailed("summary: say in a sentence or two what you did.", "summary")
    summary, handoff, blockers = (
        truncate_text(sanitize_text(text.strip()), MAX_TEXT) for text in (summary, handoff, blockers)
    )
    with lock_task_for_actor(task, actor) as task:
        session = get_primary_session(task)
        if not session or session.id != actor.session_id:
            raise Forbidden("Only the task's own agent can signal its step.")
        if session.last_visit != task.visit:
            raise Conflict(STALE_VISIT_MESSAGE)
        if not task.is_open:
            raise Conflict("The task is finished, so there is no step to complete. End your turn.")
        if get_signal(task):
            return SignalResult(accepted=False, reason="already_signaled")
        require_running_turn(task, actor)
        signal = store_signal(task, "agent", summary=summary, handoff=handoff, blockers=blockers)
        task.summary = summary
        record_event(task, EventKind.SIGNALED, f'Signalled "{get_step(task).name}" complete: {summary}')
        if not get_running_turn(task):
            step_completion.mark_turn_complete(task)
        return SignalResult(accepted=True, step_id=signal["step_id"], signaled_at=signal["signaled_at"])


def complete_step_manually(task: Task | UUID, actor: Actor, *, summary: str = "") -> Task:
    """Store a user's signal instead of the agent's. Required checks and approvals still apply."""
    require_user(actor)
    with lock_task_for_actor(task, actor) as task:
        visit = task.current_visit
        if not task.is_open:
            raise Conflict("The task is finished or archived, so it has no step to complete.")
        if get_blocking_question(task):
            raise Conflict("The agent has asked a question. Answer or reject it first.")
        if visit.pending_move and visit.pending_move["hold"] == MoveHold.APPROVAL:
            raise Conflict("The step is complete already, and its move waits for approval. Approve it.")
        agent_signal = get_signal(task)
        store_signal(
            task, "person", summary=summary, handoff=agent_signal["handoff"] if agent_signal else "", blockers=""
        )
        task.summary = summary or task.summary
        record_event(task, EventKind.SIGNALED, f'"{get_step(task).name}" was completed manually.')
        supersede_runs(task, lambda run: run.kind == Run.Kind.PROMPT and not run.survives_transition)
        turn = get_running_turn(task)
        visit.is_turn_complete_due = not turn or turn.visit != task.visit
    return task
