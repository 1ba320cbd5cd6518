"""The runner's loop: it claims runs, orders those that conflict, and applies the control state in the database."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import UUID

from django import db
from django.conf import settings
from django.utils import timezone

from kandev.core import fault_injection, pubsub, thread_pool
from kandev.core.errors import ApplicationError
from kandev.core.text import sanitize_output
from tasks.git import clones, removal
from tasks.git.path_redaction import redact_host_paths
from tasks.git.remotes import RemoteError, RemoteUnavailableError
from tasks.heartbeat_file import touch_heartbeat_file
from tasks.integrations.code_hosts.base import CodeHostError, RateLimitedError, UnavailableError
from tasks.lifecycle.dispatch import claims, control_state, heartbeat, run_reports
from tasks.lifecycle.dispatch.control_state import ControlState
from tasks.lifecycle.dispatch.fencing import StaleRunError
from tasks.lifecycle.dispatch.file_claims import Claim
from tasks.lifecycle.dispatch.run_outcome import RunOutcome, RunResult
from tasks.lifecycle.maintenance import reconciler
from tasks.runner.agent_pool import AgentPool
from tasks.runner.executors.base import Executor
from tasks.runner.executors.sandbox import SandboxExecutor
from tasks.runner.handlers.base import RunHandler, RunnerResources
from tasks.runner.handlers.cleanup import clean_up_worktree
from tasks.runner.handlers.registry import HANDLERS
from tasks.runner.handlers.review import delete_review_copies
from tasks.runner.pending_permissions import PendingPermissions
from tasks.runner.previews.manager import PreviewManager
from tasks.runner.pull_request_poller import poll_pull_requests
from tasks.runner.run_context import RunCancelledError, RunContext, UserActionRequiredError, call_with_retry
from tasks.runner.task_files import TaskFiles
from tasks.runner.task_scripts import TaskScripts
from workflows.models import Repository

logger = logging.getLogger(__name__)
POLL_SECONDS = 1.0
SHUTDOWN_TIMEOUT_SECONDS = 4.0
TRASH_PURGE_SECONDS = 3600
SPARE_THREAD_COUNT = 32  # For cleanups, evicted agents and process tracking.


@dataclass(frozen=True)
class _Activity:
    """A run or a worktree cleanup that is executing, or waiting for an earlier activity that conflicts with it."""

    future: asyncio.Task[None]
    directories: set[Path]
    is_exclusive: bool
    ordering_key: UUID | None  # None for a cleanup.


class Runner:
    def __init__(self, server_url: str, executor: Executor | None = None) -> None:
        self.last_iteration_time = time.monotonic()  # When the last successful iteration of the loop ended.
        self._executor = executor or SandboxExecutor()
        self._agent_pool = AgentPool(self._executor, server_url)
        self._pending_permissions = PendingPermissions()
        scripts = TaskScripts(self._executor, self._pending_permissions)
        self._resources = RunnerResources(
            scripts=scripts,
            agent_pool=self._agent_pool,
            task_files=TaskFiles(scripts),
            pending_permissions=self._pending_permissions,
        )
        self._previews = PreviewManager(self._executor)
        self._open_runs: dict[UUID, RunContext[Claim]] = {}
        self._activities: dict[UUID, _Activity] = {}  # By run id, or by worktree id for a cleanup.

    async def run(self) -> None:
        """Execute runs until cancelled. Then release every open run and terminate every process."""
        # `asyncio.to_thread` has six threads on two cores, so a few slow checkouts would delay every other run.
        thread_count = 2 * settings.KANDEV_MAX_AGENTS + SPARE_THREAD_COUNT
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(thread_count, thread_name_prefix="files"))
        await self._executor.kill_orphan_processes()
        await asyncio.to_thread(delete_review_copies)
        await call_with_retry(reconciler.recover_host)
        await call_with_retry(heartbeat.renew_heartbeat)
        await call_with_retry(reconciler.convert_linked_worktrees)
        periodic_tasks = [
            asyncio.create_task(_send_heartbeats()),
            asyncio.create_task(_touch_heartbeat_file_periodically()),
            asyncio.create_task(self._track_processes_periodically()),
            asyncio.create_task(_purge_trash_periodically()),
            asyncio.create_task(poll_pull_requests()),
            asyncio.create_task(self._previews.run()),
        ]
        try:
            with pubsub.subscribe(pubsub.Topic.WORK, pubsub.Topic.CONTROL) as subscription:
                while True:
                    await subscription.wait(await self._run_iteration())
        finally:
            for periodic_task in periodic_tasks:
                periodic_task.cancel()
            await self._shut_down()

    async def _track_processes_periodically(self) -> None:
        while True:
            await asyncio.sleep(settings.KANDEV_LEASE_SECONDS / 4)
            try:
                await self._executor.track_processes(is_busy=bool(self._activities))
            except Exception:
                logger.exception("The runner could not track its processes.")

    async def _run_iteration(self) -> float:
        """Return the number of seconds until the next iteration is due."""
        started_at = timezone.now()
        try:
            await self._claim_runs()
            state = await self._apply_control_state(started_at)
            self.last_iteration_time = time.monotonic()
            return self._get_poll_delay(state.next_retry_at)
        except db.Error as error:
            logger.warning("The runner cannot use the database; retrying: %s", error)
        except Exception:
            logger.exception("An iteration of the runner's loop failed.")
        return POLL_SECONDS

    async def _claim_runs(self) -> None:
        while len(self._open_runs) < settings.KANDEV_MAX_AGENTS:
            token_hashes = self._agent_pool.get_live_token_hashes()
            if not (claim := await thread_pool.run_in_runner_thread(claims.claim_next_run, token_hashes)):
                return
            fault_injection.reach_fault_point("after_claim")
            self._start_run(claim)

    async def _apply_control_state(self, claimed_at: datetime) -> ControlState:
        token_hashes = set(self._agent_pool.agents)
        session_ids = [agent.claim.session_id for agent in self._agent_pool.agents.values()]
        state = await thread_pool.run_in_runner_thread(
            control_state.read_control_state, session_ids, self._pending_permissions.list_question_ids(), claimed_at
        )
        for run_id, context in self._open_runs.items():
            if run_id not in state.running_task_ids or run_id in state.run_ids_to_stop:
                context.stop_requested.set()
            elif run_id in state.run_ids_with_attachment_requests:
                context.attachment_requested.set()
        # The claim of these runs was committed, but the connection failed before the database acknowledged it.
        for run_id in state.running_task_ids.keys() - self._open_runs.keys():
            with suppress(StaleRunError):
                await thread_pool.run_in_runner_thread(
                    run_reports.finish_run, state.running_task_ids[run_id], run_id, RunResult(outcome=RunOutcome.LOST)
                )
        for question_id, is_granted in state.permission_answers.items():
            self._pending_permissions.resolve_request(question_id, is_granted)
        self._agent_pool.evict_idle_agents(token_hashes, state.valid_token_hashes)
        for worktree_id, worktree in state.worktrees_to_clean.items():
            if worktree_id not in self._activities:
                cleanup = clean_up_worktree(worktree, self._resources.task_files)
                self._schedule_activity(worktree_id, cleanup, {worktree.path}, is_exclusive=True, ordering_key=None)
        return state

    def _get_poll_delay(self, next_retry_at: datetime | None) -> float:
        delay = POLL_SECONDS
        if not self._activities and not self._agent_pool.agents and pubsub.is_cross_process():
            # There is no run or process to monitor, and a new run publishes a notification.
            delay = max(delay, settings.KANDEV_RECONCILE_SECONDS)
        return min(delay, (next_retry_at - timezone.now()).total_seconds()) if next_retry_at else delay

    def _start_run(self, claim: Claim) -> None:
        context = RunContext(claim)
        handler = HANDLERS[type(claim)](context, self._resources)
        self._open_runs[claim.run_id] = context
        self._schedule_activity(
            claim.run_id,
            self._execute_run(handler),
            handler.get_directories(),
            is_exclusive=handler.is_exclusive,
            ordering_key=claim.ordering_key,
        )

    def _schedule_activity(
        self,
        activity_id: UUID,
        coroutine: Coroutine[Any, Any, None],
        directories: set[Path],
        *,
        is_exclusive: bool,
        ordering_key: UUID | None,
    ) -> None:
        """Run `coroutine` after the activities with the same key, and those that share a directory exclusively."""
        predecessors = [
            activity.future
            for activity in self._activities.values()
            if (activity.directories & directories and (is_exclusive or activity.is_exclusive))
            or (ordering_key and activity.ordering_key == ordering_key)
        ]
        if not ordering_key:  # A cleanup also waits for evicted agents, which may still be writing to the worktree.
            predecessors += self._agent_pool.evictions.values()

        async def run_after_predecessors() -> None:
            try:
                if predecessors:
                    await asyncio.wait(predecessors)
                await coroutine
            except Exception:
                logger.exception("run=%s The runner could not finish the activity.", activity_id)
                await asyncio.sleep(POLL_SECONDS)
            finally:
                del self._activities[activity_id]

        future = asyncio.create_task(run_after_predecessors())
        self._activities[activity_id] = _Activity(future, directories, is_exclusive, ordering_key)

    async def _execute_run(self, handler: RunHandler[Claim]) -> None:
        claim = handler.claim
        try:
            with suppress(StaleRunError):
                if failure := await _call_handler(handler):
                    await call_with_retry(run_reports.finish_run, claim.task_id, claim.run_id, failure)
        finally:
            del self._open_runs[claim.run_id]
            handler.release_resources()
            pubsub.notify_subscribers([pubsub.Topic.WORK])

    async def _shut_down(self) -> None:
        for context in self._open_runs.values():
            context.stop_requested.set()
        await self._previews.stop_previews()
        if futures := [activity.future for activity in self._activities.values()]:
            _, pending_futures = await asyncio.wait(futures, timeout=SHUTDOWN_TIMEOUT_SECONDS)
            for future in pending_futures:
                future.cancel()
        await self._agent_pool.terminate_agents()
        await self._executor.kill_orphan_processes()
        with suppress(db.Error):  # The runs are then recovered at the next startup, or when the lease expires.
            await thread_pool.run_in_runner_thread(reconciler.recover_host)


async def _send_heartbeats() -> None:
    """It awaits only its own thread, so no other work can delay it."""
    delay_seconds = settings.KANDEV_LEASE_SECONDS / 4
    while True:
        await asyncio.sleep(delay_seconds)
        delay_seconds = settings.KANDEV_LEASE_SECONDS / 4
        try:
            await thread_pool.run_in_heartbeat_thread(heartbeat.renew_heartbeat)
        except db.Error as error:
            logger.warning("The runner's heartbeat failed; retrying: %s", error)
            delay_seconds = min(delay_seconds, POLL_SECONDS)
        except Exception:
            logger.exception("The runner's heartbeat failed.")


async def _touch_heartbeat_file_periodically() -> None:
    while True:
        touch_heartbeat_file()
        await asyncio.sleep(settings.KANDEV_LEASE_SECONDS / 4)


async def _purge_trash_periodically() -> None:
    while True:
        try:
            await asyncio.to_thread(removal.purge_trash)
            for repository_id, path in clones.list_clones().items():
                if not await call_with_retry(Repository.objects.filter(id=repository_id).exists):
                    await asyncio.to_thread(removal.retire_clone, path)
        except OSError as error:
            logger.warning("The trash could not be purged: %s", error)
        await asyncio.sleep(TRASH_PURGE_SECONDS)


async def _call_handler(handler: RunHandler[Claim]) -> RunResult | None:
    """Return None if the handler has reported the run's result, else the result that its exception stands for."""
    try:
        await handler.execute_run()
    except StaleRunError:
        raise
    except RunCancelledError as error:
        return RunResult(outcome=RunOutcome.LOST, error=str(error))
    except RateLimitedError as error:
        return RunResult(outcome=RunOutcome.REMOTE_UNAVAILABLE, error=str(error), retry_at=error.retry_at)
    except (RemoteUnavailableError, UnavailableError) as error:
        return RunResult(outcome=RunOutcome.REMOTE_UNAVAILABLE, error=str(error))
    except (CodeHostError, RemoteError, UserActionRequiredError) as error:
        return RunResult(outcome=RunOutcome.USER_ACTION_REQUIRED, error=str(error))
    except Exception as error:
        if not isinstance(error, ApplicationError):
            logger.exception("task=%s run=%s The run failed.", handler.claim.task_id, handler.claim.run_id)
        return RunResult(outcome=RunOutcome.FAILED, error=redact_host_paths(sanitize_output(str(error) or repr(error))))
    return None
