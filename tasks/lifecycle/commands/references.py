"""Resolving the ids in a request to rows of its workspace."""

from uuid import UUID

from kandev.core.errors import Forbidden, ValidationFailed
from tasks.lifecycle.rules import subtrees
from tasks.lifecycle.store.loaders import find_definition
from tasks.lifecycle.store.sandboxes import is_profile_sandboxed
from tasks.lifecycle.store.sessions import find_session
from tasks.models import State, Task
from tasks.schemas.requests import NewTask
from tasks.unit_of_work import get_unit_of_work
from workflows.engine.definitions import StepDefinition, WorkflowDefinition
from workflows.models import AgentProfile, Workflow, WorkflowStep


def resolve_workspace_id(request: NewTask) -> UUID | None:
    """The workspace that a new task names or implies, for the caller to authorize."""
    if request.workspace_id:
        return request.workspace_id
    if request.parent_id:
        return Task.objects.filter(id=request.parent_id).values_list("workspace", flat=True).first()
    workspace_ids = Workflow.objects.values_list("workspace", flat=True)
    if request.workflow_id:
        return workspace_ids.filter(id=request.workflow_id).first()
    return workspace_ids.filter(steps=request.workflow_step_id).first() if request.workflow_step_id else None


def resolve_step(
    workspace_id: UUID, workflow_id: UUID | None, step_id: UUID | None
) -> tuple[WorkflowDefinition, StepDefinition]:
    """`step_id` defaults to the workflow's start step, and `workflow_id` to the step's or the workspace's first."""
    if step_id and not workflow_id:
        steps = WorkflowStep.objects.filter(id=step_id, workflow__workspace=workspace_id)
        if not (workflow_id := steps.values_list("workflow", flat=True).first()):
            message = "workflow_step_id: there is no such step in this workspace."
            raise ValidationFailed(message, "workflow_step_id")
    workflow_id = workflow_id or Workflow.objects.filter(workspace=workspace_id).values_list("id", flat=True).first()
    definition = find_definition(workflow_id) if workflow_id else None
    if not definition or definition.workspace_id != workspace_id:
        raise ValidationFailed("workflow_id: there is no such workflow in this workspace.", "workflow_id")
    if not definition.steps:
        raise ValidationFailed(f'workflow_id: "{definition.name}" has no steps yet. Add one first.', "workflow_id")
    if step_id and step_id not in definition.step_indexes:
        raise ValidationFailed(f'workflow_step_id: "{definition.name}" has no such step.', "workflow_step_id")
    return definition, definition.get_step(step_id) if step_id else definition.start_step


def validate_new_parent(parent: Task) -> None:
    subtrees.require_no_unfinished_action(parent)
    if parent.archived_at:
        raise ValidationFailed("parent_id: that task is archived. Unarchive it first.", "parent_id")
    if parent.state == State.CANCELLED:
        raise ValidationFailed("parent_id: that task is cancelled. Start it again first.", "parent_id")


def set_agent_profile(task: Task, profile_id: UUID | None) -> None:
    if profile_id and not AgentProfile.objects.filter(id=profile_id).exists():
        raise ValidationFailed("agent_profile_id: there is no such agent profile.", "agent_profile_id")
    session = find_session(get_unit_of_work().actor.session_id) if profile_id else None
    if (
        session
        and not session.is_attached
        and is_profile_sandboxed(session.agent_profile_id)
        and not is_profile_sandboxed(profile_id)
    ):
        raise Forbidden("agent_profile_id: that profile has no sandbox, so only a person can give it a task.")
    task.agent_profile_id = profile_id
