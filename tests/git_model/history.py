"""The state of one history: its tasks, what the oracle expects of them, and the steps that have led there."""

import itertools
import json
import random
from dataclasses import dataclass, field
from pathlib import Path

from tests.factories import DONE, NEXT, QUEUE_RUN, WORK
from tests.git_model.oracle import GENERATED_FILES, InvariantError, Oracle
from tests.git_model.user_repository import SCRIPTS_DIRECTORY, Branch
from tests.support.server import wait_until

IDLE_TIMEOUT_SECONDS = 120
# The pattern `.venv/` in .gitignore does not match a symbolic link.
SETUP_SCRIPT = 'echo generated >generated && ln -sfn "$KANDEV_REPOSITORY" .venv'


@dataclass(eq=False)
class ModelTask:
    name: str
    workflow_name: str
    base: Branch  # For a subtask, that of its root.
    parent: ModelTask | None = None
    id: str = ""
    directory: Path | None = None
    requested_base: str = ""
    row: dict = field(default_factory=dict)  # The REST representation, as of the last step.
    written_files: set = field(default_factory=set)  # All that have ever been part of its work.
    expected_files: set = field(default_factory=set)  # Those that its work must have now.
    ignored_files: set = field(default_factory=set)
    approved_files: set = field(default_factory=set)
    checkpoint_files: dict = field(default_factory=dict)  # The files that were seen at a checkpoint, by its id.
    repairs_checkout: bool = True  # If False, its agent answers rework with a signal and nothing else.
    is_merge_requested: bool = False
    was_forced: bool = False
    was_checked_out: bool = False  # The user has had its branch checked out since its last turn, so that may lag.
    is_deleted: bool = False

    @property
    def root(self):
        return self.parent.root if self.parent else self

    @property
    def is_active(self):
        return not self.is_deleted and not self.row["archived_at"]

    @property
    def is_completed(self):
        return self.row["state"] == "COMPLETED"

    @property
    def wait_kind(self):
        return (self.row["waiting_on"] or {}).get("kind")

    @property
    def branch(self):
        return self.row["repositories"][0]["branch"]

    def read_files(self):
        """The content of the files at the top of its directory, except the ignored ones."""
        ignored_names = {".git", *GENERATED_FILES, *self.ignored_files}
        paths = (path for path in self.directory.iterdir() if path.name not in ignored_names)
        return {path.name: path.read_text() for path in paths if path.is_file()}


