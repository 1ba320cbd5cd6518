"""A session for an agent that the user started. Kandev cannot start its turns, so tool results carry its prompts."""

import asyncio
import logging
import time
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from uuid import UUID

from django.db import DatabaseError

from kandev.core import thread_pool
from kandev.core.errors import ApplicationError
from mcp_gateway import dispatcher
from mcp_gateway.authentication import McpPrincipal
from mcp_gateway.registry import Result
from tasks import authentication, lifecycle
from tasks.actor import Actor
from tasks.models import Heartbeat, Run
from tasks.models.heartbeat import get_lease_cutoff
from tasks.services.attachments import describe_local_copies

logger = logging.getLogger(__name__)
CHECK_TIMEOUT_SECONDS = 20  # MCP clients time a call out after 60 seconds.
CHECK_POLL_SECONDS = 0.05
SESSION_ENDED_MESSAGE = (
    "Your session on the task has ended, so stop working on it. Restarting this MCP server attaches you again."
)


class CheckState(Enum):
    RUNNING = auto()
    NO_RUNNER = auto()
    HELD = auto()


CHECK_NOTES = {
    CheckState.RUNNING: "The step's required checks have not finished. Their result comes with a later tool result.",
    CheckState.NO_RUNNER: (
        "The step's required checks wait for `serve` to be started. Their result comes with a later tool result."
    ),
    CheckState.HELD: "The step's required checks need a person: {error}",
}


class OpenCheck(NamedTuple):
    state: CheckState
    error: str = ""


class AttachedSession:
    def __init__(self, principal: McpPrincipal, user_actor: Actor, task_id: UUID, working_directory: Path) -> None:
        self.principal, self.user_actor = principal, user_actor
        self.task_id, self.working_directory = task_id, working_directory
        self.session_id: UUID | None = None
        self._attach_lock = asyncio.Lock()
        self._attachment_directory = TemporaryDirectory(prefix="kandev-attachments-")

    async def attach_to_task(self) -> UUID:
        async with self._attach_lock:
            if not self.session_id:
                session = await thread_pool.run_in_database_thread(
                    lifecycle.attach_session, self.task_id, self.user_actor, self.working_directory
                )
                self.session_id = session.id
            return self.session_id

    async def disconnect_from_task(self) -> None:
        self._attachment_directory.cleanup()
        async with self._attach_lock:
            if not self.session_id:
                return
            try:
                await thread_pool.run_in_database_thread(lifecycle.disconnect_session, self.task_id, self.session_id)
            except ApplicationError as error:  # The task was deleted.
                logger.info("task=%s %s", self.task_id, error.message)

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> Result:
        try:
            session_id = await self.attach_to_task()
        except ApplicationError as error:
            return {"error": f"You are not attached to the task yet: {error.message} Each call tries again."}
        session = await thread_pool.run_in_database_thread(authentication.authenticate_attached_session, session_id)
        if not session:
            return {"error": SESSION_ENDED_MESSAGE}
        principal = replace(self.principal, user=None, workspace_ids=session.workspace_ids, actor=session.actor)
        result = await dispatcher.call_tool(principal, name, arguments)
        try:
            if result.get("accepted") and (check := await self._wait_for_checks()):
                result["note"] = CHECK_NOTES[check.state].format(error=check.error)
            if prompts := await thread_pool.run_in_database_thread(lifecycle.collect_prompts, self.task_id, session_id):
                result["prompts"] = prompts
                copy_arguments = (session_id, len(prompts), Path(self._attachment_directory.name))
                if listing := await thread_pool.run_in_attachment_thread(describe_local_copies, *copy_arguments):
                    prompts[-1] += f"\n\n{listing}"
        except (ApplicationError, DatabaseError, OSError) as error:
            # The tool call has already taken effect, so its result must still be returned.
            logger.warning("task=%s Failed to collect the pending prompts: %s", self.task_id, error)
        return result

    async def _wait_for_checks(self) -> OpenCheck | None:
        """Wait for the checks that a signal started, so that the signal's result can carry the next prompt."""
        deadline = time.monotonic() + CHECK_TIMEOUT_SECONDS
        while True:
            check = await thread_pool.run_in_database_thread(self._get_open_check)
            if not check or check.state is not CheckState.RUNNING or time.monotonic() >= deadline:
                return check
            await asyncio.sleep(CHECK_POLL_SECONDS)

    def _get_open_check(self) -> OpenCheck | None:
        runs = Run.objects.filter(task=self.task_id, kind=Run.Kind.CHECK, ended_at__isnull=True)
        if not (run := runs.only("status", "error").first()):
            return None
        if run.status == Run.Status.HELD:
            return OpenCheck(CheckState.HELD, run.error)
        has_runner = Heartbeat.objects.filter(seen_at__gt=get_lease_cutoff()).exists()
        return OpenCheck(CheckState.RUNNING if has_runner else CheckState.NO_RUNNER)
