"""A repository by URL, and the token with which git reaches it."""

import os
import uuid

import pytest

from tests.factories import run_git
from tests.git_repositories.test_backup import restore_backup
from tests.landing.project import build_commit_op
from tests.landing.remote import RemoteProject
from tests.support.git_http_server import GitHttpServer
from tests.support.server import SIGNAL, Server, wait_until


@pytest.fixture
def git_server(tmp_path):
    with GitHttpServer(tmp_path, f"token-{uuid.uuid4().hex}") as server:
        yield server


def test_tasks_start_from_the_remote_and_land_on_it_by_compare_and_swap(shared_server, remote, tmp_path):
    check = f"while [ -e {tmp_path}/pause ]; do touch {tmp_path}/checking; sleep 0.05; done"
    project = RemoteProject(shared_server, remote, checks={"tests": check})
    first_task = project.run_task(build_commit_op("a"))
    their_commit = remote.push_files("main", {"theirs": "x"})
    second_task = project.run_task(build_commit_op("b"))
    assert project.get_checkout(second_task)["base_commit"] == their_commit

    (tmp_path / "pause").touch()
    project.request_action(first_task, "merge")
    wait_until((tmp_path / "checking").exists, 60)
    remote.push_files("main", {"meanwhile": "x"})
    (tmp_path / "pause").unlink()
    assert project.wait_until_idle(first_task)["merge_status"] == "merged"
    assert remote.list_files("main") == ["README", "a", "meanwhile", "theirs"]

    remote.install_hook("exit 1")
    assert project.run_action(second_task, "merge")["merge_status"] == "unmerged"
    assert "Open a pull request instead" in project.get_wait_reason(second_task)
    clone = shared_server.data_directory / "clones" / uuid.UUID(project.repository["id"]).hex
    assert run_git(clone, "rev-parse", "main") == remote.git("rev-parse", "main")

    body = {"local_path": str(remote.clone)}
    status, content = shared_server.request("PATCH", f"/api/v1/repositories/{project.repository['id']}", body)
    assert status == 400 and "Its tasks have commits in the clone" in str(content)


def test_token_reaches_only_its_host_and_each_failure_is_a_wait_reason(server, remote, git_server, tmp_path):
    (server.directory / ".gitconfig").write_text("[credential]\n\thelper = store\n")
    project = RemoteProject(server, remote, f"{git_server.url}/org/remote.git")
    task = project.run_task(["sh", "{ env; git config --list; } > seen"])
    assert "setup: " in project.get_wait_reason(task) and "Add a code host" in project.get_wait_reason(task)

    code_host = server.call_api("POST", "/code-hosts", {"kind": "gitea", "url": git_server.url, "token": "expired"})
    project.run_action(task, "start")
    assert "Replace the token of the code host" in project.get_wait_reason(task)

    token, git_server.is_down = git_server.password, True
    server.call_api("PATCH", f"/code-hosts/{code_host['id']}", {"token": token})
    project.request_action(task, "start")
    wait_until(lambda: (reason := server.get_task(task)["waiting_on"])["kind"] == "retry" and reason["needs_person"])
    assert "is unreachable" in project.get_wait_reason(task)

    git_server.is_down = False
    assert project.run_action(task, "start")["state"] == "COMPLETED"
    assert remote.list_files(project.push_task(task)["branch"]) == ["README", "seen"]

    with GitHttpServer(tmp_path, token) as other_server:
        git_server.redirect_url = other_server.url
        project.run_action(task, "push")
        assert "denied access" in project.get_wait_reason(task) and other_server.received_passwords == {""}
    git_server.redirect_url = ""
    project.push_task(task)

    server.run_command("backup", str(tmp_path / "backup"))
    restore_backup(server, tmp_path / "backup")
    project.send_message(task, build_commit_op("b"), SIGNAL)
    project.run_action(task, "merge")
    assert remote.list_files("main") == ["README", "b", "seen"]

    server.call_api("DELETE", f"/tasks/{task}")
    server.call_api("DELETE", f"/repositories/{project.repository['id']}")
    server.stop()
    paths = [path for root in (server.directory, server.data_directory) for path in root.rglob("*") if path.is_file()]
    assert not [path for path in paths if token.encode() in path.read_bytes()]
    server.start()
    wait_until(lambda: list(server.data_directory.glob("trash/clone-*")))


def test_checkout_fetches_and_pushes_with_the_sign_in_of_gh(remote, git_server, tmp_path):
    (bin_directory := tmp_path / "bin").mkdir()
    arguments = f"auth token --hostname 127.0.0.1:{git_server.server_port}"
    (bin_directory / "gh").write_text(f'#!/bin/sh\n[ "$*" = "{arguments}" ] && echo {git_server.password}\n')
    (bin_directory / "gh").chmod(0o755)
    search_path = f"{bin_directory}:{os.environ['PATH']}"
    with Server(tmp_path / "server", PATH=search_path) as server:
        server.call_api("POST", "/code-hosts", {"kind": "github", "url": git_server.url})
        project = RemoteProject(server, remote, f"{git_server.url}/org/remote.git", tmp_path / "checkout")
        their_commit = remote.push_files("main", {"theirs": "x"})

        checkout = project.push_task(project.run_task(build_commit_op("a")))

    assert checkout["base_commit"] == their_commit
