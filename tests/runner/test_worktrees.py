"""Worktrees, merges and checks, with real git."""

from pathlib import Path

import pytest

from kandev.demo.scripted_agent import build_script
from tests.factories import DONE, WAIT, WORK, run_git
from tests.runner.helpers import build_subtask_op, list_children, list_event_kinds, list_run_statuses, send_message
from tests.support.server import SIGNAL, wait_until

pytestmark = pytest.mark.slow

VERIFY = {**WORK, "prompt": build_script(SIGNAL)}


def build_write_op(name, text="x"):
    return ["sh", f"echo {text} > {name}"]


def get_task_branch(repository, task):
    return run_git(
        repository["local_path"], "branch", "--list", "--format=%(refname:short)", f"*-{task.replace('-', '')[:12]}"
    )


def list_branch_files(repository, task):
    return run_git(repository["local_path"], "ls-tree", "--name-only", get_task_branch(repository, task)).split()


def find_worktree_path(server, task):
    return next((server.data_directory / "worktrees").glob(f"*-{task.replace('-', '')[:12]}"), None)


def wait_until_committed(server, task):
    server.wait_for_state(task, "COMPLETED")
    wait_until(lambda: "saved" in list_event_kinds(server, task))


def test_uncommitted_grandchild_work_is_merged_into_the_root_without_changing_the_checkout(shared_server):
    server = shared_server
    repository = server.create_repository({".gitignore": "ready\n"}, setup_script="touch ready")
    leaf, delegate = server.create_workflow(WORK, DONE), server.create_workflow(WORK, WAIT, VERIFY, DONE)
    grandchild = build_subtask_op(leaf, ["sh", "test -f ready && echo x > deep"], SIGNAL)
    subtask_ops = [
        build_subtask_op(delegate, build_write_op("middle"), grandchild, SIGNAL),
        build_subtask_op(leaf, build_write_op("side"), SIGNAL),
    ]
    root = server.create_task(
        delegate, build_write_op("top"), *subtask_ops, SIGNAL, repository=repository, title="--force; $(touch x) `y`"
    )
    wait_until_committed(server, root)
    assert list_branch_files(repository, root) == [".gitignore", "deep", "middle", "side", "top"]
    assert sorted(path.name for path in Path(repository["local_path"]).iterdir()) == [".git", ".gitignore"]
    assert run_git(repository["local_path"], "rev-list", "--count", "HEAD") == "1"
    assert "+++ b/deep" in server.call_api("GET", f"/tasks/{root}/diff")["patch"]


def test_merge_conflict_changes_nothing_and_blocks_the_parent_until_the_child_is_discarded(shared_server):
    server, repository = shared_server, shared_server.create_repository()
    leaf = server.create_workflow(WORK, DONE)
    subtask_ops = [build_subtask_op(leaf, build_write_op("README", word), SIGNAL) for word in ("one", "two")]
    delegate = server.create_workflow(WORK, WAIT, VERIFY, DONE)
    root = server.create_task(delegate, *subtask_ops, SIGNAL, repository=repository)
    server.wait_for_reason(root, "signal")
    wake_prompt = server.list_messages(root, "prompt")[1]
    assert wake_prompt.count("conflicts with yours in README") == wake_prompt.count("is merged into yours") == 1
    assert (find_worktree_path(server, root) / "README").read_text() in ("one\n", "two\n")
    children = {child["merge_status"]: child["id"] for child in list_children(server, root)}
    assert children.keys() == {"merged", "conflict"}
    server.call_api("POST", f"/tasks/{children['conflict']}/archive")
    send_message(server, root, SIGNAL)
    wait_until_committed(server, root)


