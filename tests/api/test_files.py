"""The routes for a task's files, against a real server and git."""

import uuid
from pathlib import Path

import pytest

from tests.factories import DONE, WORK, run_git
from tests.runner.helpers import send_message
from tests.support.server import SIGNAL, wait_until

pytestmark = pytest.mark.slow
APPROVAL_STEP = {
    **WORK,
    "events": {**WORK["events"], "on_turn_complete": [{"type": "move_to_next", "config": {"requires_approval": True}}]},
}


class TaskClient:
    """A task whose agent runs the shell `command` and signals. It is ready once it waits on `wait_kind`."""

    def __init__(self, server, command, *steps, wait_kind="ready_to_merge", **repository_fields):
        self.server, repository = server, server.create_repository(**repository_fields)
        self.checkout = Path(repository["local_path"])
        workflow = server.create_workflow(*(steps or (WORK,)), DONE)
        self.id = server.create_task(workflow, ["sh", command], SIGNAL, repository=repository)
        server.wait_for_reason(self.id, wait_kind)
        self.wait_until_idle()
        self.directory = Path(self.get()["repositories"][0]["worktree_path"])

    def get(self, resource=""):
        return self.server.call_api("GET", f"/tasks/{self.id}/{resource}".rstrip("/"))

    def post(self, action, key="", **body):
        return self.server.request("POST", f"/api/v1/tasks/{self.id}/{action}", body, {"Idempotency-Key": key})

    def list_runs(self):
        return self.server.list_history(self.id, "runs")

    def wait_until_idle(self):
        wait_until(
            lambda: all(run["ended_at"] for run in self.list_runs()),
            explain=lambda: self.server.format_task_history(self.id),
        )

    def run_action(self, action, **body):
        """Post `action`, and assert that a replay of it queues nothing. Return its finished run."""
        key = uuid.uuid4().hex
        status, run = self.post(action, key, **body)
        assert status == 202, run
        self.wait_until_idle()
        runs = self.list_runs()
        replay_status, finished_run = self.post(action, key, **body)
        assert (replay_status, finished_run["id"], self.list_runs()) == (202, run["id"], runs)
        return finished_run


def test_a_merge_lands_the_expected_revision_with_the_requested_strategy(shared_server):
    task = TaskClient(shared_server, "echo one > a.txt")
    before, base_commit = task.get(), run_git(task.checkout, "rev-parse", "main")
    [repository] = before["repositories"]
    assert (before["state"], before["merge_status"], repository["base_branch"]) == ("COMPLETED", "unmerged", "main")
    assert repository["base_commit"] == base_commit
    assert repository["head_commit"] == run_git(task.checkout, "rev-parse", repository["branch"])
    run = task.run_action("merge", expected_revision=before["revision"], strategy="squash")
    assert (run["kind"], run["status"], run["revision"]) == ("land", "done", before["revision"])
    assert run_git(task.checkout, "log", "-1", "--format=%P", "main") == base_commit
    assert (task.checkout / "a.txt").read_text() == "one\n"
    assert (task.get()["merge_status"], task.get()["waiting_on"]) == ("merged", None)
    assert task.post("merge") == (409, {"error": "It is merged already."})


def test_a_merge_of_a_stale_revision_returns_409(shared_server):
    task = TaskClient(shared_server, "echo one > a.txt")
    revision = task.get("diff")["revision"]
    (task.directory / "unseen.txt").write_text("unseen\n")
    status, error = task.post("merge", expected_revision=revision)
    assert (status, list(error["fields"])) == (409, ["expected_revision"])
    assert task.post("merge", strategy="octopus")[0] == 400
    assert run_git(task.checkout, "rev-list", "--count", "main") == "1"


def test_a_task_with_an_open_subtask_is_merged_only_by_force(shared_server):
    task = TaskClient(shared_server, "echo one > a.txt", WORK, {}, wait_kind="review")
    shared_server.call_api("POST", "/tasks", {"title": "Child", "parent_id": task.id, "start_agent": False})
    status, error = task.post("merge")
    assert status == 409 and "set force" in error["error"]
    assert task.run_action("merge", force=True)["status"] == "done"
    [event] = (event for event in shared_server.list_history(task.id, "events") if event["kind"] == "landed")
    assert event["data"]["is_forced"] and (task.checkout / "a.txt").exists()


