"""The default executor. It runs a process in a sandbox of its own, unless the process's spec has none."""

import asyncio
import errno
import logging
import os
import shutil
import socket
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import override

import psutil

from tasks.process_environment import MARKER_VARIABLE
from tasks.runner.executors.base import ProcessSpec, SandboxSpec
from tasks.runner.executors.local import LocalExecutor, LocalProcess
from tasks.runner.executors.process_tree import ProcessSet, ProcessTracker, is_alive
from tasks.runner.executors.sandbox_policy import build_process_policy
from tasks.runner.run_context import UserActionRequiredError
from tasks.sandbox import environment, launch, limits
from tasks.sandbox.gateway import Gateway
from tasks.sandbox.home import CredentialCopies, prepare_home
from tasks.sandbox.launch import SandboxUnavailableError
from tasks.sandbox.mechanisms.registry import get_mechanism
from tasks.sandbox.service_connector import ServiceConnector

logger = logging.getLogger(__name__)


class SandboxExecutor(LocalExecutor):
    def __init__(self) -> None:
        super().__init__()
        self._credentials = CredentialCopies()
        self._processes: set[SandboxedProcess] = set()
        self._monitor: asyncio.Task[None] | None = None

    @override
    def start_process(self, spec: ProcessSpec, *, is_interactive: bool) -> LocalProcess:
        if not spec.sandbox:
            return super().start_process(spec, is_interactive=is_interactive)
        try:
            process = SandboxedProcess(spec, spec.sandbox, self._tracker, self._credentials, is_interactive)
        except SandboxUnavailableError as error:
            raise UserActionRequiredError(str(error)) from None
        self._processes.add(process)
        if not self._monitor or self._monitor.done():
            self._monitor = asyncio.create_task(self._monitor_processes())
        return process

    async def _monitor_processes(self) -> None:
        while self._processes:
            await asyncio.sleep(limits.SAMPLE_INTERVAL_SECONDS)
            self._processes = {process for process in self._processes if not process.exited.is_set()}
            try:
                await asyncio.to_thread(self._enforce_limits, list(self._processes))
                await asyncio.to_thread(self._credentials.synchronize_copies)
            except Exception:
                logger.exception("The sandboxes could not be monitored.")

    def _enforce_limits(self, processes: list[SandboxedProcess]) -> None:
        self._tracker.assign_new_processes()
        for process in processes:
            descendants = self._tracker.list_descendants(process.root_pid)
            if violation := limits.describe_violation(descendants):
                process.kill_for_violation(violation, descendants)


def _find_program(spec: ProcessSpec, search_path: str) -> str:
    """A relative path is the task's own file, which only the sandbox resolves."""
    name = spec.command[0]
    if program := name if os.sep in name and not name.startswith("/") else shutil.which(name, path=search_path):
        return program
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)


