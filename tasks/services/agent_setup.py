"""The agent of the first-run form: testing it, naming its profile, and replacing a default that does not start."""

import re
import shutil
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from kandev.core.errors import ValidationFailed
from kandev.core.text import truncate_text
from tasks.models import TaskSession
from tasks.runner.acp import launch_spec
from tasks.runner.acp.handshake import HandshakeError, run_handshake
from workflows import permissions, services
from workflows.agent_presets import PRESETS
from workflows.models import AgentProfile, Workspace
from workflows.models.base import validate_record
from workflows.permissions import Principal

MAX_NAME_LENGTH = 60
# The programs and subcommands that only start another program, so their name says nothing about the agent.
_LAUNCHER = re.compile(r"(python|pypy)[\d.]*|node|npx|npm|pnpm|bunx?|deno|uvx?|pipx|env|(ba|z)?sh|run|exec|dlx")


@dataclass(frozen=True)
class BrokenDefault:
    profile: AgentProfile
    problem: str


def build_profile(agent_id: str, command: list[str]) -> AgentProfile:
    """The stored profile that has `command`, or else an unsaved one."""
    profiles = AgentProfile.objects.all() if command else ()
    existing_profile = next((profile for profile in profiles if profile.command == command), None)
    name = PRESETS[agent_id].name if agent_id else _derive_name(command)
    return existing_profile or AgentProfile(name=name, agent_id=agent_id, command=command)


def _derive_name(command: list[str]) -> str:
    names = (Path(word).name for word in command if not word.startswith("-") and "=" not in word)
    name = next((name for name in names if not _LAUNCHER.fullmatch(name)), "")
    return _normalize_name(re.sub(r"(\.(py|sh|[cm]?[jt]s)|@.*)$", "", name)) or "Agent"


def _normalize_name(name: str) -> str:
    return truncate_text(" ".join(name.split()), MAX_NAME_LENGTH)


def verify_agent(principal: Principal, profile: AgentProfile) -> None:
    """Raise ValidationFailed unless the agent starts. A new custom profile takes the name that its agent reports.

    This blocks on the agent, so call it outside a transaction. Only staff may read the output of a command.
    """
    permissions.require_editor(principal, AgentProfile)
    validate_record(profile)
    try:
        reported_name = _normalize_name(_test_profile(profile))
    except HandshakeError as error:
        raise ValidationFailed(f'The test of "{profile}" failed. {error}', "agent") from None
    if reported_name and profile._state.adding and not profile.agent_id:
        profile.name = reported_name


def _test_profile(profile: AgentProfile) -> str:
    """Two agents cannot be tested in a request: one that npx must download, and one that is in a task's files."""
    search_path = profile.env_vars.get("PATH")
    if not profile.command and not shutil.which(PRESETS[profile.agent_id].program, path=search_path):
        if not shutil.which("npx", path=search_path):
            raise HandshakeError(f"It is not installed. {launch_spec.format_install_hint(profile)}")
        return ""
    if profile.command and profile.command[0].startswith("./"):
        return ""
    return run_handshake(profile)


def find_broken_default(principal: Principal, workspace: Workspace, choice: AgentProfile) -> BrokenDefault | None:
    """The workspace's default, if it has never opened a session and does not start now. This blocks on the agent."""
    permissions.require_editor(principal, AgentProfile)
    default = workspace.default_agent_profile
    sessions = TaskSession.objects.filter(agent_profile=default).exclude(acp_session_id="")
    if not default or default == choice or default.find_decryption_error() or sessions.exists():
        return None
    try:
        _test_profile(default)
    except HandshakeError as error:
        return BrokenDefault(default, str(error))
    return None


def save_agent(
    principal: Principal, workspace: Workspace, profile: AgentProfile, replaced_default: AgentProfile | None
) -> AgentProfile:
    """Store `profile` if it is new. It becomes the workspace's default if that is unset, or is `replaced_default`."""
    if profile._state.adding:
        values = {"agent_id": profile.agent_id, "command": profile.command}
        # Correcting a bare command in place also repairs the tasks that wait for it.
        if replaced_default and not replaced_default.agent_id and not replaced_default.list_env_var_names():
            values["name"] = _get_unused_name(profile.name, replaced_default)
            return services.update_record(principal, AgentProfile, replaced_default.id, values)
        profile = services.create_record(
            principal, AgentProfile, {**values, "name": _get_unused_name(profile.name, profile)}
        )
    needs_default = replaced_default or not workspace.default_agent_profile_id
    if needs_default and permissions.is_workspace_admin(principal, workspace.id):
        services.update_record(principal, Workspace, workspace.id, {"default_agent_profile_id": profile.id})
    return profile


def _get_unused_name(name: str, profile: AgentProfile) -> str:
    used_names = set(AgentProfile.objects.exclude(id=profile.id).values_list("name", flat=True))
    candidates = (name if number == 1 else f"{name} {number}" for number in count(1))
    return next(candidate for candidate in candidates if candidate not in used_names)
