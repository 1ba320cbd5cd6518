"""Tools for the documents through which the agents of an office workflow share their results."""

from kandev.core.errors import NotFound
from kandev.core.types import Name, NonBlankText, ShortText
from mcp_gateway import serializers
from mcp_gateway.argument_types import Offset, OwnTaskId
from mcp_gateway.authentication import McpPrincipal
from mcp_gateway.registry import Effect, Mode, Result, register_tool
from tasks import lifecycle, permissions
from tasks.schemas.documents import SUMMARY_FIELDS, serialize_summary


@register_tool("list_task_documents_kandev", Mode.OFFICE, Mode.REVIEW, effect=Effect.READS)
def list_task_documents(principal: McpPrincipal, *, task_id: OwnTaskId = None) -> Result:
    """List the keys and titles of a task's documents, without their content."""
    task = permissions.get_task(principal, principal.resolve_task_id(task_id))
    documents = [serialize_summary(row) for row in task.documents.values(*SUMMARY_FIELDS)]
    return {"documents": documents, "total": len(documents)}


@register_tool("get_task_document_kandev", Mode.OFFICE, Mode.REVIEW, effect=Effect.READS)
def get_task_document(
    principal: McpPrincipal, *, document_key: Name, task_id: OwnTaskId = None, offset: Offset = 0
) -> Result:
    """Read one document of a task, such as your parent's specification."""
    task = permissions.get_task(principal, principal.resolve_task_id(task_id))
    if not (row := task.documents.filter(key=document_key).values().first()):
        raise NotFound(f'The task has no document "{document_key}". list_task_documents_kandev lists its keys.')
    return {**serialize_summary(row), **serializers.serialize_text_chunk("content", row["content"], offset)}


@register_tool("write_task_document_kandev", Mode.OFFICE, effect=Effect.OVERWRITES)
def write_task_document(
    principal: McpPrincipal,
    *,
    document_key: Name,
    content: NonBlankText,
    title: ShortText = "",
    task_id: OwnTaskId = None,
) -> Result:
    """Create or replace a Markdown document, such as "spec" or "notes". To share one with sibling tasks, write it on
    your parent."""
    with permissions.lock_task_for_document(principal, principal.resolve_task_id(task_id)) as task:
        document = lifecycle.write_document(task, principal.actor, document_key, content=content, title=title)
    return {**serialize_summary(vars(document))}
