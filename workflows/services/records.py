"""Validated saves and deletes of this app's models. The caller checks permissions, and records the history."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any
from uuid import UUID

import pydantic
from django.contrib.auth.models import User
from django.db import models, transaction

from kandev.core.errors import ValidationFailed
from workflows import pending_references, references
from workflows.models import AgentProfile, CodeHost, SavedPrompt, Workflow, WorkflowStep, Workspace
from workflows.models.base import validate_record
from workflows.queries import lock_workspace
from workflows.schemas.requests import PATCH_SCHEMAS
from workflows.services.steps import prepare_step_save


def save_record[Row: models.Model](row: Row, values: Mapping[str, Any]) -> Row:
    """Assign `values` (foreign keys as `<name>_id`), validate the whole row and save it."""
    with transaction.atomic():
        for name, value in values.items():
            setattr(row, name, value)
        validate_record(row)
        old_row = type(row)._default_manager.filter(pk=row.pk).first()
        _validate_limits(row, old_row or type(row)())
        if isinstance(old_row, SavedPrompt) and str(old_row) != str(row):  # Prompts refer to it by name.
            references.require_unreferenced([old_row])
        if isinstance(row, Workflow):
            lock_workspace(row.workspace_id)
            require_unused_name(row)
        if isinstance(row, WorkflowStep):
            prepare_step_save(row, has_explicit_position="position" in values)
        if isinstance(row, Workflow | WorkflowStep):
            pending_references.drop_replaced_references(row)
        row.save()
        pending_references.bind_references(row)
    return row


def require_unused_name(workflow: Workflow) -> None:
    """Files refer to workflows by name. Duplicates that an earlier release has stored stay valid, and are linted."""
    ids = set(Workflow.objects.filter(workspace=workflow.workspace_id, name=workflow.name).values_list("id", flat=True))
    if ids and workflow.id not in ids:
        message = f'This workspace already has a workflow named "{workflow.name}".'
        raise ValidationFailed(f"name: {message}", fields={"name": message})


def _validate_limits(row: models.Model, old_row: models.Model) -> None:
    """Apply the request schema, whichever interface saves the row. A stored value stays valid until it is changed."""
    if not (schema := PATCH_SCHEMAS.get(type(row))):
        return
    changed_values = {
        column.attname: column.value_from_object(row)
        for column in row._meta.fields
        if column.editable
        and column.attname in schema.model_fields
        and column.value_from_object(row) != column.value_from_object(old_row)
    }
    try:
        schema.model_validate(changed_values)
    except pydantic.ValidationError as error:
        raise ValidationFailed.from_pydantic(error) from None


def delete_records(rows: Sequence[models.Model], workspace_ids: Collection[UUID] | None = None) -> None:
    """Delete all of `rows`, which are of one model, or none. The error names only the users in `workspace_ids`."""
    with transaction.atomic():
        for workspace_id in sorted({key for row in rows for key in _list_affected_workspace_ids(row)}):
            lock_workspace(workspace_id)
        references.require_unreferenced(rows, workspace_ids)
        for row in rows:
            row.delete()


def _list_affected_workspace_ids(row: models.Model) -> list[UUID]:
    """The workspaces in which a concurrent write could add a reference to `row`."""
    if isinstance(row, AgentProfile | CodeHost | User):
        return list(Workspace.objects.values_list("id", flat=True))
    if isinstance(row, Workspace):
        return [row.id]
    workspace_id = getattr(row.workflow if isinstance(row, WorkflowStep) else row, "workspace_id", None)
    return [workspace_id] if workspace_id else []
