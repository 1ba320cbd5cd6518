"""Builds the MCP SDK server that every transport uses."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.types import CallToolRequestParams, PaginatedRequestParams

from kandev.core.serialization import encode_json
from mcp_gateway.batches import BatchingStdio

type Context = ServerRequestContext[Any]
type WireResult = dict[str, Any]  # A result in wire format. The SDK validates it for the client's protocol version.


def build_server(
    list_tools: Callable[[Context], Awaitable[WireResult]],
    call_tool: Callable[[Context, str, dict[str, Any]], Awaitable[WireResult]],
    instructions: str | None = None,
) -> Server[Any]:
    """Does not advertise `listChanged`: a client would hold a stream open, and drop the tools if it disconnected."""

    async def handle_list_tools(context: Context, _: PaginatedRequestParams) -> WireResult:
        return {**await list_tools(context), "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}

    async def handle_call_tool(context: Context, params: CallToolRequestParams) -> WireResult:
        return {**await call_tool(context, params.name, params.arguments or {}), "resultType": "complete"}

    # No argument is mirrored in a header. Without `get_tool_input_schema`, the SDK lists the tools on every call.
    server: Server[Any] = Server(
        "kandev", version=version("kandev-django"), instructions=instructions, get_tool_input_schema=lambda _: None
    )
    server.middleware.clear()  # Removes the default telemetry middleware.
    server.add_request_handler("tools/list", PaginatedRequestParams, handle_list_tools)
    server.add_request_handler("tools/call", CallToolRequestParams, handle_call_tool)
    return server


async def serve_stdio(server: Server[Any]) -> None:
    stdio: Any = BatchingStdio()
    async with stdio_server(stdio, stdio) as (read_stream, write_stream):
        await server.run(read_stream, write_stream, server.create_initialization_options())


def encode_tool_result(result: dict[str, Any]) -> WireResult:
    """Encode `result` as JSON in a single MCP text block."""
    text = encode_json(result).decode()
    return {"content": [{"type": "text", "text": text}], "isError": "error" in result}
