"""The base receives only a tree that has passed its checks."""

import pytest

from tests.factories import DONE, NEXT, WORK
from tests.landing.project import APPROVED_WORK, CHECKED_WORK, MERGE, NO_BAD_FILE, build_commit_op
from tests.support.server import SIGNAL, wait_until


@pytest.mark.parametrize(
    ("strategy", "subjects"),
    [
        ("merge", ["Merge", "User: other", "Begin"]),
        ("squash", ["A task", "User: other", "Begin"]),
        ("rebase", ["Add b", "Add a", "User: other", "Begin"]),
    ],
)
def test_each_strategy_lands_once_on_a_base_that_has_moved(project, strategy, subjects):
    task = project.run_task(build_commit_op("a"), build_commit_op("b"))
    assert project.server.get_task(task)["waiting_on"]["kind"] == "ready_to_merge"
    assert task in str(project.server.call_api("GET", "/attention?page_size=500"))
    project.commit_file("other")

    merged_task = project.run_action(task, "merge", strategy=strategy)

    assert (merged_task["merge_status"], merged_task["waiting_on"]) == ("merged", None)
    log = project.git("log", "--first-parent", "--format=%s").split("\n")
    assert [subject.partition(" kandev/")[0] for subject in log] == subjects
    assert project.git("status", "--porcelain") == ""
    assert project.list_diff_paths(task) == ["a", "b"]
    assert "merged already" in project.get_refusal(task)


def test_two_of_ten_tasks_that_fail_together_leave_main_green_with_one_sent_back(create_project):
    project = create_project(checks={"tests": "! (test -e file3 && test -e file7)"})
    tasks = [project.start_task(build_commit_op(f"file{number}"), SIGNAL) for number in range(10)]
    for task in tasks:
        project.wait_until_idle(task)

    assert [project.request_action(task, "merge")[0] for task in tasks] == [202] * 10

    statuses = [project.wait_until_idle(task)["merge_status"] for task in tasks]
    assert statuses[:7] + statuses[8:] == ["merged"] * 9
    assert statuses[7] == "checks_failed"
    assert project.list_files() == ["README", *(f"file{number}" for number in range(10) if number != 7)]
    assert "was not merged into its base branch" in project.list_prompts(tasks[7])[-1]
    assert (project.get_directory(tasks[7]) / "file3").exists()


def run_task_in_review(project, *ops, rework_ops):
    """Its agent's process stays alive, and executes `rework_ops` when the work is sent back."""
    workflow = project.server.create_workflow(CHECKED_WORK, {}, DONE)
    return project.run_task(*ops, ["next", rework_ops], workflow=workflow)


def test_conflict_goes_to_the_agent_and_then_back_into_the_queue(project):
    resolve = ["sh", "git merge main; echo both > README; git commit -qam Resolve"]
    task = run_task_in_review(project, build_commit_op("README", "agent"), rework_ops=[resolve, SIGNAL])
    project.commit_file("README")

    assert project.run_action(task, "merge")["merge_status"] == "merged"

    assert '"main" in README.\nRun `git merge ' in project.list_prompts(task)[-1]
    assert "git merge" not in str(project.list_events(task, "merge_failed"))
    assert (project.path / "README").read_text() == "both\n"


def test_failed_check_goes_to_the_agent_and_then_back_into_the_queue(create_project):
    project = create_project(checks={"tests": "! (test -e a && test -e b)"})
    task = run_task_in_review(project, build_commit_op("a"), rework_ops=[["sh", "git mv a fixed"], SIGNAL])
    project.commit_file("b")

    assert project.run_action(task, "merge")["state"] == "COMPLETED"
    assert project.list_files() == ["README", "b", "fixed"]


def test_work_that_a_message_asks_for_does_not_land_on_an_earlier_request(project):
    task = run_task_in_review(project, build_commit_op("README", "agent"), rework_ops=[])
    project.commit_file("README")
    assert project.run_action(task, "merge")["merge_status"] == "conflict"

    other_work = [["sh", "git reset -q --hard main"], build_commit_op("unseen"), SIGNAL]

    assert project.send_message(task, *other_work)["merge_status"] == "unmerged"


