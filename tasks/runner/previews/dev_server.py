"""One launch of a `dev_script`, from copying the task's files to deleting the copy.

It runs in a copy, so nothing that it writes can enter a commit or change an approved revision, and it takes no lock.
"""

import asyncio
import logging
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from django.conf import settings

from kandev.core.db.encrypted_field import reload_stored_secrets
from kandev.core.text import format_timeout
from tasks.git import snapshot_copies, working_tree
from tasks.git.commands import GitError
from tasks.lifecycle.dispatch import preview_reports
from tasks.lifecycle.dispatch.preview_reports import PreviewRequest
from tasks.models import PreviewStatus
from tasks.queries.worktrees import get_worktree_spec
from tasks.runner.executors.base import Executor, Process, ProcessSpec, SandboxSpec
from tasks.runner.host_requests import GrantedHosts
from tasks.runner.pending_permissions import PendingPermissions
from tasks.runner.previews.log import PreviewLog
from tasks.runner.run_context import UserActionRequiredError, call_with_retry
from tasks.runner.task_files import SetupError, TaskFiles, map_checkouts
from tasks.runner.task_scripts import TaskScripts
from tasks.sandbox.gateway import NetworkSpec, find_free_ports
from tasks.worktree_spec import CheckoutSpec, WorktreeSpec, get_worktree_root

logger = logging.getLogger(__name__)
DIRECTORY_SUFFIX = ".preview"
POLL_SECONDS = 0.25
LOG_INTERVAL_SECONDS = 1.0
CHUNK_BYTES = 2**16
# The runner holds stdin open, because many dev servers exit at its end. If the runner dies, that end makes the
# background shell kill the process group, also where no sandbox does.
_WRAPPER_SCRIPT = """
exec 2>&1 3<&0
(read -r _ <&3; trap '' TERM; kill -s TERM 0; sleep 1; kill -s KILL 0) >/dev/null 2>&1 &
exec /bin/sh -c "$1" 3<&-
"""