class SandboxedProcess(LocalProcess):
    """The root process is the mechanism's program. On Linux, everything in the sandbox dies with it."""

    is_wrapped = True

    def __init__(
        self,
        spec: ProcessSpec,
        sandbox: SandboxSpec,
        tracker: ProcessTracker,
        credentials: CredentialCopies,
        is_interactive: bool,
    ) -> None:
        self._sandbox, self._credentials, self._violation = sandbox, credentials, ""
        home = sandbox.confinement.mark_path(sandbox.confinement.home_directory)
        self._credential_sources: dict[Path, Path] = {
            home / name: source for name, source in sandbox.agent_files.credentials.items()
        }
        self._gateway = Gateway(sandbox.network)
        self._connector = ServiceConnector() if sandbox.service_port else None
        super().__init__(spec, tracker, is_interactive=is_interactive)

    @property
    def root_pid(self) -> int:
        return self._popen.pid

    @property
    @override
    def server_url(self) -> str | None:
        return f"http://127.0.0.1:{self._gateway.mcp_port}"

    @override
    def _spawn_process(self, spec: ProcessSpec, *, is_interactive: bool) -> subprocess.Popen[bytes]:
        confinement = self._sandbox.confinement
        home = str(confinement.home_directory)
        base_variables = environment.build_base_environment() | {MARKER_VARIABLE: self._marker}
        variables = {
            **base_variables,
            "HOME": home,
            "PWD": str(spec.working_directory),
            "TMPDIR": get_mechanism().get_temporary_directory(home),
            **spec.variables,
            **environment.build_proxy_variables(self._gateway.proxy_port, home, spec.variables),
        }
        program = _find_program(spec, variables["PATH"])
        policy, git_variables = build_process_policy(self._sandbox, (program, *spec.command[1:]), variables)
        prepare_home(confinement, (*policy.readable, *policy.writable), self._sandbox.agent_files)
        command = launch.build_launcher_command(policy, is_resident=False)
        self._control, remote_control = socket.socketpair()
        with remote_control:
            popen = launch.start_launcher(
                command,
                base_variables,
                remote_control,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if is_interactive else subprocess.STDOUT,
            )
        self._credentials.add_copies(self._credential_sources)
        read_end, write_end = os.pipe()
        stdin = os.fdopen(write_end, "wb", buffering=0)
        popen.stdin = stdin if is_interactive else stdin.close()  # type: ignore[func-returns-value]
        message = launch.build_start_message(self._gateway.ports) | {
            "program": program,
            "command": list(spec.command),
            "directory": str(spec.working_directory),
            "environment": git_variables | variables,
            "service_port": self._sandbox.service_port,
        }
        connector_descriptors = [self._connector.remote_control.detach()] if self._connector else []
        self._control.settimeout(launch.START_TIMEOUT_SECONDS)
        with suppress(OSError):  # `_open_gateway` reports it.
            launch.send_message(self._control, message, [read_end, *connector_descriptors])
        for descriptor in (read_end, *connector_descriptors):
            os.close(descriptor)
        return popen

    @override
    async def open_streams(self, max_line_bytes: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        streams = await super().open_streams(max_line_bytes)
        await self._open_gateway()
        return streams

    @override
    async def capture_output(self) -> None:
        await super().capture_output()
        await self._open_gateway()

    @override
    async def open_connection(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        assert self._connector
        assert port == self._sandbox.service_port
        return await asyncio.open_connection(sock=await self._connector.connect_socket())

    async def _open_gateway(self) -> None:
        loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._control.fileno(), is_readable.set)
        reply, descriptors = b"", list[int]()
        try:
            with suppress(OSError):
                await asyncio.wait_for(is_readable.wait(), launch.START_TIMEOUT_SECONDS)
                reply, descriptors, _, _ = socket.recv_fds(self._control, 1, len(self._gateway.ports))
        finally:
            loop.remove_reader(self._control.fileno())
            self._control.close()
        if not reply:
            raise UserActionRequiredError(str(SandboxUnavailableError(await self.read_output_tail())))
        await self._gateway.serve_listeners([socket.socket(fileno=descriptor) for descriptor in descriptors])

    @override
    def _find_processes(self, known_processes: Iterable[psutil.Process]) -> ProcessSet:
        """No process can hide from a pid namespace, so the environment of every other one need not be read."""
        if not get_mechanism().has_pid_namespace:
            return super()._find_processes(known_processes)
        if self.exit_status is None:
            self._tracker.assign_new_processes()
        return set(
            filter(is_alive, {self._root_process, *known_processes, *self._tracker.list_descendants(self.root_pid)})
        )

    @override
    def find_private_mounts(self) -> dict[Path, Path]:
        """Bubblewrap's /tmp, through the root directory of the sandbox's first process, which no agent controls."""
        mount_point = Path(get_mechanism().get_temporary_directory(str(self._sandbox.confinement.home_directory)))
        with suppress(psutil.Error):
            for process in self._root_process.children():
                with suppress(OSError):
                    path = Path(f"/proc/{process.pid}/root{mount_point}")
                    if path.lstat().st_dev != mount_point.stat().st_dev:
                        return {mount_point: path}
        return {}

    def kill_for_violation(self, violation: str, descendants: ProcessSet) -> None:
        self._violation = violation
        limits.kill_sandbox(descendants)

    @override
    async def read_output_tail(self) -> str:
        return f"{await super().read_output_tail()}\n{self._violation}".strip()

    @override
    async def terminate(self) -> None:
        try:
            await super().terminate()
        finally:
            self._control.close()
            self._gateway.close()
            if self._connector:
                self._connector.close()
            self._credentials.remove_copies(self._credential_sources)
