"""The tool with which an agent shows one of its files to people."""

from typing import Annotated

from pydantic import Field, StringConstraints

from kandev.core.errors import ApplicationError, Forbidden
from kandev.core.types import NO_NUL
from mcp_gateway.authentication import McpPrincipal
from mcp_gateway.registry import Effect, Mode, Result, ToolResult, register_tool
from tasks.services import attachments

FilePath = Annotated[str, StringConstraints(min_length=1, max_length=4096, pattern=NO_NUL)]


@register_tool("attach_file_kandev", Mode.TASK, Mode.OFFICE, Mode.REVIEW, effect=Effect.ADDS)
def attach_file(
    principal: McpPrincipal, *, path: Annotated[FilePath, Field(description="A file that you can write. No link.")]
) -> ToolResult:
    """Show people a screenshot or a report of yours in the task's conversation. Your subtasks can read it too."""
    if not principal.actor.session_id:
        raise Forbidden("Only a task's own agent can attach a file. Upload it with POST /api/v1/attachments.")
    complete_call = attachments.attach_agent_file(principal.actor, path)

    async def wait_for_result() -> Result:
        try:
            attachment = await complete_call()
        except ApplicationError as error:
            return {"error": error.message}
        return {"attachment_id": attachment.id, "name": attachment.name, "size": attachment.size}

    return wait_for_result
