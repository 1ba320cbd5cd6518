"""Running the server's own short commands in a task's sandbox. The sandbox stays, so that only the first one waits."""

import os
import socket
import subprocess
import threading
import time
from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import IO, Self

import psutil
from django.conf import settings

from tasks.sandbox import launch, limits
from tasks.sandbox.environment import build_base_environment
from tasks.sandbox.file_policy import FilePolicy
from tasks.sandbox.host_paths import is_within
from tasks.sandbox.launch import SandboxUnavailableError

IDLE_SECONDS = 900
EXIT_TIMEOUT_SECONDS = 5


class SandboxedCommand:
    """The part of `subprocess.Popen` that git's callers use."""

    def __init__(self, status_socket: socket.socket) -> None:
        self.stdin: IO[bytes] | None = None
        self.stdout: IO[bytes] | None = None
        self.stderr: IO[bytes] | None = None
        self.returncode: int | None = None
        self.sandbox_pid = 0
        self._status_socket = status_socket

    def enforce_limits(self) -> str:
        """End the sandbox if it exceeds a limit, and return the reason."""
        with suppress(psutil.Error):
            processes = psutil.Process(self.sandbox_pid).children(recursive=True)
            if violation := limits.describe_violation(processes):
                limits.kill_sandbox(processes)
                return violation
        return ""

    def wait(self, timeout: float | None = None) -> int:
        if self.returncode is None:
            self._status_socket.settimeout(timeout)
            try:
                status = self._status_socket.recv(1)
            except TimeoutError:
                raise subprocess.TimeoutExpired("git", timeout or 0) from None
            self.returncode = status[0] if status else -1
        return self.returncode

    def terminate(self) -> None:
        with suppress(OSError):
            self._status_socket.shutdown(socket.SHUT_WR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for stream in filter(None, (self.stdin, self.stdout, self.stderr)):
            with suppress(BrokenPipeError):
                stream.close()
        with self._status_socket, suppress(subprocess.TimeoutExpired):
            self.wait(EXIT_TIMEOUT_SECONDS)


class CommandServer:
    """One resident launcher. It exits when its socket is closed, so it ends with the server too."""

    def __init__(self, policy: FilePolicy) -> None:
        command = launch.build_launcher_command(policy, is_resident=True)
        self.policy, self.last_used_at, self.closed = policy, time.monotonic(), threading.Event()
        self._lock, self._is_ready = threading.Lock(), False
        self._control, stdin = socket.socketpair()
        with stdin:
            self._process = launch.start_launcher(
                command, build_base_environment(), stdin, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
            )
        self._control.settimeout(launch.START_TIMEOUT_SECONDS)
        with suppress(OSError):  # `_wait_until_ready` reports it.
            launch.send_message(self._control, launch.build_start_message())
        threading.Thread(target=self._close_when_idle, name="sandbox-reaper", daemon=True).start()

    @property
    def is_open(self) -> bool:
        return not self.closed.is_set() and self._process.poll() is None

    def _close_when_idle(self) -> None:
        while (delay := self.last_used_at + IDLE_SECONDS - time.monotonic()) > 0 and not self.closed.wait(delay):
            pass
        self.closed.set()
        with self._lock:
            self._control.close()
        self._process.wait()

    def _wait_until_ready(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stderr:
            with suppress(OSError):
                self._is_ready = bool(self._control.recv(1))
            if not self._is_ready:
                self.closed.set()
                self._process.kill()
                raise SandboxUnavailableError(os.fsdecode(stderr.read()))

    def send_request(self, command: Sequence[str], environment: Mapping[str, str], descriptors: list[int]) -> int:
        """Return the pid of the sandbox's root process. Raises `OSError` if this launcher has ended."""
        with self._lock:
            if self.closed.is_set():
                raise BrokenPipeError("The sandbox was closed.")
            if not self._is_ready:
                self._wait_until_ready()
            try:
                message = {"command": list(command), "environment": dict(environment)}
                launch.send_message(self._control, message, descriptors)
            except OSError:
                self.closed.set()
                raise
        return self._process.pid


class CommandServerPool:
    """The launchers of this process. The least recently used ones are closed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._servers: dict[Hashable, CommandServer] = {}

    def get_server(self, policy: FilePolicy) -> CommandServer:
        """A mount stays with its inode, so a directory that was created again needs a new sandbox."""
        key = (policy, *map(_read_inode, (*policy.readable, *policy.writable)))
        with self._lock:
            server = self._servers.pop(key, None)
            self._servers[key] = server = server if server and server.is_open else CommandServer(policy)
            server.last_used_at = time.monotonic()
            while len(self._servers) > 2 * settings.KANDEV_MAX_AGENTS:
                self._servers.pop(next(iter(self._servers))).closed.set()
        return server

    def close_servers(self, directory: Path) -> None:
        with self._lock:
            for key, server in list(self._servers.items()):
                if any(is_within(path, str(directory)) for path in server.policy.writable):
                    self._servers.pop(key).closed.set()

    def start_command(
        self,
        policy: FilePolicy,
        command: Sequence[str],
        environment: Mapping[str, str],
        stdin: IO[bytes] | None = None,
        stdout: IO[bytes] | None = None,
    ) -> SandboxedCommand:
        """`command[0]` is an absolute path. Each stream that is not given is a pipe."""
        status_socket, remote_socket = socket.socketpair()
        process, descriptors = SandboxedCommand(status_socket), []
        with remote_socket, ExitStack() as remote_ends:
            for name, file in (("stdin", stdin), ("stdout", stdout), ("stderr", None)):
                if file:
                    descriptors.append(file.fileno())
                else:
                    read_end, write_end = os.pipe()
                    reader, writer = os.fdopen(read_end, "rb"), os.fdopen(write_end, "wb")
                    setattr(process, name, writer if name == "stdin" else reader)
                    descriptors.append(remote_ends.enter_context(reader if name == "stdin" else writer).fileno())
            descriptors.append(remote_socket.fileno())
            try:
                process.sandbox_pid = self.get_server(policy).send_request(command, environment, descriptors)
            except ConnectionError:  # It was closed or killed after `get_server`, and has not started the command.
                process.sandbox_pid = self.get_server(policy).send_request(command, environment, descriptors)
        return process


def _read_inode(path: str) -> int:
    try:
        return os.stat(path).st_ino  # noqa: PTH116
    except OSError:
        return 0


@cache
def get_command_server_pool() -> CommandServerPool:
    return CommandServerPool()
