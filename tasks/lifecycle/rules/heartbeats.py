"""`on_heartbeat` fires when a task has been idle for the step's cadence, so its prompts cannot accumulate."""

from datetime import timedelta

from django.utils import timezone

from tasks.lifecycle.rules import limits, step_completion
from tasks.lifecycle.store.loaders import get_step
from tasks.lifecycle.store.pending_triggers import request_trigger
from tasks.lifecycle.store.run_queue import get_open_runs, get_review_runs
from tasks.lifecycle.store.sessions import get_primary_session
from tasks.models import SessionState, Task
from tasks.unit_of_work import mark_dirty
from workflows.engine.triggers import Trigger


def update_idle_time(task: Task) -> None:
    visit = task.current_visit
    is_waiting = get_step(task).heartbeat_seconds and _is_idle(task)
    visit.idle_since = (visit.idle_since or timezone.now()) if is_waiting else None


def _is_idle(task: Task) -> bool:
    """False while the task waits for a user: a heartbeat would withdraw an approval request, or undo a stop."""
    visit = task.current_visit
    if visit.pending_entry or visit.pending_move or step_completion.is_blocked(task):
        return False
    if get_open_runs(task) or get_review_runs(task):
        return False
    session = get_primary_session(task)
    return not (session and session.state == SessionState.CANCELLED and session.last_visit == task.visit)


def request_heartbeat_if_due(task: Task) -> None:
    mark_dirty(task)
    update_idle_time(task)
    step, visit = get_step(task), task.current_visit
    if not visit.idle_since or timezone.now() < visit.idle_since + timedelta(seconds=step.heartbeat_seconds):
        return
    visit.idle_since = None
    if not step.prompts_own_agent(Trigger.HEARTBEAT):  # No turn would count it, so nothing else would limit it.
        if not limits.enforce_prompt_limits(task):
            return
        task.unattended_prompt_count += 1
    request_trigger(task, Trigger.HEARTBEAT)
