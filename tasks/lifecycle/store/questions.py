"""Loading and closing a task's questions and permission requests."""

from collections.abc import Callable
from uuid import UUID

from django.db.models import QuerySet
from django.utils import timezone

from kandev.core.db.compiled_query import compiled_query
from tasks.lifecycle.store.timeline import record_event
from tasks.models import EventKind, Question, Task


@compiled_query
def _select_open_questions(task_id: UUID) -> QuerySet[Question]:
    return Question.objects.filter(task=task_id, answered_at__isnull=True)


def get_open_questions(task: Task) -> list[Question]:
    return _select_open_questions(task.id) if task.primary_session_id or task.worktree_id else []


def get_blocking_question(task: Task) -> Question | None:
    """The open question that blocks every move. A permission request does not: it ends with its turn."""
    return next((question for question in get_open_questions(task) if not question.is_permission), None)


def get_open_host_requests(task: Task) -> list[Question]:
    return [question for question in get_open_questions(task) if question.host]


def filter_host_requests(task: Task) -> QuerySet[Question]:
    """Those that are open or answered."""
    return task.questions.exclude(host="").exclude(status=Question.Status.WITHDRAWN)


def close_question(question: Question, status: Question.Status, answered_by: str) -> None:
    question.status, question.answered_by, question.answered_at = status, answered_by, timezone.now()
    question.save()


def withdraw_questions(task: Task, predicate: Callable[[Question], bool] = lambda question: True) -> None:
    for question in filter(predicate, get_open_questions(task)):
        close_question(question, Question.Status.WITHDRAWN, "")
        record_event(task, EventKind.QUESTION_WITHDRAWN, f"No longer asked: {question}", id=str(question.id))
