from tests.factories import TaskFactory
from tests.support.fake_runner import claim_next_turn


def create_running_task(workflow, **fields):
    """Create a task on the step "Work", and return it with its running turn."""
    task = TaskFactory(workflow=workflow, workflow_step_id=workflow.steps.get(name="Work").id, **fields)
    return task, claim_next_turn(task)


def get_base_branches(task):
    """The task's `base_branch` by repository name."""
    return dict(task.repository_links.values_list("repository__name", "base_branch"))
