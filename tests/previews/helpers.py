import http.client
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from django.conf import settings

from tasks.lifecycle.dispatch import heartbeat
from tasks.models import Task, Worktree
from tests.factories import RepositoryFactory, TaskFactory
from tests.support.server import wait_until

DEV_SCRIPT = f"{Path(sys.executable).resolve()} -S {Path(__file__).with_name('dev_server.py')}"


def create_task_with_dev_script(**fields):
    """Its files exist only as rows."""
    task = TaskFactory(**fields)
    repository = RepositoryFactory(workspace=task.workspace, dev_script="serve")
    task.repository_links.create(repository=repository)
    worktree = Worktree.objects.create(host=settings.KANDEV_HOST, path="a", branch="b", revision="c", is_prepared=True)
    worktree.checkouts.create(repository=repository)
    Task.objects.filter(id=task.id).update(worktree=worktree)
    heartbeat.renew_heartbeat()
    return task


def get_preview(server, task):
    return server.call_api("GET", f"/tasks/{task}/preview")


def wait_for_status(server, task, status):
    def get_matching_preview():
        return (preview := get_preview(server, task))["status"] == status and preview

    return wait_until(get_matching_preview, 60, lambda: f"{get_preview(server, task)}\n{server.read_log()}")


def start_preview(server, task, status="running"):
    server.call_api("POST", f"/tasks/{task}/start-preview")
    return wait_for_status(server, task, status)


def list_preview_processes(task):
    """Those that have the task's `KANDEV_TASK_ID` and a `PORT`."""
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if (variables := process.environ()).get("KANDEV_TASK_ID") == task and "PORT" in variables:
                processes.append(process)
    return processes


class PreviewClient:
    """It follows the board's link as a browser does. `entry_url` is the link's target."""

    def __init__(self, board_client, task):
        cookie = "; ".join(f"{name}={cookie.value}" for name, cookie in board_client.cookies.items())
        response, _ = board_client.server.send_request("GET", f"/tasks/{task}/preview/open", None, {"Cookie": cookie})
        self.entry_url, self.cookie = urlsplit(response.getheader("Location")), ""
        self.entry_path = f"{self.entry_url.path}?{self.entry_url.query}"
        with self.open_response(self.entry_path) as entry_response:
            self.cookie = entry_response.getheader("Set-Cookie").partition(";")[0]

    @contextmanager
    def open_response(self, path, body=None, **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.entry_url.port, timeout=60)) as connection:
            headers = {"Host": self.entry_url.netloc, "Cookie": self.cookie, **headers}
            connection.request("POST" if body else "GET", path, body, headers)
            with connection.getresponse() as response:
                yield response

    def request(self, path, body=None, **headers):
        with self.open_response(path, body, **headers) as response:
            return response.status, response.read()
