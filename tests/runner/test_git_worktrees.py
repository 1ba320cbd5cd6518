"""Cleanup removes only managed worktrees, and a merge loses nothing in a task's files or in the user's checkout."""

import shutil
import uuid
from pathlib import Path
from subprocess import CalledProcessError

import pytest

from tasks.confinement import Confinement
from tasks.git import bases, capture, merging, removal, working_tree
from tasks.git.commands import GitError
from tasks.git.integration import MergeConflictError
from tasks.worktree_spec import (
    BRANCH_PREFIX,
    CheckoutSpec,
    WorktreeSpec,
    get_git_directory,
    get_home_root,
    get_worktree_root,
)
from tests.factories import DONE, USES_SANDBOX, WORK, create_checkout, run_git
from tests.runner.helpers import (
    commit_files,
    get_worktree_path,
    list_event_kinds,
    merge_task,
    send_message,
    wait_for_runs,
)
from tests.support.server import SIGNAL, wait_until
from workflows.sandbox_settings import SandboxSettings

pytestmark = pytest.mark.slow

WRITE_WORK = ["sh", "echo work > work"]


def create_task_checkout(repository_path):
    checkout_id = uuid.uuid4()
    roots = (get_worktree_root() / checkout_id.hex, get_git_directory(checkout_id))
    confinement = Confinement(
        roots=roots,
        home_directory=get_home_root() / checkout_id.hex,
        repositories=(repository_path,),
        settings=SandboxSettings(enabled=USES_SANDBOX),
    )
    checkout = CheckoutSpec(
        id=checkout_id,
        repository_id=uuid.UUID(int=0),
        repository_name="repository",
        repository=repository_path,
        path=confinement.mark_path(roots[0]),
        git_directory=confinement.mark_path(roots[1]),
        branch=BRANCH_PREFIX + checkout_id.hex,
    )
    return working_tree.create_files(bases.resolve_base(checkout))


@pytest.fixture
def checkout(tmp_path):
    """A captured checkout with one commit, which adds the file `work`."""
    checkout = create_task_checkout(create_checkout(tmp_path / "repository"))
    commit_files(checkout.path, {"work": "work\n"})
    return capture.capture_work(checkout)


@pytest.mark.parametrize("through_link", [False, True])
@pytest.mark.parametrize("has_checkout", [False, True])
def test_remove_rejects_a_path_that_resolves_to_the_data_directory(checkout, settings, through_link, has_checkout):
    path = settings.DATA_DIR
    if through_link:
        (path := get_worktree_root() / uuid.uuid4().hex).symlink_to(settings.DATA_DIR)
    with pytest.raises(GitError, match="symbolic link"):
        removal.remove_files(WorktreeSpec(path=path, checkouts=(checkout,) if has_checkout else ()))
    assert (settings.DATA_DIR / "secret-key").exists()
    assert (checkout.path / "work").exists()


def test_remove_keeps_a_non_empty_plain_directory():
    working_tree.create_directory(worktree := WorktreeSpec(path=get_worktree_root() / uuid.uuid4().hex))
    (worktree.path / "notes").touch()
    with pytest.raises(GitError, match="no branch holds"):
        removal.remove_files(worktree)
    assert (worktree.path / "notes").exists()


def test_deleted_worktree_is_recreated_from_its_branch_and_its_removal_keeps_the_branch(checkout):
    shutil.rmtree(checkout.path)
    working_tree.create_files(checkout)
    assert (checkout.path / "work").exists()
    shutil.rmtree(checkout.path)
    removal.remove_files(WorktreeSpec(path=checkout.path, checkouts=(checkout,)))
    assert run_git(checkout.repository, "rev-parse", checkout.branch) == checkout.state.head_commit
    assert len(run_git(checkout.repository, "worktree", "list").splitlines()) == 1


def test_merge_is_idempotent(checkout):
    source = create_task_checkout(checkout.repository)
    commit_files(source.path, {"more": ""})
    source = capture.capture_work(source)
    merged = capture.capture_work(merging.merge_task_work(checkout, source, "Other", is_child=True))
    assert run_git(checkout.path, "ls-files").split() == ["README", "more", "work"]
    merging.merge_task_work(merged, source, "Other", is_child=True)
    assert run_git(checkout.path, "rev-parse", "HEAD") == merged.state.head_commit


def test_merge_fails_if_it_would_overwrite_an_ignored_file(checkout):
    target = create_task_checkout(checkout.repository)
    commit_files(target.path, {".gitignore": "work\n"})
    (target.path / "work").write_text("mine\n")
    with pytest.raises(GitError, match="overwrite"):
        merging.merge_task_work(capture.capture_work(target), checkout, "It", is_child=True)
    assert (target.path / "work").read_text() == "mine\n"