def test_inherit_parent_child_shares_the_parent_worktree(shared_server):
    server, repository = shared_server, shared_server.create_repository()
    child = build_subtask_op(
        server.create_workflow(WORK, DONE), ["sh", "cp draft copy"], SIGNAL, workspace_mode="inherit_parent"
    )
    root = server.create_task(
        server.create_workflow(WORK, WAIT, VERIFY, DONE), build_write_op("draft"), child, SIGNAL, repository=repository
    )
    wait_until_committed(server, root)
    assert list_branch_files(repository, root) == ["README", "copy", "draft"]
    server.call_api("POST", f"/tasks/{list_children(server, root)[0]['id']}/archive")
    other = server.create_task(server.create_workflow(WORK), repository=repository)
    server.call_api("POST", f"/tasks/{other}/archive")
    wait_until(lambda: not find_worktree_path(server, other))
    assert (find_worktree_path(server, root) / "copy").exists()


def test_dependent_task_starts_with_its_predecessor_commits(shared_server, tmp_path):
    server = shared_server
    repository, definition = server.create_repository(), server.create_workflow(WORK, DONE)
    first = server.create_task(
        definition, ["wait", str(tmp_path / "go")], build_write_op("one"), SIGNAL, repository=repository
    )
    second = server.create_task(definition, ["sh", "cp one two"], SIGNAL, repository=repository, blocked_by=[first])
    server.wait_for_reason(second, "predecessor")
    (tmp_path / "go").touch()
    wait_until_committed(server, second)
    assert list_branch_files(repository, second) == ["README", "one", "two"]


def test_archive_and_delete_commit_changes_and_unarchive_restores_them(shared_server):
    server = shared_server
    repository, definition = server.create_repository(), server.create_workflow(WORK, DONE)
    resume = ["if", "test -f draft", [SIGNAL], [build_write_op("draft")]]
    archived = server.create_task(definition, resume, repository=repository)
    deleted = server.create_task(
        definition, ["sh", "git checkout -q --detach"], build_write_op("draft"), repository=repository
    )
    for task in (archived, deleted):
        server.wait_for_reason(task, "signal")
    server.call_api("POST", f"/tasks/{archived}/archive")
    server.call_api("DELETE", f"/tasks/{deleted}")
    wait_until(lambda: not find_worktree_path(server, archived) and not find_worktree_path(server, deleted))
    assert list_branch_files(repository, archived) == list_branch_files(repository, deleted) == ["README", "draft"]
    server.call_api("POST", f"/tasks/{archived}/unarchive")
    server.call_api("POST", f"/tasks/{archived}/start")
    server.wait_for_state(archived, "COMPLETED")


def test_failed_check_output_is_sent_to_the_agent_and_a_slow_check_times_out(shared_server):
    server = shared_server
    checks = {"exists": "test -f fixed || { echo no such file; exit 3; }", "quick": "test -f fixed || sleep 60"}
    repository = server.create_repository(checks=checks, timeout_seconds=1)
    definition = server.create_workflow({**WORK, "required_checks": list(checks)}, DONE)
    wait_until_committed(
        server,
        task := server.create_task(
            definition, SIGNAL, ["next", [build_write_op("fixed"), SIGNAL]], repository=repository
        ),
    )
    failure_prompt = server.list_messages(task, "prompt")[1]
    assert "> no such file\n> (exit status 3)" in failure_prompt
    assert "stopped after 1 seconds" in failure_prompt


def test_failed_setup_script_or_missing_base_holds_the_task_with_the_reason(shared_server):
    server, definition = shared_server, shared_server.create_workflow(WORK, DONE)
    repository = server.create_repository(setup_script="echo no compiler; false")
    task = server.create_task(definition, SIGNAL, repository=repository)
    assert "no compiler" in server.wait_for_reason(task, "setup")["detail"]
    run_git(repository["local_path"], "branch", "deleted")
    missing_base_task = server.create_task(
        definition, repositories=[{"repository_id": repository["id"], "base_branch": "deleted"}], start_agent=False
    )
    run_git(repository["local_path"], "branch", "--delete", "deleted")
    server.call_api("POST", f"/tasks/{missing_base_task}/start")
    assert '"deleted"' in server.wait_for_reason(missing_base_task, "setup")["detail"]
    server.call_api("PATCH", f"/repositories/{repository['id']}", {"setup_script": "true"})
    server.call_api("POST", f"/tasks/{task}/start")
    wait_until_committed(server, task)
    assert list_run_statuses(server, task) == ["failed", "done", "done"]
