"""The completion signal, which is stored in the primary session's metadata."""

from typing import Literal

from django.utils import timezone

from tasks.lifecycle.store.loaders import get_step
from tasks.lifecycle.store.run_queue import get_running_turn, supersede_runs
from tasks.lifecycle.store.sessions import get_primary_session, update_session, update_session_metadata
from tasks.lifecycle.store.timeline import record_event
from tasks.models import SIGNAL_KEY, EventKind, Run, Task, TaskSession
from tasks.models.json_types import CompletionSignal


def get_signal(task: Task) -> CompletionSignal | None:
    """The signal of the current visit."""
    session = get_primary_session(task)
    signal: CompletionSignal | None = session.metadata.get(SIGNAL_KEY) if session else None
    return signal if signal and signal["visit"] == task.visit else None


def has_pending_check(task: Task) -> bool:
    """Whether the step is complete, and its required checks have no result yet."""
    return task.current_visit.is_turn_complete_due and bool(get_step(task).required_checks)


def store_signal(
    task: Task, source: Literal["agent", "person"], *, summary: str, handoff: str, blockers: str
) -> CompletionSignal:
    turn = get_running_turn(task)
    signal = CompletionSignal(
        step_id=str(task.workflow_step_id),
        visit=task.visit,
        run_id=str(turn.id) if turn else None,
        source=source,
        summary=summary,
        handoff=handoff,
        blockers=blockers,
        signaled_at=timezone.now().isoformat(),
    )
    if session := get_primary_session(task):
        update_session_metadata(session, **{SIGNAL_KEY: signal})
    task.current_visit.requires_new_signal, task.current_visit.stop_reason = False, ""
    return signal


def delete_signal(session: TaskSession) -> None:
    update_session(session, metadata={key: value for key, value in session.metadata.items() if key != SIGNAL_KEY})


def pop_signal(task: Task) -> CompletionSignal | None:
    """Delete any stored signal, and return it if it belongs to the current visit."""
    signal = get_signal(task)
    if session := get_primary_session(task):
        delete_signal(session)
    return signal


def clear_signal(task: Task, reason: str) -> None:
    """Withdraw the signal, and the pending move and checks that follow from it. The next prompt asks for a new one."""
    visit = task.current_visit
    withdraws_move = visit.pending_move and visit.pending_move["ends_turn"]
    if pop_signal(task) or withdraws_move:
        visit.requires_new_signal = True
        record_event(task, EventKind.SIGNAL_CLEARED, f"The step is no longer complete: {reason}.")
    if withdraws_move:
        visit.pending_move = None
    visit.is_turn_complete_due = False
    supersede_runs(task, lambda run: run.kind == Run.Kind.CHECK)
