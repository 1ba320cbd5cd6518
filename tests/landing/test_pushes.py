"""A push publishes the task's work, and removes nothing that someone else pushed."""

import signal

from tests.factories import run_git
from tests.landing.project import build_commit_op
from tests.landing.remote import Remote, RemoteProject
from tests.support.server import SIGNAL, Server

AMEND = ["sh", "git mv a renamed && git commit -q --amend -m 'Add renamed'"]
RESOLVE = "git merge {commit}; echo resolved > a && git commit -qam Resolve"


def test_push_commits_the_work_and_replaces_only_its_own_commits(remote_project, remote):
    project = remote_project
    task = project.run_task(build_commit_op("a"))
    assert "have changed" in project.get_refusal(task, "push", expected_revision="other")
    first = project.push_task(task)
    branch = first["branch"]
    assert not first["is_push_behind"] and remote.list_branches() == [branch, "main"]

    assert project.send_message(task, AMEND, SIGNAL)["repositories"][0]["is_push_behind"]
    (project.get_directory(task) / "uncommitted").write_text("x\n")
    project.push_task(task)
    assert remote.list_files(branch) == ["README", "renamed", "uncommitted"]
    assert first["head_commit"] not in remote.git("rev-list", branch)

    their_commit = remote.push_files(branch, {"theirs": "x"})
    project.send_message(task, ["sh", "git rm -q uncommitted && git commit -q --amend --allow-empty -m Empty"], SIGNAL)
    project.push_task(task)
    assert remote.list_files(branch) == ["README", "renamed", "theirs"]

    project.send_message(task, ["sh", "git reset -q --hard HEAD^"], SIGNAL)
    project.push_task(task)
    assert their_commit in remote.git("rev-list", branch) and "theirs" in remote.list_files(branch)


def test_forced_version_stands_and_a_conflict_goes_to_the_agent(remote_project, remote):
    project = remote_project
    task = project.run_task(build_commit_op("a"), build_commit_op("secret"))
    branch = project.push_task(task)["branch"]
    their_commit = remote.push_files(branch, {"theirs": "x"}, start=f"origin/{branch}^")
    project.send_message(task, build_commit_op("b"), SIGNAL)
    project.push_task(task)
    assert remote.list_files(branch) == ["README", "a", "b", "theirs"]
    assert remote.git("rev-parse", f"{branch}^") == their_commit
    assert "was force-pushed" in project.list_events(task, "git_notice")[-1]["text"]

    their_commit = remote.push_files(branch, {"a": "theirs\n"})
    project.send_message(task, build_commit_op("a", "ours"), SIGNAL)
    project.run_action(task, "push")
    assert remote.git("rev-parse", branch) == their_commit
    assert f"git merge {their_commit[:12]}" in project.list_prompts(task)[-1]

    project.send_message(task, ["sh", RESOLVE.format(commit=their_commit)], SIGNAL)
    project.push_task(task)
    assert remote.git("show", f"{branch}:a") == "resolved"


def test_unpublished_base_hook_and_protected_branch_each_stop_the_push(remote_project, remote, tmp_path):
    project = remote_project
    project.commit_file("private")
    hook = project.path / ".git/hooks/pre-push"
    hook.write_text('#!/bin/sh\nread ref commit rest\n! git cat-file -e "$commit:bad" || { echo "No: $1"; exit 1; }\n')
    hook.chmod(0o755)
    task = project.run_task(build_commit_op("bad"))
    project.run_action(task, "push")
    assert project.get_wait_reason(task).startswith('push: Not pushed. The work starts from 1 commit of "main"')
    assert "User: private" in project.get_wait_reason(task)

    project.git("push", "-q", "--no-verify", "origin", "main")
    project.run_action(task, "start")
    assert "pre-push hook refused" in project.list_prompts(task)[-1] and "No: origin" in project.list_prompts(task)[-1]

    remote.install_hook("echo The branch is protected.; exit 1")
    project.send_message(task, ["sh", "git mv bad good"], SIGNAL)
    project.run_action(task, "push")
    assert "branch protection" in project.get_wait_reason(task) and "is protected." in project.get_wait_reason(task)
    assert remote.list_branches() == ["main"]

    remote.install_hook("true")
    assert remote.list_files(project.push_task(task)["branch"]) == ["README", "good", "private"]


def test_fork_gets_the_branch_and_its_lfs_objects(remote_project, remote, tmp_path):
    project, fork = remote_project, tmp_path / "fork.git"
    run_git(tmp_path, "clone", "-q", "--bare", remote.path, fork)
    project.git("lfs", "install", "--local")
    project.git("remote", "add", "fork", f"file://{fork}")
    project.update_repository(push_remote="fork")
    project.commit_file("on-the-fork")
    project.git("push", "-q", "fork", "main")
    task = project.run_task(["sh", "git lfs track '*.bin'"], build_commit_op("a.bin", "large"))

    checkout = project.run_action(task, "push")["repositories"][0]

    assert run_git(fork, "rev-parse", checkout["branch"]) == checkout["head_commit"] == checkout["pushed_commit"]
    assert [path.read_text() for path in fork.glob("lfs/objects/*/*/*")] == ["large\n"]
    assert remote.list_branches() == ["main"]


def test_each_repository_with_work_is_pushed_and_a_concurrent_push_is_kept(shared_server, remote_project, tmp_path):
    project, idle_project = remote_project, RemoteProject(shared_server, Remote(tmp_path, "idle"), name="Idle")
    their_commit = project.remote.push_files("spare", {"theirs": "x"}, start="main")
    hook = project.path / ".git/hooks/pre-push"  # It runs between the fetch and the push.
    script = f'read ref rest\ngit --git-dir={project.remote.path} update-ref $ref {their_commit} "" || true\n'
    hook.write_text(f"#!/bin/sh\n{script}")
    hook.chmod(0o755)
    repositories = [{"repository_id": member.repository["id"]} for member in (project, idle_project)]
    task = shared_server.create_task(project.workflow, ["sh", "touch project/a"], SIGNAL, repositories=repositories)
    project.wait_until_idle(task)

    branch = project.push_task(task)["branch"]

    assert project.remote.list_files(branch) == ["README", "a", "theirs"]
    assert idle_project.remote.list_branches() == ["main"]


def test_repository_without_a_remote_refuses_the_push(project):
    assert "has no remote" in project.get_refusal(project.run_task(build_commit_op("a")), "push")


def test_push_is_completed_after_a_crash_at_each_stage(tmp_path):
    with Server(tmp_path / "server", KANDEV_CRASH_AT="after_remote_merge") as server:
        project = RemoteProject(server, remote := Remote(tmp_path))
        task = project.run_task(build_commit_op("a"))
        branch = project.get_checkout(task)["branch"]
        their_commit = remote.push_files(branch, {"theirs": "x"}, start="main")

        server.crash_during_request("POST", f"/tasks/{task}/push", {})
        server.environment["KANDEV_CRASH_AT"] = "after_push"
        (server.data_directory / "crash").touch()
        server.start(wait=False)
        assert server.process.wait(60) == -signal.SIGKILL
        server.start()

        checkout = project.wait_until_idle(task)["repositories"][0]
        assert remote.git("rev-parse", branch) == checkout["head_commit"] == checkout["pushed_commit"]
        assert remote.git("rev-parse", f"{branch}^2") == their_commit and len(project.list_events(task, "pushed")) == 1
