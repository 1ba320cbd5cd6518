"""Random histories with dependencies, WIP limits, pulls and questions, after which no task may be blocked unreported.

`KANDEV_HISTORY_COUNT=2000 pytest tests/stateful/test_liveness.py --timeout=0` runs more histories.
"""

import os
import random
from collections import Counter
from contextlib import suppress

import pytest
from django.db.models import F

from kandev.core.errors import ApplicationError
from tasks import lifecycle
from tasks.lifecycle.dispatch.fencing import StaleRunError
from tasks.lifecycle.maintenance.reconciler import reconcile_tasks, sweep_tasks
from tasks.models import OPEN, Run, Task, TaskEvent
from tasks.queries.inbox import list_inbox_items
from tasks.queries.wait_reasons import get_wait_reasons
from tasks.schemas.requests import TaskPatch
from tests.factories import (
    DONE,
    NEXT,
    QUEUE_RUN,
    WAIT,
    WORK,
    TaskFactory,
    WorkspaceFactory,
    build_user_actor,
    create_workflow,
)
from tests.lifecycle.helpers import APPROVAL, UNGATED, ask_question, build_work_step, send_message
from tests.support.fake_runner import Turn, claim_run
from workflows.queries import get_workflow_definition

pytestmark = pytest.mark.slow

STEPS = [
    {},
    WORK,
    UNGATED,
    WAIT,
    build_work_step(APPROVAL),
    build_work_step([]),
    *(build_work_step(on_children_completed=actions) for actions in (QUEUE_RUN, NEXT)),
]


def assert_wip_limits_hold():
    """A turn whose task has since moved is not work on the task's step."""
    runs = Run.objects.filter(status=Run.Status.RUNNING, visit=F("task__visit"), task__workflow_step__wip_limit__gt=0)
    for (_, wip_limit), working_count in Counter(
        runs.values_list("task__workflow_step", "task__workflow_step__wip_limit")
    ).items():
        assert working_count <= wip_limit


class RandomHistory:
    def __init__(self, seed):
        self.generator, self.workspace = random.Random(seed), WorkspaceFactory()
        self.workflows = [self.create_random_workflow(), self.create_random_workflow()]
        self.tasks, self.turns = [TaskFactory(workflow=workflow) for workflow in self.workflows], []

    def create_random_workflow(self):
        steps = [{**self.generator.choice(STEPS), "wip_limit": self.generator.choice([0, 1, 1, 2])} for _ in range(2)]
        workflow = create_workflow(*steps, DONE, workspace=self.workspace)
        if self.generator.random() < 0.4:
            workflow.steps.filter(name="s1").update(pull_from_step=workflow.steps.first())
            workflow.save()
        return workflow

    def sample_tasks(self, count):
        return self.generator.sample(self.tasks, min(count, len(self.tasks)))

    def create_task(self):
        choose = self.generator.choice
        fields = {
            "parent": choose([None, *self.sample_tasks(2)]),
            "blocked_by": [task.id for task in self.sample_tasks(choose([0, 0, 1]))],
            "start_agent": choose([None, None, True, False]),
        }
        self.tasks.append(TaskFactory(workflow=choose(self.workflows), **fields))

    def start_turn(self):
        if claim := claim_run():
            self.turns.append(Turn(claim))
            assert_wip_limits_hold()
        return claim

    def end_turn(self):
        if self.turns:
            turn, sample = self.turns.pop(0), self.generator.random()
            with suppress(ApplicationError):
                if sample < 0.1:
                    ask_question(turn, to_parent=True)
                elif sample < 0.7:
                    turn.signal()
            with suppress(StaleRunError):  # Its task may have been deleted.
                turn.end()

    def run_user_command(self):
        (task, other), actor, choose = self.sample_tasks(2), build_user_actor(), self.generator.choice
        commands = [
            lambda: lifecycle.add_dependency(task, actor, other.id),
            lambda: lifecycle.update_task(task, actor, TaskPatch(parent_id=choose([other.id, None]))),
            lambda: lifecycle.set_state(task, actor, choose(["COMPLETED", "FAILED", "TODO"])),
            lambda: lifecycle.move_task(task, actor, step_id=choose(list(choose(self.workflows).steps.all())).id),
            lambda: choose([lifecycle.archive_task, lifecycle.delete_task, lifecycle.start_task])(task, actor),
            lambda: send_message(task),
        ]
        choose(commands)()

    def run_random_operations(self):
        for operation in self.generator.choices(
            [self.create_task, self.start_turn, self.end_turn, self.run_user_command], k=20
        ):
            with suppress(ApplicationError):
                operation()
            assert_wip_limits_hold()

    def run_until_idle(self):
        event_count = None
        while event_count != (event_count := TaskEvent.objects.count()):
            while self.turns or self.start_turn():
                self.end_turn()
            reconcile_tasks()
            sweep_tasks()


