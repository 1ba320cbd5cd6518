"""A list of any size is served with bounded memory."""

import json
import tracemalloc

import pytest

from kandev.core import pagination
from kandev.core.types import MAX_TEXT
from tasks.models import Task, TaskEvent
from tasks.queries import task_lists
from tests.api.client import Api
from tests.factories import TaskFactory
from tests.lifecycle.helpers import copy_task


def test_an_unpaged_list_uses_less_memory_than_its_size(workflow, monkeypatch):
    for module in (pagination, task_lists):
        monkeypatch.setattr(module, "MAX_BUFFERED_BYTES", 2 * MAX_TEXT)
    api, path = Api.for_member(workflow.workspace), f"/workflows/{workflow.id}/tasks"
    copy_task(TaskFactory(workflow=workflow, description="x" * MAX_TEXT), 60)
    api("GET", f"{path}?page_size=1")  # The first request imports modules.
    tracemalloc.start()
    try:
        response = api.send_request("GET", path)
        byte_count = sum(map(len, response))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert byte_count == int(response["Content-Length"]) > 60 * MAX_TEXT > 2 * peak_bytes


@pytest.mark.parametrize(
    "path",
    [
        "/workflows/{workflow}/tasks",
        "/workflows/{workflow}/tasks?page=2&page_size=101",
        "/workflows/{workflow}/tasks?ordering=-created_at&state=CREATED",
        "/tasks/{task}/events?page_size=200",
        "/tasks/{task}/events?page=2&page_size=200",
    ],
)
def test_a_spooled_list_equals_a_buffered_one(workflow, monkeypatch, path):
    task, *_ = copy_task(TaskFactory(workflow=workflow), 210)
    event_values = TaskEvent.objects.values().get() | {"id": None}
    TaskEvent.objects.bulk_create(TaskEvent(**event_values) for _ in range(209))
    api, path = Api.for_member(workflow.workspace), path.format(workflow=workflow.id, task=task.id)
    expected = api("GET", path)
    for module, byte_count in ((pagination, 1), (task_lists, 50_000)):
        monkeypatch.setattr(module, "MAX_BUFFERED_BYTES", byte_count)
    assert json.loads(b"".join(api.send_request("GET", path).streaming_content)) == expected
    assert expected["total"] == Task.objects.count()


def test_the_server_sends_a_spooled_list_whole(shared_server):
    workflow = shared_server.create_workflow({})
    bodies = [
        {"workflow_id": workflow["id"], "title": str(index), "description": "x" * MAX_TEXT} for index in range(25)
    ]
    shared_server.call_api("POST", "/tasks/bulk", {"tasks": bodies})
    tasks = shared_server.call_api("GET", f"/workflows/{workflow['id']}/tasks")["tasks"]
    assert [(task["title"], len(task["description"])) for task in tasks] == [(str(i), MAX_TEXT) for i in range(25)]
