import pytest

from kandev.core.errors import ApplicationError
from tests.factories import ProfileFactory, StepFactory, WorkflowFactory, create_workflow
from workflows.models import WorkflowStep
from workflows.queries import get_workflow_definition
from workflows.services import records
from workflows.services.steps import reorder_steps


@pytest.fixture
def steps(db):
    return list(create_workflow({"is_start_step": True}, {}, {}).steps.all())


def build_move_values(step):
    return {"events": {"on_turn_complete": [{"type": "move_to_step", "config": {"step_id": str(step.id)}}]}}


def test_new_step_is_appended_and_replaces_the_start_step(steps):
    get_workflow_definition(steps[0].workflow_id)
    new_step = records.save_record(WorkflowStep(workflow=steps[0].workflow), {"name": "New", "is_start_step": True})
    definition = get_workflow_definition(new_step.workflow_id)
    assert definition.start_step.id == definition.steps[-1].id == new_step.id


def test_reference_to_a_step_of_another_workflow_is_rejected(steps):
    with pytest.raises(ApplicationError, match="not a step of this workflow"):
        records.save_record(steps[0], build_move_values(StepFactory()))


def test_subtask_workflow_of_another_workspace_is_rejected(steps):
    with pytest.raises(ApplicationError, match="same workspace"):
        records.save_record(steps[0].workflow, {"subtask_workflow_id": WorkflowFactory().id})


def test_pull_cycle_is_rejected(steps):
    records.save_record(steps[0], {"pull_from_step_id": steps[1].id})
    with pytest.raises(ApplicationError, match="in a cycle"):
        records.save_record(steps[1], {"pull_from_step_id": steps[0].id})


def test_reorder_requires_every_step_and_invalidates_the_cached_definition(steps):
    workflow, ids = steps[0].workflow, [step.id for step in reversed(steps)]
    with pytest.raises(ApplicationError, match="every step"):
        reorder_steps(workflow, ids[1:])
    get_workflow_definition(workflow.id)
    reorder_steps(workflow, ids)
    assert [step.id for step in get_workflow_definition(workflow.id).steps] == ids


def test_deleting_a_profile_invalidates_the_cached_definition(steps):
    records.save_record(steps[0], {"agent_profile_id": (profile := ProfileFactory()).id})
    assert get_workflow_definition(steps[0].workflow_id).start_step.agent_profile_id == profile.id
    profile.delete()
    assert get_workflow_definition(steps[0].workflow_id).start_step.agent_profile_id is None
