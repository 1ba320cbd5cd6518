"""Asking and answering questions. Asking returns at once, and the answer is the agent's next prompt."""

from collections.abc import Sequence
from uuid import UUID

from kandev.core.errors import Conflict, Forbidden, NotFound, ValidationFailed
from kandev.core.pubsub import Topic
from kandev.core.text import truncate_text
from tasks.actor import Actor
from tasks.lifecycle.commands.authorization import lock_task_for_actor
from tasks.lifecycle.rules import host_access
from tasks.lifecycle.store.completion_signal import clear_signal
from tasks.lifecycle.store.loaders import get_parent
from tasks.lifecycle.store.questions import close_question, get_blocking_question
from tasks.lifecycle.store.run_queue import enqueue_run
from tasks.lifecycle.store.sessions import get_live_session
from tasks.lifecycle.store.timeline import record_event
from tasks.models import EventKind, Question, Run, Task
from tasks.schemas.requests import QuestionItem, Reply
from tasks.unit_of_work import publish_on_commit
from workflows.prompts import quote_text, render_prompt_template


def ask_question(
    task: Task | UUID, actor: Actor, items: Sequence[QuestionItem], *, context: str = "", to_parent: bool = False
) -> Question:
    """If `to_parent` is set but the parent has no live session, the question goes to a user."""
    questions = [{**item.model_dump(), "id": item.id or f"q{number}"} for number, item in enumerate(items, 1)]
    if len({item["id"] for item in questions}) < len(questions):
        raise ValidationFailed("questions: give each question an id of its own.", "questions")
    with lock_task_for_actor(task, actor) as task:
        if not task.is_open:
            raise Conflict("The task is finished, so ask in your reply instead.")
        if get_blocking_question(task):
            raise Conflict("You have a question open already. End your turn: its answer is your next prompt.")
        parent = get_parent(task) if to_parent else None
        if parent and not (parent.is_open and get_live_session(parent)):
            parent = None
        kind = Question.Kind.PARENT if parent else Question.Kind.CLARIFICATION
        question = Question.objects.create(task=task, kind=kind, questions=questions, context=context)
        text = f"Asked {'its parent' if parent else 'a person'}: {question}"
        record_event(task, EventKind.QUESTION_ASKED, text, id=str(question.id))
        if parent:
            body = render_prompt_template("questions", title=task.title, questions=questions, context=context)
            text = render_prompt_template("child_question", question=question, body=quote_text(body))
            enqueue_run(parent, cause=Run.Cause.NOTICE, text=text)
    return question


def answer_question(question_id: UUID, actor: Actor, reply: Reply) -> Question:
    if not (task_id := Question.objects.filter(id=question_id).values_list("task", flat=True).first()):
        raise NotFound(f"There is no question {question_id}.")
    with lock_task_for_actor(task_id, actor) as task:
        if actor.session_id:
            raise Forbidden("A task's agent answers only its subtasks' questions, with message_task_kandev.")
        question = Question.objects.get(id=question_id)
        if question.status != Question.Status.OPEN:
            raise Conflict(f"That question was {question.status} already.")
        _validate_reply(question, reply)
        if question.is_permission:
            _resolve_permission_request(task, question, actor, reply)
        else:
            resolve_question(task, question, actor, reply)
    return question


def _validate_reply(question: Question, reply: Reply) -> None:
    labels_by_id = {item["id"]: [option["label"] for option in item["options"]] for item in question.questions}
    for answer in reply.answers:
        if answer.question_id not in labels_by_id:
            raise ValidationFailed(f"answers: the question ids are {', '.join(labels_by_id)}.", "answers")
        if not set(answer.selected_options) <= set(labels := labels_by_id[answer.question_id]):
            message = f"answers: the options of {answer.question_id} are: {', '.join(labels) or 'none'}."
            raise ValidationFailed(message, "answers")
    accepts_text = not question.is_permission  # Free text must never grant a permission.
    answered_ids = {
        answer.question_id
        for answer in reply.answers
        if answer.selected_options or (accepts_text and answer.custom_text.strip())
    }
    if reply.rejected:
        return
    if not answered_ids:
        raise ValidationFailed("answers: choose an option or write an answer, or reject the question.", "answers")
    if prompts := [
        f'"{truncate_text(item["prompt"], 80)}"' for item in question.questions if item["id"] not in answered_ids
    ]:
        raise ValidationFailed(f"Answer every question. There is no answer yet to {' and '.join(prompts)}.", "answers")


def _resolve_permission_request(task: Task, question: Question, actor: Actor, reply: Reply) -> None:
    is_denied = reply.rejected or any(
        Question.PermissionOption.DENY in answer.selected_options for answer in reply.answers
    )
    close_question(question, Question.Status.REJECTED if is_denied else Question.Status.ANSWERED, actor.name)
    outcome = "denied" if is_denied else "granted"
    if not is_denied and any(Question.PermissionOption.ALWAYS_ALLOW in item.selected_options for item in reply.answers):
        host_access.allow_for_workspace(task, question, actor.name)
        outcome = "granted for the workspace"
    record_event(task, EventKind.QUESTION_ANSWERED, f"Permission {outcome}: {question}")
    if question.host:
        host_access.resume_agent(task)
    publish_on_commit(Topic.CONTROL)  # The runner passes the answer to the waiting agent.


def resolve_question(task: Task, question: Question, actor: Actor, reply: Reply) -> Run:
    """Close the question, and queue the reply as a prompt. An agent's reply is quoted, and a user's is not."""
    question.answers = [answer.model_dump() for answer in reply.answers]
    close_question(question, Question.Status.REJECTED if reply.rejected else Question.Status.ANSWERED, actor.name)
    record_event(task, EventKind.QUESTION_ANSWERED, f"The question was {question.status}.", id=str(question.id))
    clear_signal(task, "its question was answered")
    format_reply = str if actor.is_user else quote_text
    prompts = {item["id"]: item["prompt"] for item in question.questions}
    answers = [
        {
            "question": quote_text(prompts[answer.question_id]),
            "text": format_reply("\n".join([*answer.selected_options, answer.custom_text]).strip()),
        }
        for answer in reply.answers
    ]
    reason = format_reply(reply.reject_reason)
    text = render_prompt_template("answer", rejected=reply.rejected, reason=reason, answers=answers)
    return enqueue_run(task, cause=Run.Cause.ANSWER, text=text, author=actor.name)
