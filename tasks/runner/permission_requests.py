"""Deciding an agent's permission requests: by rule where one applies, else by a question to the user."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

from kandev.core.text import truncate_text
from tasks.lifecycle.dispatch import run_reports
from tasks.lifecycle.dispatch.fencing import StaleRunError
from tasks.lifecycle.dispatch.turn_claims import TurnClaim
from tasks.runner.acp.adapters.base import AgentAdapter
from tasks.runner.acp.messages import Json, extract_text, format_value
from tasks.runner.acp.permissions import CANCELLED_RESPONSE, build_permission_response
from tasks.runner.acp.transcript import ToolCall, Transcript
from tasks.runner.pending_permissions import PendingPermissions
from tasks.runner.run_context import call_with_retry


class TurnPermissions:
    """The permission requests of one turn."""

    def __init__(
        self, claim: TurnClaim, adapter: AgentAdapter, transcript: Transcript, pending_permissions: PendingPermissions
    ) -> None:
        self._claim, self._adapter, self._transcript = claim, adapter, transcript
        self._pending_permissions = pending_permissions
        self._open_question_ids: set[UUID] = set()
        self.granted_tool_kinds: Sequence[str] = ()
        self.was_request_denied = self.denied_plan_exit = False

    @property
    def has_open_requests(self) -> bool:
        return bool(self._open_question_ids)

    async def handle_request(self, params: Json) -> Json:
        tool_call, options = params.get("toolCall") or {}, params.get("options") or []
        open_call = self._transcript.open_tool_calls.get(str(tool_call.get("toolCallId"))) or ToolCall({}, {})
        if self._adapter.is_kandev_tool(tool_call, open_call.announcement):
            return build_permission_response(options, allow=True)
        tool_call = open_call.merge_update(tool_call)  # A request may have only the id.
        if self._claim.plan_mode and tool_call.get("kind") == "switch_mode":  # Only the workflow ends plan mode.
            self.denied_plan_exit = True
            return build_permission_response(options, allow=False)
        if self._claim.profile.auto_approve or tool_call.get("kind") in self.granted_tool_kinds:
            return build_permission_response(options, allow=True)
        is_granted = await self._ask_user(tool_call)
        return CANCELLED_RESPONSE if is_granted is None else build_permission_response(options, allow=is_granted)

    def withdraw_requests(self) -> None:
        for question_id in self._open_question_ids:
            self._pending_permissions.resolve_request(question_id, None)

    async def _ask_user(self, tool_call: Json) -> bool | None:
        run_key = (self._claim.task_id, self._claim.run_id)
        title = truncate_text(format_value(tool_call.get("title")), 1000) or "Use a tool"
        parts = [format_value(tool_call.get("rawInput")), *map(extract_text, tool_call.get("content") or ())]
        details = truncate_text("\n".join(filter(None, parts)), 20_000)
        try:
            question_id = await call_with_retry(run_reports.request_permission, *run_key, title, details)
        except StaleRunError:
            return None
        self._open_question_ids.add(question_id)
        try:
            is_granted = await self._pending_permissions.wait_for_answer(question_id)
        except asyncio.CancelledError:  # The agent cancelled its request.
            with suppress(StaleRunError):
                await call_with_retry(run_reports.withdraw_permission, *run_key, question_id)
            raise
        finally:
            self._open_question_ids.remove(question_id)
        self.was_request_denied |= not is_granted
        return is_granted
