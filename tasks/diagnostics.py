"""The checks of `manage.py doctor`: whether this host can run tasks. None downloads or starts an agent session."""

import os
import re
import shlex
import shutil
import stat
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, StrEnum
from functools import cache
from pathlib import Path
from uuid import UUID

from django import db
from django.conf import settings
from django.db import connection
from django.utils import timezone

from kandev.core.db.encrypted_field import UnreadableSecretError, register_stored_secrets
from kandev.core.db.postgresql import sessions
from kandev.core.errors import Conflict
from kandev.core.text import format_count, truncate_text
from tasks import sandbox_diagnostics
from tasks.git import commands, removal
from tasks.models import Heartbeat, Task, Worktree
from tasks.models.heartbeat import get_lease_cutoff
from tasks.process_environment import build_child_environment
from tasks.queries.worktrees import get_worktree_spec
from tasks.runner.acp import launch_spec
from tasks.runner.sandbox_probe import find_sandbox_problem
from tasks.services.code_hosts import verify_connection
from tasks.worktree_spec import (
    CheckoutSpec,
    get_clone_root,
    get_git_directory,
    get_repository_path,
    get_trash_root,
    get_worktree_root,
)
from workflows.agent_presets import MIN_NODE_VERSION, PRESETS
from workflows.models import AgentProfile, CodeHost, Repository, Workspace

MIN_GIT_VERSION = (2, 39)
VERSION_TIMEOUT_SECONDS = 30


class Level(StrEnum):
    OK = "ok"
    NOTE = "note"  # Informational: nothing that is configured fails because of it.
    FAULT = "FAULT"


@dataclass(frozen=True)
class Finding:
    level: Level
    subject: str
    text: str


class CheckoutProblem(Enum):
    """The level and the text of each finding. `{tasks}` stands for the affected tasks."""

    UNUSABLE_REPOSITORY = (
        Level.FAULT,
        "The repository of {tasks} is not a usable checkout. Correct its local_path. "
        "The runner then repairs each task's files at its next run.",
    )
    MISSING_COMMIT = (
        Level.FAULT,
        "The repository of {tasks} lacks the base commit. Set local_path to the original repository, "
        "or fetch its refs/kandev/* into this one.",
    )
    MISSING_DIRECTORY = (
        Level.NOTE,
        "The directory of {tasks} is missing. The runner recreates it from the task's commits at its next run.",
    )
    BROKEN_LINK = (
        Level.NOTE,
        "The directory of {tasks} is not a working checkout, as after moving a repository or restoring a backup. "
        "The runner repairs it at the task's next run, and keeps its files.",
    )


@dataclass(frozen=True)
class Program:
    path: str = ""  # Empty if it is not installed.
    version: str = ""  # Empty if it does not run, and `error` gives the reason.
    error: str = "It is not installed."

    def __str__(self) -> str:
        return f"{self.version}, at {self.path}." if self.version else self.error

    def is_at_least(self, min_version: tuple[int, ...]) -> bool:
        return tuple(map(int, re.findall(r"\d+", self.version))) >= min_version


def run_diagnostics() -> Iterator[Finding]:
    _query_version.cache_clear()
    yield _check_data_directory()
    yield _check_disk_usage()
    yield _check_git()
    yield _check_node()
    yield from map(_check_preset, PRESETS)
    try:
        yield _check_database()
        yield _check_secrets()
        yield _check_runner()
        yield from map(_check_code_host, CodeHost.objects.all())
        yield from map(_check_repository, Repository.objects.all())
        yield from _check_task_files()
        yield from map(_check_workspace, Workspace.objects.select_related("default_agent_profile"))
        yield from map(_check_profile, AgentProfile.objects.all())
        yield from _check_sandbox()
    except db.Error as error:
        setting_name = "DATABASE_URL" if os.environ.get("DATABASE_URL") else "KANDEV_DATA_DIR"
        yield Finding(Level.FAULT, "Database", f"It cannot be used. Check {setting_name}. Error: {error}")


def _find_program(name: str, search_path: str | None = None) -> Program:
    path = shutil.which(name, path=search_path)
    return _query_version(path, search_path) if path else Program()