class DevServer:
    def __init__(self, request: PreviewRequest, origin: str, executor: Executor) -> None:
        self.request, self.origin = request, origin  # The manager replaces `request` as the task's files change.
        self.is_listening = False
        self.last_activity_time = time.monotonic()
        self._executor, self._pending_permissions = executor, PendingPermissions()
        self._directory = get_worktree_root() / f"{request.id.hex}{DIRECTORY_SUFFIX}"
        self._log, self._saved_log, self._revision = PreviewLog(), "", ""
        self._process: Process | None = None
        self._port = 0

    async def open_connection(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        assert self._process
        return await self._process.open_connection(self._port)

    async def run(self) -> None:
        """Return when the script has ended or is idle. A cancellation terminates it, and reports no status."""
        try:
            status, detail = await self._prepare_and_serve()
        except SetupError as error:
            self._log.append_output(str(error).partition("\n")[2].encode())
            status, detail = PreviewStatus.FAILED, "The setup_script failed."
        except (GitError, OSError, UserActionRequiredError) as error:
            status, detail = PreviewStatus.FAILED, self._log.mask_text(str(error))
        except Exception:
            logger.exception("task=%s The preview failed.", self.request.task_id)
            status, detail = PreviewStatus.FAILED, "An internal error occurred. The server's log has it."
        await self._save_log()
        await call_with_retry(preview_reports.report_status, self.request, status, detail)

    async def delete_files(self) -> None:
        with suppress(OSError):  # The runner's next start deletes what remains.
            await asyncio.to_thread(working_tree.delete_directory, self._directory)

    async def _report_progress(self, detail: str) -> None:
        await call_with_retry(
            preview_reports.report_status, self.request, PreviewStatus.STARTING, detail, origin=self.origin
        )

    async def _prepare_and_serve(self) -> tuple[PreviewStatus, str]:
        await self._report_progress("Copying the task's files, and running the setup_script.")
        copy = await self._copy_files()
        files = TaskFiles(TaskScripts(self._executor, self._pending_permissions, GrantedHosts))
        for checkout in copy.checkouts:
            await files.run_setup(checkout, self.request.task_id)
        if not (selected_checkout := copy.find_checkout(self.request.repository_id)):
            raise UserActionRequiredError("That repository is not checked out yet. Start the preview again later.")
        [self._port] = find_free_ports(1)
        await self._report_progress(f"Waiting for the dev_script to listen on $PORT ({self._port}).")
        spec = self._build_process_spec(copy, selected_checkout)
        self._process = process = self._executor.start_process(spec, is_interactive=True)
        reader_task = None
        try:
            # Collecting the writer would close stdin.
            reader, _writer = await process.open_streams(CHUNK_BYTES)
            reader_task = asyncio.create_task(self._read_output(reader))
            return await self._supervise_process(process)
        finally:
            self.is_listening = False
            await asyncio.shield(process.terminate())
            if reader_task:
                await asyncio.wait([reader_task], timeout=LOG_INTERVAL_SECONDS)
                reader_task.cancel()
            self._log.append_output((await process.read_output_tail()).encode())  # The sandbox's own messages.

    def _build_process_spec(self, copy: WorktreeSpec, checkout: CheckoutSpec) -> ProcessSpec:
        confinement, task_id = copy.confinement, self.request.task_id
        network = NetworkSpec(
            allowed_hosts=confinement.settings.allowed_hosts, authority=GrantedHosts(task_id, self._pending_permissions)
        )
        sandbox = SandboxSpec(confinement=confinement, network=network, service_port=self._port)
        return ProcessSpec(
            command=("/bin/sh", "-c", _WRAPPER_SCRIPT, "dev_script", self.request.script),
            working_directory=checkout.path,
            variables={
                "PORT": str(self._port),
                "HOST": "127.0.0.1",
                "BROWSER": "none",
                "PYTHONUNBUFFERED": "1",
                "KANDEV_TASK_ID": str(task_id),
                "KANDEV_PREVIEW_HOST": urlsplit(self.origin).hostname or "",
            },
            sandbox=sandbox if confinement.settings.enabled else None,
        )

    async def _copy_files(self) -> WorktreeSpec:
        source = await call_with_retry(get_worktree_spec, self.request.worktree_id)
        copy = source.relocate(Path(self._directory))
        self._log.register_paths(copy)

        def copy_checkout(checkout: CheckoutSpec) -> CheckoutSpec:
            source_checkout = source.find_checkout(checkout.repository_id)
            assert source_checkout
            if not source_checkout.state.head_commit:
                raise UserActionRequiredError("The task's repositories are changing. Start the preview again later.")
            snapshot_copies.copy_snapshot(source_checkout, checkout)
            return checkout

        await map_checkouts(copy, copy_checkout)
        self._revision = source.revision
        await call_with_retry(preview_reports.update_preview, self.request.id, revision=source.revision)
        return copy

    async def _read_output(self, reader: asyncio.StreamReader) -> None:
        while chunk := await reader.read(CHUNK_BYTES):
            self._log.append_output(chunk)

    async def _supervise_process(self, process: Process) -> tuple[PreviewStatus, str]:
        start_timeout, idle_timeout = settings.KANDEV_PREVIEW_START_SECONDS, settings.KANDEV_PREVIEW_IDLE_SECONDS
        start_time, seen_revision = time.monotonic(), self._revision
        while not process.exited.is_set():
            await self._save_log()
            if not self.is_listening and await self._accepts_connections():
                self.is_listening, self.last_activity_time = True, time.monotonic()
                await call_with_retry(preview_reports.report_status, self.request, PreviewStatus.RUNNING)
            elif not self.is_listening and time.monotonic() - start_time > start_timeout:
                timeout = format_timeout(start_timeout)
                return PreviewStatus.FAILED, f"The dev_script did not listen on $PORT ({self._port}) within {timeout}."
            elif self.is_listening and time.monotonic() - self.last_activity_time > idle_timeout:
                return PreviewStatus.STOPPED, f"It received no request for {format_timeout(idle_timeout)}."
            if self.request.task_revision != seen_revision:
                seen_revision = self.request.task_revision
                await self._copy_files()
            with suppress(TimeoutError):
                await asyncio.wait_for(
                    process.exited.wait(), LOG_INTERVAL_SECONDS if self.is_listening else POLL_SECONDS
                )
        hint = "" if process.exit_status else " It must keep running in the foreground."
        return PreviewStatus.FAILED, f"The dev_script exited with status {process.exit_status}.{hint}"

    async def _accepts_connections(self) -> bool:
        try:
            _, writer = await self.open_connection()
        except OSError:
            return False
        writer.close()
        return True

    async def _save_log(self) -> None:
        if self._log.format_text() != self._saved_log:
            await reload_stored_secrets()
            self._saved_log = self._log.format_text()
            await call_with_retry(preview_reports.update_preview, self.request.id, log=self._saved_log)
