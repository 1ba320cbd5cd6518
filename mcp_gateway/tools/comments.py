"""Tools for review comments: reading, answering and resolving them, and publishing findings."""

from typing import Annotated
from uuid import UUID

from pydantic import Field

from kandev.core.errors import ValidationFailed
from mcp_gateway import serializers
from mcp_gateway.argument_types import OwnTaskId
from mcp_gateway.authentication import McpPrincipal
from mcp_gateway.registry import Effect, Mode, Result, ToolResult, register_tool
from tasks import permissions
from tasks.schemas.comments import Body, CommentPatch, Findings, OptionalBody
from tasks.services import comments

_MODES = (Mode.TASK, Mode.OFFICE, Mode.REVIEW, Mode.EXTERNAL)


@register_tool("list_comments_kandev", *_MODES, effect=Effect.READS)
def list_comments(
    principal: McpPrincipal,
    *,
    task_id: OwnTaskId = None,
    include_resolved: bool = False,
    offset: Annotated[int, Field(ge=0)] = 0,
) -> ToolResult:
    """List a task's unresolved review comments."""
    task = permissions.get_task(principal, principal.resolve_task_id(task_id))
    rows = comments.filter_comments(principal, task)
    if not include_resolved:
        rows = rows.filter(resolved_at=None, parent__resolved_at=None)
    total = rows.count()
    page = list(rows[offset : offset + serializers.PAGE_SIZE]) if offset < total else []
    locate_comments = comments.defer_locate_comments(task, page)

    def build_result() -> Result:
        items, length = list[Result](), 0
        for located in locate_comments():
            length += len(located.comment.body) + len(located.comment.suggestion) + len(located.comment.code)
            if items and length > serializers.MAX_RESULT_LENGTH:
                break
            items.append(_serialize_comment(located))
        end = offset + len(items)
        return {"comments": items, "total": total, **({"next_offset": end} if end < total else {})}

    return build_result


def _serialize_comment(located: comments.LocatedComment) -> Result:
    comment, position = located.comment, located.position
    names = ("id", "parent_id", "author_name", "severity", "category", "title", "body", "suggestion")
    fields = {name: getattr(comment, name) for name in names}
    if not comment.parent_id:
        fields |= {"target": comment.target, "file": located.qualified_path, "side": comment.path and comment.side}
        fields |= {"line": position.line, "line_end": position.line_end, "outdated": position.is_outdated}
        fields |= {"code": comment.code, "resolved": comment.resolved_at is not None}
    return {name: value for name, value in fields.items() if value}


@register_tool("reply_to_comment_kandev", *_MODES, effect=Effect.ADDS)
def reply_to_comment(principal: McpPrincipal, *, comment_id: UUID, body: Body) -> Result:
    """Answer a review comment, which stays open."""
    reply = comments.reply_to_comment(principal, comment_id, body)
    return {"id": reply.id, "parent_id": reply.parent_id}


@register_tool("resolve_comment_kandev", *_MODES, effect=Effect.ADDS)
def resolve_comment(principal: McpPrincipal, *, comment_id: UUID, body: OptionalBody = "") -> Result:
    """Resolve a review comment that you have fixed."""
    if body:
        comments.reply_to_comment(principal, comment_id, body, resolves=True)
    else:
        comments.update_comment(principal, comment_id, CommentPatch(resolved=True))
    return {"id": comment_id, "resolved": True}


@register_tool("publish_review_findings_kandev", *_MODES, effect=Effect.ADDS)
def publish_review_findings(
    principal: McpPrincipal, *, findings: Findings, summary: OptionalBody = "", task_id: OwnTaskId = None
) -> Result:
    """Publish your review as comments on lines of the new files. A retry adds nothing."""
    if not findings and not summary:
        raise ValidationFailed("findings: give at least one, or a summary.", "findings")
    rows = comments.publish_findings(principal, principal.resolve_task_id(task_id), findings, summary)[: len(findings)]
    result: Result = {"published": len(rows), "comment_ids": [row.id for row in rows]}
    if indexes := [index for index, row in enumerate(rows) if row.line and not row.excerpt]:
        result["warning"] = f"The lines of the findings at the indexes {indexes} were not found, so they show no code."
    return result
