"""Tools that read a task's conversation and send messages to its agent."""

from collections.abc import Sequence
from typing import Annotated, Literal
from uuid import UUID

from django.db.models import QuerySet
from pydantic import Field

from kandev.core.errors import NotFound, ValidationFailed
from kandev.core.pagination import PageNumber
from kandev.core.serialization import Row
from kandev.core.types import NonBlankText
from mcp_gateway import serializers
from mcp_gateway.argument_types import OptionalId, TaskId
from mcp_gateway.authentication import McpPrincipal
from mcp_gateway.registry import Effect, Mode, Result, register_tool
from tasks import lifecycle, permissions
from tasks.models import Message
from tasks.schemas import responses

_MESSAGE_FIELDS = ("id", "role", "content", "created_at")
_SESSION_FIELDS = (
    "id",
    "state",
    "mode",
    "is_attached",
    "agent_profile_id",
    "agent_name",
    "agent_version",
    "created_at",
)


@register_tool("message_task_kandev", Mode.TASK, effect=Effect.OVERWRITES)
def message_task(
    principal: McpPrincipal,
    *,
    task_id: TaskId,
    prompt: NonBlankText,
    delivery_mode: Annotated[
        Literal["queued", "interrupt"], Field(description="Only its parent may interrupt its turn.")
    ] = "queued",
    reply_to_question_id: Annotated[OptionalId, Field(description="The subtask's question that this answers.")] = None,
) -> Result:
    """Send another task's agent a prompt, which becomes its next turn. Use it to steer a subtask, to answer its
    question, or to reopen a finished one for rework. It returns at once, without a reply: do not poll for one."""
    with permissions.lock_task_for_message(principal, task_id) as task:
        interrupt = delivery_mode == "interrupt"
        run = lifecycle.send_message(task, principal.actor, prompt, interrupt=interrupt, reply_to=reply_to_question_id)
    return {"status": "queued", "run_id": run.id, "task": serializers.serialize_task(vars(task))}


@register_tool("list_task_sessions_kandev", Mode.TASK, Mode.CONFIG, Mode.EXTERNAL, effect=Effect.READS)
def list_task_sessions(principal: McpPrincipal, *, task_id: TaskId, page: PageNumber = 1) -> Result:
    """List a task's conversations, oldest first. It has several if its agent changed between steps."""
    task = permissions.get_task(principal, task_id)
    serialize_rows = serializers.build_rows_serializer(responses.serialize_session, *_SESSION_FIELDS)
    sessions = serializers.serialize_page("sessions", task.sessions.values(), page, serialize_rows)
    return {**sessions, "primary_session_id": task.primary_session_id}


@register_tool("get_task_conversation_kandev", Mode.TASK, Mode.CONFIG, Mode.EXTERNAL, effect=Effect.READS)
def get_task_conversation(
    principal: McpPrincipal,
    *,
    task_id: TaskId,
    session_id: Annotated[OptionalId, Field(description="Default: its primary session.")] = None,
    limit: Annotated[int, Field(ge=1, le=100, description="At most 100.")] = 20,
    before: Annotated[OptionalId, Field(description="A message id: read earlier ones.")] = None,
    after: Annotated[OptionalId, Field(description="A message id: read later ones.")] = None,
) -> Result:
    """Read the latest messages of a task's conversation, when its summary is not enough. Long ones are truncated
    unless limit is 1."""
    task = permissions.get_task(principal, task_id)
    if session_id and not task.sessions.filter(id=session_id).exists():
        raise NotFound(f"session_id: the task has no session {session_id}. list_task_sessions_kandev lists them.")
    session_id = session_id or task.primary_session_id
    messages = selected = task.messages.filter(session=session_id)
    if before:
        selected = selected.filter(seq__lt=_get_sequence_number(messages, before, "before"))
    if after:
        selected = selected.filter(seq__gt=_get_sequence_number(messages, after, "after"))
    rows = list(selected.order_by("seq" if after else "-seq").values(*responses.MESSAGE_FIELD_NAMES)[: limit + 1])
    max_length = serializers.MAX_RESULT_LENGTH if limit == 1 else serializers.MAX_FIELD_LENGTH
    items = _serialize_messages(rows[:limit], max_length)
    return {"session_id": session_id, "messages": items if after else items[::-1], "has_more": len(rows) > len(items)}


def _serialize_messages(rows: Sequence[Row], max_length: int) -> list[Result]:
    """Truncate each message to `max_length`, and stop once the total reaches `MAX_RESULT_LENGTH`."""
    items, remaining_characters = [], serializers.MAX_RESULT_LENGTH
    for row in rows:
        items.append(serializers.compact_fields(responses.serialize_message(row), _MESSAGE_FIELDS, max_length))
        remaining_characters -= min(len(row["content"]), max_length)
        if remaining_characters <= 0:
            break
    return items


def _get_sequence_number(messages: QuerySet[Message], message_id: UUID, field: str) -> int:
    for sequence_number in messages.filter(id=message_id).values_list("seq", flat=True):
        return sequence_number
    raise ValidationFailed(
        f"{field}: this conversation has no message {message_id}. Pass the id of one of its messages.", field
    )