def test_second_failure_of_one_revision_waits_for_a_person(create_project):
    project = create_project({".gitignore": "local\n"}, checks={"tests": "test -e local"})
    task = run_task_in_review(project, ["sh", "touch local"], build_commit_op("a"), rework_ops=[SIGNAL])

    reason = project.run_action(task, "merge")["waiting_on"]

    assert reason["needs_person"]
    assert "failed on the merged result" in reason["detail"]
    assert len(project.list_runs(task, "land")) == 2


def test_check_that_edits_the_merged_result_does_not_count(create_project):
    project = create_project(checks={"format": "test ! -e b || echo formatted > b"})
    task = project.run_task(build_commit_op("a"))
    project.commit_file("b")

    assert project.run_action(task, "merge")["merge_status"] == "checks_failed"
    assert "The checks edited b" in project.list_prompts(task)[-1]


@pytest.mark.parametrize("strategy", ["merge", "squash"])
def test_work_that_is_amended_after_its_landing_lands_as_it_was_reviewed(project, strategy):
    task = project.run_task(build_commit_op("a"), build_commit_op("b"))
    project.run_action(task, "merge", strategy=strategy)
    project.send_message(task, ["sh", "git mv b c && git commit -q --amend -m C"])

    project.run_action(task, "merge", strategy=strategy)

    assert project.list_files() == ["README", "a", "c"]


def test_workflow_merges_the_approved_revision_and_completes(create_project):
    project = create_project(checks=NO_BAD_FILE)
    task = project.run_task(["sh", "echo x > a"], workflow=project.server.create_workflow(APPROVED_WORK, MERGE, DONE))
    assert project.list_files() == ["README"]

    finished_task = project.run_action(task, "approve", expected_revision=project.server.get_task(task)["revision"])

    assert (finished_task["state"], finished_task["merge_status"]) == ("COMPLETED", "merged")
    assert project.list_files() == ["README", "a"]


def test_on_merge_failed_routes_a_failure(create_project):
    project = create_project(checks={"tests": "! (test -e a && test -e b)"})
    merge_step = {"events": {**MERGE["events"], "on_merge_failed": NEXT, "on_merged": []}}
    workflow = project.server.create_workflow(APPROVED_WORK, merge_step, {}, DONE)
    task = project.run_task(build_commit_op("a"), workflow=workflow)
    project.commit_file("b")

    assert project.run_action(task, "approve")["workflow_step_id"] == workflow["steps"][2]["id"]
    assert project.list_files() == ["README", "b"]


def test_merging_a_task_in_review_completes_it(project):
    task = project.run_task(build_commit_op("a"), workflow=project.server.create_workflow(WORK, {}, DONE))

    assert project.run_action(task, "merge")["state"] == "COMPLETED"


def test_failed_check_refuses_a_merge_unless_it_is_forced(create_project):
    project = create_project(checks=NO_BAD_FILE)
    task = project.run_task(build_commit_op("bad"))

    assert "failed on this revision" in project.get_refusal(task)

    project.run_action(task, "merge", force=True)
    assert "bad" in project.list_files()
    assert project.list_events(task, "landed")[0]["data"]["is_forced"] is True


def test_ignored_file_cannot_make_the_landing_check_pass(create_project):
    project = create_project({".gitignore": "local\n"}, checks={"tests": "test -e local"})
    task = project.run_task(["sh", "touch local"], build_commit_op("a"))

    assert project.run_action(task, "merge")["merge_status"] == "checks_failed"
    assert project.list_files() == [".gitignore"]


def test_base_that_moves_during_the_checks_is_checked_again(create_project, tmp_path):
    started, resume = tmp_path / "started", tmp_path / "resume"
    pause = f"case $PWD in *.landing*) touch {started}; while [ ! -e {resume} ]; do sleep 0.02; done;; esac"
    project = create_project(checks={"tests": f"{pause}; ! (test -e a && test -e b)"})
    task = project.run_task(build_commit_op("a"))
    project.request_action(task, "merge")
    wait_until(started.exists)
    project.commit_file("b")
    resume.touch()

    assert project.wait_until_idle(task)["merge_status"] == "checks_failed"
    assert project.list_files() == ["README", "b"]


