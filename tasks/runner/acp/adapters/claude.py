"""Claude, through `claude-agent-acp`."""

from typing import override

from tasks.runner.acp.adapters.base import AgentAdapter, VendorTurnState
from tasks.runner.acp.errors import AgentError, ErrorKind
from tasks.runner.acp.launch_spec import MCP_SERVER_NAME
from tasks.runner.acp.messages import Json, get_nested

# By `errorKind`. `invalid_request` and `unknown` are left to the text, since each has many causes.
_ERROR_KINDS = {
    "authentication_failed": ErrorKind.AUTHENTICATION,
    "oauth_org_not_allowed": ErrorKind.AUTHENTICATION,
    "account_on_hold": ErrorKind.CONFIGURATION,
    "billing_error": ErrorKind.CONFIGURATION,
    "cloud_credential_error": ErrorKind.CONFIGURATION,
    "model_not_found": ErrorKind.CONFIGURATION,
    "verification_required": ErrorKind.CONFIGURATION,
    "rate_limit": ErrorKind.RATE_LIMIT,
    "overloaded": ErrorKind.UNAVAILABLE,
    "server_error": ErrorKind.SERVER_ERROR,
    "max_output_tokens": ErrorKind.OTHER,
}
_PLAN_METERS = ("five_hour", "seven_day")


class ClaudeAdapter(AgentAdapter):
    @override
    def is_kandev_tool(self, tool_call: Json, announcement: Json) -> bool | None:
        server_name = get_nested(tool_call, "_meta", "claudeCode", "mcpServer", "name")
        return server_name == MCP_SERVER_NAME if server_name else None

    @override
    def handle_notification(self, method: str, params: Json, state: VendorTurnState) -> None:
        """Once the session's mode has been set, a quota error lacks its `resetsAt`. Another model's meter is not it."""
        if method == "quota/status_update":
            pools = (pool for pool in params.get("pools") or () if pool.get("state") == "exhausted")
            meters = (meter for pool in pools if pool.get("poolId") == "plan" for meter in pool.get("meters") or ())
            exceeded = (meter for meter in meters if meter.get("status") == "exceeded")
            times = (str(meter.get("resetsAt") or "") for meter in exceeded if meter.get("meterId") in _PLAN_METERS)
            state.plan_resets_at = max(times, default="")

    @override
    def classify_error(self, error: AgentError) -> ErrorKind | None:
        if get_nested(error.data, "startupFailureReason") or get_nested(error.data, "settingsErrors"):
            return ErrorKind.CONFIGURATION
        return _ERROR_KINDS.get(str(get_nested(error.data, "errorKind")))

    @override
    def count_reply_tokens(self, reply: Json) -> int:
        """The reply's `usage` omits subagents and compaction."""
        rows = get_nested(reply, "_meta", "quota", "model_usage")
        counts = (get_nested(row, "token_count", "totalTokens") for row in (rows if isinstance(rows, list) else ()))
        return sum(count for count in counts if isinstance(count, int))

    @override
    def map_denied_plan_exit(self, stop_reason: str) -> str:
        """Claude ends every planning turn with a request to leave plan mode, and reports a denial as `cancelled`."""
        return "end_turn" if stop_reason == "cancelled" else stop_reason
