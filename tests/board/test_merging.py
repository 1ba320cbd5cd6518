"""Merging and approving from the Changes tab, the task page and the inbox, against a real server."""

import re

import pytest

from tests.board.html_page import HTMX_HEADERS, get_page
from tests.factories import DONE, WORK
from tests.landing.project import APPROVED_WORK, NO_BAD_FILE, Project, build_commit_op
from tests.landing.remote import Remote, RemoteProject
from tests.support.server import SIGNAL, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def get_tab(server_client):
    return lambda task, suffix="": get_page(server_client, f"/tasks/{task}{suffix}")


def test_submitting_merge_twice_lands_once_with_the_chosen_strategy(get_tab, project):
    task = project.run_task(build_commit_op("a"), build_commit_op("b"))
    page = get_tab(task, "/diff")
    for _ in range(2):
        page.submit_button("Merge into main", strategy="squash")
        project.wait_until_idle(task)
    assert project.git("log", "--format=%s").split("\n") == ["A task", "Begin"]
    assert len(project.list_runs(task, "land")) == 1
    merged_page = get_tab(task, "/diff")
    assert "Merged into main." in merged_page.text and "Merge into main" not in merged_page.buttons
    assert (
        "Merge into base" in get_tab(task, "/runs").text and "Merge Merged kandev/" in get_tab(task, "/timeline").text
    )


def test_push_button_pushes_the_displayed_revision(get_tab, shared_server, tmp_path):
    project = RemoteProject(shared_server, Remote(tmp_path))
    task = project.run_task(["sh", "touch a"])
    get_tab(task, "/diff").submit_button("Push")
    commit = project.wait_until_idle(task)["repositories"][0]["head_commit"]
    page = get_tab(task, "/diff")
    assert f"Pushed {commit[:12]}" in page.text and "The remote has all its work." in page.text
    (project.get_directory(task) / "unseen").write_text("x\n")
    assert "have changed since you looked" in page.submit_button("Push", 409)


def test_files_that_changed_after_the_diff_was_displayed_are_not_merged(get_tab, project):
    task = project.run_task(build_commit_op("a"))
    page = get_tab(task, "/diff")
    (project.get_directory(task) / "unseen").write_text("x\n")

    assert "have changed since you looked" in page.submit_button("Merge into main", 409)

    refreshed_panel = get_tab(task, f"/diff?revision={page.get_attribute('merge-summary', 'data-revision')}")
    assert "have changed since you opened this diff" in refreshed_panel.text and "unseen" not in refreshed_panel.text
    assert "Merge into main" not in refreshed_panel.buttons and not project.list_runs(task, "land")


@pytest.mark.parametrize("values", [{}, {"expected_revision": " "}, {"expected_revision": "a", "strategy": "octopus"}])
def test_merge_without_a_revision_or_with_an_unknown_strategy_is_rejected(server_client, project, values):
    task = project.server.create_task(project.server.create_workflow({}))
    assert server_client.post(f"/tasks/{task}/merge", values, HTMX_HEADERS).status_code == 400


def test_running_turn_refuses_the_merge_without_offering_force(get_tab, project, tmp_path):
    task = project.start_task(build_commit_op("a"), ["sh", f"touch {tmp_path}/ready"], ["wait", f"{tmp_path}/resume"])
    wait_until((tmp_path / "ready").exists)
    page = get_tab(task, "/diff")
    (tmp_path / "resume").touch()
    assert "still working on these files" in page.text
    assert list(page.buttons) == ["Update from base", "Rerun setup"]


def test_failed_check_offers_only_a_confirmed_forced_merge(get_tab, project):
    project.update_repository(checks=NO_BAD_FILE)
    task = project.run_task(build_commit_op("bad"))
    page = get_tab(task, "/diff")
    assert '"tests" failed on this revision' in page.text and "Merge into main" not in page.buttons
    assert "without any check" in page.get_attribute("force-merge-form", "hx-confirm")
    assert 'offers "Merge anyway"' in page.submit_button("Merge anyway", 409, force="")

    page.submit_button("Merge anyway")

    assert project.wait_until_idle(task)["merge_status"] == "merged" and "bad" in project.list_files()


def test_failed_landing_shows_its_check_output_and_makes_earlier_results_stale(get_tab, project):
    project.update_repository(checks={"tests": "if test -e a && test -e b; then echo '<i>2 failed</i>'; exit 1; fi"})
    task = project.run_task(build_commit_op("a"))
    assert "Passed tests" in get_tab(task, "/checks").text
    project.commit_file("b")
    project.run_action(task, "merge")

    text = get_tab(task, "/diff").text
    assert "The last merge failed." in text and "<i>2 failed</i>" in text and "Not merged: checks failed" in text
    checks_text = get_tab(task, "/checks").text
    assert "Stale tests passed on an earlier revision" in checks_text and "Passed tests" not in checks_text
    assert "<i>2 failed</i>" in checks_text and "Sent back for rework" in get_tab(task).text


def test_conflict_names_the_file_and_shows_no_git_command(get_tab, project):
    task = project.run_task(build_commit_op("README", "agent"))
    project.commit_file("README")
    project.run_action(task, "merge")
    text = get_tab(task, "/diff").text
    assert "Not merged: conflict" in text and 'conflicts with "main" in README' in text
    assert not re.search(r"git (merge|rebase|switch|checkout)", text)


