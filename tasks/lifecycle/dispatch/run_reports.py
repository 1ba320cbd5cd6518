"""A runner's reports on a turn, and on the failure of any run."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from uuid import UUID

from django.utils import timezone

from kandev.core.db.model_writer import insert_rows
from kandev.core.errors import NotFound
from kandev.core.masking import mask_secrets
from kandev.core.pubsub import get_messages_topic
from kandev.core.text import sanitize_text, truncate_text
from kandev.core.types import MAX_NAME
from tasks.lifecycle.dispatch import review_results, run_results
from tasks.lifecycle.dispatch.fencing import lock_ending_run, lock_running_run
from tasks.lifecycle.dispatch.run_outcome import RunResult
from tasks.lifecycle.rules import prompt_builder, review_prompts
from tasks.lifecycle.store.loaders import lock_task
from tasks.lifecycle.store.questions import withdraw_questions
from tasks.lifecycle.store.run_queue import update_run
from tasks.lifecycle.store.sessions import (
    discard_conversation,
    find_session,
    get_run_session,
    revoke_session_token,
    update_session,
)
from tasks.lifecycle.store.timeline import record_event
from tasks.models import EventKind, Message, Question, Run, SessionState, Task
from tasks.unit_of_work import publish_on_commit
from workflows.prompts import render_prompt_template

logger = logging.getLogger(__name__)


def begin_turn(
    task_id: UUID,
    run_id: UUID,
    *,
    acp_session_id: str,
    resumed: bool,
    name: str,
    version: str,
    default_settings: dict[str, str] | None = None,
) -> str | None:
    """A new agent process is ready. Return its prompt, or None if the run was stopped or superseded meanwhile."""
    with lock_running_run(task_id, run_id) as (task, run):
        session = get_run_session(run)
        if session.acp_session_id and not resumed:
            notice = "The earlier conversation could not be resumed, so the agent starts a new one."
            discard_conversation(task, session, notice)
        name, version = (truncate_text(sanitize_text(text), MAX_NAME) for text in (name, version))
        defaults = {"default_settings": default_settings} if default_settings and not resumed else {}
        update_session(session, agent_name=name, agent_version=version, metadata={**session.metadata, **defaults})
        logger.info("task=%s run=%s Agent ready: %s %s", task.id, run.id, name, version)
        if run.stop or (run.visit != task.visit and not run.is_advisory):
            return None
        update_session(session, state=SessionState.RUNNING, acp_session_id=acp_session_id)
        if run.kind == Run.Kind.REVIEW:
            prompt = review_prompts.build_review_prompt(task, run, session)
        else:
            prompt = prompt_builder.build_prompt(task, run, session, is_first_turn=not resumed)
        update_run(run, result=run.result)
        return prompt


def begin_reminder(task_id: UUID, run_id: UUID, messages: Sequence[Message]) -> str:
    """A reviewer has ended its turn. Return a reminder if it owes a decision, and otherwise an empty string."""
    with lock_running_run(task_id, run_id) as (task, run):
        _upsert_messages(task, messages)
        if run.stop or run.is_advisory or review_results.has_decided(task, run):
            return ""
        reminder = render_prompt_template("decision_reminder")
        review_prompts.add_review_prompt(task, run, get_run_session(run), reminder)
        return reminder


def save_messages(task_id: UUID, run_id: UUID, messages: Sequence[Message]) -> None:
    """Insert the new messages of the conversation, and update those that have grown."""
    with lock_running_run(task_id, run_id) as (task, _):
        _upsert_messages(task, messages)


def _upsert_messages(task: Task, messages: Sequence[Message]) -> None:
    if messages:
        insert_rows(messages, else_update=("content", "data", "updated_at"))
        publish_on_commit(get_messages_topic(task.workspace_id))


def request_permission(task_id: UUID, run_id: UUID, title: str, details: str) -> UUID:
    with lock_running_run(task_id, run_id) as (task, run):
        if run.kind == Run.Kind.REVIEW:
            title = f"{title} (for the review by {run.author})"
        options = [
            {"label": option.value} for option in (Question.PermissionOption.ALLOW, Question.PermissionOption.DENY)
        ]
        item = {"id": "permission", "title": "Permission", "prompt": title, "options": options}
        question = Question.objects.create(
            task=task, kind=Question.Kind.PERMISSION, questions=[item], context=details, run_id=run.id
        )
        text = f"The agent asks for permission: {title}"
        record_event(task, EventKind.PERMISSION_REQUESTED, text, id=str(question.id))
        return question.id


def withdraw_permission(task_id: UUID, run_id: UUID, question_id: UUID) -> None:
    with lock_running_run(task_id, run_id) as (task, _):
        withdraw_questions(task, lambda question: question.id == question_id)


def mark_stalled(task_id: UUID, run_id: UUID, *, stalled: bool, reason: str = "The agent has gone silent.") -> None:
    """While the run is stalled, its `error` is `reason`."""
    with lock_running_run(task_id, run_id) as (task, run):
        update_run(run, stalled_at=timezone.now() if stalled else None, error=reason if stalled else "")
        record_event(task, EventKind.STALL_CHANGED, reason if stalled else "The agent is active again.")


def finish_run(task_id: UUID, run_id: UUID, result: RunResult, messages: Sequence[Message] = ()) -> None:
    """Report the end of a turn, or the failure of any other run."""
    result = replace(result, error=mask_secrets(result.error))
    with lock_ending_run(task_id, run_id) as (task, run):
        _upsert_messages(task, messages)
        run_results.apply_run_result(task, run, result)
        return
    # `isolate_errors` rolled back and parked the task. Keep the messages.
    with suppress(NotFound), lock_task(task_id) as task:
        _upsert_messages(task, messages)


def release_process(task_id: UUID, session_id: UUID, token_hash: str) -> None:
    """Report that an idle agent process has ended. Its session resumes in a new process."""
    with lock_task(task_id):
        session = find_session(session_id)
        if session and session.token_hash == token_hash and session.state == SessionState.WAITING_FOR_INPUT:
            revoke_session_token(session)
