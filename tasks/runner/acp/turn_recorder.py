"""Everything that an agent reports during one turn: the transcript, usage, and vendor-specific state."""

import time

from tasks.lifecycle.dispatch.turn_claims import TurnClaim
from tasks.runner.acp.adapters.base import AgentAdapter, VendorTurnState
from tasks.runner.acp.messages import Json
from tasks.runner.acp.transcript import Transcript
from tasks.runner.acp.usage import TurnUsage

_PROGRESS_FIELDS = ("status", "content", "rawInput", "rawOutput")


class TurnRecorder:
    def __init__(self, claim: TurnClaim, adapter: AgentAdapter) -> None:
        self._adapter = adapter
        self.transcript = Transcript(claim, adapter)
        self.usage = TurnUsage()
        self.vendor_state = VendorTurnState()
        self.last_activity_at = time.monotonic()

    def record_notification(self, method: str, params: Json) -> None:
        if method == "session/update" and isinstance(update := params.get("update"), dict):
            if not self._is_heartbeat(update):
                self.last_activity_at = time.monotonic()
            self.usage.record_update(update)
            self.transcript.add_update(update)
        self._adapter.handle_notification(method, params, self.vendor_state)

    def record_reply(self, reply: Json) -> None:
        self.usage.record_reply(reply, self._adapter.count_reply_tokens(reply))

    def _is_heartbeat(self, update: Json) -> bool:
        """Whether `update` only repeats an open tool call's state, as agents do while a command hangs."""
        call = self.transcript.open_tool_calls.get(str(update.get("toolCallId")))
        if not call or self._adapter.get_tool_output_delta(update):
            return False
        return all(update.get(name) in (None, call.fields.get(name)) for name in _PROGRESS_FIELDS)
