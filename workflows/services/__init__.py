"""The writes that REST and MCP make for a principal: each checks permissions, then calls `records` or `steps`.

The admin checks Django's model permissions instead, and calls those two modules directly.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from uuid import UUID

from django.db import models, transaction

from kandev.core.errors import Forbidden
from workflows import history, queries, serialization
from workflows.models import CodeHost, Repository, Role, Workflow, WorkflowStep, Workspace
from workflows.permissions import (
    Principal,
    build_not_found_error,
    get_visible,
    require_editor,
    require_field_access,
    require_user,
    require_workspace,
)
from workflows.services import records, repositories, steps


def create_record[Row: models.Model](principal: Principal, model: type[Row], values: Mapping[str, Any]) -> Row:
    """`values` includes the owner: `workspace_id`, or `workflow_id` for a step. A workspace's creator is its admin."""
    with transaction.atomic():
        if workspace_id := values.get("workspace_id"):
            require_workspace(principal, workspace_id)
        row = model(workspace_id=workspace_id) if workspace_id else model()
        if isinstance(row, WorkflowStep):
            row.workflow = get_visible(principal, Workflow, values["workflow_id"])
            workspace_id = row.workflow.workspace_id
        user = require_editor(principal, model, workspace_id)
        require_field_access(principal, values)
        with _track_changes(principal, row):
            records.save_record(row, values)
        if isinstance(row, Workspace):
            row.memberships.create(user=user, role=Role.ADMIN)
    return row


def update_record[Row: models.Model](
    principal: Principal, model: type[Row], row_id: UUID, values: Mapping[str, Any]
) -> Row:
    with transaction.atomic():
        row = _lock_record(principal, model, row_id)
        require_field_access(principal, values)
        with _track_changes(principal, row):
            return records.save_record(row, values)


def create_repository(principal: Principal, workspace_id: UUID, values: Mapping[str, Any]) -> Repository:
    require_workspace(principal, workspace_id)
    validate_checkout(principal, Repository(workspace_id=workspace_id), values)
    return create_record(principal, Repository, {**values, "workspace_id": workspace_id})


def update_repository(principal: Principal, repository_id: UUID, values: Mapping[str, Any]) -> Repository:
    validate_checkout(principal, get_visible(principal, Repository, repository_id), values)
    return update_record(principal, Repository, repository_id, values)


def validate_checkout(principal: Principal, repository: Repository, values: Mapping[str, Any]) -> None:
    """Runs git, so call it outside a transaction."""
    require_editor(principal, Repository)
    repositories.validate_checkout(repository, values)


def update_code_host(principal: Principal, code_host_id: UUID, values: Mapping[str, Any]) -> CodeHost:
    with transaction.atomic():
        _lock_record(principal, CodeHost, code_host_id).require_token_for_url(values.get("url", ""), values)
        return update_record(principal, CodeHost, code_host_id, values)


def delete_record(principal: Principal, model: type[models.Model], row_id: UUID) -> None:
    with transaction.atomic():
        row = _lock_record(principal, model, row_id)
        if model is Workspace and not principal.is_staff:
            raise Forbidden("Only staff delete a workspace, because that deletes its repositories. Ask a staff user.")
        # Deleting a step changes its workflow. Any other row's history is deleted with it.
        with _track_changes(principal, row) if isinstance(row, WorkflowStep) else nullcontext():
            records.delete_records([row], principal.workspace_ids)


def _track_changes(principal: Principal, row: models.Model) -> AbstractContextManager[None]:
    return history.track_changes(row, require_user(principal).get_username())


def _lock_record[Row: models.Model](principal: Principal, model: type[Row], row_id: UUID) -> Row:
    row = get_visible(principal, model, row_id)
    owner = row.workflow if isinstance(row, WorkflowStep) else row
    workspace_id = getattr(owner, "workspace_id", None)
    require_editor(principal, model, row_id if model is Workspace else workspace_id)
    # `save` writes every column, so reload the row under a lock to prevent a lost update.
    # Lock the workspace first, which is the lock order of every other write.
    if workspace_id:
        queries.lock_workspace(workspace_id)
    for locked_row in model._default_manager.select_for_update(no_key=True).filter(id=row_id).order_by():
        return locked_row
    raise build_not_found_error(model, row_id)


def reorder_steps(principal: Principal, workflow_id: UUID, step_ids: list[UUID]) -> Workflow:
    workflow = get_visible(principal, Workflow, workflow_id)
    require_editor(principal, Workflow, workflow.workspace_id)
    with _track_changes(principal, workflow):
        steps.reorder_steps(workflow, step_ids)
    return workflow


def import_workflows(
    principal: Principal, workspace_id: UUID, content: bytes | str, *, dry_run: bool = False, update: bool = False
) -> serialization.ImportReport:
    workspace = get_visible(principal, Workspace, workspace_id)
    author = require_editor(principal, Workflow, workspace_id).get_username()
    return serialization.import_document(
        workspace, content, dry_run=dry_run, update=update, may_create_profiles=principal.is_staff, author=author
    )