class IdleTask:
    """A task whose agent has written the file `work` and ended its turn without a signal."""

    def __init__(self, server):
        self.server, repository = server, server.create_repository()
        self.repository_path = Path(repository["local_path"])
        self.id = server.create_task(server.create_workflow(WORK, DONE), WRITE_WORK, repository=repository)
        server.wait_for_reason(self.id, "signal")
        self.path = get_worktree_path(server, self.id)
        self.branch = server.get_task(self.id)["repositories"][0]["branch"]

    def send_signal(self):
        send_message(self.server, self.id, SIGNAL)
        wait_for_runs(self.server, self.id)

    def archive(self):
        self.server.call_api("POST", f"/tasks/{self.id}/archive")

    def list_branch_files(self):
        return run_git(self.repository_path, "ls-tree", "--name-only", self.branch).split()

    def assert_returned_to_agent(self, expected_text):
        assert self.server.get_task(self.id)["state"] != "COMPLETED"
        assert expected_text in self.server.list_messages(self.id, "prompt")[2]

    def start_conflicting_operation(self, command):
        commit_files(self.repository_path, {"work": "other\n"})
        commit_files(self.path, {})
        with pytest.raises(CalledProcessError):
            run_git(self.path, command, run_git(self.repository_path, "rev-parse", "main"))


@pytest.fixture
def task(shared_server):
    return IdleTask(shared_server)


def test_nested_repository_is_returned_to_the_agent_and_kept_on_archive(task):
    create_checkout(task.path / "nested")
    task.send_signal()
    task.assert_returned_to_agent("of their own")
    task.archive()
    wait_until(lambda: "cleanup" in list_event_kinds(task.server, task.id))
    assert (task.path / "nested" / "README").exists()


def test_branch_is_deleted_only_after_merge_and_its_diff_stays_available(task):
    task.archive()
    wait_until(lambda: not task.path.exists())
    assert task.list_branch_files() == ["README", "work"]
    task.server.call_api("POST", f"/tasks/{task.id}/unarchive")
    assert merge_task(task.server, task.id)["status"] == "done"
    task.archive()
    wait_until(lambda: not run_git(task.repository_path, "branch", "--list", task.branch))
    assert "+work" in task.server.call_api("GET", f"/tasks/{task.id}/diff")["patch"]


def test_merge_into_base_is_blocked_by_an_uncommitted_file_at_the_same_path_but_not_at_another(task):
    assert "+work" in task.server.call_api("GET", f"/tasks/{task.id}/diff")["patch"]
    for name in ("README", "work"):
        (task.repository_path / name).write_text("mine\n")
    assert "overwrite your own files" in merge_task(task.server, task.id)["error"]
    assert (task.repository_path / "work").read_text() == "mine\n"
    (task.repository_path / "work").unlink()
    assert merge_task(task.server, task.id)["status"] == "done"
    assert [(task.repository_path / name).read_text() for name in ("README", "work")] == ["mine\n", "work\n"]


def test_merge_into_base_is_blocked_by_a_conflict_and_the_agent_gets_the_command(task):
    base_commit = commit_files(task.repository_path, {"work": "other\n"})
    assert 'conflicts with "main" in work' in merge_task(task.server, task.id)["error"]
    assert run_git(task.repository_path, "rev-parse", "main") == base_commit
    assert f"git merge {base_commit[:12]}" in task.server.list_messages(task.id, "prompt")[1]


@pytest.mark.parametrize("command", ["merge", "rebase"])
def test_unfinished_merge_or_rebase_is_not_committed(task, command):
    task.start_conflicting_operation(command)
    task.send_signal()
    task.assert_returned_to_agent(f"A git {command} is unfinished")
    assert run_git(task.repository_path, "show", f"{task.branch}:work") == "work"


@pytest.mark.parametrize("command", ["merge", "rebase"])
def test_merge_into_a_checkout_with_an_unfinished_merge_or_rebase_is_a_conflict(checkout, command):
    source = create_task_checkout(checkout.repository)
    source_commit = commit_files(source.path, {"work": "other\n"})
    source = capture.capture_work(source)
    with pytest.raises(CalledProcessError):
        run_git(checkout.path, command, source_commit)
    with pytest.raises(MergeConflictError, match="unfinished"):
        merging.merge_task_work(capture.capture_work(checkout), source, "Child", is_child=True)


def test_resolved_but_unstaged_conflict_is_returned_to_the_agent(task):
    task.start_conflicting_operation("merge")
    (task.path / "work").write_text("both\n")
    task.send_signal()
    task.assert_returned_to_agent("These files have conflicts: work")
    commit_files(task.path, {})
    task.send_signal()
    task.server.wait_for_state(task.id, "COMPLETED")
    assert run_git(task.repository_path, "show", f"{task.branch}:work") == "both"


@pytest.mark.parametrize("detached_files", [[], ["more"]])
def test_detached_head_that_extends_the_branch_is_adopted(task, detached_files):
    commit_files(task.path, {})
    run_git(task.path, "checkout", "-q", "--detach")
    for name in detached_files:
        commit_files(task.path, {name: ""})
    task.send_signal()
    task.server.wait_for_state(task.id, "COMPLETED")
    assert task.list_branch_files() == ["README", *detached_files, "work"]


def test_detached_head_without_the_commits_of_the_branch_is_returned_to_the_agent(task):
    commit_files(task.path, {})
    run_git(task.path, "checkout", "-q", "--detach", "main")
    (task.path / "more").touch()
    task.send_signal()
    task.assert_returned_to_agent("a detached HEAD")
    assert task.list_branch_files() == ["README", "work"]
    assert (task.path / "more").exists()