@cache
def _query_version(path: str, search_path: str | None) -> Program:
    try:
        result = subprocess.run(
            [path, "--version"],
            env=build_child_environment() | ({"PATH": search_path} if search_path else {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=VERSION_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return Program(path, error=f"{path} does not run: {error}.")
    if not result.returncode and (version := re.search(r"\d+(\.\d+)+", result.stdout)):
        return Program(path, version[0])
    return Program(
        path, error=f"{path} --version printed no version. Output: {(result.stdout + result.stderr).strip()[-300:]}"
    )


def _check_data_directory() -> Finding:
    directory = Path(settings.DATA_DIR)
    if not os.access(directory, os.W_OK):
        return Finding(
            Level.FAULT,
            "Data directory",
            f"{directory} is not writable. Change its owner or set another KANDEV_DATA_DIR.",
        )
    # Every startup sets mode 700, so a wider mode means that the file system does not store modes.
    if directory.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        hint = f"Run `chmod 700 {shlex.quote(str(directory))}`, or set another KANDEV_DATA_DIR."
        return Finding(
            Level.FAULT, "Data directory", f"{directory} contains keys, and other users can access it. {hint}"
        )
    return Finding(
        Level.OK, "Data directory", f"{directory}, private, with {shutil.disk_usage(directory).free >> 20:,} MiB free."
    )


def _check_disk_usage() -> Finding:
    directories = {
        "worktrees": get_worktree_root(),
        "git directories": get_git_directory(UUID(int=0)).parent,
        **({"clones": get_clone_root()} if get_clone_root().exists() else {}),
        "trash": get_trash_root(),
    }
    try:
        sizes = [f"{name} {removal.measure_disk_usage(path) / 2**20:,.1f} MiB" for name, path in directories.items()]
    except OSError as error:
        return Finding(Level.NOTE, "Disk usage", f"It cannot be measured: {error}")
    return Finding(
        Level.OK, "Disk usage", f"{', '.join(sizes)}. Trash is kept for {removal.TRASH_RETENTION.days} days."
    )


def _check_database() -> Finding:
    Workspace.objects.exists()
    version = ".".join(map(str, connection.get_database_version()))
    text = f"{connection.display_name} {version}, {connection.settings_dict['NAME']}."
    if connection.vendor == "postgresql" and sessions.find_session_parameters() is None:
        return Finding(Level.FAULT, "Database", f"{text} `backup` cannot run. {sessions.TRANSACTION_POOLING_HINT}")
    return Finding(Level.OK, "Database", text)


def _check_secrets() -> Finding:
    if names := register_stored_secrets():
        return Finding(Level.FAULT, "Secrets", UnreadableSecretError(commands.format_paths(names)).message)
    return Finding(Level.OK, "Secrets", "This host can decrypt every stored value.")


def _check_git() -> Finding:
    if (program := _find_program("git")).is_at_least(MIN_GIT_VERSION):
        return Finding(Level.OK, "git", str(program))
    return Finding(Level.FAULT, "git", f"{program} Install git {'.'.join(map(str, MIN_GIT_VERSION))} or later.")


def _check_node() -> Finding:
    if not (program := _find_program("node")).is_at_least((MIN_NODE_VERSION,)):
        return Finding(
            Level.NOTE, "Node.js", f"{program} For the presets, install Node.js {MIN_NODE_VERSION} or later."
        )
    if not shutil.which("npx"):
        return Finding(Level.NOTE, "Node.js", f"{program} npx, which downloads agents, is not installed. Install npm.")
    return Finding(Level.OK, "Node.js", f"{program} npx is installed.")


def _check_runner() -> Finding:
    if heartbeats := Heartbeat.objects.filter(seen_at__gt=get_lease_cutoff()).order_by("host"):
        statuses = (
            f"{heartbeat.host} was seen {(timezone.now() - heartbeat.seen_at).total_seconds():.0f} s ago."
            for heartbeat in heartbeats
        )
        return Finding(Level.OK, "Runner", " ".join(statuses))
    return Finding(Level.NOTE, "Runner", "No runner is alive, so no agent starts. Run `manage.py serve`.")


def _check_code_host(code_host: CodeHost) -> Finding:
    subject = f'Code host "{code_host}"'
    try:
        return Finding(Level.OK, subject, verify_connection(code_host))
    except Conflict as error:
        return Finding(Level.FAULT, subject, error.message)


def _check_repository(repository: Repository) -> Finding:
    subject, path = f'Repository "{repository.name}"', get_repository_path(repository.id, repository.local_path)
    if not repository.local_path:
        status = f"It is cloned in {path}." if path.is_dir() else "This host clones it when a task first needs it."
        return Finding(Level.OK, subject, f"{repository.remote_url}. {status}")
    try:
        # Without the ceiling, a plain directory inside another checkout would pass.
        commands.run_git(path, "rev-parse", "--git-dir", GIT_CEILING_DIRECTORIES=str(path.resolve().parent))
        base_commit = commands.resolve_commit(path, repository.default_branch or "HEAD")
    except commands.GitError as error:
        return Finding(
            Level.FAULT,
            subject,
            f"{path} is not a usable checkout. If it has moved, correct local_path. {error.full_message}",
        )
    if not base_commit:
        base = f'branch "{repository.default_branch}"' if repository.default_branch else "commit"
        return Finding(
            Level.FAULT, subject, f"{path} has no {base} to start from. Create it, or change default_branch."
        )
    return Finding(Level.OK, subject, str(path))


def _check_task_files() -> Iterator[Finding]:
    """One finding for each kind of problem, because a moved repository affects all of its tasks."""
    worktrees = Worktree.objects.filter(host=settings.KANDEV_HOST, is_prepared=True, released_at=None).exclude(
        branch=""
    )
    tasks = Task.objects.filter(worktree__in=worktrees).order_by("-depth", "created_at")
    owner_titles = dict(tasks.values_list("worktree", "title"))  # Of the tasks that share one, the topmost is last.
    titles_by_problem: dict[CheckoutProblem, list[str]] = {}
    for worktree_id, title in owner_titles.items():
        for problem in dict.fromkeys(map(_find_checkout_problem, get_worktree_spec(worktree_id).checkouts)):
            if problem:
                titles_by_problem.setdefault(problem, []).append(f'"{truncate_text(title, 60)}"')
    for problem, titles in titles_by_problem.items():
        level, text = problem.value
        task_list = f"{format_count(len(titles), 'task')} ({commands.format_paths(titles, limit=3)})"
        yield Finding(level, "Task files", text.format(tasks=task_list))
    if owner_titles and not titles_by_problem:
        yield Finding(
            Level.OK, "Task files", f"Git works in the directory of {format_count(len(owner_titles), 'task')}."
        )


def _find_checkout_problem(checkout: CheckoutSpec) -> CheckoutProblem | None:
    base_commit = checkout.state.base_commit or "HEAD"
    try:
        if not commands.resolve_commit(checkout.repository, base_commit):
            commands.run_git(checkout.repository, "rev-parse", "--git-dir")
            return CheckoutProblem.MISSING_COMMIT
    except commands.GitError:
        return CheckoutProblem.UNUSABLE_REPOSITORY
    if not checkout.path.is_dir():
        return CheckoutProblem.MISSING_DIRECTORY
    # The base commit is borrowed from the repository, so it resolves only while the link to that is intact.
    return None if commands.resolve_commit(checkout.path, base_commit) else CheckoutProblem.BROKEN_LINK


def _check_sandbox() -> Iterator[Finding]:
    profiles = AgentProfile.objects.all()
    if problem := find_sandbox_problem():
        is_needed = any(profile.is_sandboxed for profile in profiles)
        yield Finding(Level.FAULT if is_needed else Level.NOTE, "Sandbox", problem)
    else:
        text = f"A script ran in {settings.KANDEV_SANDBOX}, and could not read the data directory."
        yield Finding(Level.OK, "Sandbox", text)
    for subject, text in (
        *sandbox_diagnostics.describe_common_policy(),
        *sandbox_diagnostics.describe_configured_policies(),
    ):
        if text:
            yield Finding(Level.OK, subject, text)
    for profile in profiles:
        if not profile.is_sandboxed:
            text = "It is disabled, so its tasks can do all that the server's user can."
            yield Finding(Level.NOTE, f'Sandbox of the profile "{profile.name}"', text)


def _check_workspace(workspace: Workspace) -> Finding:
    subject = f'Workspace "{workspace.name}"'
    if profile := workspace.default_agent_profile:
        return Finding(Level.OK, subject, f'Its default profile is "{profile.name}".')
    hint = "Choose one on the board's first page, or in the admin."
    return Finding(Level.NOTE, subject, f"It has no default agent profile, so a task that names none waits. {hint}")


def _check_preset(preset_id: str) -> Finding:
    preset = PRESETS[preset_id]
    if (program := _find_program(preset.program)).version:
        return Finding(Level.OK, preset.name, f"{program} To sign in, run `{preset.sign_in}`.")
    return Finding(Level.NOTE, preset.name, f"{program} Run `npm install --global {preset.package}`.")


def _check_profile(profile: AgentProfile) -> Finding:
    problem = profile.find_decryption_error()
    level, text = (Level.FAULT, problem) if problem else _check_launch_command(profile)
    return Finding(level, f'Profile "{profile.name}"', text)


def _check_launch_command(profile: AgentProfile) -> tuple[Level, str]:
    search_path, hint = profile.env_vars.get("PATH"), launch_spec.format_install_hint(profile)
    if profile.command:  # Not executed: it may be a wrapper that downloads, or that has no --version.
        name = profile.command[0]
        if os.sep in name and not Path(name).is_absolute():
            return Level.NOTE, f"{name} is relative to each task's worktree, so it is not checked."
        path = shutil.which(name, path=search_path)
        return (Level.OK, f"It runs {path}.") if path else (Level.FAULT, f"{name} cannot be run. {hint}")
    preset = PRESETS[profile.agent_id]
    if (program := _find_program(preset.program, search_path)).path:
        return (Level.OK, f"{preset.name} {program}") if program.version else (Level.FAULT, f"{program} {hint}")
    if _find_program("node", search_path).version and shutil.which("npx", path=search_path):
        return Level.NOTE, f"{preset.name} is not installed, so npx downloads {preset.package} when a task starts."
    return Level.FAULT, f"{preset.name} is not installed, and npx is not available. {hint}"
