"""Routes for agents' questions and permission requests."""

from typing import Literal
from uuid import UUID

from kandev.core.api.routing import Routes
from kandev.core.pagination import Page, PageQuery
from tasks import services
from tasks.authentication import TaskPrincipal
from tasks.models import Question
from tasks.permissions import get_task
from tasks.schemas import responses
from tasks.schemas.requests import Reply
from workflows import permissions

routes = Routes()


class QuestionQuery(PageQuery):
    workspace_id: UUID | None = None
    task_id: UUID | None = None
    status: Literal["open", "answered", "rejected", "withdrawn"] = "open"


@routes.add("GET", "questions", "list_questions", items_key="questions")
def list_questions(principal: TaskPrincipal, query: QuestionQuery) -> Page[responses.Question]:
    """Lists clarifications and permission requests. `status` defaults to `open`."""
    questions = permissions.filter_visible(permissions.restrict_to_workspace(principal, query.workspace_id), Question)
    if query.task_id:
        questions = questions.filter(task=get_task(principal, query.task_id))
    return query.serialize_page(questions.filter(status=query.status), responses.serialize_question)


@routes.add("POST", "questions/{id}/answer", "answer_question")
def answer_question(principal: TaskPrincipal, id: UUID, body: Reply) -> responses.Question:
    """For a permission request, select the option Allow or Deny."""
    return responses.serialize_question(vars(services.answer_question(principal, id, body)))
