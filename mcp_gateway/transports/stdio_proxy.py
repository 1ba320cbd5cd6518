"""Forwards the MCP requests of a launched agent that supports only stdio to /mcp, with its session's token."""

import asyncio
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

import orjson
from mcp.shared.exceptions import MCPError
from mcp.types import INTERNAL_ERROR

from kandev.core.errors import ApplicationError, ValidationFailed
from mcp_gateway.server import Context, WireResult, build_server, encode_tool_result, serve_stdio

TIMEOUT_SECONDS = 50  # MCP clients time a call out after 60 seconds.


class StdioProxy:
    def __init__(self, server_url: str, token: str) -> None:
        self.url = urlsplit(server_url)
        self.headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }

    async def serve_tools(self) -> None:
        await serve_stdio(build_server(self.list_tools, self.call_tool))

    async def list_tools(self, _: Context) -> WireResult:
        try:
            return await asyncio.to_thread(self._send_request, "tools/list", {})
        except ApplicationError as error:
            raise MCPError(INTERNAL_ERROR, error.message) from None

    async def call_tool(self, _: Context, name: str, arguments: dict[str, Any]) -> WireResult:
        try:
            return await asyncio.to_thread(self._send_request, "tools/call", {"name": name, "arguments": arguments})
        except ApplicationError as error:
            return encode_tool_result({"error": error.message})

    def _send_request(self, method: str, params: dict[str, Any]) -> WireResult:
        """Uses a new connection and never retries, because a call whose response was lost may have taken effect."""
        connection_class = HTTPSConnection if self.url.scheme == "https" else HTTPConnection
        body = orjson.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        try:
            with closing(connection_class(self.url.netloc, timeout=TIMEOUT_SECONDS)) as connection:
                connection.request("POST", f"{self.url.path.rstrip('/')}/mcp", body, self.headers)
                response = connection.getresponse()
                content = response.read()
        except (OSError, HTTPException) as error:
            raise ValidationFailed(
                f"Kandev is unreachable ({error}). Wait and call again: the tool still exists."
            ) from None
        result: WireResult | None = orjson.loads(content).get("result") if response.status == 200 else None
        if result is None:
            raise ValidationFailed(f"Kandev returned HTTP {response.status}: {content[:500].decode(errors='replace')}")
        return result
