"""A task's base branch must exist when it is saved."""

import pytest

from tasks.models import Task
from tests.factories import RepositoryFactory, create_checkout, run_git


@pytest.fixture
def repository(workspace, tmp_path):
    checkout = create_checkout(tmp_path / "checkout")
    run_git(checkout, "remote", "add", "origin", str(tmp_path / "remote"))
    for ref in ("heads/release", "tags/v1", "remotes/origin/next"):
        run_git(checkout, "update-ref", f"refs/{ref}", "HEAD")
    run_git(checkout, "pack-refs", "--all")
    return RepositoryFactory(workspace=workspace, local_path=str(checkout))


def build_repositories(repository, base_branch):
    return {"repositories": [{"repository_id": str(repository.id), "base_branch": base_branch}]}


def test_a_base_that_can_be_resolved_is_accepted(api, workflow, repository):
    for name in ("release", "v1", "next", "origin/unfetched", "kandev/parent-1717dd5a28c0"):
        body = {"title": "a", "workflow_id": str(workflow.id), **build_repositories(repository, name)}
        assert api("POST", "/tasks", body)["repositories"][0]["base_branch"] == name


def test_a_mistyped_base_is_refused(api, workflow, repository):
    values, mistyped = {"title": "a", "workflow_id": str(workflow.id)}, build_repositories(repository, "mian")
    task_id = api("POST", "/tasks", values)["id"]
    for method, path, body in [
        ("POST", "/tasks", values | mistyped),
        ("POST", "/tasks/bulk", {"tasks": [values, values | mistyped]}),
        ("PATCH", f"/tasks/{task_id}", mistyped),
    ]:
        assert 'has no branch, tag or commit "mian"' in api.assert_error(400, method, path, body)["error"]
    assert not Task.objects.get().repository_links.exists()


def test_a_deleted_base_fails_neither_a_repeated_request_nor_an_edit(api, workflow, repository):
    repositories = build_repositories(repository, "release")
    body = {"title": "a", "workflow_id": str(workflow.id), "external_id": "a", **repositories}
    task_id = api("POST", "/tasks", body)["id"]
    run_git(repository.local_path, "branch", "--delete", "release")
    assert api("POST", "/tasks", body)["deduplicated"]
    assert api("PATCH", f"/tasks/{task_id}", {"title": "b", **repositories})["title"] == "b"
