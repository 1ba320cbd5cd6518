"""The linked worktrees of the previous release get git directories of their own, and their work goes on and lands.

The tests share one upgraded server. Each task has a repository of its own, so they can run in any order.
"""

import shlex
from pathlib import Path

import pytest

from tests.factories import DONE, WORK, run_git
from tests.runner.helpers import commit_files, list_event_kinds, merge_task, send_message, wait_for_runs
from tests.support.server import SIGNAL
from tests.upgrade.dataset import build_write_op
from tests.upgrade.previous_release import UpgradableServer, wait_for_conversion

pytestmark = pytest.mark.timeout(600)  # The first run installs the previous release.

FILES = {".gitignore": "ignored\n", "edited": "old\n", "deleted": "old\n", "partly staged": "old\n"}
COMMIT = "git add --all && git -c user.name=Agent -c user.email=agent@localhost commit -qm Work"
WRITE_EVERY_KIND_OF_FILE = (
    f"echo new > committed && {COMMIT} && echo new > staged && echo staged > 'partly staged' && git add --all && "
    "echo unstaged > 'partly staged' && echo new > edited && rm deleted && echo new > untracked && echo new > ignored"
)
# The arguments of the `git switch` that the user runs after the task has started on main.
USER_SWITCHES = {"unswitched": ["main"], "older branch": ["older"], "newer branch": ["--create", "newer"]}


def snapshot_files(directory):
    return {
        "files": {path.name: path.read_text() for path in directory.iterdir() if path.name != ".git"},
        "status": run_git(directory, "status", "--porcelain=v2", "--branch", "--ignored"),
        "staged": run_git(directory, "diff", "--cached"),
    }


class PreviousTask:
    """A task that the previous release has run, in a repository whose main is one commit ahead of `older`."""

    def __init__(self, server, workflow, *ops, **repository_fields):
        self.repository = server.create_repository(FILES, **repository_fields)
        self.repository_path = Path(self.repository["local_path"])
        run_git(self.repository_path, "branch", "older")
        self.base_commit = commit_files(self.repository_path, {"README": "hello\n"})
        self.id = server.create_task(workflow, *ops, repository=self.repository)
        wait_for_runs(server, self.id)
        [self.path] = (server.data_directory / "worktrees").glob(f"*-{self.id.replace('-', '')[:12]}")
        self.branch = f"kandev/{self.path.name}"

    def list_files(self, branch):
        return set(run_git(self.repository_path, "ls-tree", "--name-only", branch).splitlines())


def create_tasks(server):
    workflow = server.create_workflow(WORK, DONE)
    checked_workflow = server.create_workflow({**WORK, "required_checks": ["tests"]}, DONE)
    setup_script = f"echo ran >> {shlex.quote(str(server.directory / 'setup.log'))}"
    tasks = {
        "dirty": PreviousTask(server, workflow, ["sh", WRITE_EVERY_KIND_OF_FILE]),
        "switch": PreviousTask(server, workflow, ["sh", f"echo new > work && {COMMIT}"]),
        "setup": PreviousTask(server, workflow, setup_script=setup_script),
        "completed": PreviousTask(server, workflow, build_write_op("work"), SIGNAL),
        "queued check": PreviousTask(
            server, checked_workflow, build_write_op("work"), checks={"tests": "test -f work"}
        ),
        "queued commit": PreviousTask(server, workflow, build_write_op("work")),
        "queued merge": PreviousTask(server, workflow, build_write_op("work")),
    }
    for title, arguments in USER_SWITCHES.items():
        task = tasks[title] = PreviousTask(server, workflow, build_write_op("work"), default_branch="")
        run_git(task.repository_path, "switch", "--quiet", *arguments)
        commit_files(task.repository_path, {"user": "new\n"})
    child = server.create_task(workflow, build_write_op("child"), parent_id=tasks["queued merge"].id)
    server.wait_for_reason(child, "signal")
    tasks["dirty"].snapshot = snapshot_files(tasks["dirty"].path)
    enqueue_runs(server, tasks, child)
    return tasks


def enqueue_runs(server, tasks, child):
    """Without a runner, the runs that these requests enqueue are still waiting at the upgrade."""
    server.stop()
    server.arguments = ["--no-agents"]
    server.start()
    server.call_api("POST", f"/tasks/{tasks['queued check'].id}/complete-step", {})
    for task_id in (tasks["queued commit"].id, child):
        server.call_api("PATCH", f"/tasks/{task_id}", {"state": "COMPLETED"})
    for title, kind in {"queued check": "check", "queued commit": "merge", "queued merge": "merge"}.items():
        run = server.list_history(tasks[title].id, "runs")[-1]
        assert (run["kind"], run["status"]) == (kind, "ready")
        tasks[title].queued_run_id = run["id"]
    server.stop()
    server.arguments = []


