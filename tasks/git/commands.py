"""Running git: in the task's sandbox if the directory is a `TaskPath`, else on the host."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

from kandev.core.text import sanitize_text
from tasks.confinement import TaskPath, is_sandboxed
from tasks.git import process
from tasks.git.process import TIMEOUT_SECONDS, GitProcess
from tasks.git.process import GitError as GitError
from tasks.git.repository_layout import get_git_access
from tasks.sandbox.command_server import get_command_server_pool
from tasks.sandbox.environment import build_base_environment
from tasks.sandbox.file_policy import FilePolicy, build_file_policy
from tasks.sandbox.launch import SandboxUnavailableError
from tasks.sandbox.mechanisms.registry import get_mechanism
from tasks.worktree_spec import is_task_directory

_FALLBACK_IDENTITY = {"name": "Kandev", "email": "kandev@localhost"}
_OBJECT_ID = re.compile(r"([0-9a-f]{40}|[0-9a-f]{64})?")


def start_git_with_files(
    directory: Path,
    arguments: Sequence[str],
    variables: Mapping[str, str] = frozendict(),
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
) -> GitProcess:
    """Start git in `directory`, with `variables` in its environment and a pipe for each stream that has no file."""
    if isinstance(directory, TaskPath):
        arguments = ("--no-replace-objects", *arguments)
    elif is_task_directory(directory):
        raise TypeError(f"directory={directory} belongs to a task, so it must be a TaskPath.")
    try:
        if not is_sandboxed(directory):
            return process.start_host_git(directory, arguments, variables, stdin, stdout)
        policy, environment = _build_git_policy(directory)
        command = (_find_git(environment["PATH"]), *process.GIT_OPTIONS, "-C", str(directory), *arguments)
        return get_command_server_pool().start_command(policy, command, {**environment, **variables}, stdin, stdout)
    except SandboxUnavailableError as error:
        raise GitError(str(error)) from None
    except OSError as error:
        raise GitError(f"git could not run: {error}") from None


def _build_git_policy(directory: TaskPath) -> tuple[FilePolicy, dict[str, str]]:
    """Also return git's environment."""
    readable_paths, git_variables = get_git_access(directory.confinement)
    environment = build_base_environment() | git_variables | process.build_git_variables(directory)
    environment["HOME"] = str(Path.home())  # Only the paths that the policy lists are there.
    environment["TMPDIR"] = get_mechanism().get_temporary_directory(str(directory.confinement.home_directory))
    return build_file_policy(directory.confinement, environment, readable_paths), environment


def prestart_sandbox(directory: Path) -> None:
    """Let the sandbox for git in `directory` start while other work goes on. The first command reports a failure."""
    if is_sandboxed(directory):
        with suppress(SandboxUnavailableError, OSError):
            get_command_server_pool().get_server(_build_git_policy(directory)[0])


@cache
def _find_git(search_path: str) -> str:
    if not (path := shutil.which("git", path=search_path)):
        raise FileNotFoundError("git is not on PATH.")
    return path


def start_git(directory: Path, *arguments: str, **variables: str) -> GitProcess:
    return start_git_with_files(directory, arguments, variables)


def try_git(
    directory: Path, *arguments: str, stdin: str = "", timeout: float = TIMEOUT_SECONDS, **variables: str
) -> subprocess.CompletedProcess[str]:
    """A non-zero exit status is not an error."""
    return process.finish_git(start_git(directory, *arguments, **variables), arguments, stdin, timeout)


def run_git(
    directory: Path, *arguments: str, stdin: str = "", timeout: float = TIMEOUT_SECONDS, **variables: str
) -> str:
    """Like `try_git`, but return stdout, and raise `GitError` on a non-zero exit status."""
    return process.require_success(try_git(directory, *arguments, stdin=stdin, timeout=timeout, **variables))


def parse_object_id(output: str) -> str:
    """A task's filter can write to git's output, and a hash goes on to commands in the user's repository."""
    if not _OBJECT_ID.fullmatch(object_id := output.strip()):
        raise GitError(f"git printed {sanitize_text(object_id[:80])!r} in place of a hash.")
    return object_id


def find_common_directory(directory: Path) -> Path:
    return directory / run_git(directory, "rev-parse", "--path-format=absolute", "--git-common-dir")


def list_git_records(directory: Path, *arguments: str, **variables: str) -> list[str]:
    """The NUL-terminated records that a command with `-z` prints."""
    return run_git(directory, *arguments, **variables).split("\0")[:-1]  # type: ignore[arg-type]


def resolve_object(directory: Path, name: str) -> str:
    """The hash that `name` stands for; empty if there is none."""
    return parse_object_id(try_git(directory, "rev-parse", "--verify", "--quiet", "--end-of-options", name).stdout)


def resolve_commit(directory: Path, name: str) -> str:
    return resolve_object(directory, f"{name}^{{commit}}")


def resolve_tree(directory: Path, commit: str) -> str:
    return parse_object_id(run_git(directory, "rev-parse", "--verify", f"{commit}^{{tree}}"))


def is_ancestor(directory: Path, ancestor: str, descendant: str) -> bool:
    return (
        ancestor == descendant or not try_git(directory, "merge-base", "--is-ancestor", ancestor, descendant).returncode
    )


def find_merge_base(directory: Path, first: str, second: str) -> str:
    return first if first == second else parse_object_id(try_git(directory, "merge-base", first, second).stdout)


def read_refs(directory: Path, *patterns: str) -> dict[str, str]:
    lines = run_git(directory, "for-each-ref", "--format=%(refname) %(objectname)", *patterns).split("\n")
    return {ref: parse_object_id(value) for ref, _, value in (line.partition(" ") for line in lines if line)}


def write_refs(directory: Path, values: Mapping[str, str]) -> None:
    """Set the refs in one transaction. An empty value deletes its ref."""
    if values:
        commands = (f"update {ref} {value}\n" if value else f"delete {ref}\n" for ref, value in values.items())
        run_git(directory, "update-ref", "--no-deref", "--stdin", stdin="".join(commands))


def get_identity_variables(directory: Path) -> dict[str, str]:
    """The variables that give a commit our identity, for each part of the user's that git has not been told."""
    configured_keys = try_git(directory, "config", "--name-only", "--get-regexp", r"^user\.").stdout.split()
    return {
        variable: os.environ.get(variable, value)
        for key, value in _FALLBACK_IDENTITY.items()
        if f"user.{key}" not in configured_keys
        for variable in (f"GIT_AUTHOR_{key.upper()}", f"GIT_COMMITTER_{key.upper()}")
    }


def create_internal_commit(directory: Path, tree: str, parent: str, message: str, **variables: str) -> str:
    """A commit that no branch will ever contain."""
    identity = [argument for key, value in _FALLBACK_IDENTITY.items() for argument in ("-c", f"user.{key}={value}")]
    return parse_object_id(run_git(directory, *identity, "commit-tree", tree, "-p", parent, "-m", message, **variables))  # type: ignore[arg-type]


def format_paths(paths: Iterable[str], limit: int = 10) -> str:
    paths = list(paths)
    return sanitize_text(", ".join(paths[:limit])) + (f" and {len(paths) - limit:,} more" if len(paths) > limit else "")
