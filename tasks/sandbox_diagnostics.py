"""What `doctor` says about the sandbox: whether it works, and what it allows."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from django.conf import settings

from tasks.sandbox import host_paths
from tasks.sandbox.environment import build_base_environment
from tasks.sandbox.file_policy import FilePolicy, resolve_policy
from tasks.sandbox.limits import get_memory_limit_mb
from workflows.agent_presets import PRESETS
from workflows.models import AgentProfile, Repository, Workspace
from workflows.sandbox_settings import SANDBOX_LIST_FIELDS


def describe_common_policy() -> Iterator[tuple[str, str]]:
    """A subject and a text for each part."""
    environment = build_base_environment()
    paths = (*host_paths.SYSTEM_PATHS, *host_paths.list_toolchain_paths(environment["PATH"]))
    yield "Sandbox reads", ", ".join(resolve_policy(FilePolicy(readable=paths, writable=(), hidden=())).rules) + "."
    yield "Sandbox writes", "The task's files and home directory, its repository's package cache, a private /tmp."
    yield "Sandbox variables", f"{', '.join(sorted(environment))}, and those of the preset and the profile."
    yield "Sandbox network", "The MCP endpoint, the model API and the listed hosts. It asks for any other public host."
    yield (
        "Sandbox limits",
        f"{settings.KANDEV_SANDBOX_PROCESSES:,} processes, {get_memory_limit_mb():,} MiB of memory, "
        f"{settings.KANDEV_SANDBOX_TMP_MB:,} MiB in /tmp.",
    )


def _list_entries(sandbox: dict[str, Any]) -> dict[str, Iterable[str]]:
    def mark_missing(entry: str) -> str:
        return f"{entry} (missing)" if entry[0] in "/~" and not Path(entry).expanduser().exists() else entry

    return {name: map(mark_missing, sandbox.get(name, ())) for name in SANDBOX_LIST_FIELDS}


def _format_lists(lists: dict[str, Iterable[str]]) -> str:
    return " ".join(f"{name}: {text}." for name, entries in lists.items() if (text := ", ".join(entries)))


def describe_configured_policies() -> Iterator[tuple[str, str]]:
    """What each sandboxed profile, each repository and each workspace adds. A text is empty if that is nothing."""
    for profile in filter(lambda profile: profile.is_sandboxed, AgentProfile.objects.all()):
        lists = _list_entries(profile.sandbox)
        if preset := PRESETS.get(profile.agent_id):
            lists |= {
                "model API": preset.sandbox.hosts,
                "sign-in": (f"~/{name}" for name in preset.sandbox.credentials),
            }
        yield f'Sandbox of the profile "{profile.name}"', _format_lists(lists)
    for repository in Repository.objects.all():
        lists = _list_entries(repository.sandbox)
        yield f'Sandbox of the repository "{repository.name}"', _format_lists(lists)
    for workspace in Workspace.objects.all():
        yield f'Sandbox of the workspace "{workspace.name}"', _format_lists({"allowed_hosts": workspace.allowed_hosts})
