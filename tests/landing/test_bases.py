"""The base is fixed when the files are created, and the user's checkout stays the user's."""

import subprocess

import pytest

from tests.factories import run_git
from tests.landing.project import build_commit_op
from tests.runner.helpers import build_subtask_op, list_children, list_event_kinds, send_message
from tests.support.server import SIGNAL, wait_until


def test_switching_the_checkout_does_not_change_the_base(create_project):
    project = create_project(default_branch="")
    project.git("branch", "release")
    project.commit_file("unreleased")
    task = project.run_task(build_commit_op("a"))
    project.git("switch", "-q", "release")

    project.run_action(task, "merge")

    assert project.list_files("release") == ["README"]
    assert project.list_files("main") == ["README", "a", "unreleased"]


def test_changing_the_base_lands_none_of_the_old_bases_commits(create_project):
    project = create_project(default_branch="")
    project.git("switch", "-qc", "private")
    project.commit_file("private")
    task = project.run_task(build_commit_op("a"))
    repositories = [{"repository_id": project.repository["id"], "base_branch": "main"}]
    project.server.call_api("PATCH", f"/tasks/{task}", {"repositories": repositories})
    project.wait_until_idle(task)

    project.run_action(task, "merge")

    assert project.list_files("main") == ["README", "a"]


def test_commit_that_was_dropped_from_the_base_stays_dropped(project):
    project.commit_file("dropped")
    task = project.run_task(build_commit_op("a"))
    project.git("reset", "-q", "--hard", "HEAD~")

    project.run_action(task, "merge")

    assert project.list_files() == ["README", "a"]
    assert "only the task's own commits land" in project.list_events(task, "git_notice")[-1]["text"]


def test_renamed_base_is_followed_and_named(project):
    old_task = project.run_task(build_commit_op("a"))
    project.git("branch", "-m", "trunk")
    new_task = project.run_task(build_commit_op("b"))
    assert 'no commit on "main"' in project.server.get_task(new_task)["waiting_on"]["detail"]

    project.update_repository(default_branch="trunk")

    assert project.run_action(new_task, "start")["state"] == "COMPLETED"
    assert project.list_diff_paths(old_task) == ["a"]
    assert project.run_action(old_task, "merge")["repositories"][0]["base_branch"] == "trunk"
    assert 'is now named "trunk"' in project.list_events(old_task, "git_notice")[0]["text"]


@pytest.mark.parametrize("base_branch", ["", "origin/main"])
def test_base_is_fetched_before_branching(create_project, base_branch):
    remote, project = create_project(), create_project()
    project.git("remote", "add", "origin", str(remote.path))
    project.git("fetch", "-q", "origin")
    project.git("reset", "-q", "--hard", "origin/main")
    remote.commit_file("pushed")
    repositories = [{"repository_id": project.repository["id"], "base_branch": base_branch}]
    task = project.server.create_task(project.workflow, build_commit_op("a"), SIGNAL, repositories=repositories)
    project.wait_until_idle(task)
    assert (project.get_directory(task) / "pushed").exists()
    remote.commit_file("later")

    project.run_action(task, "update-from-base")

    assert project.list_diff_paths(task) == ["a"]
    project.run_action(task, "merge")
    assert project.list_files() == ["README", "a", "later", "pushed"]


def test_merging_the_base_into_the_branch_does_not_add_to_the_diff(project):
    task = project.run_task(build_commit_op("a"))
    project.commit_file("other")

    project.send_message(task, ["sh", "git merge -q --no-edit main"])

    assert (project.get_directory(task) / "other").exists()
    assert project.list_diff_paths(task) == ["a"]
    project.run_action(task, "merge")
    assert project.list_diff_paths(task) == ["a"]


def test_unrelated_edit_does_not_block_a_merge_and_stays(project):
    task = project.run_task(build_commit_op("a"))
    (project.path / "README").write_text("edited\n")

    assert project.run_action(task, "merge")["merge_status"] == "merged"
    assert project.git("status", "--porcelain") == "M README"


@pytest.mark.parametrize("name", ["README", "untracked", "ignored"])
def test_merge_does_not_overwrite_a_file_of_the_user(project, name):
    task = project.run_task(build_commit_op(name, "agent"))
    (project.path / ".git/info/exclude").write_text("ignored\n")
    (project.path / name).write_text("mine\n")

    refused_task = project.run_action(task, "merge")

    assert f"overwrite your own files in …/{project.path.name}: {name}" in refused_task["waiting_on"]["detail"]
    assert (project.path / name).read_text() == "mine\n"
    assert project.git("rev-list", "--count", "main") == "1"


