"""The tokens and the cost that an agent reports during one turn."""

from contextlib import suppress

from tasks.runner.acp.messages import Json, get_nested

MAX_TOKEN_COUNT = 2**40
MAX_COST_DOLLARS = 10**9


class TurnUsage:
    def __init__(self) -> None:
        # The session's running totals.
        self.session_cost: float | None = None  # In US dollars.
        self.session_token_count: int | None = None
        self._call_token_count = self._reply_token_count = self._context_token_count = 0

    @property
    def token_count(self) -> int:
        """The sources overlap, so they are not added. The context's size is the fallback, and a lower bound."""
        reported_count = max(self._call_token_count, self._reply_token_count)
        return reported_count or (self._context_token_count if self.session_token_count is None else 0)

    def record_update(self, update: Json) -> None:
        match update.get("sessionUpdate"):
            case "token_usage":
                call_token_count = _parse_token_count(get_nested(update, "usage", "totalTokens")) or 0
                self._call_token_count = min(self._call_token_count + call_token_count, MAX_TOKEN_COUNT)
            case "usage_update":
                self._context_token_count = max(self._context_token_count, _parse_token_count(update.get("used")) or 0)
                if (total := _parse_token_count(get_nested(update, "cumulativeUsage", "totalTokens"))) is not None:
                    self.session_token_count = total
                match update.get("cost"):
                    case {"amount": int() | float() as amount, "currency": "USD"} if 0 <= amount < MAX_COST_DOLLARS:
                        self.session_cost = amount

    def record_reply(self, reply: Json, vendor_token_count: int) -> None:
        """ACP has dropped the `usage` of a prompt's reply, but most agents still report only that."""
        counts = (get_nested(reply, "usage", "totalTokens"), vendor_token_count)
        self._reply_token_count += max(_parse_token_count(count) or 0 for count in counts)

    def record_command_output(self, output: str) -> None:
        """Of `AgentAdapter.build_usage_command`. If that has failed, the agent's own count stays."""
        with suppress(ValueError):
            self._call_token_count = max(self._call_token_count, _parse_token_count(int(output)) or 0)


def _parse_token_count(value: object) -> int | None:
    return value if isinstance(value, int) and 0 <= value < MAX_TOKEN_COUNT else None
