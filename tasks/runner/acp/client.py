"""One agent process, and its ACP session."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

lazy from acp import RequestError
lazy from acp.connection import Connection

from kandev.core import thread_pool
from kandev.core.db.encrypted_field import reload_stored_secrets
from tasks.lifecycle.dispatch.turn_claims import TurnClaim
from tasks.runner.acp import launch_spec
from tasks.runner.acp.adapters.registry import get_adapter
from tasks.runner.acp.error_classification import is_session_lost
from tasks.runner.acp.errors import AUTHENTICATION_REQUIRED_CODE, AgentError
from tasks.runner.acp.line_reader import MAX_LINE_BYTES, MessageLineReader
from tasks.runner.acp.messages import Json
from tasks.runner.acp.permissions import CANCELLED_RESPONSE
from tasks.runner.acp.session_config import SessionConfig
from tasks.runner.executors.base import Executor, Process, ProcessSpec
from tasks.runner.host_requests import HostRequests
from tasks.runner.run_context import UserActionRequiredError
from tasks.sandbox.gateway import NetworkSpec
from tasks.sandbox.home import AgentFiles

PROTOCOL_VERSION = 1
CLIENT_CAPABILITIES: Json = {"session": {"configOptions": {"boolean": {}}, "tokenUsage": {}}}
START_TIMEOUT_SECONDS = 300  # The first start through npx downloads the agent.
AUTHENTICATE_TIMEOUT_SECONDS = 30  # A method that waits for a user in a browser never returns.
EXIT_REPLY_TIMEOUT_SECONDS = 0.2
HELPER_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class TurnListener:
    on_notification: Callable[[str, Json], None]
    on_permission_request: Callable[[Json], Awaitable[Json]]


class Agent:
    def __init__(self, claim: TurnClaim, executor: Executor, server_url: str) -> None:
        self.claim = claim  # Of the turn that starts the process.
        self.listener: TurnListener | None = None  # None between turns, so that replayed history is dropped.
        self.session_id = ""
        self.is_resumed = False
        self.agent_info: Json = {}
        self.prompt_capabilities: Json = {}
        self.session_config = SessionConfig()
        self.host_requests: HostRequests | None = None
        # The pool sets these three.
        self.open_turn_count = 0
        self.idle_since: float | None = None
        self.directory_inodes: list[int] = []  # Of the task's directories when the process started.
        self.on_terminated: Callable[[], None] = lambda: None
        self._executor, self._server_url = executor, server_url
        self._spec: ProcessSpec | None = None
        self._process: Process | None = None
        self._connection: Connection | None = None
        self._termination: asyncio.Task[None] | None = None

    @property
    def is_alive(self) -> bool:
        return not self._termination and not (self._process and self._process.exited.is_set())

    def get_mounts(self) -> dict[Path, Path]:
        return self._process.find_private_mounts() if self._process else {}

    async def start_process(self, host_requests: HostRequests) -> None:
        """Start the process, initialize the connection, and open the session."""
        try:
            claim, self.host_requests = self.claim, host_requests
            self._spec = spec = await asyncio.to_thread(
                launch_spec.build_process_spec,
                claim.profile,
                claim.confinement,
                str(claim.task_id),
                self._server_url,
                host_requests,
                claim.acp_session_id,
            )
            self._process = self._executor.start_process(spec, is_interactive=True)
        except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
            hint = launch_spec.format_install_hint(self.claim.profile)
            raise UserActionRequiredError(
                f"{error.filename} cannot be run. {hint} Then start the task again."
            ) from None
        self._server_url = self._process.server_url or self._server_url
        reader, writer = await self._process.open_streams(MAX_LINE_BYTES)
        # The SDK's first import is slow. Do it off the event loop, while the agent starts.
        await thread_pool.import_in_thread("acp.connection")
        await reload_stored_secrets()
        line_reader = cast(asyncio.StreamReader, MessageLineReader(reader))
        self._connection = Connection(self._handle_message, writer, line_reader)
        async with asyncio.timeout(START_TIMEOUT_SECONDS):
            reply = await self._send_request(
                "initialize",
                protocolVersion=PROTOCOL_VERSION,
                clientCapabilities=CLIENT_CAPABILITIES,
                clientInfo={"name": "kandev-django", "version": "1"},
            )
            if reply.get("protocolVersion") != PROTOCOL_VERSION:
                raise UserActionRequiredError(
                    f"The agent does not support ACP version {PROTOCOL_VERSION}. Install a release that does."
                )
            self.agent_info = reply.get("agentInfo") or {}
            capabilities = reply.get("agentCapabilities") or {}
            self.prompt_capabilities = capabilities.get("promptCapabilities") or {}
            try:
                await self._open_session(capabilities)
            except AgentError as error:
                if error.code != AUTHENTICATION_REQUIRED_CODE or not await self._authenticate(reply, spec):
                    raise
                await self._open_session(capabilities)

    async def _authenticate(self, initialize_reply: Json, spec: ProcessSpec) -> bool:
        """Try each advertised method that may succeed without a user. Return whether one did."""
        adapter = get_adapter(self.claim.profile.agent_id)
        variable_names = {*spec.variables, *(() if spec.sandbox else os.environ)}
        for method in initialize_reply.get("authMethods") or ():
            if method.get("type") != "terminal" and not adapter.rejects_auth_method(method["id"], variable_names):
                with suppress(AgentError, TimeoutError):
                    async with asyncio.timeout(AUTHENTICATE_TIMEOUT_SECONDS):
                        await self._send_request("authenticate", methodId=method["id"])
                    return True
        return False

    async def _open_session(self, capabilities: Json) -> None:
        use_http = bool((capabilities.get("mcpCapabilities") or {}).get("http"))
        params = {
            "cwd": str(self.claim.worktree.path),
            "mcpServers": [launch_spec.build_mcp_server(self.claim, self._server_url, use_http=use_http)],
        }
        can_resume = (capabilities.get("sessionCapabilities") or {}).get("resume") is not None
        if (previous_session_id := self.claim.acp_session_id) and (can_resume or capabilities.get("loadSession")):
            method = "session/resume" if can_resume else "session/load"
            try:
                reply = await self._send_request(method, sessionId=previous_session_id, **params)
            except AgentError as error:
                if not is_session_lost(get_adapter(self.claim.profile.agent_id), error):
                    raise
            else:
                self.session_id, self.is_resumed = previous_session_id, True
        if not self.is_resumed:
            reply = await self._send_request("session/new", **params)
            self.session_id = reply["sessionId"]
        self.session_config.update_from_message(reply)

    async def send_session_request(self, method: str, **params: Any) -> Json:
        return await self._send_request(method, sessionId=self.session_id, **params)

    async def _send_request(self, method: str, **params: Any) -> Json:
        assert self._connection and self._process
        reply = asyncio.ensure_future(self._connection.send_request(method, params))
        exit_waiter = asyncio.ensure_future(self._process.exited.wait())
        try:
            await asyncio.wait([reply, exit_waiter], return_when=asyncio.FIRST_COMPLETED)
            if not reply.done():  # The process has exited, but its reply may still be in the pipe.
                await asyncio.wait([reply], timeout=EXIT_REPLY_TIMEOUT_SECONDS)
            if not reply.done():
                raise ConnectionError("The agent exited.")
            result = reply.result()
        except RequestError as error:
            raise AgentError(error.code, str(error), error.data) from None
        finally:
            reply.cancel()
            exit_waiter.cancel()
        return result if isinstance(result, dict) else {}

    async def cancel_turn(self) -> None:
        assert self._connection
        await self._connection.send_notification("session/cancel", {"sessionId": self.session_id})

    async def _handle_message(self, method: str, params: Any, is_notification: bool) -> Json | None:
        """The SDK runs handlers concurrently, so a notification is handled before any await, to preserve the order."""
        params = params if isinstance(params, dict) else {}
        if is_notification:
            if isinstance(update := params.get("update"), dict):
                self.session_config.update_from_message(update)
            if self.listener:
                self.listener.on_notification(method, params)
            return None
        if method != "session/request_permission":
            raise RequestError.method_not_found(method)
        return await self.listener.on_permission_request(params) if self.listener else CANCELLED_RESPONSE

    def terminate(self) -> Awaitable[None]:
        """Terminate the process and all its descendants. A second call waits for the same termination."""
        self._termination = self._termination or asyncio.create_task(self._terminate_process())
        return asyncio.shield(self._termination)

    async def _terminate_process(self) -> None:
        try:
            if self._connection:
                await self._connection.close()
            if self._process:
                await self._process.terminate()
        finally:
            self.on_terminated()

    async def run_helper(self, command: tuple[str, ...]) -> str:
        """Run `command` with the agent's home and variables, in a sandbox without network. Return its output."""
        assert self._spec
        sandbox = self._spec.sandbox and replace(self._spec.sandbox, network=NetworkSpec(), agent_files=AgentFiles())
        with suppress(OSError, ValueError, UserActionRequiredError):
            spec = replace(self._spec, command=command, sandbox=sandbox)
            process = self._executor.start_process(spec, is_interactive=False)
            try:
                async with asyncio.timeout(HELPER_TIMEOUT_SECONDS):
                    await process.capture_output()
                    await process.exited.wait()
            finally:
                await process.terminate()
            return await process.read_output_tail()
        return ""

    async def get_exit_message(self) -> str:
        """The exit status and the end of stderr. Call it after `terminate`."""
        if not self._process:
            return ""
        return f"Exit status {self._process.exit_status}. {(await self._process.read_output_tail())[-1000:]}".strip()
