import pytest

from kandev.core.errors import ApplicationError, Conflict
from tests.factories import DONE, WORK, ProfileFactory, TaskFactory, create_workflow
from tests.support.fake_runner import claim_next_turn, reload_task
from workflows.models import Workflow


def test_a_workflow_built_with_the_tools_runs_a_task(workspace, config):
    workflow = config.call_tool("create_workflow", workspace_id=workspace.id, name="Mine", prompt="Be brief.")
    assert [finding["code"] for finding in workflow["findings"]] == ["no-steps"]
    done = config.call_tool("create_workflow_step", workflow_id=workflow["id"], name="Done", **DONE)
    work = config.call_tool("create_workflow_step", workflow_id=workflow["id"], name="Work", **WORK)
    ordered = config.call_tool("reorder_workflow_steps", workflow_id=workflow["id"], step_ids=[work["id"], done["id"]])
    assert [step["name"] for step in ordered["steps"]] == ["Work", "Done"] and ordered["findings"] == []
    task = TaskFactory(workflow=Workflow.objects.get(id=workflow["id"]))
    assert "Be brief." in claim_next_turn(task).finish().prompt and reload_task(task).state == "COMPLETED"


def test_an_update_keeps_omitted_fields_and_null_clears_a_field(workspace, config):
    workflow = create_workflow({**WORK, "agent_profile": ProfileFactory()}, workspace=workspace, name="Kept")
    step = config.call_tool("update_workflow_step", step_id=workflow.steps.get().id, wip_limit=2, agent_profile_id=None)
    assert (step["name"], step["events"], step["wip_limit"]) == ("s0", WORK["events"], 2)
    assert workflow.steps.get().agent_profile is None
    assert config.call_tool("update_workflow", workflow_id=workflow.id, description="New.")["name"] == "Kept"


def test_a_session_target_round_trips_in_the_rest_format(workspace, config):
    first, second = create_workflow({}, {}, workspace=workspace).steps.all()
    target = {"kind": "step", "step_id": str(first.id)}
    assert (
        config.call_tool("update_workflow_step", step_id=second.id, session_target=target)["session_target"] == target
    )


def test_an_unknown_action_type_is_named_in_the_error(workspace, config):
    workflow = create_workflow(workspace=workspace)
    with pytest.raises(ApplicationError, match="launch_rocket"):
        config.call_tool(
            "create_workflow_step", workflow_id=workflow.id, name="A", events={"on_enter": [{"type": "launch_rocket"}]}
        )


def test_an_exported_workflow_is_skipped_updated_or_recreated_on_import(workspace, config):
    workflow = create_workflow(WORK, DONE, workspace=workspace, name="Mine")
    document = config.call_tool("export_workflow", workflow_id=workflow.id)["document"]
    arguments = {"workspace_id": workspace.id, "document": document}
    assert config.call_tool("import_workflow", **arguments)["skipped"] == ["Mine"]
    assert config.call_tool("import_workflow", **arguments, update=True)["updated"] == ["Mine"]
    config.call_tool("delete_workflow", workflow_id=workflow.id)
    assert config.call_tool("import_workflow", **arguments, dry_run=True)["created"] == ["Mine"]
    assert not workspace.workflows.exists()
    config.call_tool("import_workflow", **arguments)
    assert config.call_tool("export_workflow", workflow_id=workspace.workflows.get().id)["document"] == document


def test_deleting_a_step_or_workflow_with_tasks_raises_conflict(workspace, config):
    workflow = TaskFactory(workflow=create_workflow({}, {}, workspace=workspace)).workflow
    occupied_step, empty_step = workflow.steps.all()
    with pytest.raises(Conflict):
        config.call_tool("delete_workflow_step", step_id=occupied_step.id)
    with pytest.raises(Conflict):
        config.call_tool("delete_workflow", workflow_id=workflow.id)
    config.call_tool("delete_workflow_step", step_id=empty_step.id)
    assert list(workflow.steps.all()) == [occupied_step]
