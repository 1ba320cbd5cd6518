"""Gemini CLI."""

import re
from collections.abc import Container
from typing import override

from tasks.runner.acp.adapters.base import AgentAdapter
from tasks.runner.acp.errors import AgentError, ErrorKind, classify_http_status
from tasks.runner.acp.launch_spec import MCP_SERVER_NAME
from tasks.runner.acp.messages import Json, get_nested

_SESSION_NOT_FOUND_PATTERN = re.compile("Invalid session identifier|No previous sessions found")


class GeminiAdapter(AgentAdapter):
    uses_plan_mode = False  # Gemini's plan mode disables MCP tools, including the completion signal.
    drops_media_beside_resources = True
    forgets_cancelled_turn = True

    @override
    def is_kandev_tool(self, tool_call: Json, announcement: Json) -> bool | None:
        server_name = get_nested(tool_call, "_meta", "gemini-cli", "mcp", "server_name")
        return server_name == MCP_SERVER_NAME if server_name else None

    @override
    def classify_error(self, error: AgentError) -> ErrorKind | None:
        """The error's code is the model API's HTTP status."""
        return classify_http_status(error.code)

    @override
    def is_session_lost(self, error: AgentError) -> bool:
        """Gemini reports it as an internal error, with no code of its own."""
        return bool(_SESSION_NOT_FOUND_PATTERN.search(str(error)))

    @override
    def rejects_auth_method(self, method_id: str, variable_names: Container[str]) -> bool:
        """`authenticate` deletes the stored credentials of any other method, even if it then fails."""
        if method_id == "gemini-api-key":
            return "GEMINI_API_KEY" not in variable_names
        return method_id in ("oauth-personal", "vertex-ai", "gateway")
