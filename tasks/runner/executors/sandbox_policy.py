"""The files that an agent or a script can reach."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from tasks.git.repository_layout import get_git_access
from tasks.runner.executors.base import SandboxSpec
from tasks.sandbox.file_policy import FilePolicy, build_file_policy
from tasks.sandbox.host_paths import list_program_paths


def build_process_policy(
    sandbox: SandboxSpec, command: Sequence[str], variables: Mapping[str, str]
) -> tuple[FilePolicy, dict[str, str]]:
    """Also return git's environment variables. Each file that `command` names by an absolute path is readable."""
    confinement = sandbox.confinement
    git_paths, git_variables = get_git_access(confinement)
    named_files = (argument for argument in command if argument.startswith("/") and Path(argument).is_file())
    readable = (
        *git_paths,
        *(path for name in named_files for path in list_program_paths(name)),
        *map(str, sandbox.agent_files.list_directories().values()),
        *sandbox.readable_paths,
    )
    writable = (str(path) for path in (confinement.home_directory, confinement.cache_directory) if path)
    return build_file_policy(confinement, variables, readable, writable), git_variables
