"""Tools for a task's plan, which persists across its sessions."""

from uuid import UUID

from kandev.core.errors import NotFound
from kandev.core.types import NonBlankText, ShortText
from mcp_gateway import serializers
from mcp_gateway.argument_types import Offset, OwnTaskId
from mcp_gateway.authentication import McpPrincipal
from mcp_gateway.registry import Effect, Mode, Result, register_tool
from tasks import lifecycle, permissions
from tasks.models import Plan
from tasks.schemas import responses


def _save_plan(principal: McpPrincipal, task_id: UUID | None, content: str, title: str) -> Result:
    with permissions.lock_task_for_update(principal, principal.resolve_task_id(task_id)) as task:
        plan = lifecycle.save_plan(task, principal.actor, content=content, title=title)
    return serializers.compact_fields(responses.serialize_plan(vars(plan)), ("task_id", "title", "updated_at"))


@register_tool("create_task_plan_kandev", Mode.TASK, Mode.OFFICE, effect=Effect.OVERWRITES)
def create_task_plan(
    principal: McpPrincipal, *, content: NonBlankText, title: ShortText = "", task_id: OwnTaskId = None
) -> Result:
    """Save a task's plan as Markdown, for people and the agents of later steps. It replaces any earlier plan."""
    return _save_plan(principal, task_id, content, title)


@register_tool("update_task_plan_kandev", Mode.TASK, Mode.OFFICE, effect=Effect.OVERWRITES)
def update_task_plan(
    principal: McpPrincipal, *, content: NonBlankText, title: ShortText = "", task_id: OwnTaskId = None
) -> Result:
    """Replace a task's plan. Read it first, and send the whole new text."""
    return _save_plan(principal, task_id, content, title)


@register_tool("get_task_plan_kandev", Mode.TASK, Mode.OFFICE, Mode.REVIEW, effect=Effect.READS)
def get_task_plan(principal: McpPrincipal, *, task_id: OwnTaskId = None, offset: Offset = 0) -> Result:
    """Read a task's plan before you carry it out or revise it."""
    task = permissions.get_task(principal, principal.resolve_task_id(task_id))
    if not (row := Plan.objects.filter(task=task).values().first()):
        raise NotFound("The task has no plan. create_task_plan_kandev saves one.")
    return {**responses.serialize_plan(row), **serializers.serialize_text_chunk("content", row["content"], offset)}
