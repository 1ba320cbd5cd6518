"""Queries on a workspace's settings and external ids, and on agent profiles."""

from typing import NamedTuple
from uuid import UUID

from django.db.models import QuerySet

from kandev.core.db.compiled_query import compiled_query, compiled_rows
from tasks.models import Task
from workflows.models import AgentProfile, Workspace


class WorkspaceSettings(NamedTuple):
    default_agent_profile_id: UUID | None
    token_budget: int | None
    cost_budget: float | None


@compiled_rows(WorkspaceSettings)
def _select_settings(workspace_id: UUID) -> QuerySet[Workspace]:
    return Workspace.objects.filter(id=workspace_id).order_by()


@compiled_query
def _select_profile(profile_id: UUID) -> QuerySet[AgentProfile]:
    return AgentProfile.objects.filter(id=profile_id).order_by()


@compiled_query
def select_task_ids_by_external_id(workspace_id: UUID, external_id: str) -> QuerySet[Task, UUID]:
    return Task.objects.filter(workspace=workspace_id, external_id=external_id).values_list("id", flat=True)


def get_workspace_settings(workspace_id: UUID) -> WorkspaceSettings:
    return _select_settings(workspace_id)[0]


def get_agent_profile(profile_id: UUID) -> AgentProfile:
    return _select_profile(profile_id)[0]
