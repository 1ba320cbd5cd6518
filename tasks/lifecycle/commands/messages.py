"""Messages to a task's agent, from users and from other agents."""

from collections.abc import Sequence
from uuid import UUID

from kandev.core.errors import Conflict, Forbidden
from tasks.actor import Actor
from tasks.lifecycle.commands.authorization import lock_task_for_actor, require_unarchived
from tasks.lifecycle.commands.idempotency import run_once
from tasks.lifecycle.commands.questions import resolve_question
from tasks.lifecycle.rules import transitions
from tasks.lifecycle.store import attachments
from tasks.lifecycle.store.completion_signal import clear_signal
from tasks.lifecycle.store.loaders import lock_task
from tasks.lifecycle.store.merge_queue import withdraw_user_request
from tasks.lifecycle.store.pending_triggers import request_trigger
from tasks.lifecycle.store.questions import get_blocking_question
from tasks.lifecycle.store.run_queue import end_run, enqueue_run, get_open_runs, request_stop, requeue_runs
from tasks.lifecycle.store.timeline import record_event
from tasks.models import EventKind, Question, Run, Task
from tasks.models.json_types import MoveHold
from tasks.schemas.requests import AnswerItem, Reply
from workflows.engine.triggers import Trigger
from workflows.prompts import quote_text, render_prompt_template

MAX_QUEUED = 100


def send_message(
    task: Task | UUID,
    actor: Actor,
    content: str,
    *,
    key: str = "",
    interrupt: bool = False,
    reply_to: UUID | None = None,
    attachment_ids: Sequence[UUID] = (),
) -> Run:
    """Queue a message as a turn of its own. A repeated idempotency `key` returns the first run, and has no effect."""

    def enqueue_message() -> Run:
        with lock_task_for_actor(task, actor) as locked_task:
            run = _enqueue_message(locked_task, actor, content, interrupt, reply_to)
            if attachment_ids:
                attachments.link_uploads(locked_task, actor, attachment_ids, run)
            return run

    with lock_task(task) as locked_task:
        return run_once(locked_task, "message", key, enqueue_message)


def _enqueue_message(task: Task, actor: Actor, content: str, interrupt: bool, reply_to: UUID | None) -> Run:
    require_unarchived(task)
    is_from_parent = actor.task_id is not None and actor.task_id == task.parent_id
    if actor.task_id == task.id:
        raise Forbidden("An agent cannot message its own task. Continue the work in this turn.")
    if interrupt and not (is_from_parent or actor.is_user):
        raise Forbidden("Only a task's direct parent may interrupt it. Use delivery_mode queued.")
    question = get_blocking_question(task)
    if is_from_parent and question and question.kind == Question.Kind.PARENT and reply_to in (None, question.id):
        reply = Reply(answers=[AnswerItem(question_id=question.questions[0]["id"], custom_text=content)])
        return resolve_question(task, question, actor, reply)
    if reply_to:
        raise Conflict("That task has no such question open for you. Send it without reply_to_question_id.")
    if sum(run.is_user_message for run in get_open_runs(task)) >= MAX_QUEUED and not _get_parked_runs(task, actor):
        raise Conflict(f"{MAX_QUEUED} messages wait for this task already. Let its agent read them first.")
    if task.is_terminal and is_from_parent:
        transitions.reopen_task(task, "its parent asked for more")
    record_event(task, EventKind.MESSAGE_SENT, f"Message: {content}")
    if not actor.is_user:
        text = quote_text(content)
        content = render_prompt_template("peer_message", sender=actor.task_id, from_parent=is_from_parent, text=text)
    return enqueue_message_run(task, actor, content, interrupt=interrupt)


def enqueue_message_run(task: Task, actor: Actor, content: str, *, interrupt: bool = False) -> Run:
    """Withdraw the step's completion, and queue `content` as a turn."""
    move = task.current_visit.pending_move
    clear_signal(task, "a message arrived")
    if actor.is_user and move and move["hold"] == MoveHold.APPROVAL and not task.current_visit.pending_move:
        request_trigger(task, Trigger.APPROVAL_RESOLVED)
    withdraw_user_request(task)  # It may ask for other work than the user had asked to merge.
    if actor.is_user:
        requeue_runs(task, Run.Status.HELD)
    if interrupt:
        request_stop(task, Run.Stop.INTERRUPT)
    parked_runs = _get_parked_runs(task, actor)
    text = "\n\n".join([*(run.text for run in parked_runs), content])
    run = enqueue_run(task, cause=Run.Cause.MESSAGE, text=text, author=actor.name, payload={"interrupts": interrupt})
    attachments.move_to_run(task, parked_runs, run)
    for parked_run in parked_runs:
        end_run(task, parked_run, Run.Status.DONE, result={"sent_with": str(run.id)})
    return run


def _get_parked_runs(task: Task, actor: Actor) -> list[Run]:
    """The messages that a cancel has parked, which are sent with a user's next message."""
    return [run for run in get_open_runs(task) if run.status == Run.Status.PARKED and actor.is_user]
