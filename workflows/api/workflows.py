"""Routes for workflows, their steps, and import and export."""

from typing import Annotated, Literal
from uuid import UUID

from django.db.models import QuerySet
from django.http import HttpResponse
from pydantic import BeforeValidator, Field

from kandev.core.api.routing import Routes
from kandev.core.pagination import OptionalPageQuery, Page
from kandev.core.types import RequestModel
from workflows import permissions, serialization, services
from workflows.lint import lint_workflow
from workflows.lint.findings import Finding
from workflows.models import Workflow, WorkflowStep
from workflows.permissions import Principal
from workflows.schemas import requests, responses
from workflows.schemas.requests import get_provided_fields

routes = Routes()
DOCUMENT_MEDIA_TYPES = ("application/yaml", "application/json")


class WorkflowQuery(OptionalPageQuery):
    workspace_id: UUID | None = None


class ExportQuery(RequestModel):
    format: Literal["yaml", "json"] = "yaml"


class BulkExportQuery(ExportQuery):
    ids: Annotated[list[UUID], Field(max_length=1000), BeforeValidator(lambda text: text.split(","))] = Field(
        default_factory=list
    )


class ImportQuery(RequestModel):
    dry_run: bool = False
    update: bool = False


def _get_workspace_workflows(principal: Principal, workspace_id: UUID) -> QuerySet[Workflow]:
    permissions.require_workspace(principal, workspace_id)
    return Workflow.objects.filter(workspace=workspace_id)


@routes.add("GET", "workflows", "list_workflows", items_key="workflows")
def list_workflows(principal: Principal, query: WorkflowQuery) -> Page[responses.Workflow]:
    queryset = (
        _get_workspace_workflows(principal, query.workspace_id)
        if query.workspace_id
        else permissions.filter_visible(principal, Workflow)
    )
    return query.serialize_page(queryset, responses.serialize_workflow)


@routes.add("POST", "workflows", "create_workflow", status=201)
def create_workflow(principal: Principal, body: requests.NewWorkflow) -> responses.Workflow:
    workflow = services.create_record(principal, Workflow, get_provided_fields(body))
    return responses.serialize_workflow(vars(workflow))


@routes.add("GET", "workspaces/{id}/workflows", "list_workspace_workflows", items_key="workflows")
def list_workspace_workflows(principal: Principal, id: UUID, query: OptionalPageQuery) -> Page[responses.Workflow]:
    return query.serialize_page(_get_workspace_workflows(principal, id), responses.serialize_workflow)


@routes.add("POST", "workspaces/{id}/workflows", "create_workspace_workflow", status=201)
def create_workspace_workflow(principal: Principal, id: UUID, body: requests.WorkflowFields) -> responses.Workflow:
    workflow = services.create_record(principal, Workflow, {**get_provided_fields(body), "workspace_id": id})
    return responses.serialize_workflow(vars(workflow))


@routes.add("GET", "workflows/{id}", "get_workflow")
def get_workflow(principal: Principal, id: UUID) -> responses.Workflow:
    return responses.serialize_workflow(vars(permissions.get_visible(principal, Workflow, id)))


@routes.add("PATCH", "workflows/{id}", "update_workflow")
def update_workflow(principal: Principal, id: UUID, body: requests.WorkflowPatch) -> responses.Workflow:
    workflow = services.update_record(principal, Workflow, id, get_provided_fields(body))
    return responses.serialize_workflow(vars(workflow))


@routes.add("DELETE", "workflows/{id}", "delete_workflow", status=204)
def delete_workflow(principal: Principal, id: UUID) -> None:
    """The workflow must have no tasks, including archived ones, and no other workflow may use it for subtasks."""
    services.delete_record(principal, Workflow, id)


@routes.add("GET", "workflows/{id}/lint", "list_findings", items_key="findings")
def list_findings(principal: Principal, id: UUID, query: OptionalPageQuery) -> Page[Finding]:
    """Lists configuration that would block a task or is probably unintended. Errors come first."""
    return query.window.paginate_list(lint_workflow(permissions.get_visible(principal, Workflow, id)))