class DelegationHistory(RandomHistory):
    """All tasks share one limited step, on which parents lend their slots, get messages and lose their children."""

    def create_random_workflow(self):
        step = build_work_step(wip_limit=self.generator.choice([1, 1, 2]), on_children_completed=QUEUE_RUN)
        return create_workflow(step, DONE, workspace=self.workspace)

    def create_task(self):
        self.tasks.append(TaskFactory(parent=self.generator.choice(self.tasks)))

    def start_turn(self):
        while super().start_turn():
            pass
        return self.turns

    def run_user_command(self):
        [task] = self.sample_tasks(1)
        if self.generator.random() < 0.2:
            lifecycle.detach_task(task, build_user_actor())
        send_message(task)
        self.start_turn()


def get_blocking_task_ids(task, reason, tasks):
    """Return the ids of the `tasks` of which at least one must progress before `task` can."""
    if reason.kind == "children":
        return {other.id for other in tasks if other.parent_id == task.id}
    if reason.kind == "answer" or "remove the dependency" in reason.detail:  # The parent's agent has been notified.
        return {task.parent_id}
    if reason.kind == "predecessor":
        return set(task.dependencies.values_list("predecessor", flat=True))
    if reason.kind == "slot":
        definition = get_workflow_definition(task.workflow_id)
        full_step_ids = [step.id for step in definition.steps if step.pull_from_step_id == task.workflow_step_id]
        full_step_ids = [task.workflow_step_id] if task.current_visit.pending_entry else full_step_ids
        return {
            other.id
            for other in tasks
            if other.workflow_step_id in full_step_ids and not other.current_visit.pending_entry
        }
    return set()


@pytest.mark.parametrize("seed", range(int(os.environ.get("KANDEV_HISTORY_COUNT", "40"))))
def test_when_idle_every_open_task_transitively_waits_on_an_inbox_item_or_an_unstarted_task(
    run_commit_hooks, settings, seed
):
    if seed % 2:
        settings.KANDEV_BATCH_SIZE = 1  # Each step of a cascade is then a transaction.
    history = (DelegationHistory if seed % 5 == 4 else RandomHistory)(seed)
    history.run_random_operations()
    history.run_until_idle()
    tasks = list(Task.objects.filter(OPEN))
    reasons = get_wait_reasons([vars(task) for task in tasks])
    assert not [reason for reason in reasons.values() if "working task" in reason.detail]
    inbox_ids = {row["id"] for row, _ in list_inbox_items([history.workspace.id])}
    assert {task.id for task in tasks if reasons[task.id].needs_person} <= inbox_ids
    explained_ids = inbox_ids | {task.id for task in tasks if reasons[task.id].kind == "start"}
    blocking_ids = {task.id: get_blocking_task_ids(task, reasons[task.id], tasks) for task in tasks}
    while new_ids := {
        task_id for task_id in blocking_ids.keys() - explained_ids if blocking_ids[task_id] & explained_ids
    }:
        explained_ids |= new_ids
    assert not [(task.title, reasons[task.id].detail) for task in tasks if task.id not in explained_ids]
