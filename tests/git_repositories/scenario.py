"""One task's whole life, in two halves so that a test can change the repository between them."""

from tests.git_repositories.driver import COMMIT_ALL, USER

TASK_FILES = {"committed", "draft", "from-subtask"}


def start_work(repository, script="true"):
    """Start a task that commits what `script` changes, and leaves one more file uncommitted."""
    task = repository.start_task()
    task.run_turn(f"{script}\necho 1 > committed; {COMMIT_ALL}; echo 2 > draft")
    assert "committed" in repository.list_files(task.branch)
    return task


def finish_work(task, subtask_script="true"):
    """Diff, restore, merge a subtask, archive, unarchive, and land on a base that has moved."""
    repository, revision = task.repository, task.get_diff()["revision"]
    checkpoint = next(row for row in task.server.list_history(task.id, "checkpoints") if row["revision"] == revision)
    changed_paths = task.list_changed_paths()
    assert {"committed", "draft"} <= changed_paths == task.list_changed_paths(f"checkpoint_id={checkpoint['id']}")

    task.run_turn(f"rm draft; echo 3 > mistake; {COMMIT_ALL}")
    task.run_action("restore", checkpoint_id=checkpoint["id"])
    assert task.get_diff()["revision"] == revision

    task.complete_subtask(f"{subtask_script}\ncp committed from-subtask")
    task.archive()
    assert repository.list_files(task.branch) >= TASK_FILES
    task.run_action("unarchive")
    task.complete('test -f draft; test -f from-subtask; test -z "$(git status --porcelain)"')

    is_bare = repository.run_shell("git rev-parse --is-bare-repository") == "true"
    user_commit = repository.run_shell("git commit-tree main^{tree} -p main -m Concurrent")
    repository.run_shell(f"git update-ref refs/heads/main {user_commit}")
    task.land()
    assert [check["passed"] for check in _list_landing_checks(task)][:1] == [True]
    assert repository.list_files("main") & {*TASK_FILES, "mistake"} == TASK_FILES
    assert user_commit in repository.run_shell("git rev-list --first-parent main")
    identities = repository.run_shell(f"git log --format='%an <%ae>%n%cn <%ce>' {user_commit}..main")
    assert set(identities.split("\n")) == {USER}
    repository.run_shell("git fsck --no-dangling")
    if not is_bare:
        assert repository.run_shell("cat draft; git status --porcelain --ignore-submodules") == "2"


def _list_landing_checks(task):
    [landing] = [run for run in task.server.list_history(task.id, "runs") if run["kind"] == "land"]
    return landing["result"]["checks"]
