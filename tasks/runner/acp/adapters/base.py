"""The adapter interface. Its defaults describe an agent that follows ACP exactly."""

from collections.abc import Container
from dataclasses import dataclass

from tasks.runner.acp.errors import AgentError, ErrorKind
from tasks.runner.acp.messages import Json


@dataclass
class VendorTurnState:
    """What adapters extract from the notifications of one turn."""

    hidden_error: str | None = None  # An error that the prompt's reply will not report. Empty until its text arrives.
    plan_resets_at: str = ""  # When the limit that covers all of the account's models ends, if it is reached.


class AgentAdapter:
    """Adapters are stateless. Each method receives every agent's messages, and must ignore other vendors' formats."""

    # These apply only to profiles that select the adapter's preset, since no message reveals them.
    uses_plan_mode = True  # If false, a planning step only instructs the agent to plan, in the prompt.
    drops_media_beside_resources = False  # If a prompt has a resource block, its images never reach the model.
    forgets_cancelled_turn = False  # If true, the agent drops a cancelled turn and its prompt from the conversation.

    def is_kandev_tool(self, tool_call: Json, announcement: Json) -> bool | None:
        """Whether a permission request is for a tool of our MCP server; None if this vendor's format does not tell.

        `tool_call` is from the request, and `announcement` is the earlier session update with the same `toolCallId`.
        """
        return None

    def handle_notification(self, method: str, params: Json, state: VendorTurnState) -> None:
        """Update `state` from a notification that was received during a turn."""

    def get_tool_output_delta(self, update: Json) -> str:
        """The text that a tool call update appends to the call's output."""
        return ""

    def classify_error(self, error: AgentError) -> ErrorKind | None:
        """The kind that the vendor's own code or data gives the error; None if it gives none."""
        return None

    def is_session_lost(self, error: AgentError) -> bool:
        """Whether an error of `session/resume` or `session/load` is this vendor's replacement for ACP's -32002."""
        return False

    def rejects_auth_method(self, method_id: str, variable_names: Container[str]) -> bool:
        """Whether `authenticate` must not be called with this method. `variable_names` are the agent's environment."""
        return False

    def count_reply_tokens(self, reply: Json) -> int:
        """The turn's tokens, if the vendor's fields in a prompt's reply have a more complete count than ACP's."""
        return 0

    def build_usage_command(self, session_id: str, start_timestamp: float) -> tuple[str, ...]:
        """A command that prints the turn's tokens, if no message has them. Only for profiles that select the preset."""
        return ()

    def map_denied_plan_exit(self, stop_reason: str) -> str:
        """The effective `stopReason` of a turn in which a request to leave plan mode was denied."""
        return stop_reason
