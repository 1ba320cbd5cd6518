"""Starting git on the host without hooks, prompts or automatic maintenance, and collecting a git's output."""

import os
import select
import selectors
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

from kandev.core.errors import Conflict
from kandev.core.text import sanitize_text
from tasks.git.path_redaction import redact_host_paths
from tasks.process_environment import build_child_environment
from tasks.sandbox.command_server import SandboxedCommand
from tasks.sandbox.limits import SAMPLE_INTERVAL_SECONDS

type GitProcess = subprocess.Popen[bytes] | SandboxedCommand

TIMEOUT_SECONDS = 600
READ_TIMEOUT_SECONDS = 60
MAX_OUTPUT_BYTES = 256 * 2**20
# `core.hooksPath` does not disable the hooks that `hook.NAME.command` defines, so each event is disabled as well.
_HOOK_EVENTS = ("reference-transaction", "post-index-change", "post-checkout", "post-merge", "pre-auto-gc")
_CONFIG_OPTIONS = (
    "core.hooksPath=/dev/null",
    *(f"hook.{event}.enabled=false" for event in _HOOK_EVENTS),
    *("commit.gpgSign=false", "core.quotePath=false", "core.fsmonitor=false", "core.splitIndex=false"),
    *("gc.auto=0", "maintenance.auto=false", "submodule.recurse=false", "checkout.workers=0"),
)
GIT_OPTIONS = ("--no-optional-locks", *(argument for option in _CONFIG_OPTIONS for argument in ("-c", option)))
_max_timeout = ContextVar[float]("max_git_timeout", default=TIMEOUT_SECONDS)


class GitError(Conflict):
    """Any member may read the message, so it has no host path. `full_message` is for staff."""

    def __init__(self, message: str, field: str = "", *, fields: dict[str, str] | None = None) -> None:
        super().__init__(redact_host_paths(message), field, fields=fields)
        self.full_message = message


class OutputTooLongError(GitError):
    def __init__(self, stdout: bytes) -> None:
        super().__init__("git printed more output than the server accepts.")
        self.stdout = stdout


@contextmanager
def limit_timeouts(seconds: float) -> Iterator[None]:
    """For a request: a task can make git hang in its directory, and must not keep a server thread for long."""
    with _max_timeout.set(seconds):
        yield


def build_git_variables(directory: Path) -> dict[str, str]:
    """The ceiling keeps a damaged checkout from resolving to an enclosing one."""
    return {"GIT_TERMINAL_PROMPT": "0", "GIT_CEILING_DIRECTORIES": str(directory.parent)}


def start_host_git(
    directory: Path,
    arguments: Sequence[str],
    variables: Mapping[str, str],
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["git", *GIT_OPTIONS, "-C", str(directory), *arguments],
        env={**build_child_environment(), **build_git_variables(directory), **variables},
        stdin=stdin or subprocess.PIPE,
        stdout=stdout or subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )


def _exchange_data(process: GitProcess, stdin: bytes, deadline: float, max_bytes: int) -> list[bytearray]:
    """Like `Popen.communicate`, which has no limit on the output and takes no `SandboxedCommand`."""
    outputs, remaining_input = [bytearray(), bytearray()], memoryview(stdin)
    sample_time = time.monotonic() + SAMPLE_INTERVAL_SECONDS
    with selectors.PollSelector() as selector:
        for stream, output in zip((process.stdout, process.stderr), outputs, strict=True):
            if stream:
                selector.register(stream, selectors.EVENT_READ, output)
        if process.stdin:
            selector.register(process.stdin, selectors.EVENT_WRITE)
        while selector.get_map():
            events = selector.select(min(deadline, sample_time) - time.monotonic())
            if time.monotonic() >= deadline:
                raise TimeoutError
            if time.monotonic() >= sample_time:  # A filter is the task's own code.
                sample_time = time.monotonic() + SAMPLE_INTERVAL_SECONDS
                if isinstance(process, SandboxedCommand) and (violation := process.enforce_limits()):
                    raise GitError(violation)
            for key, _ in events:
                is_open = False
                if key.data is not None:
                    key.data.extend(chunk := os.read(key.fd, 2**16))
                    is_open = bool(chunk)
                elif process.stdin:
                    with suppress(BrokenPipeError):
                        remaining_input = remaining_input[os.write(key.fd, remaining_input[: select.PIPE_BUF]) :]
                        is_open = bool(remaining_input)
                if not is_open:
                    selector.unregister(key.fileobj).fileobj.close()  # type: ignore[union-attr]
            if sum(map(len, outputs)) > max_bytes:
                raise OutputTooLongError(bytes(outputs[0][: max_bytes + 1]))
    return outputs


def finish_git(
    process: GitProcess,
    arguments: Sequence[str],
    stdin: str = "",
    timeout: float = TIMEOUT_SECONDS,
    max_bytes: int = MAX_OUTPUT_BYTES,
) -> subprocess.CompletedProcess[str]:
    """Output is decoded like file names, so any path survives a round trip."""
    timeout = min(timeout, _max_timeout.get())
    deadline = time.monotonic() + timeout
    with process:
        try:
            stdout, stderr = _exchange_data(process, os.fsencode(stdin), deadline, max_bytes)
            exit_status = process.wait()
        except TimeoutError:
            raise GitError(f"git {_get_subcommand(arguments)} did not finish within {timeout:g} seconds.") from None
        finally:
            if process.returncode is None:
                process.terminate()  # SIGTERM lets git remove its lock files.
    return subprocess.CompletedProcess(arguments, exit_status, os.fsdecode(bytes(stdout)), os.fsdecode(bytes(stderr)))


def require_success(result: subprocess.CompletedProcess[str]) -> str:
    """Return stdout, or raise `GitError` on a non-zero exit status."""
    if result.returncode:
        raise GitError(f"git {_get_subcommand(result.args)} failed: {sanitize_text(result.stderr.strip()[-1000:])}")
    return result.stdout.removesuffix("\n")


def _get_subcommand(arguments: Iterable[str]) -> str:
    return next(argument for argument in arguments if not argument.startswith("-") and "=" not in argument)


def run_host_git(directory: Path, *arguments: str) -> str:
    try:
        return require_success(finish_git(start_host_git(directory, arguments, {}), arguments))
    except OSError as error:
        raise GitError(f"git could not run: {error}") from None
