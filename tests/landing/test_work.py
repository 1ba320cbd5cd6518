"""What counts as a task's work, how it is committed, and what the agent is told."""

import pytest

from tests.landing.project import NO_BAD_FILE, build_commit_op
from tests.runner.helpers import build_signal_op, send_message
from tests.support.server import SIGNAL

REJECT_SECRETS = 'if git diff --cached --name-only | grep -q secret; then echo "No secrets, please"; exit 1; fi'
BINARY_CONFLICT = (
    "git switch -qc side && printf '\\0a' > image && git add image && git commit -qm A && git switch -q - && "
    "printf '\\0b' > image && git add image && git commit -qm B; git merge side"
)


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        ("git rebase -q --exec false main", "rebase is unfinished"),
        ("git switch -qc other main && touch c && git add c && git commit -qm C", "on the branch other"),
        (BINARY_CONFLICT, "merge is unfinished"),
        ("git init -q nested && touch nested/file", "have a .git of their own"),
    ],
    ids=["rebase", "other-branch", "binary-conflict", "nested-repository"],
)
def test_ambiguous_state_goes_to_the_agent_once_and_then_to_a_person(project, command, problem):
    task = project.run_task(build_commit_op("a"), build_commit_op("b"), ["sh", command], ["next", [SIGNAL]])

    reason = project.server.get_task(task)["waiting_on"]
    assert problem in reason["detail"]
    assert reason["needs_person"]
    assert [problem in prompt for prompt in project.list_prompts(task)] == [False, True]

    project.request_action(task, "merge", force=True)
    project.wait_until_idle(task)
    assert project.list_files() == ["README"]


@pytest.mark.parametrize("switch", ["git switch -qc other", "git switch -q --detach"])
def test_head_that_extends_the_branch_is_adopted(project, switch):
    task = project.run_task(build_commit_op("a"), ["sh", switch], build_commit_op("b"))

    project.run_action(task, "merge")

    assert project.list_files() == ["README", "a", "b"]


def test_hook_that_refuses_uncommitted_work_sends_its_output_to_the_agent(project):
    project.install_hook(REJECT_SECRETS)

    task = project.run_task(["sh", "touch secret a"])

    assert "> No secrets, please" in project.list_prompts(task)[-1]
    assert project.list_files(project.get_checkout(task)["branch"]) == ["README"]
    assert project.send_message(task, ["sh", "rm secret"], SIGNAL)["state"] == "COMPLETED"
    assert project.list_files(project.get_checkout(task)["branch"]) == ["README", "a"]


@pytest.mark.parametrize(
    "afterwards", [":", "git config core.hooksPath /dev/null", "git mv secret other && git commit -qm Other"]
)
def test_commit_that_skipped_the_hook_does_not_land(project, afterwards):
    project.install_hook(REJECT_SECRETS)
    task = project.run_task(["sh", f"touch secret && git add secret && git commit -qnm Secret && {afterwards}"])

    assert project.run_action(task, "merge")["merge_status"] == "checks_failed"
    assert project.list_files() == ["README"]


def test_check_is_about_the_files_that_it_leaves_and_its_report_is_not_committed(create_project):
    project = create_project(checks={"format": "echo formatted > a; date +%N > report"})

    task = project.run_task(build_commit_op("a"))

    branch = project.get_checkout(task)["branch"]
    assert (project.list_files(branch), project.git("show", f"{branch}:a")) == (["README", "a"], "formatted")
    assert project.list_runs(task, "check")[-1]["revision"] == project.server.get_task(task)["revision"]


def test_first_prompt_names_the_branch_the_base_and_each_check(create_project):
    project = create_project(checks=NO_BAD_FILE)

    task = project.run_task()

    [prompt] = project.list_prompts(task)
    assert f"branch `{project.get_checkout(task)['branch']}`, whose base is `main`" in prompt
    assert "The check `tests` runs: test ! -e bad" in prompt
    assert "must pass: tests." in prompt


def test_setup_script_runs_again_when_it_has_changed_or_on_request(create_project, tmp_path):
    log = tmp_path / "log"
    project = create_project(setup_script=f"echo first >> {log}")
    task = project.run_task()
    project.send_message(task, ["say", "Nothing has changed."])
    project.update_repository(setup_script=f"echo second >> {log}")

    project.send_message(task, ["say", "The script has changed."])
    project.run_action(task, "rerun-setup")

    assert log.read_text().split() == ["first", "second", "second"]


def test_agent_that_deleted_its_directory_gets_its_commits_and_a_new_process(project):
    task = project.start_task(build_commit_op("a"), ["sh", 'rm -rf "$PWD"'])
    project.wait_until_idle(task)

    send_message(project.server, task, build_commit_op("b"), SIGNAL)

    assert project.wait_until_idle(task)["state"] == "COMPLETED"
    assert project.list_diff_paths(task) == ["a", "b"]


def test_repository_that_is_added_later_gets_a_subdirectory(create_project):
    first, second = create_project(), create_project()
    task = first.start_task(["sh", "touch uncommitted"])
    first.wait_until_idle(task)
    repositories = [{"repository_id": project.repository["id"]} for project in (first, second)]
    first.server.call_api("PATCH", f"/tasks/{task}", {"repositories": repositories})

    first.send_message(task, ["sh", f"touch {second.path.name}/b"], SIGNAL)

    assert first.list_diff_paths(task) == [f"{first.path.name}/uncommitted", f"{second.path.name}/b"]
    assert f"`{second.path.name}/` is the repository" in first.list_prompts(task)[-1]


def test_agent_that_reports_blockers_is_not_prompted_again_for_a_failed_check(create_project):
    project = create_project(checks={"tests": "false"})
    task = project.start_task(build_signal_op("Stuck.", blockers="No database"))

    reason = project.wait_until_idle(task)["waiting_on"]

    assert reason["needs_person"]
    assert reason["detail"] == 'The check "tests" fails, and its agent is blocked: No database'
    assert len(project.list_prompts(task)) == 1


def test_commit_on_a_detached_head_that_is_not_adopted_keeps_a_ref(project):
    task = project.start_task(build_commit_op("a"), ["sh", "git switch -q --detach main"], build_commit_op("b"))

    project.wait_until_idle(task)

    assert "Add b" in project.git("log", "--all", "--format=%s")
