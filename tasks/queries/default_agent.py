"""Whether a task that names no agent gets one. `workflows.engine.policies.select_session` has the rule for a turn."""

from tasks.models import Task
from workflows.models import Workflow
from workflows.queries import get_workflow_definition


def has_default_agent(owner: Workflow | Task) -> bool:
    """For a new task in the workflow `owner`, or a new subtask of the task `owner`."""
    if owner.workspace.default_agent_profile_id:
        return True
    if isinstance(owner, Task):
        session = owner.primary_session
        if owner.agent_profile_id or (session and session.agent_profile_id):
            return True
        owner = owner.workflow.subtask_workflow or owner.workflow
    definition = get_workflow_definition(owner.id)
    if definition.agent_profile_id or not definition.steps:
        return True
    # A later step without a profile continues with the agent of the first.
    steps = definition.steps[definition.step_indexes[definition.start_step.id] :]
    return bool(next((step for step in steps if step.starts_agent), steps[0]).agent_profile_id)
