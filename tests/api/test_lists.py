from io import BytesIO

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tasks import lifecycle
from tasks.api.urls import ROUTES
from tasks.attachments.storage import store_file
from tasks.models import Attachment, Checkpoint, Message, Task, TaskSession
from tasks.schemas.requests import QuestionItem
from tests.factories import (
    WORK,
    ProfileFactory,
    RepositoryFactory,
    StepFactory,
    TaskFactory,
    WorkspaceFactory,
    build_user_actor,
    create_invitation,
    create_member,
    create_workflow,
)
from tests.support.fake_runner import claim_next_turn, reload_task
from workflows.models import ApiToken, CodeHost


def test_pages_contain_each_task_once_when_created_at_is_equal(api, workspace, workflow):
    tasks = [TaskFactory(workflow=workflow) for _ in range(6)]
    Task.objects.update(created_at=tasks[0].created_at)
    for filters in ("", "&priority=medium", "&ordering=-created_at"):
        pages = [
            api("GET", f"/workspaces/{workspace.id}/tasks?page_size=3&page={page_number}{filters}")
            for page_number in (1, 2, 3, 4)
        ]
        assert [page["total"] for page in pages] == [6] * 4
        assert [task["id"] for page in pages for task in page["tasks"]] == sorted(str(task.id) for task in tasks)


def test_workflow_tasks_are_unpaginated_by_default_and_workspace_tasks_are_paginated(api, workspace, workflow):
    api("POST", "/tasks/bulk", {"tasks": [{"title": "T"}] * 101})
    assert len(api.list_titles(f"/workflows/{workflow.id}/tasks")) == 101
    assert len(api.list_titles(f"/workflows/{workflow.id}/tasks?page_size=7")) == 7
    assert len(api.list_titles(f"/workspaces/{workspace.id}/tasks")) == 100


def test_each_filter_returns_the_matching_tasks(api, workspace, workflow):
    step = workflow.steps.all()[1]
    a = TaskFactory(workflow=workflow, title="a", description="Fix the LOGIN page", priority="high", external_id="x")
    b = TaskFactory(parent=a, title="b", description="100% of logins", state="BLOCKED", workflow_step_id=step.id)
    TaskFactory(workflow=workflow, title="c", is_ephemeral=True, priority="low")
    lifecycle.archive_task(TaskFactory(workflow=workflow, title="d"), build_user_actor())
    expected = {
        "query=login": "ab",
        "query=page+fix": "a",
        "query=%25": "b",
        "state=BLOCKED": "b",
        "priority=high,low": "ac",
        "priority=high&priority=low": "ac",
        f"parent_id={a.id}": "b",
        f"root_id={a.id}": "ab",
        f"workflow_step_id={step.id}": "b",
        "external_id=x": "a",
        "is_ephemeral=false": "ab",
        "has_parent=true": "b",
        "has_parent=false": "ac",
        "include_archived=true": "abcd",
        "include_archived=false": "abc",
        "only_archived=1": "d",
        "only_archived=0": "abc",
        f"created_after={b.created_at:%Y-%m-%dT%H:%M:%S.%fZ}": "c",
        "ordering=-title": "cba",
    }
    assert {
        query: "".join(api.list_titles(f"/workspaces/{workspace.id}/tasks?{query}")) for query in expected
    } == expected


@pytest.mark.parametrize(
    "parameter",
    [
        "state=DONE",
        "stat=TODO",
        "parent_id=1",
        "has_parent=maybe",
        "query=%00",
        "page=0",
        "page_size=1001",
        "ordering=x",
    ],
)
def test_an_invalid_filter_returns_400_with_the_parameter_name(api, workspace, parameter):
    error = api.assert_error(400, "GET", f"/workspaces/{workspace.id}/tasks?{parameter}")
    assert list(error["fields"]) == [parameter.partition("=")[0]]


def test_list_query_counts_do_not_depend_on_the_row_count(api, workspace):
    workflow = create_workflow(WORK, {}, workspace=workspace)
    task = TaskFactory(workflow=workflow)
    session_id = claim_next_turn(task).end().claim.session_id
    ids = {"workspaces": workspace.id, "workflows": workflow.id, "tasks": task.id, "task-sessions": session_id}
    routes = [route for route in ROUTES if route.method == "GET" and route.items_key]
    paths = ["/" + route.path.format(id=ids.get(route.path.split("/")[0])) for route in routes]
    paths.append(f"/workspaces/{workspace.id}/tasks?query=task")

    def add_rows():
        api.user.workspaces.add(WorkspaceFactory())
        ApiToken.issue_token(api.user)
        create_member(workspace)
        create_invitation(api.user, workspace)
        repositories = [{"repository_id": RepositoryFactory(workspace=workspace).id}]
        StepFactory(workflow=workflow, prompt="Never sent.", agent_profile=ProfileFactory())
        TaskFactory(workflow=create_workflow({}, workspace=workspace))
        parent = TaskFactory(workflow=workflow, start_agent=False, repositories=repositories)
        child = TaskFactory(parent=parent)
        TaskFactory(parent=parent, blocked_by=[child.id])
        child_turn = claim_next_turn(child)
        lifecycle.ask_question(child, child_turn.actor, [QuestionItem(prompt="Which?")])
        lifecycle.send_message(task, build_user_actor(), "More.")
        claim_next_turn(task).end()
        upload, _ = (store_file(BytesIO(b"failed"), "build.log", api.user) for _ in range(2))
        Attachment.objects.filter(id=upload.id).update(task=task)
        TaskSession.objects.create(task=task, state="COMPLETED")
        Checkpoint.objects.create(task=task, worktree=reload_task(task).worktree, cause="turn", commits={})
        api("POST", f"/tasks/{task.id}/reviews", {"decision": "commented", "comments": [{"body": "A comment."}]})
        lifecycle.write_document(task, build_user_actor(), f"note-{(number := task.documents.count())}", content="A.")
        task.decisions.create(visit=1, step_id=task.workflow_step_id, seat=number, decision="approved")
        task.pull_requests.create(repository_id=task.id, number=number, step_id=task.workflow_step_id)
        CodeHost.objects.create(kind="github", url="https://code.invalid")
        Message.objects.create(task=task, session_id=session_id, role="agent", content="Hello.")

    def measure_list(path):
        api("GET", path)  # Warms the cache of workflow definitions.
        with CaptureQueriesContext(connection) as queries:
            total = api("GET", path)["total"]
        return total, len(queries)

    add_rows()
    baseline = {path: measure_list(path) for path in paths}
    add_rows(), add_rows()
    for path, (total, queries) in baseline.items():
        new_total, new_query_count = measure_list(path)
        assert (new_total > total, new_query_count) == (True, queries), path


@pytest.mark.parametrize("query", ["parent_id=", "external_id=", "created_after=0001-01-01T00:00:00%2B23:00"])
def test_an_empty_id_or_an_out_of_range_time_returns_400(api, workflow, query):
    api.assert_error(400, "GET", f"/workflows/{workflow.id}/tasks?{query}")


def test_include_archived_applies_when_only_archived_is_false(api, workflow):
    TaskFactory(workflow=workflow, title="Open")
    lifecycle.archive_task(TaskFactory(workflow=workflow, title="Gone"), build_user_actor())
    assert api.list_titles(f"/workflows/{workflow.id}/tasks?include_archived=true&only_archived=false") == [
        "Open",
        "Gone",
    ]