@pytest.mark.parametrize("action", ["stop", "move"])
def test_stop_or_move_takes_a_landing_out_of_the_queue_and_the_next_one_lands(create_project, tmp_path, action):
    started = tmp_path / "started"
    project = create_project(checks={"tests": f"case $PWD in *slow*.landing*) touch {started}; sleep 60;; esac"})
    slow_task = project.run_task(build_commit_op("a"), title="slow")
    next_task = project.run_task(build_commit_op("b"))
    project.request_action(slow_task, "merge")
    wait_until(started.exists)
    project.request_action(next_task, "merge")
    assert project.server.get_task(next_task)["merge_status"] == "queued"

    body = {"workflow_step_id": project.workflow["steps"][0]["id"]} if action == "move" else {}
    assert project.run_action(slow_task, action, **body)["merge_status"] == "unmerged"

    assert project.wait_until_idle(next_task)["merge_status"] == "merged"
    assert project.list_files() == ["README", "b"]


def test_update_from_base_checks_again_and_keeps_the_diff_to_the_tasks_own_work(create_project):
    project = create_project(checks=NO_BAD_FILE)
    task = project.run_task(build_commit_op("a"))
    project.commit_file("other")

    updated_task = project.run_action(task, "update-from-base")

    assert (updated_task["state"], updated_task["merge_status"]) == ("COMPLETED", "unmerged")
    assert project.list_runs(task, "check")[-1]["revision"] == updated_task["revision"]
    assert (project.get_directory(task) / "other").exists()
    assert project.list_diff_paths(task) == ["a"]


def test_dependent_lands_after_its_predecessor_was_squashed(project):
    first_task = project.run_task(build_commit_op("a"))
    project.run_action(first_task, "merge", strategy="squash")
    second_task = project.run_task(build_commit_op("a", "changed"), blocked_by=[first_task])

    assert project.run_action(second_task, "merge")["merge_status"] == "merged"
    assert project.git("log", "--format=%s").split("\n") == ["Add a", "A task", "Begin"]


def test_landing_that_fails_in_one_repository_says_so_and_is_resumed(create_project):
    first, second = create_project(checks=NO_BAD_FILE), create_project()
    repositories = [{"repository_id": project.repository["id"]} for project in (first, second)]
    write = ["sh", "for directory in */; do echo x > $directory/a; done"]
    workflow = first.server.create_workflow(CHECKED_WORK, DONE)
    task = first.server.create_task(workflow, write, SIGNAL, repositories=repositories)
    first.wait_until_idle(task)
    assert sorted(first.list_diff_paths(task)) == sorted(f"{project.path.name}/a" for project in (first, second))
    lock = second.path / ".git/refs/heads/main.lock"
    lock.touch()

    partial_task = first.run_action(task, "merge")
    assert [checkout["merge_status"] for checkout in partial_task["repositories"]] == ["merged", "unmerged"]
    assert f"has landed in {first.path.name}, but not" in partial_task["waiting_on"]["detail"]

    lock.unlink()
    assert first.run_action(task, "merge")["merge_status"] == "merged"
    assert first.list_files() == second.list_files() == ["README", "a"]
    assert len(first.list_events(task, "landed")) == 2


def test_reworked_task_on_a_step_with_an_approval_waits_for_a_new_review(project):
    review = {"events": {"on_turn_complete": APPROVED_WORK["events"]["on_turn_complete"]}}
    resolve = ["sh", "git merge main; echo both > README; git commit -qam Resolve"]
    workflow = project.server.create_workflow(WORK, review, DONE)
    task = project.run_task(["sh", "echo agent > README"], ["next", [resolve, SIGNAL]], workflow=workflow)
    project.commit_file("README")

    reworked_task = project.run_action(task, "merge")

    assert (reworked_task["merge_status"], reworked_task["waiting_on"]["kind"]) == ("unmerged", "review")
    assert project.run_action(task, "merge")["state"] == "COMPLETED"
    assert "A task" in project.git("log", "--format=%s").split("\n")
