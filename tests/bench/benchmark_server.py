"""What the benchmarks add to the tests' server driver: keep-alive connections, resource usage and the agents' log."""

import http.client
import json
import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.server import Server, build_script, wait_until

AGENT_SCRIPT = Path(__file__).resolve().with_name("agent.py")
COMMIT_OP = [
    "sh",
    "echo work >work-$TASK.txt && git add . && git -c user.name=bench -c user.email=bench@localhost commit -qm work",
]
KEEP_ALIVE_SECONDS = 2


def measure_seconds(action):
    start_time = time.time()
    action()
    return time.time() - start_time


class BenchmarkServer(Server):
    """The base of both targets. It starts with an empty database and one git repository."""

    fails_on_deprecation = False
    uses_template_database = False
    uses_fork_server = False
    starts_new_session = True
    repository_fields = {}

    def __init__(self, directory):
        super().__init__(directory)
        self.agent_log_path = self.directory / "agents.jsonl"
        self.agent_log_path.touch()
        self.agent_command = [sys.executable, "-S", str(AGENT_SCRIPT), str(self.agent_log_path)]
        self.agent_log_entries, self.agent_log_offset = defaultdict(list), 0
        self.agent_log_lock = threading.Lock()
        self.thread_state = threading.local()

    def __enter__(self):
        super().__enter__()
        try:
            self.repository = self.create_repository(**self.repository_fields)["id"]
        except BaseException:
            self.__exit__()
            raise
        return self

    def is_up(self):
        return self.send_request("GET", "/api/v1/workspaces")[0].status in (200, 401)

    def stop(self):
        """Also kill surviving descendants, which would take CPU time from the next workload."""
        if self.process and self.process.poll() is None:
            processes = self._list_processes()
            with suppress(subprocess.TimeoutExpired):
                super().stop()
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.thread_state = threading.local()

    def _list_processes(self):
        process = psutil.Process(self.process.pid)
        return [process, *process.children(recursive=True)]

    def get_memory_mb(self):
        return sum(process.memory_info().rss for process in self._list_processes()) / 2**20

    def measure_cpu_percent(self, seconds):
        return psutil.Process(self.process.pid).cpu_percent(seconds)

    @contextmanager
    def open_connection(self):
        """Reuse the thread's connection, unless its last request failed or the server may have closed it as idle."""
        state = self.thread_state
        if time.time() - getattr(state, "last_use_time", 0) > KEEP_ALIVE_SECONDS:
            state.connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        state.last_use_time = 0
        yield state.connection
        state.last_use_time = time.time()

    def create_workflow(self, *steps, **fields):
        """The original has no defaults for these step fields."""
        defaults = {"color": "bg-blue-500", "allow_manual_move": True}
        steps = [
            {**defaults, "position": index, "is_start_step": index == 0, **step} for index, step in enumerate(steps)
        ]
        return super().create_workflow(*steps, **fields)

    def build_task_body(self, workflow, step_index=0, **fields):
        return {
            "workspace_id": self.workspace,
            "workflow_id": workflow["id"],
            "workflow_step_id": workflow["steps"][step_index]["id"],
            "title": "t",
            **fields,
        }

    def create_manual_task(self, workflow, step_index=0, **fields):
        return self.call_api("POST", "/tasks", self.build_task_body(workflow, step_index, **fields))["id"]

    def create_agent_task(self, workflow, *ops, **fields):
        """Create a task whose agent starts immediately in a worktree, commits a file, and then runs `ops`.

        Without a commit, the original waits two seconds after each turn, which would bias the comparison.
        """
        body = self.build_task_body(
            workflow,
            description=build_script(COMMIT_OP, *ops),
            start_agent=True,
            agent_profile_id=self.profile,
            repositories=[{"repository_id": self.repository, "base_branch": "main"}],
            **self.get_agent_task_fields(),
            **fields,
        )
        return self.call_api("POST", "/tasks", body)["id"]

    def get_agent_task_fields(self):
        return {}

    def set_state(self, task, state):
        self.call_api("PATCH", f"/tasks/{task}", {"state": state})

    def list_sessions(self, task):
        return self.call_api("GET", f"/tasks/{task}/sessions")["sessions"] or []

    def read_agent_log(self, task, kind):
        """Return the entries of one `kind` that the task's agent has logged."""
        with self.agent_log_lock, self.agent_log_path.open("rb") as log:
            log.seek(self.agent_log_offset)
            for line in log:
                if line.endswith(b"\n"):
                    self.agent_log_offset += len(line)
                    entry = json.loads(line)
                    self.agent_log_entries[entry["task"], entry["kind"]].append(entry)
            return list(self.agent_log_entries[task, kind])

    def wait_for_prompt(self, task, index, timeout=30):
        wait_until(
            lambda: len(self.read_agent_log(task, "prompt")) > index,
            timeout,
            lambda: f"The agent of task {task} did not receive prompt {index}.",
            interval=0.01,
        )
        return self.read_agent_log(task, "prompt")[index]

    def wait_until_idle(self, task, timeout=40):
        def is_idle():
            has_ended = len(self.read_agent_log(task, "turn_end")) >= max(1, len(self.read_agent_log(task, "prompt")))
            return has_ended and any(session["state"] == "WAITING_FOR_INPUT" for session in self.list_sessions(task))

        wait_until(is_idle, timeout, lambda: f"The turn of task {task} did not end.")
        return task
