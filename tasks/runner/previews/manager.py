"""Keeps this host's dev servers in line with the `Preview` rows."""

import asyncio
import logging
from contextlib import suppress
from uuid import UUID

from django import db
from django.conf import settings

from kandev.core import pubsub, thread_pool
from tasks.git import working_tree
from tasks.lifecycle.dispatch import preview_reports
from tasks.lifecycle.dispatch.preview_reports import PreviewRequest
from tasks.models import PreviewStatus
from tasks.runner.executors.base import Executor
from tasks.runner.previews.dev_server import DIRECTORY_SUFFIX, DevServer
from tasks.runner.run_context import UserActionRequiredError
from tasks.worktree_spec import get_worktree_root
lazy from tasks.runner.previews.proxy import PreviewProxy

logger = logging.getLogger(__name__)
POLL_SECONDS = 1.0
SHUTDOWN_TIMEOUT_SECONDS = 3.0


class PreviewManager:
    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._proxy: PreviewProxy | None = None
        self._servers: dict[UUID, tuple[DevServer, asyncio.Task[None]]] = {}  # By preview id.
        self._deletions: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        """Until cancelled. Call `stop_previews` afterwards."""
        orphan_directories = list(get_worktree_root().glob(f"*{DIRECTORY_SUFFIX}"))
        with pubsub.subscribe(pubsub.Topic.PREVIEWS) as subscription:
            while True:
                try:
                    await self._apply_requests()
                    while orphan_directories:
                        await asyncio.to_thread(working_tree.delete_directory, orphan_directories.pop())
                except db.Error as error:
                    logger.warning("The previews could not be read; retrying: %s", error)
                except Exception:
                    logger.exception("The previews could not be updated.")
                await subscription.wait(POLL_SECONDS if self._servers else settings.KANDEV_RECONCILE_SECONDS)

    async def _apply_requests(self) -> None:
        # Read first: a dev server that ends after the query would otherwise look like one that a crash has left.
        known_ids = set(self._servers)
        requests = await thread_pool.run_in_runner_thread(preview_reports.list_preview_requests)
        for preview_id in self._servers.keys() - {request.id for request in requests if request.has_files}:
            self._cancel_server(preview_id)
        for request in requests:
            if not request.has_files:
                await _report_end(request, PreviewStatus.STOPPED, "The task's files were removed.")
            elif request.id in self._servers:
                self._servers[request.id][0].request = request
            elif request.id in known_ids:
                continue
            elif request.status == PreviewStatus.QUEUED:
                await self._start_server(request)
            else:
                await _report_end(request, PreviewStatus.STOPPED, "The server stopped.")

    async def _start_server(self, request: PreviewRequest) -> None:
        self._proxy = self._proxy or PreviewProxy()
        try:
            origin = await self._proxy.allocate_origin(request.task_id)
        except UserActionRequiredError as error:
            await _report_end(request, PreviewStatus.FAILED, str(error))
            return
        server = DevServer(request, origin, self._executor)
        future = asyncio.create_task(server.run())
        future.add_done_callback(lambda _: self._release_server(server))
        self._servers[request.id] = server, future
        self._proxy.add_server(server)

    def _cancel_server(self, preview_id: UUID) -> None:
        server, future = self._servers[preview_id]
        server.is_listening = False
        if not future.cancelling():  # A second cancellation would interrupt its cleanup.
            future.cancel()

    def _release_server(self, server: DevServer) -> None:
        assert self._proxy
        self._proxy.remove_server(server)
        del self._servers[server.request.id]
        self._deletions.add(deletion := asyncio.create_task(server.delete_files()))
        deletion.add_done_callback(self._deletions.discard)

    async def stop_previews(self) -> None:
        """At shutdown."""
        servers = list(self._servers.values())
        for server, _ in servers:
            self._cancel_server(server.request.id)
        for server, _ in servers:
            with suppress(db.Error):  # The lease then expires.
                await _report_end(server.request, PreviewStatus.STOPPED, "The server stopped.")
        with suppress(TimeoutError):
            async with asyncio.timeout(SHUTDOWN_TIMEOUT_SECONDS):
                while futures := [*(future for _, future in self._servers.values()), *self._deletions]:
                    await asyncio.wait(futures)
        if self._proxy:
            self._proxy.close()


async def _report_end(request: PreviewRequest, status: PreviewStatus, detail: str) -> None:
    await thread_pool.run_in_runner_thread(preview_reports.report_status, request, status, detail)
