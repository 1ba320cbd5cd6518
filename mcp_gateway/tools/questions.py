"""Tools that ask and answer questions. None blocks for an answer, because clients time a call out after 60 seconds."""

from collections.abc import Sequence
from typing import Annotated
from uuid import UUID

from pydantic import Field

from kandev.core.pagination import PageNumber
from kandev.core.serialization import Row
from kandev.core.types import Text
from mcp_gateway import serializers
from mcp_gateway.argument_types import OptionalId
from mcp_gateway.authentication import McpPrincipal
from mcp_gateway.registry import Effect, Mode, Result, register_tool
from tasks import lifecycle, services
from tasks.models import Question
from tasks.schemas import responses
from tasks.schemas.requests import QuestionItem, Questions, Reply
from workflows.permissions import filter_visible, require_workspace

QuestionContext = Annotated[Text, Field(description="What the reader needs to know to answer.")]


def _ask_question(
    principal: McpPrincipal, questions: Sequence[QuestionItem], context: str, *, to_parent: bool
) -> Result:
    question = lifecycle.ask_question(
        principal.own_task_id, principal.actor, questions, context=context, to_parent=to_parent
    )
    delivery = "is your next prompt" if principal.actor.token_hash else "comes with a later tool result"
    return {
        "pending_id": question.id,
        "asked": "parent" if question.kind == Question.Kind.PARENT else "person",
        "note": f"End your turn now, without signalling. The answer {delivery}.",
    }


@register_tool("ask_user_question_kandev", Mode.TASK, Mode.OFFICE, effect=Effect.ADDS, autopilot=False)
def ask_user_question(principal: McpPrincipal, *, questions: Questions, context: QuestionContext = "") -> Result:
    """Ask a person about a decision that is not yours to make. It returns at once: end your turn, and the answer is
    your next prompt. The task does not move until then."""
    return _ask_question(principal, questions, context, to_parent=False)


@register_tool("ask_parent_question_kandev", Mode.TASK, effect=Effect.ADDS, autopilot=True)
def ask_parent_question(principal: McpPrincipal, *, questions: Questions, context: QuestionContext = "") -> Result:
    """Ask your parent task's agent about a decision that is not yours to make. It returns at once: end your turn, and
    the answer is your next prompt. The task does not move until then."""
    return _ask_question(principal, questions, context, to_parent=True)


@register_tool("list_pending_questions_kandev", Mode.EXTERNAL, effect=Effect.READS)
def list_pending_questions(principal: McpPrincipal, *, workspace_id: OptionalId = None, page: PageNumber = 1) -> Result:
    """List the questions and permission requests that agents are waiting on, oldest first."""
    questions = filter_visible(principal, Question).filter(status=Question.Status.OPEN)
    if workspace_id:
        require_workspace(principal, workspace_id)
        questions = questions.filter(task__workspace=workspace_id)
    return serializers.serialize_page(
        "questions", questions.values(), page, lambda rows: map(_serialize_pending_question, rows)
    )


def _serialize_pending_question(row: Row) -> Result:
    fields = serializers.compact_fields(responses.serialize_question(row), ("task_id", "kind", "context", "created_at"))
    items = [serializers.compact_fields(item) for item in row["questions"]]
    for item in items:
        item["options"] = [
            serializers.compact_fields(option, max_length=serializers.MAX_BRIEF_LENGTH)
            for option in item.get("options", ())
        ]
    return {"pending_id": row["id"], **fields, "questions": items}


@register_tool("answer_question_kandev", Mode.EXTERNAL, effect=Effect.ADDS)
def answer_question(principal: McpPrincipal, fields: Reply, *, pending_id: UUID) -> Result:
    """Answer a pending question for your user, or reject it; its agent then resumes. selected_options holds the labels
    of options. Choosing Allow grants a permission request."""
    question = services.answer_question(principal, pending_id, fields)
    return {"pending_id": question.id, "task_id": question.task_id, "status": question.status}
