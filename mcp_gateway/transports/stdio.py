"""The stdio transport for an agent that the user started. It accesses the database directly."""

import asyncio
import logging
import os
import signal
from dataclasses import replace
from typing import Any

from kandev.core import thread_pool
from kandev.core.errors import ApplicationError
from mcp_gateway import dispatcher, server
from mcp_gateway.attached_session import AttachedSession
from mcp_gateway.authentication import McpPrincipal
from workflows import authentication

logger = logging.getLogger(__name__)
ATTACHED_INSTRUCTIONS = (
    "You are attached to a Kandev task. Its instructions arrive in the `prompts` field of any tool result: "
    "call list_related_tasks_kandev now to get the first, and do what each one says."
)


async def serve_tools(principal: McpPrincipal, attached_session: AttachedSession | None) -> None:
    """Serve the tools of `principal.mode` until stdin closes or a termination signal arrives."""

    async def list_tools(_: server.Context) -> server.WireResult:
        return dispatcher.list_tools(principal.mode, principal.autopilot, principal.has_code_host)

    async def call_tool(_: server.Context, name: str, arguments: dict[str, Any]) -> server.WireResult:
        if attached_session:
            return server.encode_tool_result(await attached_session.call_tool(name, arguments))
        assert principal.user
        # Reloaded on every call, because memberships can change while this process runs.
        workspace_ids = await thread_pool.run_in_database_thread(authentication.get_workspace_ids, principal.user)
        result = await dispatcher.call_tool(replace(principal, workspace_ids=workspace_ids), name, arguments)
        return server.encode_tool_result(result)

    if not attached_session:
        return await server.serve_stdio(server.build_server(list_tools, call_tool))
    stop_event = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop_event.set)
    exit_task = asyncio.create_task(_exit_on_stop(stop_event, attached_session))
    try:
        await attached_session.attach_to_task()
    except ApplicationError as error:
        logger.warning("task=%s Not attached yet: %s", attached_session.task_id, error.message)
    try:
        await server.serve_stdio(server.build_server(list_tools, call_tool, ATTACHED_INSTRUCTIONS))
    finally:
        exit_task.cancel()
        await attached_session.disconnect_from_task()
    return None


async def _exit_on_stop(stop_event: asyncio.Event, attached_session: AttachedSession) -> None:
    await stop_event.wait()
    try:
        await attached_session.disconnect_from_task()
    finally:
        os._exit(0)  # The SDK's read of stdin cannot be cancelled, so an orderly exit would wait for another line.