@routes.add("GET", "workflows/{id}/workflow/steps", "list_steps", items_key="steps")
def list_steps(principal: Principal, id: UUID, query: OptionalPageQuery) -> Page[responses.Step]:
    return query.serialize_page(permissions.get_visible(principal, Workflow, id).steps.all(), responses.serialize_step)


@routes.add("PUT", "workflows/{id}/workflow/steps/reorder", "reorder_steps", items_key="steps")
def reorder_steps(principal: Principal, id: UUID, body: requests.StepOrder) -> Page[responses.Step]:
    """`step_ids` must contain every step of the workflow exactly once."""
    return OptionalPageQuery().serialize_page(
        services.reorder_steps(principal, id, body.step_ids).steps.all(), responses.serialize_step
    )


@routes.add("POST", "workflow/steps", "create_step", status=201)
def create_step(principal: Principal, body: requests.NewStep) -> responses.Step:
    """Without `position`, the step is appended."""
    step = services.create_record(principal, WorkflowStep, get_provided_fields(body))
    return responses.serialize_step(vars(step))


@routes.add("GET", "workflow/steps/{id}", "get_step")
def get_step(principal: Principal, id: UUID) -> responses.Step:
    return responses.serialize_step(vars(permissions.get_visible(principal, WorkflowStep, id)))


@routes.add("PUT", "workflow/steps/{id}", "update_step_by_put")
@routes.add("PATCH", "workflow/steps/{id}", "update_step")
def update_step(principal: Principal, id: UUID, body: requests.StepPatch) -> responses.Step:
    """Omitted fields are unchanged."""
    step = services.update_record(principal, WorkflowStep, id, get_provided_fields(body))
    return responses.serialize_step(vars(step))


@routes.add("DELETE", "workflow/steps/{id}", "delete_step", status=204)
def delete_step(principal: Principal, id: UUID) -> None:
    """The step must have no tasks, and no other step or pending move may refer to it."""
    services.delete_record(principal, WorkflowStep, id)


def _build_export_response(workflows: list[Workflow], format: str) -> HttpResponse:
    return HttpResponse(serialization.export_document(workflows, format), content_type=f"application/{format}")


@routes.add("GET", "workflows/{id}/export", "export_workflow", response_media_types=DOCUMENT_MEDIA_TYPES)
def export_workflow(principal: Principal, id: UUID, query: ExportQuery) -> HttpResponse:
    return _build_export_response([permissions.get_visible(principal, Workflow, id)], query.format)


@routes.add("GET", "workspaces/{id}/workflows/export", "export_workflows", response_media_types=DOCUMENT_MEDIA_TYPES)
def export_workflows(principal: Principal, id: UUID, query: BulkExportQuery) -> HttpResponse:
    """Exports all of the workspace's workflows, or only those in `ids`."""
    queryset = _get_workspace_workflows(principal, id).select_related("agent_profile", "subtask_workflow")
    workflows = list(queryset.filter(id__in=query.ids) if query.ids else queryset)
    if unknown_ids := set(query.ids) - {workflow.id for workflow in workflows}:
        raise permissions.build_not_found_error(Workflow, min(unknown_ids))
    return _build_export_response(workflows, query.format)


@routes.add(
    "POST",
    "workspaces/{id}/workflows/import",
    "import_workflows",
    request_media_types=DOCUMENT_MEDIA_TYPES,
    max_body_bytes=serialization.MAX_BYTES,
)
def import_workflows(principal: Principal, id: UUID, query: ImportQuery, content: bytes) -> serialization.ImportReport:
    """The body is a workflow file. A workflow whose name exists is skipped, or replaced if `update` is true."""
    return services.import_workflows(principal, id, content, dry_run=query.dry_run, update=query.update)
