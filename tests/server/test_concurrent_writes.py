"""Each write request runs once, on its own thread, and commits before its response."""

import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Semaphore

import pytest
from django.db import connections
from django.http import HttpResponse
from django.urls import path

from kandev.server.asgi import Application
from kandev.server.wsgi_adapter import THREAD_COUNT
from tests.factories import WorkspaceFactory
from workflows.models import SavedPrompt

TIMEOUT_SECONDS = 30


class PromptRoute:
    """A URLconf with one view that inserts a row. The names `slow*` block first, and `failing` responds 500."""

    def __init__(self):
        self.workspace = WorkspaceFactory()
        self.executed_names = []
        self.blocked_requests, self.io_finished = Semaphore(0), Event()
        self.urlpatterns = [path("api/<str:name>", self.handle_request)]

    def handle_request(self, request, name):
        if request.method == "GET":
            return HttpResponse()
        self.executed_names.append(name)
        if name.startswith("slow"):
            self.blocked_requests.release()
            assert self.io_finished.wait(TIMEOUT_SECONDS)
        SavedPrompt.objects.create(workspace=self.workspace, name=name, content="x")
        connections.close_all()  # An open connection on a pool thread would block the test database's teardown.
        return HttpResponse(status=500 if name == "failing" else 201)

    async def wait_until_blocked(self, request_count):
        for _ in range(request_count):
            assert await asyncio.to_thread(self.blocked_requests.acquire, timeout=TIMEOUT_SECONDS)


@pytest.fixture
def route(transactional_db, settings):
    settings.ROOT_URLCONF = prompt_route = PromptRoute()
    yield prompt_route
    prompt_route.io_finished.set()


async def send_request(application, method, name):
    """Return the response's status."""
    scope = {"method": method, "path": f"/api/{name}", "query_string": b"", "http_version": "1.1", "headers": []}
    request_messages, response_messages = asyncio.Queue(), asyncio.Queue()
    request_messages.put_nowait({"type": "http.request", "body": b""})
    await asyncio.wait_for(application(scope, request_messages.get, response_messages.put), TIMEOUT_SECONDS)
    return response_messages.get_nowait()["status"]


def list_prompt_names():
    try:
        return sorted(SavedPrompt.objects.values_list("name", flat=True))
    finally:
        connections.close_all()


def test_a_write_that_blocks_on_io_does_not_block_other_writes(route):
    async def send_requests():
        application = Application()
        slow_request = asyncio.create_task(send_request(application, "POST", "slow"))
        await route.wait_until_blocked(1)
        assert await send_request(application, "POST", "fast") == 201
        assert await asyncio.to_thread(list_prompt_names) == ["fast"]
        assert not slow_request.done()
        route.io_finished.set()
        assert await slow_request == 201

    asyncio.run(send_requests())
    assert list_prompt_names() == ["fast", "slow"]


def test_a_read_is_served_while_every_write_thread_is_blocked(route):
    async def send_requests():
        application = Application()
        writes = asyncio.gather(*(send_request(application, "POST", f"slow{index}") for index in range(THREAD_COUNT)))
        await route.wait_until_blocked(THREAD_COUNT)
        assert await send_request(application, "GET", "any") == 200
        route.io_finished.set()
        assert await writes == [201] * THREAD_COUNT

    asyncio.run(send_requests())


def test_a_failed_write_causes_no_request_to_be_executed_again(route):
    names = ["a", "b", "failing", "c", "d"]

    async def send_requests():
        application = Application()
        return await asyncio.gather(*(send_request(application, "POST", name) for name in names))

    assert asyncio.run(send_requests()) == [201, 201, 500, 201, 201]
    assert sorted(route.executed_names) == list_prompt_names() == sorted(names)


@pytest.mark.slow
def test_exactly_the_acknowledged_concurrent_writes_survive_a_kill(server):
    workflow = server.create_workflow({})

    def create_task(index):
        step_id = workflow["steps"][0]["id"] if index % 3 else str(uuid.uuid4())
        body = {"title": str(index), "workflow_id": workflow["id"], "workflow_step_id": step_id}
        return server.request("POST", "/api/v1/tasks", body)

    with ThreadPoolExecutor(12) as pool:
        responses = list(pool.map(create_task, range(150)))
    server.kill()
    server.start()
    assert [status for status, _ in responses] == [400, 201, 201] * 50
    stored_tasks = server.call_api("GET", f"/workflows/{workflow['id']}/tasks")["tasks"]
    assert {task["title"]: task["id"] for task in stored_tasks} == {
        str(index): task["id"] for index, (status, task) in enumerate(responses) if status == 201
    }
