"""A prompt run: start the agent if necessary, send one prompt, and report how the turn ended."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar, override

from django.conf import settings

from kandev.core import fault_injection
from kandev.core.text import format_timeout
from tasks.lifecycle.dispatch import run_reports
from tasks.lifecycle.dispatch.run_outcome import RunOutcome, RunResult
from tasks.lifecycle.dispatch.turn_claims import TurnClaim
from tasks.runner.acp.adapters.registry import get_adapter
from tasks.runner.acp.client import START_TIMEOUT_SECONDS, TurnListener
from tasks.runner.acp.error_classification import build_error_result
from tasks.runner.acp.errors import INTERNAL_ERROR_CODE, AgentError
from tasks.runner.acp.messages import Json, format_value
from tasks.runner.acp.turn_recorder import TurnRecorder
from tasks.runner.handlers.base import RunHandler, RunnerResources
from tasks.runner.host_requests import HostRequests
from tasks.runner.permission_requests import TurnPermissions
from tasks.runner.run_context import RunCancelledError, RunContext, UserActionRequiredError, call_with_retry
from tasks.runner.turn_attachments import answer_attachment_requests, prepare_attachment_blocks
from tasks.worktree_spec import WorktreeSpec
from workflows.prompts import PromptTooLongError, quote_text, render_prompt_template

FLUSH_INTERVAL_SECONDS = 0.4
CANCEL_TIMEOUT_SECONDS = 0.6
_STOP_REASON_MESSAGES = {
    "max_tokens": "The agent reached its token limit.",
    "max_turn_requests": "The agent reached its limit of requests per turn.",
    "refusal": "The agent refused to continue.",
    "cancelled": "The agent cancelled its own turn.",
}


class PromptHandler(RunHandler[TurnClaim]):
    reuses_process: ClassVar[bool] = True

    def __init__(self, context: RunContext[TurnClaim], resources: RunnerResources) -> None:
        super().__init__(context, resources)
        claim = context.claim
        self._run_key = (claim.task_id, claim.run_id)
        self._adapter = get_adapter(claim.profile.agent_id)
        self._recorder = TurnRecorder(claim, self._adapter)
        self._transcript = self._recorder.transcript
        self._permissions = TurnPermissions(claim, self._adapter, self._transcript, resources.pending_permissions)
        self._was_prompt_sent = self._is_stalled = self._keeps_process = False
        # Acquired at the claim: the pool must not evict a process that the claim has counted on.
        self._agent = resources.agent_pool.acquire_agent(claim)

    @override
    def release_resources(self) -> None:
        self._resources.agent_pool.release_agent(self._agent)

    @override
    async def execute_run(self) -> None:
        try:
            start_timestamp = time.time()
            result = await self._run_turn()
            self._agent.listener = None
            self._permissions.withdraw_requests()
            self._transcript.close_tool_calls()
            self._keeps_process &= self.reuses_process
            if not self._keeps_process:
                await self._agent.terminate()
            usage_command = self._adapter.build_usage_command(self._agent.session_id, start_timestamp)
            if usage_command and self._was_prompt_sent:
                self._recorder.usage.record_command_output(await self._agent.run_helper(usage_command))
            worktree = await self._capture_files() if self._was_prompt_sent else None
            host_requests = self._agent.host_requests
            result = replace(
                result,
                worktree=worktree,
                was_prompt_sent=self._was_prompt_sent,
                denied_plan_exit=self._permissions.denied_plan_exit,
                keeps_process=self._keeps_process,
                missed_host_answer=bool(host_requests and host_requests.pop_has_missed_answer()),
                forgets_cancelled_turn=self._adapter.forgets_cancelled_turn,
                tokens=self._recorder.usage.token_count,
                session_tokens=self._recorder.usage.session_token_count,
                session_cost=self._recorder.usage.session_cost,
            )
            fault_injection.reach_fault_point("before_turn_end")
            messages = self._transcript.pop_unsaved_messages()
            await call_with_retry(run_reports.finish_run, *self._run_key, result, messages)
        except BaseException:
            await self._agent.terminate()
            raise

    async def _prepare_files(self) -> WorktreeSpec:
        return await self._resources.task_files.prepare_for_turn(self.claim)

    def _create_host_requests(self) -> HostRequests:
        return HostRequests(self.claim.task_id, self._resources.pending_permissions)

    async def _converse(self, prompt: str) -> RunResult:
        return await self._send_prompt(prompt)

    async def _capture_files(self) -> WorktreeSpec | None:
        return await self._resources.task_files.capture_turn(self.claim)

    async def _run_turn(self) -> RunResult:
        try:
            prompt = await self._context.run_unless_stopped(self._prepare_turn())
            return await self._converse(prompt)
        except RunCancelledError as error:
            return RunResult(outcome=RunOutcome.LOST, error=str(error))
        except (UserActionRequiredError, PromptTooLongError) as error:
            return RunResult(outcome=RunOutcome.USER_ACTION_REQUIRED, error=str(error))
        except AgentError as error:
            cause = self._recorder.vendor_state.hidden_error  # Codex's own error says only that the turn has failed.
            data, resets_at = error.data, self._recorder.vendor_state.plan_resets_at
            if resets_at and isinstance(data, dict) and data.get("errorKind") == "rate_limit":
                data = {"resetsAt": resets_at, **data}
            return build_error_result(self.claim.profile, AgentError(error.code, cause or str(error), data))
        except TimeoutError:
            return await self._fail_process(f"The agent was not ready within {START_TIMEOUT_SECONDS} seconds.")
        except ConnectionError:
            return await self._fail_process("The connection to the agent closed.")

    async def _fail_process(self, reason: str) -> RunResult:
        await self._agent.terminate()
        return RunResult(outcome=RunOutcome.FAILED, error=f"{reason} {await self._agent.get_exit_message()}")

    async def _prepare_turn(self) -> str:
        """Prepare the worktree, the process and the session's settings, and return the prompt."""
        claim, agent = self.claim, self._agent
        worktree = await self._prepare_files()
        inodes = [root.stat().st_ino for root in worktree.confinement.roots]
        if not claim.token and inodes != agent.directory_inodes:
            raise RunCancelledError("Its directory was created again, so its agent needs a new process.")
        if claim.token:
            agent.directory_inodes = inodes
            await self._resources.agent_pool.acquire_process_slot(agent)
            await agent.start_process(self._create_host_requests())
        async with asyncio.timeout(START_TIMEOUT_SECONDS):
            await agent.session_config.apply_settings(
                claim, agent.send_session_request, use_plan_mode=self._adapter.uses_plan_mode
            )
        self._permissions.granted_tool_kinds = agent.session_config.list_granted_tool_kinds(claim)
        if not claim.token:
            return claim.prompt
        prompt = await call_with_retry(
            run_reports.begin_turn,
            *self._run_key,
            acp_session_id=agent.session_id,
            resumed=agent.is_resumed,
            name=format_value(agent.agent_info.get("name")),
            version=format_value(agent.agent_info.get("version")),
            default_settings=agent.session_config.initial_values,
        )
        if prompt is None:
            raise RunCancelledError("The task was moved or stopped before its agent received the prompt.")
        return prompt

    async def _send_prompt(self, prompt: str) -> RunResult:
        """Send `prompt`, and save the transcript periodically until the agent replies."""
        blocks: list[Json] = [{"type": "text", "text": prompt}]
        if not self._was_prompt_sent:
            blocks += await prepare_attachment_blocks(self._context, self._agent)
        self._agent.listener = TurnListener(self._recorder.record_notification, self._permissions.handle_request)
        self._recorder.last_activity_at = time.monotonic()
        self._was_prompt_sent = True
        fault_injection.reach_fault_point("before_prompt")
        reply = asyncio.ensure_future(self._agent.send_session_request("session/prompt", prompt=blocks))
        stop_waiter = asyncio.ensure_future(self._context.stop_requested.wait())
        try:
            while True:
                await asyncio.wait(
                    [reply, stop_waiter], timeout=FLUSH_INTERVAL_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                fault_injection.reach_fault_point("after_prompt")
                if reply.done():
                    return self._handle_reply(reply.result())
                if stop_waiter.done():
                    await self._cancel_turn(reply)
                    raise RunCancelledError
                if messages := self._transcript.pop_unsaved_messages():
                    await call_with_retry(run_reports.save_messages, *self._run_key, messages)
                await answer_attachment_requests(self._context, self._agent)
                if timeout_result := await self._check_inactivity():
                    await self._cancel_turn(reply)  # So that the agent saves the conversation.
                    self._keeps_process = False  # A cancel may leave the command running.
                    return timeout_result
        finally:
            reply.cancel()
            stop_waiter.cancel()

    async def _cancel_turn(self, reply: asyncio.Future[Json]) -> None:
        """The process is kept only if the agent replies within `CANCEL_TIMEOUT_SECONDS`."""
        with suppress(TimeoutError, ConnectionError, AgentError):
            async with asyncio.timeout(CANCEL_TIMEOUT_SECONDS):
                await self._agent.cancel_turn()
                self._permissions.withdraw_requests()
                self._handle_reply(await reply)

    async def _check_inactivity(self) -> RunResult | None:
        """Update the run's stalled flag. If the turn has timed out, return its result."""
        host_requests = self._agent.host_requests
        if self._permissions.has_open_requests or (host_requests and host_requests.waiting_connection_count):
            self._recorder.last_activity_at = time.monotonic()
        inactive_seconds = time.monotonic() - self._recorder.last_activity_at
        title = self._transcript.describe_last_tool_call() if self._transcript.open_tool_calls else ""
        subject = f'The tool call "{title}"' if title else "The agent"
        timeout_seconds = settings.KANDEV_TOOL_SECONDS if title else settings.KANDEV_SILENCE_SECONDS
        if inactive_seconds >= timeout_seconds:
            duration = format_timeout(timeout_seconds)
            note = title and render_prompt_template("tool_timeout", title=quote_text(title), duration=duration)
            error = f"{subject} produced no output for {duration}, so the turn was interrupted."
            return RunResult(outcome=RunOutcome.FAILED, error=error, retry_note=note, keeps_conversation=True)
        if self._is_stalled != (inactive_seconds >= settings.KANDEV_STALL_SECONDS):
            self._is_stalled = not self._is_stalled
            reason = (
                f"{subject} has produced no output for over {format_timeout(settings.KANDEV_STALL_SECONDS)}. "
                f"The turn is interrupted once that reaches {format_timeout(timeout_seconds)}."
            )
            await call_with_retry(run_reports.mark_stalled, *self._run_key, stalled=self._is_stalled, reason=reason)
        return None

    def _handle_reply(self, reply: Json) -> RunResult:
        """`end_turn` does not imply success: agents also return it after an API error or a denied permission."""
        self._recorder.record_reply(reply)
        if (hidden_error := self._recorder.vendor_state.hidden_error) is not None:
            error = AgentError(INTERNAL_ERROR_CODE, hidden_error or "The agent's model request failed.")
            return build_error_result(self.claim.profile, error)
        self._keeps_process = True
        stop_reason = str(reply.get("stopReason"))
        if self._permissions.denied_plan_exit and not self._context.stop_requested.is_set():
            stop_reason = self._adapter.map_denied_plan_exit(stop_reason)
        if stop_reason != "end_turn":
            message = _STOP_REASON_MESSAGES.get(stop_reason, "The agent gave an unknown stopReason.")
            return RunResult(outcome=RunOutcome.HALTED, error=message)
        if self._permissions.was_request_denied:
            return RunResult(outcome=RunOutcome.HALTED, error="A permission was denied during the turn.")
        return RunResult(outcome=RunOutcome.FINISHED)
