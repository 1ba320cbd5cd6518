"""Running tasks with one real agent, through its preset and a real server."""

from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.agents import agent_settings
from tests.agents.mock_model import build_script
from tests.factories import DONE, WORK
from tests.support.server import wait_until
from workflows.agent_presets import PRESETS

TIMEOUT_SECONDS = 60
AGENT_PARAMS = [pytest.param(name, marks=[pytest.mark.quick] if name == "claude" else []) for name in PRESETS]


class AgentDriver:
    def __init__(self, agent_id, server, model):
        self.id, self.server, self.model, self.tasks = agent_id, server, model, []
        self.home, self.profile_id = Path(server.environment["HOME"]), None  # The profile is the latest task's.
        self.variables = agent_settings.configure_agent(agent_id, self.home, model.url)
        self.repository, self.mode = server.create_repository(), ""

    def __enter__(self):
        self.model.requests.clear()
        self.model.side_requests.clear()
        self.model.failures.clear()
        return self

    def __exit__(self, *_):
        for task in self.tasks:
            self.post_action(task, "archive")
            wait_until(
                lambda task=task: not self.find_processes(task), explain=lambda task=task: self.find_processes(task)
            )

    def create_task(self, *ops, steps=(WORK, DONE), workflow=None, attachments=(), **profile):
        """A task whose description makes the mock model execute `ops`. Other keywords are fields of its profile."""
        defaults = {"name": self.id, "agent_id": self.id, "env_vars": self.variables, "mode": self.mode, "sandbox": {}}
        self.profile_id = self.server.call_api("POST", "/agent-profiles", defaults | profile)["id"]
        self.tasks.append(
            self.server.create_task(
                workflow or self.server.create_workflow(*steps),
                description=f"Do the work. {build_script(*ops)}",
                repository=self.repository,
                agent_profile_id=self.profile_id,
                attachments=attachments,
            )
        )
        return self.tasks[-1]

    def has_file(self, task, name):
        """Whether the task's worktree has the file."""
        path = self.server.get_task(task)["repositories"][0]["worktree_path"]
        return bool(path) and Path(path, name).exists()

    def post_action(self, task, action):
        return self.server.call_api("POST", f"/tasks/{task}/{action}", {})

    def send_message(self, task, *ops):
        self.server.call_api("POST", f"/tasks/{task}/messages", {"content": f"Go on. {build_script(*ops)}"})

    def answer_permission(self, wait_reason, label):
        answers = [{"question_id": "permission", "selected_options": [label]}]
        self.server.call_api("POST", f"/questions/{wait_reason['question_id']}/answer", {"answers": answers})

    def wait_for_completion(self, task):
        return self.server.wait_for_state(task, "COMPLETED", TIMEOUT_SECONDS)

    def wait_for_reason(self, task, kind):
        return self.server.wait_for_reason(task, kind, TIMEOUT_SECONDS)

    def wait_until(self, task, predicate):
        return wait_until(predicate, TIMEOUT_SECONDS, lambda: self.server.format_task_history(task))

    def wait_for_runs(self, task):
        """Wait until every prompt run has ended, and return the runs."""
        return self.wait_until(
            task, lambda: all(run["ended_at"] for run in self.list_prompt_runs(task)) and self.list_prompt_runs(task)
        )

    def list_prompt_runs(self, task):
        return [run for run in self.server.list_history(task, "runs") if run["kind"] == "prompt"]

    def list_event_texts(self, task, kind):
        return [event["text"] for event in self.server.list_history(task, "events") if event["kind"] == kind]

    def find_processes(self, task):
        """The agent and its descendants, identified by an inherited environment variable."""
        processes = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("KANDEV_TASK_ID") == task:
                    processes.add(process)
        return processes

    def stop_task(self, task):
        self.post_action(task, "stop")
        self.wait_until(task, lambda: not self.find_processes(task))
