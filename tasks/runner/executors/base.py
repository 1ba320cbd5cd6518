"""The interface through which the runner starts agents, setup scripts and checks."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from tasks.confinement import Confinement
from tasks.sandbox.gateway import NetworkSpec
from tasks.sandbox.home import AgentFiles


@dataclass(frozen=True, kw_only=True)
class SandboxSpec:
    confinement: Confinement
    network: NetworkSpec
    agent_files: AgentFiles = field(default_factory=AgentFiles)
    readable_paths: tuple[str, ...] = ()  # For this process alone.
    service_port: int = 0  # The port in the sandbox that `Process.open_connection` reaches.


@dataclass(frozen=True, kw_only=True)
class ProcessSpec:
    command: tuple[str, ...]
    working_directory: Path
    variables: Mapping[str, str]  # Added to the executor's base environment.
    sandbox: SandboxSpec | None  # None only if staff have disabled it.


class Process(Protocol):
    """A started process. Call `open_streams` if it is interactive, else `capture_output`; then always `terminate`."""

    exited: asyncio.Event

    @property
    def exit_status(self) -> int | None:
        """None until the process has exited."""

    @property
    def server_url(self) -> str | None:
        """Where the process reaches the server, if not at the server's own URL."""

    def find_private_mounts(self) -> dict[Path, Path]:
        """By mount point, this host's path of each writable directory that exists only in the sandbox."""

    async def open_streams(self, max_line_bytes: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connect to stdout and stdin, and start capturing stderr. A write to a closed stdin is a `ConnectionError`."""

    async def capture_output(self) -> None:
        """Start capturing stdout and stderr together."""

    async def open_connection(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connect to `port` on the process's loopback, or raise `OSError`. In a sandbox, it is the `service_port`."""

    async def read_output_tail(self) -> str:
        """The end of the captured output."""

    async def terminate(self) -> None:
        """Terminate the process and all its descendants, and close its pipes."""


class Executor(Protocol):
    def start_process(self, spec: ProcessSpec, *, is_interactive: bool) -> Process:
        """Raises `OSError` if `spec.command` cannot be run.

        It is synchronous, so that a cancellation cannot leave a process that the caller has no reference to.
        """

    async def kill_orphan_processes(self) -> None:
        """Kill every process that a runner of this data directory started. Called at startup and at shutdown."""

    async def track_processes(self, *, is_busy: bool) -> None:
        """Record what `kill_orphan_processes` needs after a crash. Called at each heartbeat."""
