"""Routes for workspaces, repositories, agent profiles and tokens."""

from typing import NotRequired, cast
from uuid import UUID

from kandev.core import serialization
from kandev.core.api.routing import Routes
from kandev.core.pagination import OptionalPageQuery, Page
from workflows import permissions, services
from workflows.models import AgentProfile, ApiToken, Repository, Workspace
from workflows.permissions import Principal
from workflows.schemas import requests, responses
from workflows.schemas.requests import get_provided_fields
from workflows.services.repositories import list_removed_check_warnings

routes = Routes()


class UpdatedRepository(responses.Repository):
    warnings: NotRequired[list[str]]


class IssuedToken(responses.Token):
    token: str


@routes.add("GET", "workspaces", "list_workspaces", items_key="workspaces")
def list_workspaces(principal: Principal, query: OptionalPageQuery) -> Page[responses.Workspace]:
    return query.serialize_page(permissions.filter_visible(principal, Workspace), responses.serialize_workspace)


@routes.add("POST", "workspaces", "create_workspace", status=201)
def create_workspace(principal: Principal, body: requests.NewWorkspace) -> responses.Workspace:
    """Staff and workspace admins only. The caller becomes its admin."""
    workspace = services.create_record(principal, Workspace, get_provided_fields(body))
    return responses.serialize_workspace(vars(workspace))


@routes.add("GET", "workspaces/{id}", "get_workspace")
def get_workspace(principal: Principal, id: UUID) -> responses.Workspace:
    return responses.serialize_workspace(vars(permissions.get_visible(principal, Workspace, id)))


@routes.add("PATCH", "workspaces/{id}", "update_workspace")
def update_workspace(principal: Principal, id: UUID, body: requests.WorkspacePatch) -> responses.Workspace:
    workspace = services.update_record(principal, Workspace, id, get_provided_fields(body))
    return responses.serialize_workspace(vars(workspace))


@routes.add("DELETE", "workspaces/{id}", "delete_workspace", status=204)
def delete_workspace(principal: Principal, id: UUID) -> None:
    """Staff only. The workspace must have no tasks. Its workflows and repositories are deleted too."""
    services.delete_record(principal, Workspace, id)


@routes.add("GET", "workspaces/{id}/repositories", "list_repositories", items_key="repositories")
def list_repositories(principal: Principal, id: UUID, query: OptionalPageQuery) -> Page[responses.Repository]:
    permissions.require_workspace(principal, id)
    return query.serialize_page(
        Repository.objects.filter(workspace=id), lambda row: responses.serialize_repository(row, principal)
    )


@routes.add("POST", "workspaces/{id}/repositories", "create_repository", status=201)
def create_repository(principal: Principal, id: UUID, body: requests.NewRepository) -> responses.Repository:
    """Staff only."""
    repository = services.create_repository(principal, id, get_provided_fields(body))
    return responses.serialize_repository(vars(repository), principal)


@routes.add("GET", "repositories/{id}", "get_repository")
def get_repository(principal: Principal, id: UUID) -> responses.Repository:
    return responses.serialize_repository(vars(permissions.get_visible(principal, Repository, id)), principal)


@routes.add("PATCH", "repositories/{id}", "update_repository")
def update_repository(principal: Principal, id: UUID, body: requests.RepositoryPatch) -> UpdatedRepository:
    """Staff only. The response has `warnings` if a step requires a check that the request removed."""
    old_checks = permissions.get_visible(principal, Repository, id).checks
    repository = services.update_repository(principal, id, get_provided_fields(body))
    response = cast(UpdatedRepository, responses.serialize_repository(vars(repository), principal))
    if warnings := list_removed_check_warnings(repository, old_checks):
        response["warnings"] = warnings
    return response


@routes.add("DELETE", "repositories/{id}", "delete_repository", status=204)
def delete_repository(principal: Principal, id: UUID) -> None:
    """Staff only. No task may use the repository. The checkout on disk is not deleted."""
    services.delete_record(principal, Repository, id)


@routes.add("GET", "agent-profiles", "list_agent_profiles", items_key="agent_profiles")
def list_agent_profiles(principal: Principal, query: OptionalPageQuery) -> Page[responses.AgentProfile]:
    return query.serialize_page(
        permissions.filter_visible(principal, AgentProfile), lambda row: responses.serialize_profile(row, principal)
    )


@routes.add("POST", "agent-profiles", "create_agent_profile", status=201)
def create_agent_profile(principal: Principal, body: requests.NewProfile) -> responses.AgentProfile:
    """Staff only. Give `agent_id` (a preset) or `command`."""
    profile = services.create_record(principal, AgentProfile, get_provided_fields(body))
    return responses.serialize_profile(vars(profile), principal)


@routes.add("GET", "agent-profiles/{id}", "get_agent_profile")
def get_agent_profile(principal: Principal, id: UUID) -> responses.AgentProfile:
    return responses.serialize_profile(vars(permissions.get_visible(principal, AgentProfile, id)), principal)


@routes.add("PATCH", "agent-profiles/{id}", "update_agent_profile")
def update_agent_profile(principal: Principal, id: UUID, body: requests.ProfilePatch) -> responses.AgentProfile:
    """Staff only. `env_vars` replaces all the variables. `env_var_changes` sets some, and removes those set to null."""
    profile = services.update_record(principal, AgentProfile, id, get_provided_fields(body))
    return responses.serialize_profile(vars(profile), principal)


@routes.add("DELETE", "agent-profiles/{id}", "delete_agent_profile", status=204)
def delete_agent_profile(principal: Principal, id: UUID) -> None:
    """Staff only. No workspace, workflow, step or unarchived task may use the profile."""
    services.delete_record(principal, AgentProfile, id)


@routes.add("GET", "tokens", "list_tokens", items_key="tokens")
def list_tokens(principal: Principal, query: OptionalPageQuery) -> Page[responses.Token]:
    """Lists the caller's own tokens."""
    return query.serialize_page(permissions.filter_visible(principal, ApiToken), responses.serialize_token)


@routes.add("POST", "tokens", "create_token", status=201)
def create_token(principal: Principal, body: requests.NewToken) -> IssuedToken:
    """The token's secret appears in this response only."""
    token, secret = ApiToken.issue_token(permissions.require_user(principal), body.name)
    return serialization.select_fields(IssuedToken, vars(token), token=secret)


@routes.add("DELETE", "tokens/{id}", "revoke_token", status=204)
def revoke_token(principal: Principal, id: UUID) -> None:
    services.delete_record(principal, ApiToken, id)
