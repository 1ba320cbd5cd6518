"""OpenCode."""

import re
import sys
from pathlib import Path
from typing import override

from tasks.runner.acp.adapters.base import AgentAdapter
from tasks.runner.acp.errors import INVALID_PARAMS_CODE, AgentError, ErrorKind
from tasks.runner.acp.launch_spec import MCP_SERVER_NAME
from tasks.runner.acp.messages import Json, get_nested

# OpenCode's title is `kandev_TOOL`. The optional prefix covers other agents that name the tool only in the title.
_TOOL_TITLE_PATTERN = re.compile(rf"(mcp__?)?{MCP_SERVER_NAME}__?\w+_kandev")


class OpenCodeAdapter(AgentAdapter):
    @override
    def is_kandev_tool(self, tool_call: Json, announcement: Json) -> bool | None:
        """A shell call's title is the command, which the model controls, so a title counts only if `kind` is other."""
        kinds = {tool_call.get("kind", "other"), announcement.get("kind", "other")}
        title = str(announcement.get("title") or tool_call.get("title"))
        return True if kinds == {"other"} and _TOOL_TITLE_PATTERN.fullmatch(title) else None

    @override
    def classify_error(self, error: AgentError) -> ErrorKind | None:
        """OpenCode omits the HTTP status of an `APIError`, so that is left to the text."""
        return ErrorKind.OTHER if get_nested(error.data, "errorName") == "ContextOverflowError" else None

    @override
    def is_session_lost(self, error: AgentError) -> bool:
        """A failed lookup in OpenCode's local session store has the service's name and no `errorName`."""
        is_unknown_id = error.code == INVALID_PARAMS_CODE and bool(get_nested(error.data, "sessionId"))
        return is_unknown_id or error.data == {"service": "session"}

    @override
    def build_usage_command(self, session_id: str, start_timestamp: float) -> tuple[str, ...]:
        """The prompt's reply has the tokens of the turn's last model request only."""
        script = str(Path(__file__).with_name("opencode_usage.py"))
        return (sys.executable, "-I", "-S", script, session_id, str(start_timestamp))
