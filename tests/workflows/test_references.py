"""A row that is in use cannot be deleted through any interface, and a name in a file is bound when its row is added."""

import pytest

from kandev.core.errors import Conflict
from tasks import lifecycle
from tests.api.client import Api
from tests.board.html_page import HtmlPage
from tests.factories import (
    AUTO_START,
    DONE,
    ProfileFactory,
    RepositoryFactory,
    TaskFactory,
    WorkflowFactory,
    build_user_actor,
    create_workflow,
)
from tests.support.fake_runner import claim_next_turn
from tests.workflows.document_builders import build_agent_fields, build_move, build_step, build_workflow_file
from workflows.lint import lint_workflow
from workflows.models import AgentProfile, SavedPrompt, Workflow
from workflows.serialization import import_document
from workflows.services import records

pytestmark = pytest.mark.usefixtures("run_commit_hooks")
REST_PATHS = {
    "agentprofile": "agent-profiles",
    "repository": "repositories",
    "workflow": "workflows",
    "workflowstep": "workflow/steps",
    "workspace": "workspaces",
}


def create_pending_approval(workspace):
    """Return the step that a task's move awaits approval for."""
    events = {**AUTO_START, "on_turn_complete": [build_move(approval=True)]}
    workflow = create_workflow({"events": events}, {}, DONE, workspace=workspace, name="Mine")
    claim_next_turn(TaskFactory(workflow=workflow, title="Waiting")).end()
    return workflow.steps.get(name="s1")


def create_referenced_rows(workspace):
    """Return each row with the text that names its user."""
    step_profile, workflow_profile, task_profile, session_profile = ProfileFactory.create_batch(4)
    subtask_workflow, repository = create_workflow({}, workspace=workspace), RepositoryFactory(workspace=workspace)
    workflow = create_workflow(
        {"events": AUTO_START, "agent_profile": session_profile},
        {"agent_profile": step_profile, "prompt": "@style"},
        {},
        name="User",
        workspace=workspace,
        agent_profile=workflow_profile,
        subtask_workflow=subtask_workflow,
    )
    first_step, second_step, third_step = workflow.steps.all()
    move = {"type": "move_to_step", "config": {"step_id": str(third_step.id)}}
    records.save_record(second_step, {"events": {"on_agent_error": [move]}})
    claim_next_turn(TaskFactory(workflow=workflow, title="Begun", agent_profile_id=task_profile.id)).end()
    records.save_record(first_step, {"agent_profile_id": None})
    TaskFactory(workflow=workflow, repositories=[{"repository_id": repository.id}], start_agent=False)
    return [
        (workspace.default_agent_profile, f'the workspace "{workspace}", as its default'),
        (workflow_profile, 'the workflow "User"'),
        (step_profile, 'the step "s1" of "User"'),
        (task_profile, 'such as "Begun"'),
        (session_profile, 'such as "Begun"'),
        (subtask_workflow, '"User", for its subtasks'),
        (SavedPrompt.objects.create(workspace=workspace, name="style", content="x"), 'the step "s1" of "User"'),
        (third_step, 'the step "s1", in events'),
        (first_step, "2 tasks"),
        (workflow, "2 tasks"),
        (repository, "1 task"),
        (workspace, "tasks, archived ones included"),
    ]


def test_delete_of_a_referenced_row_is_refused_with_its_users(workspace, admin_client):
    api = Api.for_member(workspace, is_staff=True)
    rows = [(create_pending_approval(workspace), 'the pending move of "Waiting"')]
    for row, expected_user in rows + create_referenced_rows(workspace):
        model_name = row._meta.model_name
        if path := REST_PATHS.get(model_name):
            assert expected_user in api.assert_error(409, "DELETE", f"/{path}/{row.id}")["error"]
        if model_name != "workflowstep":
            response = admin_client.post(f"/admin/workflows/{model_name}/{row.id}/delete/", {"post": "yes"})
            assert expected_user in HtmlPage(response).text
            assert "that are in use cannot be deleted" in HtmlPage(response).text
        row.refresh_from_db()


