"""Routes for workspaces, repositories, profiles, workflows, steps, import and export, and tokens."""

import uuid

import pytest
import yaml

from tests.api.client import Api
from tests.factories import TaskFactory, create_checkout, create_workflow
from workflows.models import AgentProfile, ApiToken


def test_a_new_workspace_is_visible_only_to_its_creator(api):
    other = Api.for_member(is_staff=True)
    created = other("POST", "/workspaces", {"name": "Mine"})
    assert other("GET", "/workspaces") == {"workspaces": [created], "total": 1}
    api.assert_error(404, "GET", f"/workspaces/{created['id']}")


def test_only_staff_read_a_repositorys_path_and_commands(api, workspace, tmp_path):
    body = {"name": "R", "local_path": str(create_checkout(tmp_path / "r")), "checks": {"tests": "make test"}}
    created = api("POST", f"/workspaces/{workspace.id}/repositories", body)
    assert body.items() <= created.items()
    hidden = {"local_path": None, "setup_script": None, "checks": None, "sandbox": None, "check_names": ["tests"]}
    hidden |= {"remote_url": None, "push_remote": None, "dev_script": None}
    assert Api.for_member(workspace)("GET", f"/repositories/{created['id']}") == {**created, **hidden}
    assert (
        "local_path"
        in api.assert_error(400, "PATCH", f"/repositories/{created['id']}", {"local_path": "here"})["fields"]
    )


def test_profile_env_vars_are_stored_but_never_returned(api):
    created = api("POST", "/agent-profiles", {"name": "P", "agent_id": "claude", "env_vars": {"KEY": "hunter2"}})
    renamed = api("PATCH", f"/agent-profiles/{created['id']}", {"name": "Q"})
    error = api.assert_error(400, "PATCH", f"/agent-profiles/{created['id']}", {"env_vars": {"KEY": "hunter2\x00"}})
    assert renamed["env_var_names"] == ["KEY"]
    assert "hunter2" not in str([created, renamed, error])
    assert AgentProfile.objects.get(name="Q").env_vars == {"KEY": "hunter2"}


def test_put_on_a_step_keeps_omitted_fields(api, workflow):
    target = {"kind": "step", "step_id": str(workflow.steps.first().id)}
    body = {"workflow_id": str(workflow.id), "name": "S", "prompt": "Go.", "wip_limit": 2, "session_target": target}
    created = api("POST", "/workflow/steps", body)
    assert {**body, "position": 3}.items() <= created.items()
    updated = api("PUT", f"/workflow/steps/{created['id']}", {"name": "T"})
    assert updated == {**created, "name": "T", "updated_at": updated["updated_at"]}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("name", ""),
        ("events", {"on_enter": [{"type": "make_tea"}]}),
        ("events", {"on_turn_complete": [{"type": "move_to_step", "config": {"step_id": uuid.UUID(int=1)}}]}),
        ("pull_from_step_id", uuid.UUID(int=1)),
        ("agent_profile_id", uuid.UUID(int=1)),
        ("wip_limit", -1),
        ("position", 2**40),
    ],
)
def test_an_invalid_step_field_returns_400_with_the_field_name(api, workflow, field, value):
    error = api.assert_error(400, "POST", "/workflow/steps", {"workflow_id": workflow.id, "name": "S", field: value})
    assert list(error["fields"]) == [field]


def test_a_workflow_that_never_completes_is_accepted_and_reported_by_lint(api, workflow):
    events = {"on_turn_complete": [{"type": "move_to_next"}]}
    api("POST", "/workflow/steps", {"workflow_id": workflow.id, "name": "Last", "events": events})
    assert "never-completes" in [
        finding["code"] for finding in api("GET", f"/workflows/{workflow.id}/lint")["findings"]
    ]


def test_steps_are_reordered(api, workflow):
    ids = [step.id for step in workflow.steps.all()][::-1]
    steps = api("PUT", f"/workflows/{workflow.id}/workflow/steps/reorder", {"step_ids": ids})["steps"]
    assert [step["name"] for step in steps] == ["s2", "s1", "s0"]


