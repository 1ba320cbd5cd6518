"""A repository on a running server, with the steps that the landing tests share."""

from pathlib import Path

from tests.factories import DONE, NEXT, WORK, run_git
from tests.runner.helpers import send_message
from tests.support.server import SIGNAL, wait_until

CHECKED_WORK = {**WORK, "required_checks": ["*"]}
APPROVED_WORK = {
    **CHECKED_WORK,
    "events": {**WORK["events"], "on_turn_complete": [{"type": "move_to_next", "config": {"requires_approval": True}}]},
}
MERGE = {"events": {"on_enter": [{"type": "merge_to_base"}], "on_merged": NEXT}}
NO_BAD_FILE = {"tests": "test ! -e bad"}


def build_commit_op(name, text="x"):
    return ["sh", f"echo {text} > {name} && git add -A && git commit -qm 'Add {name}'"]


class Project:
    def __init__(self, server, files=None, **fields):
        self.server, self.repository = server, server.create_repository(files, **fields)
        self.path = Path(self.repository["local_path"])
        self.git("config", "user.name", "Owner")
        self.git("config", "user.email", "owner@localhost")
        self.workflow = server.create_workflow(CHECKED_WORK, DONE)

    def git(self, *arguments):
        return run_git(self.path, *arguments)

    def commit_file(self, name, text="user"):
        (self.path / name).write_text(f"{text}\n")
        self.git("add", name)
        self.git("commit", "-qm", f"User: {name}")

    def list_files(self, ref="main"):
        return self.git("ls-tree", "-r", "--name-only", ref).split()

    def install_hook(self, script):
        hook = self.path / ".git/hooks/pre-commit"
        hook.parent.mkdir(exist_ok=True)
        hook.write_text(f"#!/bin/sh\n{script}\n")
        hook.chmod(0o755)

    def update_repository(self, **fields):
        self.server.call_api("PATCH", f"/repositories/{self.repository['id']}", fields)

    def start_task(self, *ops, workflow=None, **fields):
        return self.server.create_task(workflow or self.workflow, *ops, repository=self.repository, **fields)

    def run_task(self, *ops, **fields):
        """Start a task that signals after `ops`, and wait until it is idle."""
        task = self.start_task(*ops, SIGNAL, **fields)
        self.wait_until_idle(task)
        return task

    def send_message(self, task, *ops):
        send_message(self.server, task, *ops)
        return self.wait_until_idle(task)

    def wait_until_idle(self, task):
        """Wait until the task has no open run and waits for no subtask, and return it."""

        def get_idle_task():
            runs, current_task = self.list_runs(task), self.server.get_task(task)
            is_idle = all(run["ended_at"] or run["status"] == "held" for run in runs) and runs == self.list_runs(task)
            return is_idle and (current_task["waiting_on"] or {}).get("kind") != "children" and current_task

        return wait_until(get_idle_task, 60, lambda: self.server.format_task_history(task), interval=0.05)

    def request_action(self, task, action, **body):
        return self.server.request("POST", f"/api/v1/tasks/{task}/{action}", body)

    def run_action(self, task, action, **body):
        status, content = self.request_action(task, action, **body)
        assert status < 300, content
        return self.wait_until_idle(task)

    def get_refusal(self, task, action="merge", **body):
        status, content = self.request_action(task, action, **body)
        assert status == 409, content
        return str(content)

    def list_runs(self, task, kind=None):
        return [run for run in self.server.list_history(task, "runs") if kind in (None, run["kind"])]

    def list_events(self, task, kind):
        return [event for event in self.server.list_history(task, "events") if event["kind"] == kind]

    def list_prompts(self, task):
        return self.server.list_messages(task, "prompt")

    def list_checkpoints(self, task):
        return self.server.call_api("GET", f"/tasks/{task}/checkpoints")["checkpoints"]

    def list_diff_paths(self, task, query=""):
        return [file["path"] for file in self.server.call_api("GET", f"/tasks/{task}/diff?{query}")["files"]]

    def get_checkout(self, task):
        return self.server.get_task(task)["repositories"][0]

    def get_directory(self, task):
        return Path(self.get_checkout(task)["worktree_path"])
