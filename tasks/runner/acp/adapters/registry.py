"""The adapter of each vendor, and their combination for a profile."""

from collections.abc import Container, Mapping
from functools import cache
from typing import override

from tasks.runner.acp.adapters.base import AgentAdapter, VendorTurnState
from tasks.runner.acp.adapters.claude import ClaudeAdapter
from tasks.runner.acp.adapters.codex import CodexAdapter
from tasks.runner.acp.adapters.gemini import GeminiAdapter
from tasks.runner.acp.adapters.opencode import OpenCodeAdapter
from tasks.runner.acp.errors import AgentError, ErrorKind
from tasks.runner.acp.messages import Json

# By preset id. A preset needs an adapter only if its agent deviates from ACP.
ADAPTERS: Mapping[str, AgentAdapter] = {
    "claude": ClaudeAdapter(),
    "codex": CodexAdapter(),
    "gemini": GeminiAdapter(),
    "opencode": OpenCodeAdapter(),
}


@cache
def get_adapter(agent_id: str) -> AgentAdapter:
    """The adapter for a profile's `agent_id`, which is empty if the profile has only a `command`."""
    return _CompositeAdapter(ADAPTERS.get(agent_id, AgentAdapter()))


class _CompositeAdapter(AgentAdapter):
    """Passes each message to every vendor's adapter, because a profile's `command` may wrap any vendor's agent."""

    def __init__(self, preset_adapter: AgentAdapter) -> None:
        self._adapters, self._preset_adapter = tuple(ADAPTERS.values()), preset_adapter
        self.uses_plan_mode = preset_adapter.uses_plan_mode
        self.forgets_cancelled_turn = preset_adapter.forgets_cancelled_turn
        self.drops_media_beside_resources = preset_adapter.drops_media_beside_resources

    @override
    def is_kandev_tool(self, tool_call: Json, announcement: Json) -> bool:
        """Metadata that names another server overrides a title that looks like one of our tools."""
        results = {adapter.is_kandev_tool(tool_call, announcement) for adapter in self._adapters}
        return True in results and False not in results

    @override
    def handle_notification(self, method: str, params: Json, state: VendorTurnState) -> None:
        for adapter in self._adapters:
            adapter.handle_notification(method, params, state)

    @override
    def get_tool_output_delta(self, update: Json) -> str:
        return next(filter(None, (adapter.get_tool_output_delta(update) for adapter in self._adapters)), "")

    @override
    def classify_error(self, error: AgentError) -> ErrorKind | None:
        return next(filter(None, (adapter.classify_error(error) for adapter in self._adapters)), None)

    @override
    def is_session_lost(self, error: AgentError) -> bool:
        return any(adapter.is_session_lost(error) for adapter in self._adapters)

    @override
    def rejects_auth_method(self, method_id: str, variable_names: Container[str]) -> bool:
        return any(adapter.rejects_auth_method(method_id, variable_names) for adapter in self._adapters)

    @override
    def count_reply_tokens(self, reply: Json) -> int:
        return max(adapter.count_reply_tokens(reply) for adapter in self._adapters)

    @override
    def build_usage_command(self, session_id: str, start_timestamp: float) -> tuple[str, ...]:
        return self._preset_adapter.build_usage_command(session_id, start_timestamp)

    @override
    def map_denied_plan_exit(self, stop_reason: str) -> str:
        for adapter in self._adapters:
            stop_reason = adapter.map_denied_plan_exit(stop_reason)
        return stop_reason
