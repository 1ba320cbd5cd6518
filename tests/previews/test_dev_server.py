"""Previews, with a real server and real dev servers."""

import json
import os
import socket

import pytest

from tests.board.server_client import ServerClient
from tests.factories import DONE
from tests.landing.project import APPROVED_WORK, Project, build_commit_op
from tests.previews.helpers import (
    DEV_SCRIPT,
    PreviewClient,
    get_preview,
    list_preview_processes,
    start_preview,
    wait_for_status,
)
from tests.support.server import Server, wait_until

pytestmark = pytest.mark.slow
SECRET = "s3cr3t-of-the-preview-test"


@pytest.fixture(scope="module")
def board_client(shared_server):
    return ServerClient(shared_server)


@pytest.fixture(scope="module")
def running_task(shared_server):
    variables = {"name": "Preview", "command": ["true"], "env_vars": {"PREVIEW_KEY": SECRET}}
    shared_server.call_api("POST", "/agent-profiles", variables)
    script = f"seq 40000; printf '\\033[32m%s\\033[0m\\n' {SECRET}; pwd; {DEV_SCRIPT}"
    task = Project(shared_server, dev_script=script).run_task(build_commit_op("page.txt"))
    start_preview(shared_server, task)
    yield task
    shared_server.call_api("POST", f"/tasks/{task}/stop-preview")


@pytest.fixture(scope="module")
def preview_client(board_client, running_task):
    return PreviewClient(board_client, running_task)


def test_the_log_is_masked_and_bounded_and_has_no_host_path(shared_server, running_task):
    wait_until(lambda: "[masked:PREVIEW_KEY]\n.\n" in get_preview(shared_server, running_task)["log"])
    log = get_preview(shared_server, running_task)["log"]
    assert len(log) <= 64_000
    assert SECRET not in log
    assert str(shared_server.data_directory) not in log


def test_large_bodies_and_streams_pass(preview_client):
    body = os.urandom(12 * 2**20)
    assert preview_client.request("/echo", body) == (200, body)
    with preview_client.open_response("/stream") as response:
        assert response.readline() == b"first\n"
        preview_client.request("/release")
        assert response.read() == b"last\n"


def test_the_dev_server_gets_its_own_cookies_and_none_of_kandev(preview_client):
    cookies = f"kandev_session=a; theme=dark; {preview_client.cookie}; kandev_csrf=b"
    assert json.loads(preview_client.request("/headers", Cookie=cookies)[1])["Cookie"] == "theme=dark"


def test_a_request_needs_the_cookie_the_host_name_and_the_origin_of_the_preview(preview_client):
    client = preview_client
    assert client.request("/page.txt") == (200, b"x\n")
    assert client.request("/page.txt", Cookie="")[0] == 302
    assert client.request("/echo", b"body", Cookie="kandev_preview=unknown")[0] == 401
    assert client.request(client.entry_path, Cookie="")[0] == 403
    assert client.request("/page.txt", Host=f"127.0.0.1:{client.entry_url.port}")[0] == 404
    assert client.request("/echo", b"body", Origin="http://other.localhost")[0] == 403
    assert client.request("/page.txt", **{"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"})[0] == 403


def test_signing_out_closes_a_websocket_and_ends_the_access(shared_server, running_task):
    board_client = ServerClient(shared_server)
    client = PreviewClient(board_client, running_task)
    head = f"GET /socket HTTP/1.1\r\nHost: {client.entry_url.netloc}\r\nCookie: {client.cookie}\r\n"
    with socket.create_connection(("127.0.0.1", client.entry_url.port), 60) as connection:
        connection.sendall(f"{head}Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Key: a\r\n\r\n".encode())
        with connection.makefile("rb") as reader:
            assert b" 101 " in next(iter(list(iter(reader.readline, b"\r\n"))))
            connection.sendall(b"\x81\x82\0\0\0\0hi")
            assert reader.read(4) == b"\x81\x02hi"
            assert board_client.post("/logout", {}, {}).status_code == 302
            assert reader.read() == b""
    assert client.request("/page.txt")[0] == 302


def test_it_follows_the_turns_and_nothing_that_it_writes_is_approved_or_lands(shared_server, board_client):
    script = f"echo generated > generated.txt; echo edited > page.txt; {DEV_SCRIPT}"
    project = Project(shared_server, dev_script=script, setup_script="echo installed > installed.txt")
    task = project.run_task(build_commit_op("page.txt"), workflow=shared_server.create_workflow(APPROVED_WORK, DONE))
    revision = start_preview(shared_server, task)["revision"]
    client = PreviewClient(board_client, task)
    assert client.request("/installed.txt") == (200, b"installed\n")
    assert shared_server.call_api("GET", f"/tasks/{task}/diff")["revision"] == revision

    revision = project.send_message(task, ["sh", "echo uncommitted > draft.txt"])["revision"]
    wait_until(lambda: get_preview(shared_server, task)["revision"] == revision)
    assert client.request("/draft.txt") == (200, b"uncommitted\n")

    project.run_action(task, "merge")
    assert not {"generated.txt", "installed.txt"} & set(project.list_files())
    assert project.git("show", "main:page.txt") == "x"
    assert client.request("/generated.txt") == (200, b"generated\n")

    shared_server.call_api("POST", f"/tasks/{task}/archive")
    assert wait_for_status(shared_server, task, "stopped")["detail"] == "The task's files were removed."
    wait_until(lambda: not list_preview_processes(task))


def test_a_script_that_exits_and_a_setup_that_fails_say_so(shared_server):
    project = Project(shared_server, dev_script="echo no such module; exit 3")
    task = project.run_task()
    preview = start_preview(shared_server, task, "failed")
    assert (preview["detail"], preview["url"]) == ("The dev_script exited with status 3.", None)
    assert "no such module" in preview["log"]

    project.update_repository(setup_script="echo no such package; false")
    preview = start_preview(shared_server, task, "failed")
    assert preview["detail"] == "The setup_script failed."
    assert "no such package" in preview["log"]


def test_it_stops_when_idle_and_when_it_never_listens(tmp_path):
    with Server(tmp_path, KANDEV_PREVIEW_START_SECONDS="0.3") as server:
        project = Project(server, dev_script="sleep 600")
        task = project.run_task()
        assert "did not listen on $PORT" in start_preview(server, task, "failed")["detail"]
        assert not list_preview_processes(task)

        server.stop()
        server.environment |= {"KANDEV_PREVIEW_START_SECONDS": "60", "KANDEV_PREVIEW_IDLE_SECONDS": "0.3"}
        server.start()
        project.update_repository(dev_script=DEV_SCRIPT)
        assert start_preview(server, task, "stopped")["detail"] == "It received no request for 0.3 seconds."
        assert not list_preview_processes(task)


@pytest.mark.parametrize("uses_sandbox", sorted({False, Server.uses_sandbox}))
def test_a_request_a_shutdown_and_a_crash_leave_no_process_or_file(tmp_path, uses_sandbox):
    server = Server(tmp_path)
    server.uses_sandbox = uses_sandbox
    with server:
        task = Project(server, dev_script=f"sleep 600 & {DEV_SCRIPT}").run_task()
        for end_preview in (lambda: server.call_api("POST", f"/tasks/{task}/stop-preview"), server.stop, server.kill):
            start_preview(server, task)
            assert list_preview_processes(task)
            end_preview()
            wait_until(lambda: not list_preview_processes(task))
            if server.process.poll() is not None:
                server.start()
            assert wait_for_status(server, task, "stopped")["url"] is None
            wait_until(lambda: not list(server.data_directory.glob("worktrees/*.preview")))
