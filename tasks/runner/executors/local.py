"""The executor that runs processes on this host, as the server's user."""

import asyncio
import os
import signal
import subprocess
import threading
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from kandev.core.masking import strip_leading_fragment
from kandev.core.streams import PipeWriter
from kandev.core.text import sanitize_output
from tasks.process_environment import MARKER_VARIABLE, build_child_environment, build_marker
from tasks.runner.executors.base import ProcessSpec
from tasks.runner.executors.process_tree import ProcessSet, ProcessTracker, kill_processes

DRAIN_TIMEOUT_SECONDS = 0.4
TAIL_BYTES = 16_000


class LocalExecutor:
    def __init__(self) -> None:
        self._tracker = ProcessTracker()

    def start_process(self, spec: ProcessSpec, *, is_interactive: bool) -> LocalProcess:
        return LocalProcess(spec, self._tracker, is_interactive=is_interactive)

    async def kill_orphan_processes(self) -> None:
        await asyncio.to_thread(self._tracker.kill_orphan_processes)

    async def track_processes(self, *, is_busy: bool) -> None:
        await asyncio.to_thread(self._tracker.refresh_process_table)
        if is_busy or self._tracker.has_appended:
            await asyncio.to_thread(self._tracker.write_pid_file)


class LocalProcess:
    is_wrapped = False  # If true, the root process only confines the others, and they die with it.

    def __init__(self, spec: ProcessSpec, tracker: ProcessTracker, *, is_interactive: bool) -> None:
        self._tracker = tracker
        self._marker = build_marker(uuid.uuid4().hex)
        self._popen = self._spawn_process(spec, is_interactive=is_interactive)
        self._root_process = psutil.Process(self._popen.pid)
        tracker.append_to_pid_file(self._root_process)
        self._output_tail = _OutputTail()
        self._transports: list[asyncio.BaseTransport] = []  # For an interactive process, the first is stdin.
        self.exited = asyncio.Event()
        threading.Thread(target=self._wait_for_exit, args=(asyncio.get_running_loop(),), daemon=True).start()

    def _spawn_process(self, spec: ProcessSpec, *, is_interactive: bool) -> subprocess.Popen[bytes]:
        if spec.sandbox:
            raise ValueError("spec.sandbox is set, but LocalExecutor cannot confine a process.")
        environment = {**build_child_environment(), "PWD": str(spec.working_directory), **spec.variables}
        return subprocess.Popen(
            spec.command,
            cwd=spec.working_directory,
            env={**environment, MARKER_VARIABLE: self._marker},
            stdin=subprocess.PIPE if is_interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if is_interactive else subprocess.STDOUT,
            start_new_session=True,
            bufsize=0,
        )

    @property
    def server_url(self) -> str | None:
        return None

    @property
    def exit_status(self) -> int | None:
        return self._popen.returncode

    def find_private_mounts(self) -> dict[Path, Path]:
        return {}

    def _wait_for_exit(self, loop: asyncio.AbstractEventLoop) -> None:
        """EOF on the pipes does not indicate the exit, because a descendant may keep them open."""
        self._popen.wait()
        with suppress(RuntimeError):  # The loop is closed.
            loop.call_soon_threadsafe(self.exited.set)

    async def open_streams(self, max_line_bytes: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(max_line_bytes)
        stdin = _reopen_for_uvloop(self._popen.stdin)
        transport, protocol = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, stdin)
        self._transports.append(transport)
        await self._connect_read_pipe(self._popen.stdout, asyncio.StreamReaderProtocol(reader))
        await self._connect_read_pipe(self._popen.stderr, self._output_tail)
        return reader, PipeWriter(transport, protocol, None, loop)

    async def capture_output(self) -> None:
        await self._connect_read_pipe(self._popen.stdout, self._output_tail)

    async def open_connection(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        try:
            return await asyncio.open_connection("127.0.0.1", port)
        except OSError:
            return await asyncio.open_connection("::1", port)

    async def _connect_read_pipe(self, pipe: IO[bytes] | None, protocol: asyncio.Protocol) -> None:
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, _reopen_for_uvloop(pipe))
        self._transports.append(transport)

    async def read_output_tail(self) -> str:
        await self._output_tail.drain_pipe()
        text = sanitize_output(self._output_tail.data.decode(errors="replace"))
        return (strip_leading_fragment(text) if len(self._output_tail.data) == TAIL_BYTES else text).strip()

    def _find_processes(self, known_processes: Iterable[psutil.Process]) -> ProcessSet:
        pid = self._popen.pid
        # The kernel does not reuse a session leader's pid while the session has members, so a reused pid means none.
        is_pid_reused = psutil.pid_exists(pid) and not self._root_process.is_running()
        return self._tracker.find_processes(known_processes, self._marker, None if is_pid_reused else pid)

    async def terminate(self) -> None:
        processes = await asyncio.to_thread(self._find_processes, [self._root_process])
        if self._popen.stdin and self._transports:
            self._transports[0].close()
        if self.is_wrapped and len(processes) > 1:  # Its end would kill the others before they have cleaned up.
            processes.discard(self._root_process)
        elif self.exit_status is None:  # A sandbox that is still starting would outlive SIGTERM.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, signal.SIGKILL if self.is_wrapped else signal.SIGTERM)
        await asyncio.to_thread(kill_processes, processes, self._find_processes)
        await self.exited.wait()
        await self._output_tail.drain_pipe()
        for transport in self._transports:
            transport.close()


class _OutputTail(asyncio.Protocol):
    """Keeps the last `TAIL_BYTES` of a pipe. Reading the pipe also prevents the writer from blocking on it."""

    def __init__(self) -> None:
        self.data = b""
        self._closed = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.data = (self.data + data)[-TAIL_BYTES:]

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed.set()

    async def drain_pipe(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._closed.wait(), DRAIN_TIMEOUT_SECONDS)


def _reopen_for_uvloop(pipe: IO[bytes] | None) -> IO[bytes]:
    """A file object that does not own its descriptor.

    uvloop closes the descriptor and then the file object. Another thread may reuse the number between the two.
    """
    assert pipe
    with pipe:
        return os.fdopen(os.dup(pipe.fileno()), pipe.mode, buffering=0, closefd=False)
