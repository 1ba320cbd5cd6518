"""Tools that edit workflows. Results include the lint findings, as in the editor and REST."""

from dataclasses import asdict
from typing import Annotated
from uuid import UUID

from pydantic import Field

from mcp_gateway import serializers
from mcp_gateway.argument_types import Offset
from mcp_gateway.authentication import McpPrincipal
from mcp_gateway.registry import Effect, Mode, Result, register_tool
from workflows import permissions, serialization, services
from workflows.lint import lint_workflow
from workflows.models import Workflow, WorkflowStep
from workflows.schemas import responses
from workflows.schemas.requests import NewStep, NewWorkflow, StepOrder, StepPatch, WorkflowPatch, get_provided_fields

_EDITOR_MODES = (Mode.CONFIG, Mode.EXTERNAL)
MAX_FINDINGS = 50


def _serialize_findings(workflow: Workflow) -> Result:
    return {
        "findings": [serializers.compact_fields(vars(finding)) for finding in lint_workflow(workflow)[:MAX_FINDINGS]]
    }


def _serialize_workflow(workflow: Workflow) -> Result:
    return serializers.compact_fields(responses.serialize_workflow(vars(workflow))) | _serialize_findings(workflow)


def _serialize_step(step: WorkflowStep) -> Result:
    return serializers.compact_fields(responses.serialize_step(vars(step))) | _serialize_findings(step.workflow)


@register_tool("create_workflow_kandev", *_EDITOR_MODES, effect=Effect.ADDS)
def create_workflow(principal: McpPrincipal, fields: NewWorkflow) -> Result:
    """Create an empty workflow, then add its steps. Its prompt goes before every step's prompt. import_workflow_kandev
    creates a whole workflow in one call."""
    return _serialize_workflow(services.create_record(principal, Workflow, get_provided_fields(fields)))


@register_tool("update_workflow_kandev", *_EDITOR_MODES, effect=Effect.OVERWRITES)
def update_workflow(principal: McpPrincipal, fields: WorkflowPatch, *, workflow_id: UUID) -> Result:
    """Change a workflow's settings. Omitted fields are unchanged."""
    return _serialize_workflow(services.update_record(principal, Workflow, workflow_id, get_provided_fields(fields)))


@register_tool("delete_workflow_kandev", *_EDITOR_MODES, effect=Effect.OVERWRITES)
def delete_workflow(principal: McpPrincipal, *, workflow_id: UUID) -> Result:
    """Delete a workflow and its steps. Fails while it has tasks, or another workflow uses it for subtasks."""
    services.delete_record(principal, Workflow, workflow_id)
    return {"deleted": workflow_id}


@register_tool("export_workflow_kandev", *_EDITOR_MODES, effect=Effect.READS)
def export_workflow(principal: McpPrincipal, *, workflow_id: UUID, offset: Offset = 0) -> Result:
    """Get a workflow as a portable YAML document, with its full prompts."""
    document = serialization.export_document([permissions.get_visible(principal, Workflow, workflow_id)])
    return serializers.serialize_text_chunk("document", document, offset)


@register_tool("import_workflow_kandev", *_EDITOR_MODES, effect=Effect.OVERWRITES)
def import_workflow(
    principal: McpPrincipal,
    *,
    workspace_id: UUID,
    document: Annotated[str, Field(description="YAML or JSON, as export_workflow_kandev gives it.")],
    update: Annotated[bool, Field(description="Overwrite workflows of the same name.")] = False,
    dry_run: Annotated[bool, Field(description="Only report what would happen.")] = False,
) -> Result:
    """Create the workflows of a portable document. One whose name exists is skipped, unless update is true."""
    report = services.import_workflows(principal, workspace_id, document, dry_run=dry_run, update=update)
    lists = {"changes": report.changes, "warnings": report.warnings}
    return asdict(report) | {noun: _truncate_list(items, noun) for noun, items in lists.items()}


def _truncate_list(items: list[str], plural_noun: str) -> list[str]:
    omitted_count = len(items) - MAX_FINDINGS
    return items[:MAX_FINDINGS] + ([f"There are {omitted_count} more {plural_noun}."] if omitted_count > 0 else [])


@register_tool("create_workflow_step_kandev", *_EDITOR_MODES, effect=Effect.ADDS)
def create_workflow_step(principal: McpPrincipal, fields: NewStep) -> Result:
    """Add a step, at the end unless you give a position. events maps a trigger to a list of {type, config}. Triggers:
    on_enter, on_turn_start, on_turn_complete, on_exit, on_children_completed, on_agent_error, on_merged,
    on_merge_failed, on_comment, on_blocker_resolved, on_approval_resolved, on_heartbeat, on_budget_alert.
    Common types: auto_start_agent, move_to_next, move_to_previous, move_to_step (config: step_id),
    queue_run, and in on_enter merge_to_base (config: strategy), which checks the merged result and then moves the base
    branch. With auto_advance_requires_signal, on_turn_complete waits for the agent's completion signal. In
    required_checks, "*" is all of the repository's checks. In a prompt, {{task_prompt}} is the task's description."""
    return _serialize_step(services.create_record(principal, WorkflowStep, get_provided_fields(fields)))


@register_tool("update_workflow_step_kandev", *_EDITOR_MODES, effect=Effect.OVERWRITES)
def update_workflow_step(principal: McpPrincipal, fields: StepPatch, *, step_id: UUID) -> Result:
    """Change a step. Omitted fields are unchanged, but events is replaced whole. create_workflow_step_kandev
    explains the fields."""
    return _serialize_step(services.update_record(principal, WorkflowStep, step_id, get_provided_fields(fields)))


@register_tool("delete_workflow_step_kandev", *_EDITOR_MODES, effect=Effect.OVERWRITES)
def delete_workflow_step(principal: McpPrincipal, *, step_id: UUID) -> Result:
    """Delete a step. Fails while it has tasks, or another step refers to it."""
    workflow = permissions.get_visible(principal, WorkflowStep, step_id).workflow
    services.delete_record(principal, WorkflowStep, step_id)
    return {"deleted": step_id} | _serialize_findings(workflow)


@register_tool("reorder_workflow_steps_kandev", *_EDITOR_MODES, effect=Effect.OVERWRITES)
def reorder_workflow_steps(principal: McpPrincipal, fields: StepOrder, *, workflow_id: UUID) -> Result:
    """Put a workflow's steps in a new order. List every one of them, once."""
    workflow = services.reorder_steps(principal, workflow_id, fields.step_ids)
    return {"steps": list(workflow.steps.values("id", "name", "position"))} | _serialize_findings(workflow)
