"""The chaos workload: a parent creates children, waits for them, is woken for a second turn, and completes.

A parent that lands on main also adds a file with the next sequence number, like a migration. Two such parents that
start from the same commit each pass the check alone and fail it together, so the later one is sent back to renumber.
"""

import shlex
import uuid
from dataclasses import dataclass, field
from enum import StrEnum

from kandev.demo.scripted_agent import build_script
from tests.factories import DONE, NEXT, WAIT, WORK
from tests.runner.helpers import build_signal_op, build_subtask_op
from tests.support.server import SIGNAL

WRITE_NEXT_NUMBER = [
    "sh",
    "rm -f $KANDEV_TASK_ID.number; echo $(( $(sort -n *.number | tail -n 1) + 1 )) > $KANDEV_TASK_ID.number",
]
# The output of a failed check goes into the agent's prompt, so this one prints the script that fixes the failure.
CHECK_COMMAND = (
    'test -z "$(sort *.number | uniq -d)" || '
    f"{{ printf %s {shlex.quote(build_script(WRITE_NEXT_NUMBER, SIGNAL))}; exit 1; }}"
)
MERGE_STRATEGIES = ("merge", "squash", "rebase")


class LandingMethod(StrEnum):
    WORKFLOW = "merge_to_base"
    REST = "REST"


class TreeKind(StrEnum):
    REST = "completed over REST"
    AGENTS = "completed by agent processes"
    MERGES = "completed by agent processes in worktrees, and merged"


@dataclass
class TaskTree:
    kind: TreeKind
    size: int
    landing_method: LandingMethod | None = None  # Only for `TreeKind.MERGES`.
    merge_strategy: str = "merge"
    name: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    id: str = ""
    acknowledged_ids: list = field(default_factory=list)  # The children whose creation REST confirmed.

    @property
    def child_titles(self):
        return [f"{self.name}-{index}." for index in range(self.size)]


def _build_landing_step(strategy):
    return {"events": {"on_enter": [{"type": "merge_to_base", "config": {"strategy": strategy}}], "on_merged": NEXT}}


class Workload:
    def __init__(self, server):
        self.server = server
        parent_steps = WORK, WAIT, {**WORK, "prompt": build_script(SIGNAL), "required_checks": ["*"]}
        self.parent_workflow = server.create_workflow(*parent_steps, DONE)
        self.landing_workflows = {
            strategy: server.create_workflow(*parent_steps, _build_landing_step(strategy), DONE)
            for strategy in MERGE_STRATEGIES
        }
        self.child_workflow, self.manual_workflow = server.create_workflow(WORK, DONE), server.create_workflow({})
        self.repository = server.create_repository({"initial.number": "0\n"}, checks={"numbers": CHECK_COMMAND})

    def create_tree(self, tree):
        """Every task has an `external_id`, so that a request that got no response is safe to retry."""
        subtask_ops = (
            [] if tree.kind == TreeKind.REST else [self._build_subtask_op(tree, title) for title in tree.child_titles]
        )
        repository = self.repository if tree.kind == TreeKind.MERGES else None
        workflow, write_ops = self.parent_workflow, [WRITE_NEXT_NUMBER] if tree.landing_method else []
        if tree.landing_method == LandingMethod.WORKFLOW:
            workflow = self.landing_workflows[tree.merge_strategy]
        tree.id = self.server.create_task(
            workflow, *write_ops, *subtask_ops, SIGNAL, external_id=tree.name, repository=repository
        )
        if tree.kind == TreeKind.REST:
            common_fields = {"workflow_id": self.manual_workflow["id"], "parent_id": tree.id}
            children = [{**common_fields, "title": title, "external_id": title} for title in tree.child_titles]
            created_tasks = self.server.call_api("POST", "/tasks/bulk", {"tasks": children})["tasks"]
            tree.acknowledged_ids = [child["id"] for child in created_tasks]
        return tree

    def _build_subtask_op(self, tree, title):
        write_ops = [["sh", f"echo {title} > {title}txt"]] if tree.kind == TreeKind.MERGES else []
        return build_subtask_op(
            self.child_workflow, *write_ops, build_signal_op(f"Did {title}"), title=title, external_id=title
        )

    def complete_child(self, child):
        self.server.call_api("PATCH", f"/tasks/{child}", {"state": "COMPLETED"})

    def request_landing(self, tree):
        """Call it when the root is completed. The idempotency key makes a request without a response safe to retry."""
        body, headers = {"strategy": tree.merge_strategy}, {"Idempotency-Key": tree.name}
        self.server.call_api("POST", f"/tasks/{tree.id}/merge", body, headers)

    def run_tree(self, tree):
        for child in self.create_tree(tree).acknowledged_ids:
            self.complete_child(child)
        return tree

    def create_tree_with_one_open_child(self):
        """Return a tree whose parent is waiting, and the id of its only open child."""
        tree = self.create_tree(TaskTree(TreeKind.REST, 3))
        self.server.wait_for_reason(tree.id, "children", 60)
        for child in tree.acknowledged_ids[:-1]:
            self.complete_child(child)
        return tree, tree.acknowledged_ids[-1]
