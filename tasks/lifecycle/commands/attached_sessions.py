"""Attached sessions: the user's own agent, whose turns we cannot see or start. It collects its prompts."""

from pathlib import Path
from uuid import UUID

from django.conf import settings
from django.utils import timezone

from kandev.core.errors import Conflict, ValidationFailed
from kandev.core.text import sanitize_text
from tasks.actor import Actor
from tasks.lifecycle.commands.authorization import lock_task_for_actor, require_unarchived
from tasks.lifecycle.rules import prompt_builder, scheduler, session_selection, transitions, turn_start
from tasks.lifecycle.store.children import has_open_children
from tasks.lifecycle.store.completion_signal import clear_signal, get_signal, has_pending_check
from tasks.lifecycle.store.loaders import get_step, lock_task
from tasks.lifecycle.store.run_queue import (
    enqueue_workflow_prompt,
    get_running_run,
    get_running_turn,
    has_prompt_or_check,
    hold_run,
    request_stop,
    requeue_runs,
    update_run,
)
from tasks.lifecycle.store.sessions import (
    get_attached_session,
    revoke_session_token,
    update_session,
    update_session_metadata,
)
from tasks.lifecycle.store.timeline import record_event
from tasks.models import EventKind, Run, SessionState, Task, TaskSession
from tasks.queries.wake_condition import is_wake_pending
from workflows.engine.policies import PromptRequest
from workflows.prompts import PromptTooLongError, render_prompt_template


def attach_session(task: Task | UUID, actor: Actor, working_directory: Path) -> TaskSession:
    """Make the agent in `working_directory` the task's primary session. Attaching again resumes the same session."""
    if sanitize_text(str(working_directory)) != str(working_directory):
        raise ValidationFailed("The name of the working directory is not UTF-8. Rename it, or start from another.")
    with lock_task_for_actor(task, actor) as task:
        require_unarchived(task)
        if get_running_turn(task):
            raise Conflict("A launched agent is in the middle of a turn on this task. Stop it first, or wait.")
        resumed_session = get_attached_session(task)
        if not resumed_session or resumed_session.metadata["working_directory"] != str(working_directory):
            _withdraw_unchecked_signal(task)
        session = resumed_session or session_selection.create_primary_session(task, is_attached=True)
        metadata = {**session.metadata, "working_directory": str(working_directory), "has_context": False}
        autopilot = session_selection.should_ask_parent(task)
        _mark_connected(task, session, metadata=metadata, host=settings.KANDEV_HOST, autopilot=autopilot)
        record_event(task, EventKind.ATTACHED_SESSION, "An agent has attached.", session_id=str(session.id))
        requeue_runs(task, Run.Status.HELD)
        is_idle = not has_prompt_or_check(task) and not get_signal(task) and not task.current_visit.pending_move
        if task.is_open and is_idle and not _is_waiting_for_wake(task):
            if not resumed_session:
                transitions.start_agent(task)
            elif task.current_visit.is_prompted:  # The user may only have opened the client, so no trigger fires.
                enqueue_workflow_prompt(task, PromptRequest(Run.Cause.ENTRY))
    return session


def _withdraw_unchecked_signal(task: Task) -> None:
    """Checks run in the attached agent's directory, where they could pass without the work that was signalled."""
    if has_pending_check(task):
        clear_signal(task, "an agent attached in another directory")
        if (run := get_running_run(task)) and run.kind == Run.Kind.CHECK:
            request_stop(task, Run.Stop.STOP)


def _mark_connected(task: Task, session: TaskSession, **fields: object) -> None:
    fields |= turn_start.get_position_fields(task, session)
    update_session(session, state=SessionState.WAITING_FOR_INPUT, last_seen_at=timezone.now(), **fields)


def _is_waiting_for_wake(task: Task) -> bool:
    """A step can both start an agent and wait for the subtasks that the agent creates."""
    step = get_step(task)
    if not step.waits_for_children or not step.starts_agent:
        return step.waits_for_children
    return task.current_visit.is_prompted and (has_open_children(task.id) or is_wake_pending(task.id))


def collect_prompts(task_id: UUID, session_id: UUID) -> list[str]:
    """Take the prompts that are queued for an attached agent, to be sent with its next tool result."""
    with lock_task(task_id) as task:
        session = get_attached_session(task)
        if not session or session.id != session_id:
            return []
        prompts = []
        while (run := scheduler.get_next_run(task)) and run.kind == Run.Kind.PROMPT:
            if not turn_start.prepare_turn(task, run):
                break
            try:
                prompts.append(_deliver_prompt(task, run, session))
            except PromptTooLongError as error:
                hold_run(task, run, error.message)
        if not prompts and session.last_visit != task.visit:
            prompts.append(render_prompt_template("moved_on", step=get_step(task), task=task))
        _mark_connected(task, session)
    return prompts


def _deliver_prompt(task: Task, run: Run, session: TaskSession) -> str:
    """The run ends at once, because the end of the agent's turn is not visible."""
    turn_start.start_turn(task, run, session)
    prompt = prompt_builder.build_prompt(task, run, session, is_first_turn=not session.metadata["has_context"])
    update_session_metadata(session, has_context=True)
    prompt_builder.mark_prompt_received(task, run)
    now, binding = timezone.now(), {"session_id": session.id, "visit": run.visit, "step_id": run.step_id}
    update_run(run, status=Run.Status.DONE, started_at=now, ended_at=now, result=run.result, **binding)
    record_event(task, EventKind.TURN_STARTED, "The attached agent has its prompt.", run_id=str(run.id))
    return prompt


def disconnect_session(task_id: UUID, session_id: UUID) -> None:
    """The attached agent has disconnected. Its prompts stay queued, and put the task in the inbox."""
    with lock_task(task_id) as task:
        if (session := get_attached_session(task)) and session.id == session_id:
            revoke_session_token(session)
            record_event(task, EventKind.ATTACHED_SESSION, "The attached agent has disconnected.")


def mark_tools_listed(session_id: UUID) -> None:
    TaskSession.objects.filter(id=session_id, has_listed_tools=False).update(has_listed_tools=True)
