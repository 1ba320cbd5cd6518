"""Creates open tasks in every kind of state on the previous release, and then crashes its server."""

from pathlib import Path
from uuid import UUID

from kandev.demo.scripted_agent import build_script
from tests.factories import AUTO_START, DONE, WAIT, WORK, run_git
from tests.runner.helpers import build_signal_op, build_subtask_op, list_children, send_message, wait_for_agent_message
from tests.support.server import SIGNAL, wait_until

TOKEN_BUDGET = 1000
SIGNAL_STEP = {**WORK, "prompt": build_script(SIGNAL)}
BLOCK_FOREVER = [["say", "blocked"], ["wait", "/nonexistent"]]
COUNT_JOBS = "from django_q.models import OrmQ; print(OrmQ.objects.count())"


def build_write_op(file_name):
    return ["sh", f"echo {file_name} > {file_name}"]


class Dataset:
    """`task_ids` maps each task's title to its id. The snapshots are the previous release's REST responses."""

    def __init__(self, server):
        self.server, self.task_ids = server, {}
        self.repository = server.create_repository()
        self.work_workflow, self.manual_workflow = server.create_workflow(WORK, DONE), server.create_workflow({})
        self.parent_workflow = server.create_workflow(WORK, WAIT, SIGNAL_STEP, DONE)

    def create_and_crash(self):
        profile = {"name": "Preset", "agent_id": "claude", "model": "opus", "env_vars": {"API_KEY": "sk-old-value"}}
        self.server.call_api("POST", "/agent-profiles", profile)
        self._create_idle_tasks()
        self._create_approval_task()
        self._create_wip_queue()
        self._create_dependency()
        self._create_base_branch_task()
        self._create_visits_brake()
        self._create_budget_brake()
        self._create_worktree_tree()
        self._create_running_turns()
        self._create_job_tree()
        self._wait_for_finished_turns()
        self.configuration_snapshot = self.snapshot_configuration()
        self.task_snapshots = {title: self.snapshot_task(title) for title in self.task_ids}
        # SIGKILL at the `before_job` fault point: the child's completion is committed, but its job has not run.
        self.server.crash_during_request("PATCH", f"/tasks/{self.task_ids['job child']}", {"state": "COMPLETED"})
        self.queued_job_count = int(self.server.run_command("shell", "--verbosity", "0", "--command", COUNT_JOBS))

    def snapshot_configuration(self):
        workspace_path = f"/workspaces/{self.server.workspace}"
        paths = ["/agent-profiles", "/workflows", workspace_path, f"{workspace_path}/repositories"]
        workflows = self.server.call_api("GET", "/workflows")["workflows"]
        paths += [f"/workflows/{workflow['id']}/workflow/steps" for workflow in workflows]
        return {path: self.server.call_api("GET", path) for path in paths}

    def snapshot_task(self, title):
        task_id = self.task_ids[title]
        task = self.server.get_task(task_id)
        if task["waiting_on"]:
            del task["waiting_on"]["detail"]  # Its wording may change between releases.
        return {
            "task": task,
            "events": self.server.list_history(task_id, "events"),
            "runs": self.server.list_history(task_id, "runs"),
            "prompts": self.server.list_messages(task_id, "prompt"),
            "session_metadata": [session["metadata"] for session in self.server.list_history(task_id, "sessions")],
        }

    def release_turn(self, title):
        """Create the file for which the second attempt of `_build_interrupted_op` waits, in its sandbox's home."""
        pattern = f"homes/*-{UUID(self.task_ids[title]).hex[:12]}"
        wait_until(lambda: next(self.server.data_directory.glob(pattern), None)).joinpath("resume").touch()

    def _build_interrupted_op(self, *ops):
        """The first attempt runs `ops` and blocks until the crash. The second waits for `release_turn`, and signals."""
        is_first_attempt = f"test -e '{self.server.data_directory}/host'"  # The upgrade hides that.
        wait_op = ["sh", "until test -e ~/resume; do sleep 0.2; done"]
        return ["if", is_first_attempt, [*ops, *BLOCK_FOREVER], [wait_op, SIGNAL]]

    def _create_task(self, title, workflow, *ops, reason=None, **fields):
        task_id = self.task_ids[title] = self.server.create_task(workflow, *ops, title=title, **fields)
        if reason:
            self.server.wait_for_reason(task_id, reason)
        return task_id

    def _create_idle_tasks(self):
        self._create_task("not started", self.work_workflow, SIGNAL, start_agent=False, reason="start")
        self._create_task("no signal", self.work_workflow, reason="signal")
        ask_op = ["call", "ask_user_question_kandev", {"questions": [{"id": "color", "prompt": "Which color?"}]}]
        self._create_task("question", self.work_workflow, ask_op, reason="answer")
        self.server.wait_for_state(self._create_task("completed", self.work_workflow, SIGNAL), "COMPLETED")
        task_id = self._create_task("parked message", self.work_workflow, *BLOCK_FOREVER)
        wait_for_agent_message(self.server, task_id, "blocked")
        self.server.call_api("POST", f"/tasks/{task_id}/messages", {"content": "parked before the upgrade"})
        self.server.call_api("POST", f"/tasks/{task_id}/cancel")
        self.server.wait_for_reason(task_id, "parked_messages")

    def _create_approval_task(self):
        gated_move = [{"type": "move_to_next", "config": {"requires_approval": True}}]
        workflow = self.server.create_workflow(
            {**WORK, "events": {**AUTO_START, "on_turn_complete": gated_move}}, SIGNAL_STEP, DONE
        )
        self._create_task("approval", workflow, build_signal_op("Planned.", handoff="Use the plan."), reason="approval")

    def _create_wip_queue(self):
        workflow = self.server.create_workflow({**WORK, "wip_limit": 1}, DONE)
        self._create_task("slot holder", workflow, reason="signal")
        self._create_task("slot waiter", workflow, SIGNAL, reason="slot")

    def _create_dependency(self):
        workflow, repository = self.work_workflow, self.repository
        predecessor = self._create_task(
            "predecessor", workflow, build_write_op("input"), repository=repository, reason="signal"
        )
        ops = ["sh", "cp input output"], SIGNAL
        self._create_task(
            "dependent", workflow, *ops, repository=repository, blocked_by=[predecessor], reason="predecessor"
        )

    def _create_base_branch_task(self):
        """It has no worktree yet, so the current release must create one from the stored `base_branch`."""
        checkout = Path(self.repository["local_path"])
        run_git(checkout, "switch", "-qc", "release")
        (checkout / "release-notes").touch()
        run_git(checkout, "add", ".")
        run_git(checkout, "commit", "-qm", "Add release notes")
        run_git(checkout, "switch", "-q", "main")
        fields = {
            "repositories": [{"repository_id": self.repository["id"], "base_branch": "release"}],
            "start_agent": False,
        }
        self._create_task("base branch", self.work_workflow, build_write_op("fix"), SIGNAL, reason="start", **fields)

    def _create_visits_brake(self):
        move_back = {"events": {**AUTO_START, "on_turn_complete": [{"type": "move_to_previous"}]}}
        workflow = self.server.create_workflow({**SIGNAL_STEP, "max_visits": 2}, move_back, DONE)
        self._create_task("visits brake", workflow, reason="brake")

    def _create_budget_brake(self):
        """No other task's agent reports token usage, so the workspace's budget stops only this tree."""
        self.server.call_api("PATCH", f"/workspaces/{self.server.workspace}", {"token_budget": TOKEN_BUDGET})
        workflow = self.server.create_workflow(WORK, SIGNAL_STEP, WAIT, DONE)
        usage_op = ["reply", {"usage": {"totalTokens": 2 * TOKEN_BUDGET}}]
        root = self._create_task("budget root", workflow, usage_op, SIGNAL, reason="brake")
        for title in ("budget child 1", "budget child 2"):
            self._create_task(title, self.work_workflow, SIGNAL, parent_id=root, reason="brake")

    def _create_worktree_tree(self):
        """A parent and two children, each with an uncommitted file. One child is idle, and one is in a turn."""
        running_op = self._build_interrupted_op(build_write_op("running"))
        ops = [
            build_write_op("parent"),
            build_subtask_op(self.work_workflow, build_write_op("idle"), title="idle child"),
            build_subtask_op(self.work_workflow, running_op, title="running child"),
            SIGNAL,
        ]
        parent = self._create_task(
            "worktree parent", self.parent_workflow, *ops, repository=self.repository, reason="children"
        )
        self.task_ids |= {child["title"]: child["id"] for child in list_children(self.server, parent)}
        self.server.wait_for_reason(self.task_ids["idle child"], "signal")
        wait_for_agent_message(self.server, self.task_ids["running child"], "blocked")

    def _create_running_turns(self):
        workflow = self.work_workflow
        running_task = self._create_task("running turn", workflow, self._build_interrupted_op())
        signal_op = build_signal_op("Signalled before the upgrade.")
        signalled_task = self._create_task("stored signal", workflow, signal_op, *BLOCK_FOREVER)
        for task_id in (running_task, signalled_task):
            wait_for_agent_message(self.server, task_id, "blocked")
        send_message(self.server, running_task, build_signal_op("Queued before the upgrade."))

    def _create_job_tree(self):
        parent = self._create_task("job parent", self.parent_workflow, SIGNAL, start_agent=False)
        self._create_task("job child", self.manual_workflow, parent_id=parent)
        self.server.call_api("POST", f"/tasks/{parent}/start")
        step_id = self.parent_workflow["steps"][1]["id"]
        wait_until(lambda: self.server.get_task(parent)["workflow_step_id"] == step_id)

    def _wait_for_finished_turns(self):
        """A task can show its wait reason before its turn ends. Only the turns that block may run at the snapshot."""

        def list_running_titles():
            return {
                title
                for title, task_id in self.task_ids.items()
                if any(run["status"] in ("ready", "running") for run in self.server.list_history(task_id, "runs"))
            }

        wait_until(
            lambda: list_running_titles() == {"running child", "running turn", "stored signal"},
            explain=list_running_titles,
        )
