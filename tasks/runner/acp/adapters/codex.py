"""Codex, through `codex-acp`."""

from collections.abc import Container
from typing import override

from tasks.runner.acp.adapters.base import AgentAdapter, VendorTurnState
from tasks.runner.acp.errors import AgentError, ErrorKind, classify_http_status
from tasks.runner.acp.launch_spec import MCP_SERVER_NAME
from tasks.runner.acp.messages import Json, extract_text, format_value, get_nested

# By `codexErrorInfo`, if that is a string.
_ERROR_KINDS = {
    "modelNotFound": ErrorKind.CONFIGURATION,
    "rateLimitExceeded": ErrorKind.RATE_LIMIT,
    "flexUnavailable": ErrorKind.UNAVAILABLE,
    "serverOverloaded": ErrorKind.UNAVAILABLE,
    "internalServerError": ErrorKind.SERVER_ERROR,
    "contextWindowExceeded": ErrorKind.OTHER,
    "sessionBudgetExceeded": ErrorKind.OTHER,
}


class CodexAdapter(AgentAdapter):
    @override
    def is_kandev_tool(self, tool_call: Json, announcement: Json) -> bool | None:
        """Only the announcement names the MCP server."""
        is_mcp_call = get_nested(announcement, "_meta", "is_mcp_tool_call")
        server_name = get_nested(announcement, "rawInput", "server")
        return server_name == MCP_SERVER_NAME if is_mcp_call and server_name else None

    @override
    def handle_notification(self, method: str, params: Json, state: VendorTurnState) -> None:
        """On an API error, Codex sends `systemError`, then the cause as a message chunk, then a generic reply."""
        match params:
            case {"update": {"_meta": {"codex": {"threadStatus": {"type": "systemError"}}}}}:
                state.hidden_error = ""
            case {"update": {"sessionUpdate": "agent_message_chunk"} as update} if state.hidden_error == "":
                state.hidden_error = extract_text(update.get("content"))

    @override
    def get_tool_output_delta(self, update: Json) -> str:
        return format_value(get_nested(update, "_meta", "terminal_output_delta", "data"))

    @override
    def classify_error(self, error: AgentError) -> ErrorKind | None:
        match error.data:
            case {"poolId": "credits"}:
                return ErrorKind.CONFIGURATION
            case {"codexErrorInfo": str() as name}:
                return _ERROR_KINDS.get(name)
            case {"codexErrorInfo": dict() as info}:  # A transport error. It has no status if nothing answered.
                status = get_nested(next(iter(info.values()), None), "httpStatusCode")
                return ErrorKind.UNAVAILABLE if status is None else classify_http_status(status)
            case _:
                return None

    @override
    def rejects_auth_method(self, method_id: str, variable_names: Container[str]) -> bool:
        """These need a browser, or parameters. The method `api-key` reads the environment."""
        return method_id in ("chat-gpt", "chat-gpt-device-code", "gateway")
