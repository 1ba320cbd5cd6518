"""Checks, approvals and merges count only for the revision that they were about."""

import pytest

from tests.factories import DONE, WORK, run_git
from tests.landing.project import APPROVED_WORK, MERGE, NO_BAD_FILE, build_commit_op
from tests.runner.helpers import build_subtask_op, list_children, send_message
from tests.support.server import SIGNAL, wait_until


@pytest.mark.parametrize("change", [build_commit_op("bad"), ["sh", "touch bad"]], ids=["committed", "uncommitted"])
def test_change_to_a_completed_task_reopens_it_and_is_checked(create_project, change):
    project = create_project(checks=NO_BAD_FILE)
    task = project.run_task(build_commit_op("a"))

    changed_task = project.send_message(task, change)

    assert changed_task["state"] != "COMPLETED"
    assert project.list_events(task, "check_failed")[0]["data"]["revision"] == changed_task["revision"]
    assert "failed on this revision" in project.get_refusal(task)


def test_turn_that_changes_nothing_leaves_the_task_completed(create_project):
    project = create_project(checks=NO_BAD_FILE)
    task = project.run_task(build_commit_op("a"))
    finished_at = project.server.get_task(task)["finished_at"]

    assert project.send_message(task, ["say", "It adds a file."])["finished_at"] == finished_at
    assert len(project.list_runs(task, "check")) == 1


def test_change_to_a_completed_subtask_is_merged_again(project):
    child_op = build_subtask_op(project.workflow, build_commit_op("a", "v1"), SIGNAL)
    parent = project.start_task(child_op)
    [child] = wait_until(lambda: list_children(project.server, parent))
    wait_until(lambda: project.list_events(parent, "merged"))

    project.send_message(child["id"], build_commit_op("a", "v2"))

    wait_until(lambda: len(project.list_events(parent, "merged")) == 2)
    assert project.send_message(parent, SIGNAL)["state"] == "COMPLETED"
    assert project.git("show", f"{project.get_checkout(parent)['branch']}:a") == "v2"


def test_merge_of_a_revision_that_was_not_seen_is_refused(project):
    task = project.run_task(build_commit_op("a"))
    revision = project.server.call_api("GET", f"/tasks/{task}/diff")["revision"]
    directory = project.get_directory(task)
    (directory / "unseen").touch()
    run_git(directory, "add", "unseen")
    run_git(directory, "commit", "-qm", "Unseen")

    assert "have changed since" in project.get_refusal(task, expected_revision=revision)
    assert project.list_files() == ["README"]


def test_edit_while_a_move_waits_for_approval_is_checked_before_it_can_be_approved(create_project):
    project = create_project(checks=NO_BAD_FILE)
    task = project.run_task(build_commit_op("a"), workflow=project.server.create_workflow(APPROVED_WORK, DONE))
    assert "have changed since" in project.get_refusal(task, "approve", expected_revision="other")
    (project.get_directory(task) / "bad").touch()

    assert "have changed since" in project.get_refusal(task, "approve")

    assert project.wait_until_idle(task)["waiting_on"]["kind"] == "signal"
    assert project.list_events(task, "check_failed")


def test_parent_with_an_open_subtask_is_not_merged(project, tmp_path):
    child_op = build_subtask_op(project.workflow, ["wait", str(tmp_path / "resume")])
    parent = project.start_task(build_commit_op("a"), child_op)
    wait_until(lambda: project.list_events(parent, "turn_ended"))

    assert "subtasks is still open" in project.get_refusal(parent)
    (tmp_path / "resume").touch()


@pytest.mark.parametrize("resolution", ["merge", "archive"])
def test_parent_does_not_complete_without_a_conflicting_subtask(project, resolution):
    child_ops = [build_subtask_op(project.workflow, build_commit_op("README", word), SIGNAL) for word in ("1", "2")]
    parent = project.start_task(*child_ops, workflow=project.server.create_workflow(WORK, DONE))
    wait_until(lambda: project.list_events(parent, "merge_conflict"))
    [child] = [child for child in list_children(project.server, parent) if child["merge_status"] == "conflict"]

    send_message(project.server, parent, SIGNAL)
    assert project.wait_until_idle(parent)["state"] != "COMPLETED"
    assert project.server.request("PATCH", f"/api/v1/tasks/{parent}", {"state": "COMPLETED"})[0] == 409
    assert "is not merged into it" in project.get_refusal(parent)

    if resolution == "archive":
        project.run_action(child["id"], "archive")
    resolve = f"git merge {child['repositories'][0]['branch']}; echo both > README; git commit -qam Resolve"
    assert project.send_message(parent, ["sh", resolve if resolution == "merge" else ":"], SIGNAL)["finished_at"]
    assert (project.server.get_task(child["id"])["merge_status"] == "merged") == (resolution == "merge")


def test_agent_cannot_change_the_base_of_work_that_waits_for_approval(project):
    project.git("branch", "release")
    task = project.run_task(build_commit_op("a"), workflow=project.server.create_workflow(APPROVED_WORK, DONE))
    parent = project.start_task()
    project.server.call_api("PATCH", f"/tasks/{task}", {"parent_id": parent})
    arguments = {"task_id": task, "repository_id": project.repository["id"], "base_branch": "release"}

    send_message(project.server, parent, ["call", "update_repository_base_branch_kandev", arguments])

    wait_until(lambda: len(project.list_events(parent, "turn_ended")) == 2)
    assert project.get_checkout(task)["base_branch"] == "main"
    [session] = project.server.list_history(parent, "sessions")
    assert "waits for a person" in str(project.server.call_api("GET", f"/task-sessions/{session['id']}/messages"))


def test_workflow_does_not_land_files_that_changed_after_their_approval(project):
    workflow = project.server.create_workflow(APPROVED_WORK, {}, MERGE, DONE)
    task = project.run_task(build_commit_op("a"), workflow=workflow)
    project.run_action(task, "approve")
    project.send_message(task, build_commit_op("unapproved"))

    moved_task = project.run_action(task, "move", workflow_step_id=workflow["steps"][2]["id"])

    assert "changed since they were approved" in moved_task["waiting_on"]["detail"]
    assert project.list_files() == ["README"]
    assert project.run_action(task, "merge")["state"] == "COMPLETED"
