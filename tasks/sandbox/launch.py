"""The server's side of `launcher`: the command that starts one, and the messages to it."""

import marshal
import shutil
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
lazy import py_compile

from django.conf import settings

from kandev.core.tokens import hash_text
from tasks.sandbox.file_cache import cache_until_changed
from tasks.sandbox.file_policy import FilePolicy, resolve_policy
from tasks.sandbox.host_paths import list_program_paths
from tasks.sandbox.launcher import LENGTH_BYTES
from tasks.sandbox.mechanisms.registry import get_mechanism

START_TIMEOUT_SECONDS = 60
THREADS_PER_PROCESS = 4  # The kernel's limit counts threads.


class SandboxUnavailableError(Exception):
    """No sandbox could be started. The message has the remedy."""

    def __init__(self, output: str = "", *, is_installed: bool = True) -> None:
        mechanism = get_mechanism()
        cause = f"failed: {output.strip()[-300:].rstrip('.')}" if is_installed else "is not installed"
        remedy = mechanism.format_remedy(is_installed=is_installed)
        super().__init__(f"Agents run only in a sandbox, and {mechanism.program} {cause}. {remedy}")


@cache_until_changed
def _compile_launcher(data_directory: Path) -> tuple[str, list[Path]]:
    """Python caches no bytecode for a script, and compiling it is a fifth of its start time."""
    source = Path(__file__).with_name("launcher.py")
    path = data_directory / "sandbox" / f"launcher-{hash_text(sys.version + source.read_text())[:16]}.pyc"
    if not path.exists():
        py_compile.compile(str(source), str(path), doraise=True)
    return str(path), [path]


def build_launcher_command(policy: FilePolicy, *, is_resident: bool) -> list[str]:
    mechanism = get_mechanism()
    if not (program := shutil.which(mechanism.program)):
        raise SandboxUnavailableError(is_installed=False)
    launcher = _compile_launcher(Path(settings.DATA_DIR))
    # The mechanism may run a helper of its own inside.
    policy = replace(policy, readable=(*policy.readable, launcher, *list_program_paths(program)))
    arguments = mechanism.build_arguments(resolve_policy(policy), is_resident=is_resident)
    return [program, *arguments, str(Path(sys.executable).resolve()), "-I", "-S", launcher]


def start_launcher(
    command: list[str], environment: dict[str, str], control: socket.socket, *, stdout: int, stderr: int
) -> subprocess.Popen[bytes]:
    """sandbox-runtime scans its working directory and creates files in it, so that is a small, read-only one."""
    streams = {"stdin": control, "stdout": stdout, "stderr": stderr, "bufsize": 0}
    return subprocess.Popen(command, cwd=Path(__file__).parent, env=environment, start_new_session=True, **streams)  # type: ignore[call-overload, no-any-return]


def send_message(control: socket.socket, message: dict[str, Any], descriptors: Sequence[int] = ()) -> None:
    payload = marshal.dumps(message)
    socket.send_fds(control, [len(payload).to_bytes(LENGTH_BYTES)], descriptors)
    control.sendall(payload)


def build_start_message(ports: Sequence[int] = ()) -> dict[str, Any]:
    return {"ports": list(ports), "max_threads": settings.KANDEV_SANDBOX_PROCESSES * THREADS_PER_PROCESS}