def test_bulk_delete_removes_nothing_unless_every_user_is_deleted_too(workspace, admin_client):
    target, unused = WorkflowFactory.create_batch(2, workspace=workspace)
    source = WorkflowFactory(workspace=workspace, subtask_workflow=target)

    def delete_selected(*workflows):
        form = {"action": "delete_selected", "post": "yes", "_selected_action": [row.id for row in workflows]}
        return admin_client.post("/admin/workflows/workflow/", form)

    assert "for its subtasks" in delete_selected(target, unused).text
    assert Workflow.objects.count() == 3
    delete_selected(target, source)
    assert Workflow.objects.get() == unused


def test_users_in_another_workspace_are_counted_but_not_named(workspace):
    profile = create_workflow({}, name="Secret", workspace__name="Secret").workspace.default_agent_profile
    error = Api.for_member(workspace, is_staff=True).assert_error(409, "DELETE", f"/agent-profiles/{profile.id}")
    assert "1 workspace that you cannot access" in error["error"] and "Secret" not in error["error"]


def test_profile_can_be_deleted_once_its_tasks_are_archived(workspace):
    profile = ProfileFactory()
    task = TaskFactory(workflow=create_workflow({}, workspace=workspace), agent_profile_id=profile.id)
    lifecycle.archive_task(task.id, build_user_actor())
    records.delete_records([profile])
    assert AgentProfile.objects.get() == workspace.default_agent_profile


def test_import_cannot_omit_the_target_of_a_pending_approval(workspace):
    create_pending_approval(workspace)
    with pytest.raises(Conflict, match='pending move of "Waiting"'):
        import_document(workspace, build_workflow_file(build_step("s0"), build_step("s2")), update=True)


def test_saved_prompt_that_another_one_includes_cannot_be_renamed(workspace):
    inner = SavedPrompt.objects.create(workspace=workspace, name="inner", content="@inner")
    records.save_record(inner, {"name": "style"})
    SavedPrompt.objects.create(workspace=workspace, name="outer", content="Follow @style.")
    with pytest.raises(Conflict, match="the saved prompt @outer"):
        records.save_record(inner, {"name": "other"})


def test_task_that_an_action_names_cannot_be_deleted():
    task = TaskFactory()
    events = {"on_enter": [{"type": "queue_run", "config": {"task_id": str(task.id)}}]}
    create_workflow({"events": events}, workspace=task.workspace, name="Waker")
    with pytest.raises(Conflict, match='queue_run in the step "s0" of "Waker"'):
        lifecycle.delete_task(task.id, build_user_actor())


@pytest.mark.parametrize("is_renamed", [False, True])
def test_profile_named_by_an_import_runs_once_it_exists(workspace, is_renamed):
    step = build_step("Plan", agent_profile={"agent_name": "Planner"}, **build_agent_fields())
    import_document(workspace, build_workflow_file(step, build_step("Done")))
    workflow, api = Workflow.objects.get(), Api.for_member(workspace, is_staff=True)
    profile = api("POST", "/agent-profiles", {"name": "Other" if is_renamed else "Planner", "command": ["agent"]})
    if is_renamed:
        assert [finding.code for finding in lint_workflow(workflow)] == ["missing-profile"]
        api("PATCH", f"/agent-profiles/{profile['id']}", {"name": "Planner"})
    task = TaskFactory(workflow=workflow)
    claim_next_turn(task)
    assert task.sessions.get().agent_profile.name == "Planner"
    assert lint_workflow(workflow) == []


def test_explicit_choice_replaces_the_profile_named_by_an_import(workspace):
    import_document(workspace, build_workflow_file(agent_profile={"agent_name": "Planner"}))
    workflow, api = Workflow.objects.get(), Api.for_member(workspace, is_staff=True)
    for profile_id in (workspace.default_agent_profile_id, None):
        api("PATCH", f"/workflows/{workflow.id}", {"agent_profile_id": profile_id})
    api("POST", "/agent-profiles", {"name": "Planner", "command": ["agent"]})
    assert Workflow.objects.get().agent_profile is None


def test_subtask_workflow_named_by_an_import_is_bound_by_a_later_import_that_reports_it(workspace):
    import_document(workspace, build_workflow_file(subtask_workflow="Later"))
    assert [finding.code for finding in lint_workflow(Workflow.objects.get())] == ["missing-workflow"]
    report = import_document(workspace, build_workflow_file(name="Later"))
    assert Workflow.objects.get(name="Mine").subtask_workflow.name == "Later"
    assert 'Workflow "Mine": Its reference to "Later"' in report.changes[-1]
