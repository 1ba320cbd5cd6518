"""A task's `repositories` in requests and responses, and the settings of a repository."""

import pytest

from tasks.models import Checkout, EventKind
from tasks.worktree_spec import get_worktree_root
from tests.api.client import Api
from tests.factories import DONE, WORK, RepositoryFactory, TaskFactory, create_checkout, create_workflow
from tests.support.fake_runner import claim_next_turn, list_events, reload_task


@pytest.fixture
def task(workspace):
    """A task in two repositories, after a turn in which their bases resolved to main."""
    repositories = [RepositoryFactory(workspace=workspace, name=name, local_path=f"/{name}") for name in ("api", "web")]
    choices = [{"repository_id": repository.id} for repository in repositories]
    task = TaskFactory(
        workflow=create_workflow(WORK, {}, DONE, workspace=workspace), repositories=choices, external_id="x"
    )
    claim_next_turn(task).end()
    Checkout.objects.update(state={"base_ref": "refs/heads/main", "base_commit": "a" * 40, "head_commit": "a" * 40})
    return reload_task(task)


def list_task_responses(api, task):
    """The task, from each route that returns one without changing it."""
    path, new_task = f"/tasks/{task.id}", {"title": "Duplicate", "external_id": "x"}
    return [
        api("GET", path),
        api("PATCH", path, {}),
        api("POST", f"{path}/detach"),
        api("POST", f"{path}/move", {"workflow_step_id": task.workflow_step_id}),
        api("POST", "/tasks", new_task),
        *api("POST", "/tasks/bulk", {"tasks": [new_task]})["tasks"],
        *api("PATCH", "/tasks/bulk", {"ids": [task.id], "state": task.state})["tasks"],
        *api("GET", f"/workflows/{task.workflow_id}/tasks")["tasks"],
        *api("GET", f"/workspaces/{task.workspace_id}/tasks?state={task.state}")["tasks"],
    ]


def test_worktree_path_is_in_every_response_to_staff_and_in_none_to_a_member(api, workspace, task):
    def list_paths(client):
        responses = list_task_responses(client, task)
        return [[repository["worktree_path"] for repository in response["repositories"]] for response in responses]

    paths = [str(get_worktree_root() / task.worktree.path / name) for name in ("api", "web")]
    assert list_paths(api) == [paths] * 9
    assert list_paths(Api.for_member(workspace)) == [[None, None]] * 9


@pytest.mark.parametrize("is_staff", [False, True])
def test_sending_back_the_repositories_of_a_response_changes_nothing(workspace, task, is_staff):
    api = Api.for_member(workspace, is_staff=is_staff)
    before = api("GET", f"/tasks/{task.id}")
    assert [repository["base_branch"] for repository in before["repositories"]] == ["main", "main"]
    assert api("PATCH", f"/tasks/{task.id}", {"repositories": before["repositories"]}) == before
    assert not list_events(task, EventKind.EDITED)


def test_patch_changes_one_base_branch_and_ignores_the_read_only_keys(api, task):
    first, second = api("GET", f"/tasks/{task.id}")["repositories"]
    changes = {"base_branch": "release", "branch": "other", "head_commit": "b" * 40, "merge_status": "merged"}
    response = api("PATCH", f"/tasks/{task.id}", {"repositories": [first, second | changes]})
    assert response["repositories"] == [first, second | {"base_branch": "release"}]


def test_a_task_with_files_cannot_lose_a_repository(api, task):
    body = {"repositories": api("GET", f"/tasks/{task.id}")["repositories"][:1]}
    assert "cannot lose a repository" in api.assert_error(400, "PATCH", f"/tasks/{task.id}", body)["error"]


@pytest.mark.parametrize(("key", "value"), [("base", "main"), ("base_branch", "--force"), ("base_branch", "a..b")])
def test_an_unknown_key_or_an_invalid_base_branch_returns_400(api, task, key, value):
    first, second = api("GET", f"/tasks/{task.id}")["repositories"]
    error = api.assert_error(400, "PATCH", f"/tasks/{task.id}", {"repositories": [first, second | {key: value}]})
    assert list(error["fields"]) == [f"repositories.1.{key}"]


def test_a_repository_is_named_at_most_once(api, workspace):
    body = {"title": "T", "repositories": [{"repository_id": RepositoryFactory(workspace=workspace).id}] * 2}
    assert list(api.assert_error(400, "POST", "/tasks", body)["fields"]) == ["repositories"]


@pytest.fixture
def repository(api, workspace, tmp_path):
    body = {"name": "R", "local_path": str(create_checkout(tmp_path / "checkout"))}
    return api("POST", f"/workspaces/{workspace.id}/repositories", body)


def test_the_merge_settings_of_a_repository_have_defaults_and_are_updated(api, repository):
    defaults = {"copy_files": [], "merge_strategy": "merge", "remote": "origin", "fetch_before_start": True}
    assert defaults.items() <= repository.items()
    body = {"copy_files": [".env*"], "merge_strategy": "squash", "remote": "upstream", "fetch_before_start": False}
    api("PATCH", f"/repositories/{repository['id']}", body)
    assert body.items() <= api("GET", f"/repositories/{repository['id']}").items()


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("copy_files", ["../.env"], "'../.env' must be relative to the checkout"),
        ("copy_files", ["/.env"], "'/.env' must be relative to the checkout"),
        ("copy_files", ".env", "valid array"),
        ("copy_files", [" "], "at least 1 character"),
        ("merge_strategy", "octopus", "'merge', 'squash' or 'rebase'"),
        ("remote", "--all", "'--all' is not a valid name of a git remote"),
        ("remote", "", "at least 1 character"),
        ("fetch_before_start", "yes", "valid boolean"),
        ("checks", {"*": "true"}, "stands for all checks"),
    ],
)
def test_an_invalid_repository_setting_returns_400_with_the_field_and_the_cause(api, repository, field, value, message):
    error = api.assert_error(400, "PATCH", f"/repositories/{repository['id']}", {field: value})
    [(path, text)] = error["fields"].items()
    assert path.split(".")[0] == field and message in text
