import asyncio
import json
import re
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.utils import timezone

from tasks import lifecycle
from tasks.integrations import chat_webhook
from tasks.lifecycle.dispatch.run_outcome import RunOutcome
from tasks.models import Operation
from tests.api.client import Api
from tests.board.helpers import create_running_task
from tests.factories import DONE, WORK, build_user_actor, create_workflow
from tests.lifecycle.helpers import skip_retry_delays
from tests.support.fake_runner import claim_next_turn
from tests.support.server import Server, wait_until
from workflows.models import Workspace


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.statuses.pop(0) if self.server.statuses else 500 if self.path == "/broken" else 200
        if status == 200:
            self.server.posts.append({**body, "path": self.path})
        self.send_response(status)
        self.send_header("Location", "/moved")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def workflow(run_commit_hooks):
    return create_workflow({"name": "Work", **WORK}, DONE)


@pytest.fixture
def chat_server(settings, monkeypatch):
    # Run queries on the test's thread, because only its connection sees the test's transaction.
    monkeypatch.setattr(
        chat_webhook.thread_pool,
        "run_in_database_thread",
        lambda function, *args, **kwargs: sync_to_async(function)(*args, **kwargs),
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        server.posts, server.statuses = [], []
        settings.KANDEV_WEBHOOK_URL = f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def deliver_all(server_count=1):
    async def deliver_concurrently(notifications):
        await asyncio.gather(*(chat_webhook.deliver_notifications(url, notifications) for _ in range(server_count)))

    [url] = [workspace.webhook_url for workspace in chat_webhook.load_destinations().values()]
    async_to_sync(deliver_concurrently)(build_notifications())


def build_notifications():
    return chat_webhook.build_notifications(chat_webhook.load_destinations())


def test_inbox_item_is_posted_once_across_servers_and_again_when_it_recurs(chat_server, workflow, settings):
    settings.KANDEV_URL = "https://kandev.example"
    task, turn = create_running_task(workflow, title="Unsignaled")
    turn.end()
    deliver_all(server_count=3)
    deliver_all()
    [post] = chat_server.posts
    assert "No signal: `Unsignaled`" in post["text"] and f"https://kandev.example/tasks/{task.id}" in post["text"]
    lifecycle.send_message(task, build_user_actor(), "Go on.")
    claim_next_turn(task).end()
    deliver_all()
    assert len(chat_server.posts) == 2


def test_long_usage_limit_is_posted_once_for_all_its_attempts(chat_server, workflow):
    task, turn = create_running_task(workflow)
    for _ in range(2):
        turn.end(RunOutcome.RATE_LIMITED, retry_at=timezone.now() + timedelta(hours=2))
        deliver_all()
        skip_retry_delays()
        turn = claim_next_turn(task)
    assert len(chat_server.posts) == 1


@pytest.mark.parametrize("status", [500, 302])
def test_failed_post_is_retried(chat_server, workflow, status):
    create_running_task(workflow)[1].end()
    chat_server.statuses.append(status)
    with pytest.raises(HTTPError):
        deliver_all()
    deliver_all()
    assert len(chat_server.posts) == 1


def test_notification_of_a_crashed_server_is_posted_after_its_claim_expires(chat_server, workflow):
    task, turn = create_running_task(workflow)
    turn.end()
    Operation.objects.create(id=build_notifications()[0].id, task=task, data={"claim": "crashed"})
    deliver_all()
    assert not chat_server.posts
    Operation.objects.update(created_at=timezone.now() - 2 * chat_webhook.CLAIM_LEASE)
    deliver_all()
    assert len(chat_server.posts) == 1


def test_mentions_are_escaped_and_many_items_share_one_bounded_message(chat_server, workflow):
    for _ in range(15):
        create_running_task(workflow, title="@everyone <!channel> `\n[x](y)" + "z" * 200)[1].end()
    deliver_all()
    [post] = chat_server.posts
    assert not {"@", "<"} & set(post["text"]) and post["allowed_mentions"] == {"parse": []}
    assert post["text"].splitlines()[1].count("`") == 4
    assert len(post["content"]) <= 2000 and post["text"].endswith("more.")


def test_each_workspace_is_posted_only_to_its_own_webhook_despite_a_failing_one(chat_server, run_commit_hooks):
    base_url = f"http://127.0.0.1:{chat_server.server_port}"
    for title, path in {"Oldest": "", "Failing": "/broken", "Own": "/own", "Without": ""}.items():
        workflow = create_workflow({"name": "Work", **WORK}, DONE)
        Workspace.objects.filter(id=workflow.workspace_id).update(webhook_url=path and base_url + path)
        create_running_task(workflow, title=title)[1].end()
    post_due_notifications = async_to_sync(chat_webhook.Notifier().post_due_notifications)
    assert post_due_notifications() == 0 and not chat_server.posts
    assert post_due_notifications() > 0  # The failing webhook's backoff.
    titles_by_path = {post["path"]: re.findall(r"No signal: `(\w+)`", post["text"]) for post in chat_server.posts}
    assert titles_by_path == {"/hook": ["Oldest"], "/own": ["Own"]}


def test_only_staff_set_the_write_only_webhook_url_over_rest(workflow):
    workspace, url = workflow.workspace, "https://chat.example/hooks/T0K3N-of-the-hook"
    staff, path = Api.for_member(workspace, is_staff=True), f"/workspaces/{workspace.id}"
    workspace_admin = Api.for_member(workspace)
    workspace.memberships.update(role="admin")
    for method, request_path in (("PATCH", path), ("POST", "/workspaces")):
        error = workspace_admin.assert_error(403, method, request_path, {"name": "W", "webhook_url": url})
        assert "webhook_url" in error["error"]
    for invalid_url in ("file:///etc/hostname", "chat.example/hook", f"{url}\n"):
        assert "webhook_url" in staff.assert_error(400, "PATCH", path, {"webhook_url": invalid_url})["fields"]
    responses = [staff("PATCH", path, {"webhook_url": url}), workspace_admin("PATCH", path, {"name": "Renamed"})]
    assert all(response["has_webhook_url"] for response in responses)
    assert "T0K3N" not in str([responses, staff("GET", "/workspaces"), list(Workspace.objects.values())])
    assert Workspace.objects.get().webhook_url == url
    assert not staff("PATCH", path, {"webhook_url": ""})["has_webhook_url"]


def test_admin_sets_keeps_and_removes_the_webhook_url_without_showing_it(workflow, admin_client):
    url, page = "https://chat.example/hooks/T0K3N", f"/admin/workflows/workspace/{workflow.workspace_id}/change/"
    assert "T0K3N" not in admin_client.post(page, {"name": "", "set_webhook_url": url}).text
    for form, expected_url in [({"set_webhook_url": url}, url), ({}, url), ({"remove_webhook_url": "on"}, "")]:
        assert admin_client.post(page, {"name": "W", **form}).status_code == 302
        assert Workspace.objects.get().webhook_url == expected_url
        assert "T0K3N" not in admin_client.get(page).text + admin_client.get(page.replace("change", "history")).text


@pytest.mark.slow
def test_serve_posts_an_inbox_item_after_a_failed_first_attempt(chat_server, tmp_path, settings):
    chat_server.statuses.append(503)
    with Server(tmp_path, KANDEV_WEBHOOK_URL=settings.KANDEV_WEBHOOK_URL) as server:
        server.create_task(server.create_workflow(WORK, DONE), ["say", "No signal."], title="Unsignaled")
        wait_until(lambda: chat_server.posts, 90, server.read_log)
        assert "Unsignaled" in chat_server.posts[0]["text"] and "/hook" not in server.read_log()
