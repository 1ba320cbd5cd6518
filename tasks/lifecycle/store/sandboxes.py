"""The sandbox settings that apply to a task."""

from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from kandev.core.db.compiled_query import compiled_query
from tasks.lifecycle.store.loaders import get_definition, get_step
from tasks.lifecycle.store.sessions import get_primary_session
from tasks.lifecycle.store.workspaces import get_workspace_settings
from tasks.models import Task
from workflows.models import AgentProfile, Workspace
from workflows.sandbox_settings import SandboxSettings


@compiled_query
def _select_sandbox(profile_id: UUID) -> QuerySet[AgentProfile, dict[str, Any]]:
    return AgentProfile.objects.filter(id=profile_id).order_by().values_list("sandbox", flat=True)


def find_task_profile_id(task: Task) -> UUID | None:
    """The profile of the task's latest agent or, if none has been launched, of its next one."""
    if (session := get_primary_session(task)) and not session.is_attached:
        return session.agent_profile_id
    return find_default_profile_id(task)


def find_default_profile_id(task: Task) -> UUID | None:
    return (
        get_step(task).agent_profile_id
        or get_definition(task).agent_profile_id
        or task.agent_profile_id
        or get_workspace_settings(task.workspace_id).default_agent_profile_id
    )


def get_profile_sandbox(profile_id: UUID | None) -> dict[str, Any]:
    """Without a profile, the defaults apply."""
    return next(iter(_select_sandbox(profile_id)), {}) if profile_id else {}


def is_profile_sandboxed(profile_id: UUID | None) -> bool:
    return SandboxSettings.combine(get_profile_sandbox(profile_id)).enabled


def list_workspace_hosts(workspace_id: UUID) -> list[str]:
    return list(Workspace.objects.values_list("allowed_hosts", flat=True).get(id=workspace_id))


def set_workspace_hosts(workspace_id: UUID, hosts: list[str]) -> None:
    Workspace.objects.filter(id=workspace_id).update(allowed_hosts=hosts)
