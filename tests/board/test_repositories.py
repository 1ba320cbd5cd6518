"""Choosing a task's repositories, and the merge status on cards, in the tree and in the inbox."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tasks.models import MergeStatus, State, Task, Worktree
from tests.board.helpers import get_base_branches
from tests.board.html_page import get_page
from tests.factories import RepositoryFactory, TaskFactory, create_checkout, run_git


@pytest.fixture
def repositories(workflow):
    return [
        RepositoryFactory(workspace=workflow.workspace, name=name, local_path=f"/{name}") for name in ("api", "web")
    ]


def create_task_with_work(merge_status, *, state=State.COMPLETED, awaits_landing=False, **fields):
    task = TaskFactory(**fields)
    worktree = Worktree.objects.create(
        branch="kandev/a", revision="abc", merge_status=merge_status, awaits_landing=awaits_landing
    )
    Task.objects.filter(id=task.id).update(worktree=worktree, state=state, run_count=1)
    return task


def test_new_task_has_several_repositories_with_their_bases(client, workflow, repositories):
    api, web = repositories
    form = get_page(client, f"/boards/{workflow.id}/new")
    values = {"title": "Both", "repository_id": [api.id, web.id]}
    assert "not a branch name" in form.submit_button("Create task", 400, **values, **{f"base-{web.id}": "--force"})
    form.submit_button("Create task", **values, **{f"base-{web.id}": " release "})
    assert get_base_branches(Task.objects.get()) == {"api": "", "web": "release"}


def test_new_task_form_selects_the_repository_of_the_newest_task(client, workflow, repositories):
    TaskFactory(workflow=workflow, repositories=[{"repository_id": repositories[1].id}])
    fields = [attributes for _, attributes in get_page(client, f"/boards/{workflow.id}/new").elements]
    selected_ids = [field["value"] for field in fields if field.get("name") == "repository_id" and "checked" in field]
    assert selected_ids == [str(repositories[1].id)]


def test_edit_adds_a_repository_and_changes_a_base_but_keeps_untouched_ones(client, workflow, repositories):
    api, web = repositories
    task = TaskFactory(workflow=workflow, repositories=[{"repository_id": api.id}])
    stale_form, form = (get_page(client, f"/tasks/{task.id}/edit") for _ in range(2))
    form.submit_button("Save", repository_id=[api.id, web.id], **{f"base-{api.id}": "release"})
    stale_form.submit_button("Save", title="Renamed", repository_id=api.id)
    assert get_base_branches(task) == {"api": "release", "web": ""}
    assert (
        "Repository api Base release Change Repository web Base Default" in get_page(client, f"/tasks/{task.id}").text
    )


def test_edit_removes_the_last_repository_of_a_task_without_files(client, workflow, repositories):
    task = TaskFactory(workflow=workflow, repositories=[{"repository_id": repositories[0].id}])
    get_page(client, f"/tasks/{task.id}/edit").submit_button("Save")
    assert get_base_branches(task) == {}


@pytest.mark.parametrize(
    ("merge_status", "label"),
    [
        (MergeStatus.MERGED, "Merged"),
        (MergeStatus.UNMERGED, "Not merged"),
        (MergeStatus.QUEUED, "Queued to merge"),
        (MergeStatus.CONFLICT, "Not merged: conflict"),
        (MergeStatus.CHECKS_FAILED, "Not merged: checks failed"),
    ],
)
def test_card_and_tree_show_the_merge_status(client, workflow, merge_status, label):
    parent = TaskFactory(workflow=workflow)
    create_task_with_work(merge_status, parent=parent, title="Child")
    assert f"Child {label} Completed" in get_page(client, f"/boards/{workflow.id}").text
    assert f"Child Completed {label} Details" in get_page(client, f"/tasks/{parent.id}").text


def test_merge_statuses_need_a_constant_query_count(client, workflow):
    parent = TaskFactory(workflow=workflow)

    def add_tasks_and_count_queries(task_count):
        for _ in range(task_count):
            create_task_with_work(MergeStatus.UNMERGED, awaits_landing=True, parent=parent)
        with CaptureQueriesContext(connection) as queries:
            for url in (f"/boards/{workflow.id}", f"/tasks/{parent.id}", "/inbox"):
                get_page(client, url)
        return len(queries)

    assert add_tasks_and_count_queries(1) == add_tasks_and_count_queries(5)


@pytest.mark.parametrize(("step_name", "state"), [("Done", State.COMPLETED), ("Review", State.REVIEW)])
def test_inbox_offers_the_changes_and_a_merge_of_the_recorded_revision(client, workflow, step_name, state):
    fields = {"workflow": workflow, "workflow_step_id": workflow.steps.get(name=step_name).id}
    task = create_task_with_work(MergeStatus.UNMERGED, state=state, awaits_landing=True, **fields)
    page = get_page(client, "/inbox")
    url, hidden_fields, _ = page.buttons["Merge"]
    assert (url, hidden_fields["expected_revision"]) == (f"/tasks/{task.id}/merge", "abc")
    assert f'href="/tasks/{task.id}/changes"' in page.html


def test_base_branch_field_suggests_the_repositorys_branches(client, workflow, tmp_path):
    checkout = create_checkout(tmp_path / "checkout")
    for ref in ("heads/release", "heads/kandev/a-task-1717dd5a28c0", "remotes/origin/next", "remotes/origin/HEAD"):
        run_git(checkout, "update-ref", f"refs/{ref}", "HEAD")
    repository = RepositoryFactory(workspace=workflow.workspace, local_path=str(checkout))
    url = f"/repositories/{repository.id}/branches"
    assert f'hx-get="{url}"' in get_page(client, f"/boards/{workflow.id}/new").html
    assert [attributes["value"] for _, attributes in get_page(client, url).elements] == [
        "main",
        "release",
        "origin/next",
    ]
    unreadable = RepositoryFactory(workspace=workflow.workspace)
    assert not get_page(client, f"/repositories/{unreadable.id}/branches").elements
    assert client.get(f"/repositories/{RepositoryFactory().id}/branches").status_code == 404


@pytest.mark.parametrize("path", ["new", "new-list"])
def test_a_mistyped_base_branch_is_refused(client, workflow, tmp_path, path):
    repository = RepositoryFactory(workspace=workflow.workspace, local_path=str(create_checkout(tmp_path / "checkout")))
    values = {"title": "a", "tasks": "a", "repository_id": repository.id, f"base-{repository.id}": "mian"}
    response = client.post(f"/boards/{workflow.id}/{path}", values)
    assert (response.status_code, "has no branch" in response.text, Task.objects.count()) == (400, True, 0)