def test_queue_shows_the_running_landing_and_the_position_of_the_next(get_tab, project, tmp_path):
    pause = f"touch {tmp_path}/started; while [ ! -e {tmp_path}/resume ]; do sleep 0.02; done"
    project.update_repository(checks={"tests": f"case $PWD in *.landing*) {pause};; esac"})
    tasks = [project.run_task(build_commit_op(name)) for name in "ab"]
    for task in tasks:
        get_tab(task, "/diff").submit_button("Merge into main")
    wait_until((tmp_path / "started").exists)
    first_page, second_page = (get_tab(task, "/diff") for task in tasks)
    (tmp_path / "resume").touch()
    assert "Checking the merged result" in first_page.text and "behind 1 other task." in second_page.text
    assert "Merge into main" not in second_page.buttons


def test_partial_landing_shows_each_repository_and_is_resumed(get_tab, project):
    projects = (project, other_project := Project(project.server))
    repositories = [{"repository_id": project.repository["id"]} for project in projects]
    write_files = ["sh", "for directory in */; do echo x > $directory/a; done"]
    task = project.server.create_task(project.workflow, write_files, SIGNAL, repositories=repositories)
    project.wait_until_idle(task)
    (lock := other_project.path / ".git/refs/heads/main.lock").touch()
    project.run_action(task, "merge")

    page, branch = get_tab(task, "/diff"), project.get_checkout(task)["branch"]
    assert f"{project.path.name} {branch} against main Merged" in page.text
    assert f"{other_project.path.name} {branch} against main Not merged" in page.text
    assert "The last merge is incomplete." in page.text
    assert re.search(rf"{other_project.path.name} Branch {branch} Path \S+ Base main", get_tab(task).text)

    lock.unlink()
    page.submit_button("Resume the merge")
    assert project.wait_until_idle(task)["merge_status"] == "merged" and "a" in other_project.list_files()


def test_update_from_base_and_rerun_setup_run_once_for_a_repeated_submission(get_tab, project, tmp_path):
    project.update_repository(setup_script=f"echo run >> {tmp_path}/log")
    task = project.run_task(build_commit_op("a"))
    project.commit_file("other")
    page = get_tab(task, "/diff")
    for label in ("Update from base", "Rerun setup") * 2:
        page.submit_button(label)
        project.wait_until_idle(task)
    assert (project.get_directory(task) / "other").exists() and len(project.list_runs(task, "update")) == 1
    assert (tmp_path / "log").read_text() == "run\nrun\n"


@pytest.mark.parametrize(("steps", "label"), [((WORK, DONE), "Ready to merge"), ((WORK, {}, DONE), "Review")])
def test_finished_work_is_merged_and_completed_from_the_task_page(get_tab, project, steps, label):
    task = project.run_task(build_commit_op("a"), workflow=project.server.create_workflow(*steps))
    page = get_tab(task)
    assert label in page.text and "See the changes" in page.text

    page.submit_button("Merge")

    assert project.wait_until_idle(task)["state"] == "COMPLETED" and "a" in project.list_files()
    assert "Merge" not in get_tab(task).buttons


def test_merge_that_the_users_edit_blocked_is_offered_again_and_starts_no_agent(get_tab, project):
    task = project.run_task(build_commit_op("README"), workflow=project.server.create_workflow(WORK, {}, DONE))
    (project.path / "README").write_text("mine\n")
    project.run_action(task, "merge")
    page = get_tab(task)
    assert "Not merged." in page.text and "Try again" not in page.buttons
    assert (project.path / "README").read_text() == "mine\n"

    project.git("restore", "README")
    page.submit_button("Merge")

    assert project.wait_until_idle(task)["merge_status"] == "merged" and len(project.list_prompts(task)) == 1


def test_approval_is_bound_to_the_revision_on_the_page(get_tab, project):
    task = project.run_task(build_commit_op("a"), workflow=project.server.create_workflow(APPROVED_WORK, DONE))
    stale_page = get_tab(task)
    (project.get_directory(task) / "unseen").write_text("x\n")
    assert "have changed since it asked" in stale_page.submit_button("Approve", 409)
    assert project.wait_until_idle(task)["waiting_on"]["kind"] == "approval"
    assert "have changed since you looked" in stale_page.submit_button("Approve", 409)

    current_page = get_tab(task)
    for _ in range(2):
        current_page.submit_button("Approve")

    assert project.wait_until_idle(task)["state"] == "COMPLETED"


def test_disk_usage_is_measured_only_on_request(server_client, get_tab, project):
    task = project.run_task(["sh", "head -c 3145728 /dev/zero > data"])
    [url] = get_tab(task).list_lazy_urls()
    assert re.match(r"Files 3\.\d MB History \d", get_page(server_client, url).text)


def test_moving_unmerged_work_to_done_says_that_it_merges_nothing(get_tab, project):
    workflow = project.server.create_workflow(WORK, {"name": "Review"}, {"name": "Done", **DONE})
    task = project.run_task(build_commit_op("a"), workflow=workflow)
    page = get_tab(task)
    assert "A move merges nothing" in page.text
    assert "Nothing was merged" in page.submit_button("Move to Done without merging")
    assert project.wait_until_idle(task)["waiting_on"]["kind"] == "ready_to_merge" and "a" not in project.list_files()
