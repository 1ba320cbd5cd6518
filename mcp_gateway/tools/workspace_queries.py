"""Tools that list workspaces and their configuration, which provide the ids that other tools take."""

from functools import partial
from typing import Annotated
from uuid import UUID

from pydantic import Field

from kandev.core.errors import ValidationFailed
from kandev.core.pagination import PageNumber
from mcp_gateway.argument_types import OptionalId
from mcp_gateway.authentication import McpPrincipal
from mcp_gateway.registry import Effect, Mode, Result, register_tool
from mcp_gateway.serializers import build_rows_serializer, serialize_page
from workflows import permissions
from workflows.models import AgentProfile, Repository, Workflow, Workspace
from workflows.schemas import responses

_NON_OFFICE_MODES = (Mode.TASK, Mode.CONFIG, Mode.EXTERNAL)
_PROFILE_FIELDS = ("id", "name", "agent_id", "model", "mode")
_REPOSITORY_FIELDS = ("id", "name", "local_path", "default_branch", "merge_strategy", "check_names")


@register_tool("list_workspaces_kandev", *_NON_OFFICE_MODES, effect=Effect.READS)
def list_workspaces(principal: McpPrincipal, *, page: PageNumber = 1) -> Result:
    """List the workspaces that you can see. Start here to find a workspace_id."""
    workspaces = permissions.filter_visible(principal, Workspace).values()
    return serialize_page("workspaces", workspaces, page, build_rows_serializer(responses.serialize_workspace))


@register_tool("list_workflows_kandev", *_NON_OFFICE_MODES, effect=Effect.READS)
def list_workflows(principal: McpPrincipal, *, workspace_id: UUID, page: PageNumber = 1) -> Result:
    """List a workspace's workflows, to choose one for a task."""
    permissions.require_workspace(principal, workspace_id)
    workflows = Workflow.objects.filter(workspace=workspace_id).values()
    return serialize_page("workflows", workflows, page, build_rows_serializer(responses.serialize_workflow))


@register_tool("list_workflow_steps_kandev", *_NON_OFFICE_MODES, effect=Effect.READS)
def list_workflow_steps(principal: McpPrincipal, *, workflow_id: UUID, page: PageNumber = 1) -> Result:
    """List a workflow's steps in order, with their prompts and events. Use it to find a workflow_step_id."""
    steps = permissions.get_visible(principal, Workflow, workflow_id).steps.values()
    return serialize_page("steps", steps, page, build_rows_serializer(responses.serialize_step))


@register_tool("list_agents_kandev", *_NON_OFFICE_MODES, effect=Effect.READS)
def list_agents(principal: McpPrincipal, *, page: PageNumber = 1) -> Result:
    """List the agent profiles that can work on tasks. Each id is an agent_profile_id."""
    profiles = permissions.filter_visible(principal, AgentProfile).values()
    serialize_row = partial(responses.serialize_profile, principal=principal)
    return serialize_page("agents", profiles, page, build_rows_serializer(serialize_row, *_PROFILE_FIELDS))


@register_tool("list_repositories_kandev", *_NON_OFFICE_MODES, effect=Effect.READS)
def list_repositories(
    principal: McpPrincipal,
    *,
    workspace_id: Annotated[OptionalId, Field(description="Default: your only workspace.")] = None,
    page: PageNumber = 1,
) -> Result:
    """List a workspace's git repositories, with the names that a step's required_checks may use."""
    if not workspace_id:
        if len(principal.workspace_ids) != 1:
            raise ValidationFailed("workspace_id: required. list_workspaces_kandev lists yours.", "workspace_id")
        [workspace_id] = principal.workspace_ids
    permissions.require_workspace(principal, workspace_id)
    repositories = Repository.objects.filter(workspace=workspace_id).values()
    serialize_row = partial(responses.serialize_repository, principal=principal)
    return serialize_page("repositories", repositories, page, build_rows_serializer(serialize_row, *_REPOSITORY_FIELDS))