@pytest.fixture(scope="module")
def upgraded_server(tmp_path_factory):
    with UpgradableServer(tmp_path_factory.mktemp("conversion"), KANDEV_MAX_AGENTS="32") as server:
        server.tasks = create_tasks(server)
        server.start_current_release()
        for task in server.tasks.values():
            wait_for_conversion(server, task.id)
        yield server


@pytest.fixture
def server(upgraded_server):
    yield upgraded_server
    upgraded_server.assert_no_logged_errors()


def assert_queued_run_is_done(server, task):
    assert [run["status"] for run in wait_for_runs(server, task.id) if run["id"] == task.queued_run_id] == ["done"]


def test_repository_lists_no_linked_worktree_and_each_task_has_its_own_git_directory(server):
    for task in server.tasks.values():
        assert len(run_git(task.repository_path, "worktree", "list").splitlines()) == 1
        git_directory = Path(run_git(task.path, "rev-parse", "--path-format=absolute", "--git-common-dir"))
        assert git_directory.parent == (server.data_directory / "git").resolve()


def test_uncommitted_staged_untracked_and_ignored_files_are_kept_and_only_ignored_ones_are_not_committed(server):
    task = server.tasks["dirty"]
    assert snapshot_files(task.path) == task.snapshot
    send_message(server, task.id, SIGNAL)
    server.wait_for_state(task.id, "COMPLETED")
    assert task.list_files(task.branch) == task.snapshot["files"].keys() - {"ignored"}
    assert run_git(task.repository_path, "show", f"{task.branch}:partly staged") == "unstaged"
    assert (task.path / "ignored").read_text() == "new\n"


def test_user_can_switch_to_the_branch(server):
    task = server.tasks["switch"]
    run_git(task.repository_path, "switch", "--quiet", task.branch)
    assert (task.repository_path / "work").read_text() == "new\n"


@pytest.mark.parametrize("title", ["setup", *USER_SWITCHES])
def test_base_is_the_branch_and_the_commit_from_which_the_task_started(server, title):
    task = server.tasks[title]
    [repository] = server.get_task(task.id)["repositories"]
    assert (repository["base_branch"], repository["base_commit"]) == ("main", task.base_commit)


@pytest.mark.parametrize("title", USER_SWITCHES)
def test_work_lands_on_the_starting_branch_wherever_the_user_has_switched(server, title):
    task = server.tasks[title]
    assert merge_task(server, task.id)["status"] == "done"
    assert "work" in task.list_files("main")
    assert (task.repository_path / "work").exists() == (title == "unswitched")


def test_setup_script_is_not_rerun(server):
    send_message(server, server.tasks["setup"].id, SIGNAL)
    server.wait_for_state(server.tasks["setup"].id, "COMPLETED")
    assert (server.directory / "setup.log").read_text() == "ran\n"


def test_completed_task_is_ready_to_merge_and_lands(server):
    task = server.tasks["completed"]
    server.wait_for_reason(task.id, "ready_to_merge")
    assert task.id in [row["id"] for row in server.call_api("GET", "/attention")["tasks"]]
    assert merge_task(server, task.id)["status"] == "done"
    merged_task = server.get_task(task.id)
    assert (merged_task["state"], merged_task["merge_status"], merged_task["waiting_on"]) == (
        "COMPLETED",
        "merged",
        None,
    )
    assert (task.repository_path / "work").read_text() == "work\n"


def test_queued_check_runs_and_completes_the_task(server):
    task = server.tasks["queued check"]
    server.wait_for_state(task.id, "COMPLETED")
    assert_queued_run_is_done(server, task)
    assert list_event_kinds(server, task.id).count("check_passed") == 1
    assert "work" in task.list_files(task.branch)


def test_queued_commit_of_a_completed_task_runs(server):
    task = server.tasks["queued commit"]
    assert_queued_run_is_done(server, task)
    assert "work" in task.list_files(task.branch)
    assert server.wait_for_reason(task.id, "ready_to_merge")


def test_queued_merge_of_a_child_runs_once(server):
    task = server.tasks["queued merge"]
    assert_queued_run_is_done(server, task)
    assert {"child", "work"} <= task.list_files(task.branch)
    assert list_event_kinds(server, task.id).count("merged") == 1