def test_deleting_a_step_workflow_or_workspace_with_tasks_returns_409(api, workflow):
    task = TaskFactory(workflow=workflow)
    for path in (
        f"workflow/steps/{task.workflow_step_id}",
        f"workflows/{workflow.id}",
        f"workspaces/{task.workspace_id}",
    ):
        api.assert_error(409, "DELETE", f"/{path}")


def test_an_exported_workflow_is_imported_into_another_workspace_and_updated(api, workflow):
    document = api.send_request("GET", f"/workflows/{workflow.id}/export").content
    workflows_path = f"/workspaces/{api('POST', '/workspaces', {'name': 'Other'})['id']}/workflows"
    assert api("POST", f"{workflows_path}/import?dry_run=1", document)["created"] == [workflow.name]
    assert api("GET", workflows_path)["total"] == 0
    assert api("POST", f"{workflows_path}/import", document)["created"] == [workflow.name]
    assert api.send_request("GET", f"{workflows_path}/export").content == document
    assert api("POST", f"{workflows_path}/import", document)["skipped"] == [workflow.name]
    assert api("POST", f"{workflows_path}/import?update=1", document.replace(b"s1", b"Renamed"))["updated"] == [
        workflow.name
    ]


def test_export_takes_ids_and_a_format(api, workspace, workflow):
    create_workflow({}, workspace=workspace)
    path = f"/workspaces/{workspace.id}/workflows/export"
    exported = api("GET", f"{path}?ids={workflow.id}&format=json")
    assert exported == yaml.safe_load(api.send_request("GET", f"/workflows/{workflow.id}/export").content)
    api.assert_error(404, "GET", f"{path}?ids={workflow.id},{create_workflow({}).id}")


def test_only_an_import_by_staff_creates_a_profile(api, workspace):
    def import_and_count_profiles(client, name):
        profile = {"agent_name": "Claude", "model": "rare"}
        entry = {"name": name, "agent_profile": profile, "steps": [{"name": "S", "position": 0}]}
        document = {"version": 1, "type": "kandev_workflow", "workflows": [entry]}
        client("POST", f"/workspaces/{workspace.id}/workflows/import", document)
        return AgentProfile.objects.filter(model="rare").count()

    admin = Api.for_member(workspace, role="admin")
    assert (import_and_count_profiles(admin, "A"), import_and_count_profiles(api, "B")) == (0, 1)


def test_a_token_secret_is_returned_once_and_rejected_after_revocation(api):
    created = api("POST", "/tokens", {"name": "ci"})
    client = Api(created.pop("token"))
    assert client("GET", "/tokens")["tokens"][1] == created
    assert client.token not in str(list(ApiToken.objects.values()))
    api("DELETE", f"/tokens/{created['id']}")
    client.assert_error(401, "GET", "/tokens")


def test_position_inserts_or_moves_a_step_at_that_index(api, workspace):
    workflow = create_workflow({}, {}, {}, workspace=workspace)

    def list_step_names():
        return [step.name for step in workflow.steps.all()]

    step_id = api("POST", "/workflow/steps", {"workflow_id": workflow.id, "name": "new", "position": 0})["id"]
    assert list_step_names() == ["new", "s0", "s1", "s2"]
    api("PATCH", f"/workflow/steps/{step_id}", {"position": 2})
    assert list_step_names() == ["s0", "s1", "new", "s2"]
    api("PATCH", f"/workflow/steps/{step_id}", {"position": 1})
    assert list_step_names() == ["s0", "new", "s1", "s2"]


def test_a_workflow_in_another_workspace_returns_the_same_error_as_an_unknown_id(api, workflow):
    ids = (create_workflow({}).id, uuid.uuid4())
    foreign, unknown = (
        api.assert_error(400, "PATCH", f"/workflows/{workflow.id}", {"subtask_workflow_id": workflow_id})
        for workflow_id in ids
    )
    assert foreign == unknown


def test_a_check_name_with_an_equals_sign_is_rejected(workspace, tmp_path):
    body = {"name": "r", "local_path": str(create_checkout(tmp_path / "r")), "checks": {"a=b": "true"}}
    api = Api.for_member(workspace, is_staff=True)
    assert "checks" in api.assert_error(400, "POST", f"/workspaces/{workspace.id}/repositories", body)["fields"]
