"""Input that cannot work is refused or linted when it is saved, and every interface has the same limits."""

import uuid

import pytest
from django.core.exceptions import ValidationError

from kandev.core.types import MAX_INTEGER
from tasks import lifecycle
from tests.api.client import Api
from tests.board.html_page import HtmlPage
from tests.factories import (
    AUTO_START,
    DONE,
    RepositoryFactory,
    TaskFactory,
    build_user_actor,
    create_checkout,
    create_workflow,
    run_git,
)
from tests.support.fake_runner import claim_next_turn, reload_task
from tests.workflows.document_builders import build_step, build_workflow_file
from tests.workflows.test_admin import ADMIN_URL
from workflows.admin.fields import ChecksField
from workflows.lint import lint_workflow
from workflows.models import Repository
from workflows.serialization import import_document
from workflows.services import records


@pytest.fixture
def api(workspace):
    return Api.for_member(workspace, is_staff=True)


@pytest.fixture
def repository_values(tmp_path):
    path = str(create_checkout(tmp_path / "r"))
    return {"name": "r", "local_path": path, "remote": "origin", "merge_strategy": "merge", "timeout_seconds": 9}


@pytest.mark.parametrize("command", ["pytest --maxfail=1", "make test ARGS=-x", "CI=1 pytest", "a=b\nruff --select=E"])
def test_check_without_a_name_is_refused(command):
    with pytest.raises(ValidationError, match="Put a name first"):
        ChecksField().clean(command)


def test_any_stored_check_can_be_edited():
    checks = {"tests": "pytest --maxfail=1", "unit tests": "make test", "LINT": "ruff check", "a": "b\nCI=1 make"}
    assert ChecksField().clean(ChecksField().prepare_value(checks)) == checks


def test_default_branch_must_exist_when_it_is_saved(api, admin_client, workspace, repository_values):
    path, values = f"/workspaces/{workspace.id}/repositories", {**repository_values, "default_branch": "trunk"}
    assert 'no commit on the branch "trunk"' in api.assert_error(400, "POST", path, values)["fields"]["default_branch"]
    response = admin_client.post(f"{ADMIN_URL}/repository/add/", {**values, "workspace": workspace.id})
    assert 'no commit on the branch "trunk"' in HtmlPage(response).text
    run_git(values["local_path"], "update-ref", "refs/remotes/origin/trunk", "main")
    repository_id = api("POST", path, values)["id"]
    api.assert_error(400, "PATCH", f"/repositories/{repository_id}", {"default_branch": "other"})
    admin_client.post(f"{ADMIN_URL}/repository/{repository_id}/change/", {**values, "default_branch": "other"})
    assert Repository.objects.get().default_branch == "trunk"


def test_admin_warns_when_a_required_check_is_renamed(admin_client, workspace, repository_values):
    repository = RepositoryFactory(workspace=workspace, checks={"tests": "true"}, **repository_values)
    create_workflow({"required_checks": ["tests"]}, workspace=workspace, name="Mine")
    url, form = f"{ADMIN_URL}/repository/{repository.id}/change/", {**repository_values, "checks": "test=true"}
    assert '"Mine" requires the check "tests"' in HtmlPage(admin_client.post(url, form, follow=True)).text


def test_rest_warns_when_a_required_check_is_removed(api, workspace, repository_values):
    repository = RepositoryFactory(workspace=workspace, checks={"tests": "true", "lint": "true"}, **repository_values)
    create_workflow({"required_checks": ["tests"]}, workspace=workspace, name="Mine")
    assert "warnings" not in api("PATCH", f"/repositories/{repository.id}", {"checks": {"tests": "true"}})
    [warning] = api("PATCH", f"/repositories/{repository.id}", {"checks": {}})["warnings"]
    assert '"Mine" requires the check "tests"' in warning


def test_admin_and_rest_have_the_same_limits(api, admin_client, workspace, repository_values):
    repository, profile = RepositoryFactory(workspace=workspace, **repository_values), workspace.default_agent_profile
    for row, path, other_values, name, value in [
        (workspace, "workspaces", {}, "token_budget", 10**15 + 1),
        (workspace, "workspaces", {}, "cost_budget", 10**9 + 1),
        (repository, "repositories", repository_values, "timeout_seconds", 10**6 + 1),
        (profile, "agent-profiles", {}, "command", ["a"] * 201),
        (profile, "agent-profiles", {"agent_id": "claude"}, "command", [" "]),
    ]:
        values = {"name": "Changed", **other_values, name: value}
        assert list(api.assert_error(400, "PATCH", f"/{path}/{row.id}", values)["fields"]) == [name]
        form = values | ({name: " ".join(map(repr, value))} if isinstance(value, list) else {})
        response = admin_client.post(f"{ADMIN_URL}/{row._meta.model_name}/{row.id}/change/", form)
        assert name.replace("_", " ") in str(response.context["adminform"].form.errors).lower()


def test_step_can_be_added_after_the_highest_position(api, workspace):
    workflow = create_workflow({}, {"position": MAX_INTEGER}, workspace=workspace)
    step = api("POST", "/workflow/steps", {"workflow_id": workflow.id, "name": "s2", "wip_limit": 2_000_000})
    assert (step["position"], step["wip_limit"]) == (2, 2_000_000)


def test_lint_compares_a_workflow_with_its_workspace(workspace):
    RepositoryFactory(workspace=workspace, checks={"tests": "true"})
    RepositoryFactory(checks={"lint": "true"})
    events = {"on_enter": [{"type": "queue_run", "config": {"task_id": str(uuid.uuid4())}}]}
    step = {"required_checks": ["*", "tests", "lint"], "events": events}
    workflow = create_workflow(step, DONE, workspace=workspace, name="Kanban")
    create_workflow(DONE, workspace=workspace, name="Kanban")
    findings = lint_workflow(workflow)
    assert [finding.code for finding in findings] == ["undefined-check", "duplicate-name", "missing-task"]
    report = import_document(workspace, build_workflow_file(build_step("Done", required_checks=["lint"])))
    assert findings[0].message in report.warnings[0] and '"lint"' in findings[0].message


@pytest.mark.usefixtures("run_commit_hooks")
def test_task_on_a_step_that_became_completing_is_told_a_remedy_that_works(api, workspace):
    workflow = create_workflow({}, {"events": AUTO_START, "is_start_step": True}, workspace=workspace)
    first_step, last_step = workflow.steps.all()
    claim_next_turn(task := TaskFactory(workflow=workflow)).end()
    records.save_record(last_step, DONE)
    assert "move it to another step and back" in api("GET", f"/tasks/{task.id}")["waiting_on"]["detail"]
    for step in (first_step, last_step):
        lifecycle.move_task(task.id, build_user_actor(), step_id=step.id)
    assert reload_task(task).state == "COMPLETED"


def test_workflow_name_must_be_unused_in_its_workspace_unless_it_is_unchanged(api, workspace):
    first, _, other = (create_workflow(DONE, workspace=workspace, name=name) for name in ("Fix", "Fix", "Other"))
    create_workflow(DONE, name="Elsewhere")
    api.assert_error(400, "POST", f"/workspaces/{workspace.id}/workflows", {"name": "Fix"})
    api.assert_error(400, "PATCH", f"/workflows/{other.id}", {"name": "Fix"})
    assert api("PATCH", f"/workflows/{first.id}", {"name": "Fix", "description": "New"})["description"] == "New"
    assert api("PATCH", f"/workflows/{other.id}", {"name": "Elsewhere"})["name"] == "Elsewhere"
