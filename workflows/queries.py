import uuid
from dataclasses import fields
from functools import lru_cache
from uuid import UUID

from django.db import models

from kandev.core.db.compiled_query import compiled_query
from workflows.engine.definitions import WorkflowDefinition
from workflows.models import Workspace
from workflows.models.workflow import Workflow


@compiled_query
def lock_workspace(workspace_id: UUID) -> models.QuerySet[Workspace, UUID]:
    """Lock the workspace row. Every task write takes this lock too, so none reads a partial workflow edit."""
    return (
        Workspace.objects.filter(id=workspace_id).order_by().select_for_update(no_key=True).values_list("id", flat=True)
    )


@compiled_query
def _select_revision(workflow_id: uuid.UUID) -> models.QuerySet[Workflow, uuid.UUID]:
    return Workflow.objects.filter(id=workflow_id).order_by().values_list("revision", flat=True)


def get_workflow_definition(workflow_id: uuid.UUID, revision: uuid.UUID | None = None) -> WorkflowDefinition:
    """Return the definition, cached by revision. Pass a `revision` that was just read to save a query."""
    for current_revision in [revision] if revision else _select_revision(workflow_id):
        return _load_definition(workflow_id, current_revision)
    raise Workflow.DoesNotExist


@lru_cache(maxsize=256)
def _load_definition(workflow_id: uuid.UUID, revision: uuid.UUID) -> WorkflowDefinition:
    workflow = Workflow.objects.get(id=workflow_id)
    values = {
        field.name: getattr(workflow, field.name) for field in fields(WorkflowDefinition) if field.name != "steps"
    }
    return WorkflowDefinition(steps=tuple(step.build_definition() for step in workflow.steps.all()), **values)
