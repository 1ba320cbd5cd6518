"""References that an imported file makes by name to a profile or a workflow which does not exist yet.

The name stays in the row's `extra`, under the name of the foreign key, until a matching row is saved.
"""

from collections.abc import Sequence

from django.db import models

from workflows import history
from workflows.models import AgentProfile, Workflow, WorkflowStep
from workflows.profile_matching import find_profile
from workflows.queries import lock_workspace

_FIELD_NAMES = ("agent_profile", "subtask_workflow")


def drop_replaced_references(row: Workflow | WorkflowStep) -> None:
    """A reference that has been set explicitly no longer awaits the row that the file named."""
    for name in _FIELD_NAMES:
        if getattr(row, f"{name}_id", None):
            row.extra.pop(name, None)


def bind_references(target: models.Model) -> list[Workflow]:
    """Point the pending references that name `target` at it, and return their workflows. Needs a transaction."""
    rows: Sequence[Workflow | WorkflowStep] = []
    if isinstance(target, AgentProfile):
        rows = _find_rows_awaiting_profile(target)
    elif isinstance(target, Workflow):
        rows = _find_rows_awaiting_workflow(target)
    field_name = "agent_profile" if isinstance(target, AgentProfile) else "subtask_workflow"
    rows_by_workflow: dict[Workflow, list[Workflow | WorkflowStep]] = {}
    for row in rows:
        rows_by_workflow.setdefault(row.workflow if isinstance(row, WorkflowStep) else row, []).append(row)
    for workflow, workflow_rows in rows_by_workflow.items():
        note = f'The {target._meta.verbose_name} "{target}", which an imported file names, now exists.'
        with history.track_changes(workflow, history.SYSTEM_AUTHOR, note):
            for row in workflow_rows:
                setattr(row, field_name, target)
                del row.extra[field_name]
                row.save(update_fields=[field_name, "extra", "updated_at"])
    return list(rows_by_workflow)


def _find_rows_awaiting_workflow(target: Workflow) -> list[Workflow]:
    workflows = Workflow.objects.filter(workspace=target.workspace_id, subtask_workflow=None).exclude(id=target.id)
    pending_workflows = workflows.filter(extra__has_key="subtask_workflow")
    return [workflow for workflow in pending_workflows if workflow.extra["subtask_workflow"] == target.name]


def _find_rows_awaiting_profile(profile: AgentProfile) -> list[Workflow | WorkflowStep]:
    workflows = Workflow.objects.filter(agent_profile=None, extra__has_key="agent_profile")
    steps = WorkflowStep.objects.filter(agent_profile=None, extra__has_key="agent_profile")
    workspace_ids = {
        *workflows.values_list("workspace", flat=True),
        *steps.values_list("workflow__workspace", flat=True),
    }
    for workspace_id in sorted(workspace_ids):
        lock_workspace(workspace_id)
    rows: list[Workflow | WorkflowStep] = [*workflows, *steps]
    return [row for row in rows if find_profile(row.extra["agent_profile"], [profile])]