def test_an_approval_of_a_stale_revision_returns_409(shared_server):
    task = TaskClient(shared_server, "echo one > a.txt", APPROVAL_STEP, wait_kind="approval")
    status, error = task.post("approve", expected_revision="stale")
    assert (status, list(error["fields"])) == (409, ["expected_revision"])
    assert task.post("approve", expected_revision=task.get()["revision"])[0] == 200
    shared_server.wait_for_state(task.id, "COMPLETED")


def test_a_replayed_approval_ignores_files_that_were_edited_since(shared_server):
    second_step = {**APPROVAL_STEP, "prompt": "{{task_prompt}}"}
    task = TaskClient(shared_server, "echo one > a.txt", APPROVAL_STEP, second_step, wait_kind="approval")
    assert task.post("approve", "key")[0] == 200
    shared_server.wait_for_reason(task.id, "approval")
    (task.directory / "edit.txt").write_text("edit\n")
    runs = task.list_runs()
    assert (task.post("approve", "key")[0], task.list_runs()) == (200, runs)


def test_the_diff_lists_every_file_and_takes_a_path(shared_server):
    task = TaskClient(shared_server, "printf '1\\n2\\n' > 'a b.txt'; echo changed > README")
    diff = task.get("diff?path=a%20b.txt")
    assert [(file["path"], file["status"]) for file in diff["files"]] == [("README", "modified"), ("a b.txt", "added")]
    assert (diff["additions"], diff["deletions"], diff["revision"]) == (3, 1, task.get()["revision"])
    assert "+2" in diff["patch"] and "README" not in diff["patch"]


def test_a_checkpoint_has_the_diff_of_its_turn_and_a_restore_can_be_undone(shared_server):
    task = TaskClient(shared_server, "echo one > a.txt", WORK, {}, wait_kind="review")
    send_message(shared_server, task.id, ["sh", "echo two > b.txt"])
    task.wait_until_idle()
    first, second = (
        checkpoint for checkpoint in task.get("checkpoints")["checkpoints"] if checkpoint["cause"] == "turn"
    )
    assert [file["path"] for file in task.get(f"diff?checkpoint_id={second['id']}")["files"]] == ["b.txt"]
    task.run_action("restore", checkpoint_id=first["id"])
    assert task.get()["revision"] == first["revision"] and not (task.directory / "b.txt").exists()
    [undo] = (row for row in task.get("checkpoints")["checkpoints"] if row["cause"] == "before_restore")
    task.run_action("restore", checkpoint_id=undo["id"])
    assert task.get()["revision"] == second["revision"] and (task.directory / "b.txt").exists()
    unknown_id = str(uuid.uuid4())
    assert task.post("restore", checkpoint_id=unknown_id)[0] == 400
    assert shared_server.request("GET", f"/api/v1/tasks/{task.id}/diff?checkpoint_id={unknown_id}")[0] == 404


def test_update_from_base_brings_in_the_new_commits_and_keeps_them_out_of_the_diff(shared_server):
    task = TaskClient(shared_server, "echo one > a.txt", WORK, {}, wait_kind="review")
    (task.checkout / "README").write_text("newer\n")
    run_git(task.checkout, "commit", "-qam", "Change the base")
    assert task.run_action("update-from-base")["status"] == "done"
    assert (task.directory / "README").read_text() == "newer\n"
    assert [file["path"] for file in task.get("diff")["files"]] == ["a.txt"]


def test_rerun_setup_runs_the_script_once_per_key(shared_server, tmp_path):
    task = TaskClient(shared_server, "echo one > a.txt", setup_script=f"echo ran >> '{tmp_path}/log'")
    assert task.run_action("rerun-setup")["status"] == "done"
    assert (tmp_path / "log").read_text() == "ran\nran\n"
