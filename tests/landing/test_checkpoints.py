"""Each turn has a diff of its own, and can be restored."""

import subprocess
from pathlib import Path

import pytest

from tasks.git.snapshots import write_tree
from tasks.git.status import read_status
from tests.factories import create_checkout, run_git
from tests.landing.project import build_commit_op
from tests.runner.helpers import build_subtask_op, list_children, send_message
from tests.support.server import SIGNAL, wait_until


def test_each_turn_has_its_own_diff_and_the_agents_index_is_untouched(project):
    task = project.start_task(build_commit_op("a"), ["sh", "touch staged loose; git add staged"])
    project.wait_until_idle(task)
    project.send_message(task, ["sh", "echo more >> a"])

    diffs = [project.list_diff_paths(task, f"checkpoint_id={row['id']}") for row in project.list_checkpoints(task)]

    assert diffs == [["a", "loose", "staged"], ["a"]]
    assert run_git(project.get_directory(task), "status", "--short").split("\n") == ["M a", "A  staged", "?? loose"]


@pytest.mark.parametrize(
    ("command", "expected_paths"),
    [
        ("rm file; mkdir file; touch file/inner", ["directory/inner", "file/inner"]),
        ("rm file; mkdir file; touch file/inner; git add -A", ["directory/inner", "file/inner"]),
        ("rm -r directory; touch directory", ["directory", "file"]),
        ("rm -r directory; ln -s . directory", ["directory", "file"]),
        ("git rm -q --cached file", ["directory/inner", "file"]),
        ("git rm -q --cached file; echo file > .gitignore", [".gitignore", "directory/inner"]),
    ],
)
def test_snapshot_has_the_files_that_a_commit_would_have(tmp_path, command, expected_paths):
    directory = create_checkout(tmp_path / "checkout", {"file": "a", "directory/inner": "b"})
    subprocess.run(["sh", "-ec", command], cwd=directory, check=True)

    tree, _ = write_tree(directory, directory / ".git", read_status(directory, directory / ".git"))

    assert run_git(directory, "ls-tree", "-r", "--name-only", tree).split() == expected_paths


def test_restore_brings_the_files_back_tells_the_agent_and_can_be_undone(project):
    task = project.start_task(build_commit_op("a"), ["sh", "echo draft > loose"])
    first_revision = project.wait_until_idle(task)["revision"]
    project.send_message(task, ["sh", "rm loose"], build_commit_op("b"))
    directory = project.get_directory(task)
    (directory / "by-hand").touch()

    restored_task = project.run_action(task, "restore", checkpoint_id=project.list_checkpoints(task)[0]["id"])

    assert restored_task["revision"] == first_revision
    assert run_git(directory, "status", "--short") == "?? loose"
    assert project.list_files(restored_task["repositories"][0]["branch"]) == ["README", "a"]
    project.send_message(task, ["say", "I see."])
    assert "restored your branch" in project.list_prompts(task)[-1]

    [undo] = [row for row in project.list_checkpoints(task) if row["cause"] == "before_restore"]
    project.run_action(task, "restore", checkpoint_id=undo["id"])
    assert project.list_diff_paths(task) == ["a", "b", "by-hand"]


def test_subtask_that_a_restore_removed_is_merged_again_before_the_parent_completes(project, tmp_path):
    resume = tmp_path / "resume"
    parent = project.start_task(build_subtask_op(project.workflow, ["wait", str(resume)], build_commit_op("a"), SIGNAL))
    [checkpoint] = wait_until(lambda: project.list_checkpoints(parent))
    resume.touch()
    wait_until(lambda: project.list_events(parent, "merged"))

    send_message(project.server, list_children(project.server, parent)[0]["id"], build_commit_op("b"))
    wait_until(lambda: len(project.list_events(parent, "merged")) == 2)

    project.run_action(parent, "restore", checkpoint_id=checkpoint["id"])
    assert project.list_diff_paths(parent) == []
    assert project.server.request("PATCH", f"/api/v1/tasks/{parent}", {"state": "COMPLETED"})[0] == 409

    assert project.send_message(parent, SIGNAL)["state"] == "COMPLETED"
    assert project.list_diff_paths(parent) == ["a", "b"]


def test_restore_keeps_an_ignored_file_that_it_replaces_in_the_trash(project):
    task = project.start_task(["sh", "echo template > .env"])
    project.wait_until_idle(task)
    project.send_message(task, ["sh", "echo .env > .gitignore; echo filled-in > .env"])

    project.run_action(task, "restore", checkpoint_id=project.list_checkpoints(task)[0]["id"])

    assert (project.get_directory(task) / ".env").read_text() == "template\n"
    trash_directory = project.list_events(task, "git_notice")[0]["text"].rpartition(" in ")[2].removesuffix(".")
    assert Path(trash_directory, ".env").read_text() == "filled-in\n"


def test_restore_reopens_a_completed_task_which_then_waits_for_a_signal(project):
    task = project.start_task(build_commit_op("a"))
    project.wait_until_idle(task)
    project.send_message(task, build_commit_op("b"), SIGNAL)

    reason = project.run_action(task, "restore", checkpoint_id=project.list_checkpoints(task)[0]["id"])["waiting_on"]

    assert (reason["kind"], reason["needs_person"]) == ("signal", True)
    assert project.run_action(task, "complete-step")["state"] == "COMPLETED"


@pytest.mark.parametrize("strategy", ["merge", "squash"])
@pytest.mark.parametrize("added_names", [[], ["c"]])
def test_restore_of_landed_work_shows_the_removal_that_a_merge_lands(project, strategy, added_names):
    task = project.run_task(build_commit_op("a"))
    project.run_action(task, "merge", strategy=strategy)
    project.send_message(task, build_commit_op("b"))
    project.run_action(task, "merge", strategy=strategy)
    project.run_action(task, "restore", checkpoint_id=project.list_checkpoints(task)[0]["id"])

    changed_task = project.send_message(task, *(build_commit_op(name, "other") for name in added_names), SIGNAL)

    assert changed_task["merge_status"] == "unmerged"
    assert project.list_diff_paths(task) == ["b", *added_names]
    assert project.run_action(task, "merge", strategy=strategy)["merge_status"] == "merged"
    assert project.list_files() == ["README", "a", *added_names]
