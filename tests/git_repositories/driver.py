"""Drivers for a user's repository and for a task in it. The scripted agent runs the task's shell scripts."""

import os
import shlex
import subprocess
import uuid
from pathlib import Path

import pytest

from tests.factories import DONE, WORK, run_git
from tests.runner.helpers import send_message
from tests.support.server import SIGNAL, Server, wait_until

USER = "Ada User <ada@example.com>"
SET_IDENTITY = "git config user.name 'Ada User'; git config user.email ada@example.com"
COMMIT_ALL = "git add --all; git commit -qm Change"
GIT_VERSION = tuple(map(int, run_git(".", "version").split()[2].split(".")[:2]))
requires_newest_git = pytest.mark.skipif(GIT_VERSION < (2, 56), reason="It needs git 2.56. Use .ci/newest-git.")


def list_names(directory):
    return {path.name for path in directory.iterdir()}


class GitServer(Server):
    """Its tasks see no more of the user's repositories than the default sandbox shows."""

    @property
    def log_directory(self):
        (directory := self.directory / "turns").mkdir(exist_ok=True)
        return directory

    def get_default_sandbox(self):
        return {"enabled": self.uses_sandbox, "writable_paths": [str(self.log_directory)]}


class Repository:
    """A repository with one commit on main, under a path that has spaces. `register` adds it to the server."""

    def __init__(self, server, directory, init_options=""):
        self.server, self.directory, self.path = server, directory, directory / "my code" / "the repository"
        self.path.mkdir(parents=True)
        self.id = self.workflow = None
        self.run_shell(f"git init -qb main {init_options}; {SET_IDENTITY}; echo hello > README; {COMMIT_ALL}")

    def run_shell(self, script):
        """Run `script` as the user, in the repository, and return its output."""
        environment = {"PATH": os.environ["PATH"], "HOME": self.server.environment["HOME"]}
        result = subprocess.run(["sh", "-ec", script], cwd=self.path, env=environment, capture_output=True, check=False)
        assert result.returncode == 0, f"{script}\n{os.fsdecode(result.stdout + result.stderr)}"
        return os.fsdecode(result.stdout).strip()

    def switch_to_clone(self, options):
        self.run_shell(f'git clone -q {options} "file://$PWD" ../clone')
        self.path = self.path.with_name("clone")
        self.run_shell(SET_IDENTITY)

    def register(self, check="true", **fields):
        """`check` is the command of the one required check."""
        body = {"name": uuid.uuid4().hex, "local_path": str(self.path), "checks": {"test": check}, **fields}
        self.id = self.server.call_api("POST", f"/workspaces/{self.server.workspace}/repositories", body)["id"]
        self.workflow = self.server.create_workflow({**WORK, "required_checks": ["test"]}, DONE)

    def move(self):
        self.path = self.path.rename(self.path.with_name("moved repository"))
        self.server.call_api("PATCH", f"/repositories/{self.id}", {"local_path": str(self.path)})

    def start_task(self, **fields):
        task_id = self.server.create_task(self.workflow, repository={"id": self.id}, **fields)
        self.server.wait_for_reason(task_id, "signal")
        return Task(self, task_id)

    def list_files(self, ref):
        return set(self.run_shell(f"git ls-tree -rz --name-only {ref}").split("\0")[:-1])


class Task:
    def __init__(self, repository, task_id):
        self.repository, self.server, self.id = repository, repository.server, task_id
        self.branch = self._get_checkout()["branch"]

    def _get_checkout(self):
        return self.server.get_task(self.id)["repositories"][0]

    @property
    def path(self):
        return Path(self._get_checkout()["worktree_path"])

    def format_history(self):
        return self.server.format_task_history(self.id)

    def wait_until_idle(self):
        def is_idle():
            runs = self.server.list_history(self.id, "runs")
            assert not any(run["status"] in ("held", "failed") for run in runs), self.format_history()
            return all(run["ended_at"] for run in runs)

        wait_until(is_idle, explain=self.format_history, interval=0.04)

    def wait_until_removed(self):
        path = self.path
        wait_until(lambda: not path.exists(), explain=self.format_history)

    def run_turn(self, script, *ops):
        """Have the agent run `script` and then `ops`. The test fails if a command of the script does."""
        log = self.server.log_directory / f"turn-{uuid.uuid4().hex}.log"
        command = f"sh -exc {shlex.quote(script)} > {log} 2>&1; echo status=$? >> {log}"
        send_message(self.server, self.id, ["sh", command], *ops)
        self.wait_until_idle()
        output = log.read_text(errors="replace")
        assert output.endswith("status=0\n"), output

    def complete(self, script="true"):
        self.run_turn(script, SIGNAL)
        assert self.server.get_task(self.id)["state"] == "COMPLETED", self.format_history()

    def complete_subtask(self, script):
        """Return the subtask, once its work is merged into this task and its files are removed."""
        subtask = self.repository.start_task(parent_id=self.id)
        subtask.complete(script)
        self.wait_until_idle()
        subtask.wait_until_removed()
        return subtask

    def run_action(self, action, **body):
        self.server.call_api("POST", f"/tasks/{self.id}/{action}", body or None)
        self.wait_until_idle()

    def archive(self):
        self.run_action("archive")
        self.wait_until_removed()

    def land(self, **options):
        self.run_action("merge", **options)
        assert self.server.get_task(self.id)["merge_status"] == "merged", self.format_history()

    def get_last_checkpoint(self):
        return self.server.list_history(self.id, "checkpoints")[-1]

    def get_diff(self, query=""):
        return self.server.call_api("GET", f"/tasks/{self.id}/diff?{query}")

    def list_changed_paths(self, query=""):
        return {file["path"] for file in self.get_diff(query)["files"]}