def test_base_that_is_being_rebased_is_not_moved(project):
    project.commit_file("other")
    task = project.run_task(build_commit_op("a"))
    subprocess.run(["git", "rebase", "-q", "--exec", "false", "HEAD~"], cwd=project.path, capture_output=True)

    assert "rebase" in project.run_action(task, "merge")["waiting_on"]["detail"]

    project.git("rebase", "--continue")
    assert project.run_action(task, "merge")["merge_status"] == "merged"


def test_archiving_keeps_commits_that_only_a_detached_head_of_the_user_has(create_project):
    project = create_project(default_branch="")
    task = project.run_task(build_commit_op("a"))
    checkout, directory = project.get_checkout(task), project.get_directory(task)
    project.git("switch", "-q", "--detach", checkout["branch"])

    project.run_action(task, "archive")
    wait_until(lambda: not directory.exists(), explain=lambda: str(list_event_kinds(project.server, task)))
    project.git("switch", "-q", "main")

    assert run_git(project.path, "rev-parse", checkout["branch"]) == checkout["head_commit"]


def test_dropped_commit_does_not_return_through_the_conflict_of_a_subtask(project, tmp_path):
    project.commit_file("dropped")
    child_ops = [["wait", str(tmp_path / "resume")], build_commit_op("README", "child"), SIGNAL]
    parent = project.start_task(build_subtask_op(project.workflow, *child_ops))
    [child] = wait_until(lambda: list_children(project.server, parent))
    wait_until(lambda: project.get_checkout(child["id"])["head_commit"])
    project.git("reset", "-q", "--hard", "HEAD~")
    send_message(project.server, parent, build_commit_op("README", "parent"))
    wait_until(lambda: len(project.list_events(parent, "turn_ended")) == 2)
    project.request_action(parent, "update-from-base")
    wait_until(lambda: project.list_events(parent, "updated_from_base"))
    (tmp_path / "resume").touch()
    wait_until(lambda: project.list_events(parent, "merge_conflict"))
    resolve = f"git merge {project.get_checkout(child['id'])['branch']}; echo both > README; git commit -qam Resolve"

    assert project.send_message(parent, ["sh", resolve], SIGNAL)["state"] == "COMPLETED"

    assert project.run_action(parent, "merge")["merge_status"] == "merged"
    assert project.list_files() == ["README"]


def test_work_that_has_merged_a_dropped_commit_is_refused(project):
    project.commit_file("dropped")
    dropped_commit, task = project.git("rev-parse", "HEAD"), project.run_task(build_commit_op("a"))
    project.git("reset", "-q", "--hard", "HEAD~")
    project.run_action(task, "update-from-base")
    project.send_message(task, ["sh", f"git merge -q --no-edit {dropped_commit}"])

    assert 'was removed from "main"' in project.run_action(task, "merge")["waiting_on"]["detail"]
    assert project.list_files() == ["README"]


@pytest.mark.parametrize("strategy", ["merge", "squash"])
def test_landing_that_the_user_has_undone_can_be_repeated(project, strategy):
    task = project.run_task(build_commit_op("a"))
    project.run_action(task, "merge", strategy=strategy)
    project.git("reset", "-q", "--hard", "HEAD~")

    assert project.list_diff_paths(task) == ["a"]

    assert project.wait_until_idle(task)["merge_status"] == "unmerged"
    project.run_action(task, "merge", strategy=strategy)
    project.git("commit", "-q", "--amend", "-m", "Reworded")
    assert "merged already" in project.get_refusal(task)
    assert project.list_files() == ["README", "a"]


def test_reading_the_diff_notices_the_users_commit_on_the_branch_and_their_own_merge(project):
    task = project.run_task(build_commit_op("a"))
    branch = project.get_checkout(task)["branch"]
    project.git("switch", "-q", branch)
    project.commit_file("mine")
    project.git("switch", "-q", "main")

    project.list_diff_paths(task)
    project.wait_until_idle(task)
    assert project.list_diff_paths(task) == ["a", "mine"]

    project.git("merge", "-q", branch)
    project.list_diff_paths(task)
    assert project.wait_until_idle(task)["merge_status"] == "merged"
