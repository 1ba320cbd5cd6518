"""Slow git work delays neither the heartbeat, nor `/health`, nor other requests and runs."""

import asyncio
import os
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Event, Semaphore
from unittest import mock

import psutil
import pytest
from django.http import HttpResponse
from django.urls import re_path

from kandev.core import pubsub
from kandev.server.asgi import GIT_THREAD_COUNT, Application
from kandev.server.wsgi_adapter import THREAD_COUNT
from tasks import heartbeat_file
from tasks.api import stream_poller
from tests.factories import DONE, WORK, run_git
from tests.support.forked_commands import start_forked_process
from tests.support.server import SIGNAL, Server, wait_until

TIMEOUT_SECONDS = 30
LEASE_SECONDS = 4
pytestmark = pytest.mark.database_independent


class BlockingRoutes:
    """A URLconf whose view blocks if the request has a query string."""

    def __init__(self):
        self.blocked_requests, self.io_finished = Semaphore(0), Event()
        self.urlpatterns = [re_path("", self.handle_request)]

    def handle_request(self, request):
        if request.GET:
            self.blocked_requests.release()
            assert self.io_finished.wait(TIMEOUT_SECONDS)
        return HttpResponse()


async def get_status(application, path, query_string=b""):
    headers = [(b"host", b"localhost")]
    scope = {"method": "GET", "path": path, "query_string": query_string, "http_version": "1.1", "headers": headers}
    request_messages, response_messages = asyncio.Queue(), asyncio.Queue()
    request_messages.put_nowait({"type": "http.request", "body": b""})
    await asyncio.wait_for(application(scope, request_messages.get, response_messages.put), TIMEOUT_SECONDS)
    return response_messages.get_nowait()["status"]


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("slow_paths", "blocked_count", "other_paths"),
    [
        (
            ["/tasks/1/diff", "/tasks/1/diff/page", "/tasks/1/disk-usage", "/api/v1/tasks/1/diff"],
            GIT_THREAD_COUNT,
            ["/health", "/inbox", "/api/v1/tasks/1"],
        ),
        (["/inbox", "/api/v1/tasks/1"], 2 * THREAD_COUNT, ["/health"]),
    ],
)
def test_slow_requests_delay_no_other_kind(settings, slow_paths, blocked_count, other_paths):
    settings.ROOT_URLCONF = routes = BlockingRoutes()

    async def send_requests():
        application = Application()
        slow_requests = asyncio.gather(*(get_status(application, path, b"slow") for path in slow_paths * THREAD_COUNT))
        try:
            for _ in range(blocked_count):
                assert await asyncio.to_thread(routes.blocked_requests.acquire, timeout=TIMEOUT_SECONDS)
            assert {await get_status(application, path) for path in other_paths} == {200}
        finally:
            routes.io_finished.set()
        assert set(await slow_requests) == {200}

    asyncio.run(send_requests())


def count_smudge_processes(runner):
    with suppress(psutil.NoSuchProcess):
        return sum(process.name() == "sleep" for process in runner.children(recursive=True))


@contextmanager
def start_runner(server):
    """Yield a `run_agents` process, and then kill it and its descendants."""
    environment = {**server.environment, "KANDEV_URL": server.url}
    with (server.directory / "runner.log").open("a") as log, Path(os.devnull).open() as stdin:
        process = start_forked_process(
            server.build_command("run_agents"),
            env=environment,
            cwd=server.directory,
            stdin=stdin,
            stdout=log,
            stderr=log,
        )
    runner = psutil.Process(process.pid)
    try:
        yield runner
    finally:
        for started_process in [runner, *runner.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                started_process.kill()
        process.wait()


@pytest.mark.slow
def test_slow_checkouts_delay_neither_the_heartbeat_nor_another_run(tmp_path):
    checkout_count = min(32, os.cpu_count() + 4) + 1  # One more than the threads of asyncio's default executor.
    environment = {"KANDEV_LEASE_SECONDS": str(LEASE_SECONDS), "KANDEV_MAX_AGENTS": str(checkout_count + 1)}
    with Server(tmp_path, ["--no-agents"], **environment) as server, start_runner(server) as runner:
        workflow = server.create_workflow(WORK, DONE)
        repository = server.create_repository({".gitattributes": "slow filter=slow\n", "slow": "text\n"})
        run_git(repository["local_path"], "config", "filter.slow.smudge", "sleep 60")
        tasks = [server.create_task(workflow, SIGNAL, repository=repository) for _ in range(checkout_count)]
        wait_until(lambda: count_smudge_processes(runner) == checkout_count)
        lease_expiry_time = time.monotonic() + LEASE_SECONDS
        server.wait_for_state(server.create_task(workflow, SIGNAL), "COMPLETED")
        wait_until(lambda: time.monotonic() > lease_expiry_time)
        wait_until(lambda: server.request("GET", "/health")[1]["runners"] == 1)
        assert {run["status"] for task in tasks for run in server.list_history(task, "runs")} == {"running"}


def test_the_heartbeat_file_shows_a_live_runner_until_its_lease_expires(settings, tmp_path):
    settings.DATA_DIR = tmp_path
    assert not heartbeat_file.is_local_runner_alive()
    heartbeat_file.touch_heartbeat_file()
    assert heartbeat_file.is_local_runner_alive()
    settings.KANDEV_LEASE_SECONDS = 0
    assert not heartbeat_file.is_local_runner_alive()


def test_idle_streams_share_one_poll_and_are_notified_only_of_a_change(monkeypatch):
    authenticate, get_latest_event_id = mock.Mock(), mock.Mock(return_value=1)
    authenticate.return_value.workspace_ids = []
    monkeypatch.setattr(stream_poller, "POLL_SECONDS", 0)
    monkeypatch.setattr(stream_poller, "get_latest_event_id", get_latest_event_id)

    async def wait_for_polls(count):
        expected_count = get_latest_event_id.call_count + count
        while get_latest_event_id.call_count < expected_count:
            await asyncio.sleep(0)

    async def watch_streams():
        poller = stream_poller.StreamPoller(authenticate, polls_per_authentication=1)
        with ExitStack() as streams, pubsub.subscribe(pubsub.Topic.EVENTS) as subscription:
            for _ in range(200):
                streams.enter_context(poller.watch_stream({"authorization": "Bearer token"}))
            assert await subscription.wait(TIMEOUT_SECONDS)
            await wait_for_polls(5)
            assert not subscription.consume_notification()
            assert authenticate.call_count <= get_latest_event_id.call_count
            get_latest_event_id.return_value = 2
            assert await subscription.wait(TIMEOUT_SECONDS)
            authenticate.return_value = None
            assert await subscription.wait(TIMEOUT_SECONDS)

    asyncio.run(watch_streams())