class History:
    def __init__(self, seed, server, user, records_directory):
        self.random, self.server, self.user, self.records_directory = (
            random.Random(seed),
            server,
            user,
            records_directory,
        )
        self.tasks, self.lines = [], []
        self.dropped_files = set()  # The user has removed these from a base by rewriting it.
        self.submodule_bump_files = set()  # Each was committed together with a submodule bump.
        self.unverified_secrets = set()  # Agents have committed these with --no-verify.
        self.forced_task = None  # The task whose merge is being forced.
        self.oracle = Oracle(self)
        self._numbers = itertools.count(1)
        self.has_default_branch = self.random.random() < 0.5
        self.repository = self._create_repository()
        self.workflows = self._create_workflows()

    def _create_repository(self):
        body = {
            "name": "repository",
            "local_path": str(self.user.path),
            "default_branch": "main" if self.has_default_branch else "",
            "checks": {"tests": f"'{SCRIPTS_DIRECTORY}/check.sh'"},
            "setup_script": SETUP_SCRIPT,
            "copy_files": [".env"],
            "merge_strategy": self.random.choice(("merge", "squash", "rebase")),
        }
        self.log_step(f"repository: default_branch={body['default_branch']!r}, merge_strategy={body['merge_strategy']}")
        return self.server.call_api("POST", f"/workspaces/{self.server.workspace}/repositories", body)

    def _create_workflows(self):
        work = {**WORK, "required_checks": ["*"], "events": {**WORK["events"], "on_children_completed": QUEUE_RUN}}
        approval_move = {"type": "move_to_next", "config": {"requires_approval": True}}
        approval_events = {**work["events"], "on_turn_complete": [approval_move]}
        merge = {"events": {"on_enter": [{"type": "merge_to_base"}], "on_merged": NEXT}}
        return {
            "manual": self.server.create_workflow(work, DONE),
            "automatic": self.server.create_workflow(work, merge, DONE),
            "approval": self.server.create_workflow({**work, "events": approval_events}, merge, DONE),
        }

    def log_step(self, text):
        self.lines.append(f"  {text}")

    def create_name(self, prefix):
        return f"{prefix}-{next(self._numbers)}"

    def create_work_file(self, task, suffix=""):
        """Return the name of a new file that must be part of the task's work from now on."""
        name = self.create_name(f"work-{task.name}") + suffix
        task.written_files.add(name)
        task.expected_files.add(name)
        return name

    def add_task(self, workflow_name, base, parent=None):
        self.tasks.append(ModelTask(f"t{len(self.tasks) + 1}", workflow_name, base, parent))
        return self.tasks[-1]

    def list_children(self, task):
        return [child for child in self.tasks if child.parent is task]

    def write_plan(self, task, commands, *, sends_signal=True, repairs_checkout=True, calls=()):
        """Return the text that makes the task's agent run `commands`, which are functions of scripts/agent.sh."""
        name, task.repairs_checkout = self.create_name("plan"), repairs_checkout
        plan = {"name": name, "commands": commands, "calls": calls}
        plan |= {"sends_signal": sends_signal, "repairs_checkout": repairs_checkout}
        (self.records_directory / f"{name}.json").write_text(json.dumps(plan))
        steps = [command for command in commands if command != "repair_checkout"] + ["signal"] * sends_signal
        self.log_step(f"{task.name} agent: {'; '.join(steps)}{'' if repairs_checkout else ' (it repairs nothing)'}")
        return name

    def post_action(self, task, action, **body):
        """Return the HTTP status."""
        status, content = self.server.request("POST", f"/api/v1/tasks/{task.id}/{action}", body)
        self.log_step(f"user: {action} {task.name} {body or ''} -> {status} {content if status >= 400 else ''}")
        assert status < 300 or status == 409, content
        return status

    def read_records(self, name):
        """The fields of each line that the scripts have appended to the log file `name`."""
        path = self.records_directory / name
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def describe_agent_error(self):
        return f"A script of the agent has failed:\n{(self.records_directory / 'agent.log').read_text()[-2000:]}"

    def poll_idle(self):
        """Refresh each task's `row`, and return whether nothing more will happen unless the user acts."""
        if self.server.process.poll() is not None:
            self.server.restart_after_crash()
        if self.server.count_pending_work():
            return False
        query = "page_size=500&include_archived=true"
        rows = self.server.call_api("GET", f"/workspaces/{self.server.workspace}/tasks?{query}")["tasks"]
        rows_by_name = {row["title"]: row for row in rows}
        tasks = [task for task in self.tasks if not task.is_deleted]
        for task in tasks:
            task.row = rows_by_name[task.name]
            task.id = task.row["id"]
            if not task.directory and task.branch:
                task.directory = Path(self.server.get_task(task.id)["repositories"][0]["worktree_path"])
        return all(map(self._is_task_idle, tasks)) and not self.server.count_pending_work()

    def _is_task_idle(self, task):
        reason = task.row["waiting_on"]
        if not reason or (reason["kind"] == "nothing" and not reason["needs_person"]):
            return task.is_completed or not task.is_active
        has_open_child = any(child.is_active and not child.is_completed for child in self.list_children(task))
        return reason["needs_person"] or (reason["kind"] == "children" and has_open_child)

    def wait_until_idle(self, or_condition=lambda: False):
        try:
            wait_until(lambda: or_condition() or self.poll_idle(), IDLE_TIMEOUT_SECONDS, interval=0.05)
        except AssertionError as error:
            raise InvariantError("liveness", f"A task neither finishes nor asks for a person. {error}") from None

    def finish_step(self):
        """Wait until the server is idle, and have the oracle verify the result."""
        self.wait_until_idle()
        self.log_step(f"  => {self.format_tasks()}")
        self.oracle.verify_invariants()

    def format_tasks(self):
        return ", ".join(
            f"{task.name} {task.row['state']}/{task.row['merge_status']}/{task.wait_kind}"
            for task in self.tasks
            if task.row and task.is_active
        )
