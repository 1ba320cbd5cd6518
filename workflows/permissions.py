"""Read and write permissions for workspaces and their configuration. `tasks.permissions` adds tasks and sessions.

A row that a principal may not read gives the same error as a row that does not exist.
"""

from collections.abc import Container
from dataclasses import dataclass
from uuid import UUID

from django.contrib.auth.models import User
from django.db import models
from django.db.models import QuerySet

from kandev.core.errors import Forbidden, NotFound
from workflows.authentication import get_administered_workspace_ids
from workflows.models import AgentProfile, ApiToken, CodeHost, Invitation, Repository, WorkflowStep, Workspace

_STAFF_ONLY_MODELS = (AgentProfile, Repository)  # Their fields are executed as commands.
_WORKSPACE_PATHS: dict[type[models.Model], str] = {Workspace: "id", WorkflowStep: "workflow__workspace"}


@dataclass(frozen=True, kw_only=True)
class Principal:
    """Valid for one request. `user=None` is an agent session, which may not edit configuration."""

    user: User | None
    workspace_ids: frozenset[UUID]

    @property
    def is_staff(self) -> bool:
        return self.user is not None and (self.user.is_staff or self.user.is_superuser)


def build_not_found_error(model: type[models.Model], row_id: UUID | None) -> NotFound:
    return NotFound(f"There is no {model._meta.verbose_name} {row_id}.")


def require_workspace(principal: Principal, workspace_id: UUID) -> None:
    if workspace_id not in principal.workspace_ids:
        raise build_not_found_error(Workspace, workspace_id)


def restrict_to_workspace(principal: Principal, workspace_id: UUID | None) -> Principal:
    """Return `principal` limited to `workspace_id`, or unchanged if `workspace_id` is None."""
    if not workspace_id:
        return principal
    require_workspace(principal, workspace_id)
    return Principal(user=principal.user, workspace_ids=frozenset([workspace_id]))


def restrict_to_administered(principal: Principal) -> Principal:
    """Return `principal` limited to the workspaces that it administers now. This runs a query."""
    administered_ids = get_administered_workspace_ids(principal.user) if principal.user else frozenset()
    return Principal(user=principal.user, workspace_ids=principal.workspace_ids & administered_ids)


def is_workspace_admin(principal: Principal, workspace_id: UUID | None) -> bool:
    return workspace_id in restrict_to_administered(principal).workspace_ids


def filter_visible[Row: models.Model](principal: Principal, model: type[Row]) -> QuerySet[Row]:
    """Members see their workspaces' rows, admins invitations, staff code hosts, users their tokens, all profiles."""
    rows = model._default_manager.all()
    if model is AgentProfile:
        return rows
    if model is CodeHost:
        _require_code_host_access(principal)
        return rows
    if model is ApiToken:
        return rows.filter(user=principal.user) if principal.user else rows.none()
    if model is Invitation:
        return rows.filter(workspace__in=restrict_to_administered(principal).workspace_ids)
    path = _WORKSPACE_PATHS.get(model) or ("workspace_id" if hasattr(model, "workspace_id") else "task__workspace")
    return rows.filter(**{f"{path}__in": principal.workspace_ids})


def _require_code_host_access(principal: Principal) -> None:
    if not principal.is_staff:
        raise Forbidden("Only staff see and change code hosts, which hold the server's credentials. Ask a staff user.")


def get_visible[Row: models.Model](principal: Principal, model: type[Row], row_id: UUID) -> Row:
    for row in filter_visible(principal, model).filter(id=row_id).order_by():
        return row
    raise build_not_found_error(model, row_id)


def require_user(principal: Principal) -> User:
    if not principal.user:
        raise Forbidden("This operation needs a user's token, not a task agent's. Ask a user to do it.")
    return principal.user


def require_workspace_admin(principal: Principal, workspace_id: UUID) -> User:
    require_workspace(principal, workspace_id)
    user = require_user(principal)
    if not is_workspace_admin(principal, workspace_id):
        raise Forbidden(
            "Only an admin of this workspace manages its workflows, settings, members and invitations. "
            "Ask one to do it, or to give you the role admin."
        )
    return user


def require_editor(principal: Principal, model: type[models.Model], workspace_id: UUID | None = None) -> User:
    """Authorize a write to a row of `model`. `workspace_id` is the row's workspace, and None for a new workspace."""
    user = require_user(principal)
    if principal.is_staff or model is ApiToken:
        return user
    if model is CodeHost:
        _require_code_host_access(principal)
    if model in _STAFF_ONLY_MODELS:
        raise Forbidden(
            f"Only staff change {model._meta.verbose_name_plural}, which contain commands. Ask a staff user."
        )
    if model is Workspace and not workspace_id:
        # The creator becomes its admin, and could then invite anyone to run agents on this host.
        if not get_administered_workspace_ids(user):
            raise Forbidden("Only staff and workspace admins create a workspace. Ask one of them.")
        return user
    assert workspace_id, f"A write to a {model.__name__} needs workspace_id."
    return require_workspace_admin(principal, workspace_id)


def require_field_access(principal: Principal, field_names: Container[str]) -> None:
    if "webhook_url" in field_names and not principal.is_staff:
        raise Forbidden("Only staff change webhook_url, because the server sends requests to it. Ask a staff user.")
