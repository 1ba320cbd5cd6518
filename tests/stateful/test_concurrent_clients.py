"""Linearizability: after clients have acted concurrently, the rows match the reference model for some serial order.

`KANDEV_HISTORY_COUNT=500 pytest tests/stateful/test_concurrent_clients.py --timeout=0` runs more histories.
"""

import itertools
import os
import random
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import pytest

from tasks.lifecycle.dispatch.heartbeat import renew_heartbeat
from tasks.models import Run, Task, TaskEvent
from tests.factories import DONE, QUEUE_RUN, WAIT, TaskFactory, create_workflow
from tests.lifecycle import helpers
from tests.lifecycle.concurrency import run_concurrently
from tests.stateful import reference_model
from tests.support.fake_runner import Turn, claim_run

pytestmark = pytest.mark.slow

HISTORY_COUNT = int(os.environ.get("KANDEV_HISTORY_COUNT", "4"))
ROUND_COUNT, CLIENT_COUNT, CHILD_COUNT = 20, 3, 2
PARENT_INDEX = 0


@dataclass
class Operation:
    """`apply_to_model` takes the model's task, and returns False if the lifecycle must refuse the operation."""

    name: str
    task_index: int
    apply_to_rows: Callable
    apply_to_model: Callable

    def run(self):
        self.apply_to_rows()
        return True


def observe_model(tasks):
    return [
        (task.outcome, task.step, task.visit, task.completion_cycle, task.wake_count, len(task.prompts))
        for task in tasks
    ]


def list_serial_results(tasks, operations, results):
    """Yield the model after each order of `operations` that has their `results`. The wake's job may run late."""
    for runs_wake in (True, False) if operations else (True,):
        woken_tasks = deepcopy(tasks)
        if runs_wake:
            woken_tasks[PARENT_INDEX].wake_if_due()
        if not operations:
            yield woken_tasks
        for index, operation in enumerate(operations):
            next_tasks = deepcopy(woken_tasks)
            if (operation.apply_to_model(next_tasks[operation.task_index]) is not False) == bool(results[index]):
                remaining = (values[:index] + values[index + 1 :] for values in (operations, results))
                yield from list_serial_results(next_tasks, *remaining)


class ConcurrentHistory:
    """`models` has every state of the model that agrees with all observations so far."""

    def __init__(self, seed):
        self.generator, self.turns, self.questions = random.Random(seed), {}, {}
        self.question_numbers = itertools.count()
        work_step = helpers.build_work_step(on_children_completed=QUEUE_RUN)
        self.workflow = create_workflow(work_step, WAIT, helpers.build_work_step(), DONE)
        parent = TaskFactory(workflow=self.workflow, start_agent=True)
        children = [TaskFactory(workflow=self.workflow, parent=parent, start_agent=True) for _ in range(CHILD_COUNT)]
        self.stored_tasks = [parent, *children]
        tasks = [reference_model.Task(prompts=["entry"]) for _ in self.stored_tasks]
        for child in tasks[1:]:
            child.reparent(tasks[PARENT_INDEX])
        self.models = [tasks]
        renew_heartbeat()  # Both runners use this host's row, so they must not both insert it.

    def observe_rows(self):
        step_ids = [step.id for step in self.workflow.steps.all()]
        wake_counts = Counter(TaskEvent.objects.filter(kind="children_completed").values_list("task", flat=True))
        run_counts = Counter(Run.objects.filter(status__in=("queued", "ready")).values_list("task", flat=True))
        rows = Task.objects.in_bulk()
        return [
            (
                row.state if row.finished_at else None,
                step_ids.index(row.workflow_step_id),
                *(row.visit, row.completion_cycle, wake_counts[row.id], run_counts[row.id]),
            )
            for row in (rows[task.id] for task in self.stored_tasks)
        ]

    def keep_models(self, models, description):
        observation = self.observe_rows()
        matches = [tasks for tasks in models if observe_model(tasks) == observation]
        assert matches, f"No order of {description} gives {observation}. The previous models: {self.models}"
        self.models = list({describe_model(tasks): tasks for tasks in matches}.values())

    def begin_turns(self):
        """Two runners compete for the ready runs."""
        claim_lists = run_concurrently(*[lambda: list(iter(claim_run, None))] * 2)
        task_ids = [task.id for task in self.stored_tasks]
        claims = [(task_ids.index(claim.task_id), claim) for claim_list in claim_lists for claim in claim_list]
        self.turns |= {index: Turn(claim) for index, claim in claims}
        claimed_indexes, models = sorted(index for index, _ in claims), []
        for tasks in self.models:
            if claimed_indexes == [index for index, task in enumerate(tasks) if task.can_begin_turn]:
                for index in claimed_indexes:
                    tasks[index].begin_turn()
                models.append(tasks)
        self.keep_models(models, f"the claims {claimed_indexes}")

    def list_user_operations(self, index):
        task, step = self.stored_tasks[index], self.generator.randrange(reference_model.DONE + 1)
        state = self.generator.choice(["COMPLETED", "COMPLETED", "FAILED", "CANCELLED"])
        key = f"key-{self.generator.random()}"

        def send_message_twice():
            assert len({run.id for run in run_concurrently(*[lambda: helpers.send_message(task, key=key)] * 2)}) == 1

        yield f"finish {state}", lambda: helpers.set_state(task, state), partial(finish_task, state)
        yield f"move {step}", lambda: helpers.move_task(task, f"s{step}"), lambda model: model.move(step)
        yield "message", send_message_twice, lambda model: model.enqueue_message("message")
        if self.models[0][index].outcome:
            yield from [("reopen", lambda: helpers.set_state(task, "IN_PROGRESS"), reopen_task)] * 2
        if index in self.questions:
            question, number = self.questions[index]
            yield from [("answer", lambda: helpers.answer_question(question), partial(answer_question, number))] * 2

    def list_agent_operations(self, index):
        turn, number = self.turns[index], next(self.question_numbers)

        def end_turn():
            self.turns.pop(index).end()

        def store_question():
            self.questions[index] = helpers.ask_question(turn), number

        yield from [("signal", turn.signal, send_signal)] * 2
        yield from [("end turn", end_turn, lambda model: model.end_turn(cancelled=False))] * 3
        yield "ask", store_question, partial(ask_question, number)

    def run_round(self):
        """An agent makes one call at a time. Users act in any number."""
        operations, idle_agent_indexes = [], set(self.turns)
        for index in self.generator.choices(range(len(self.stored_tasks)), k=CLIENT_COUNT):
            is_agent = index in idle_agent_indexes and self.generator.random() < 0.7
            idle_agent_indexes -= {index} if is_agent else set()
            choices = self.list_agent_operations(index) if is_agent else self.list_user_operations(index)
            name, *functions = self.generator.choice(list(choices))
            operations.append(Operation(name, index, *functions))
        results = run_concurrently(*(operation.run for operation in operations))
        models = [result for tasks in self.models for result in list_serial_results(tasks, operations, results)]
        names = [(operation.name, operation.task_index) for operation in operations]
        self.keep_models(models, f"{names} with the results {results}")


def describe_model(tasks):
    """A hashable value that differs between two models if their future behaviour may."""
    return repr((tasks, [list(cycles.values()) for cycles in tasks[PARENT_INDEX].fired_cycle_sets]))


def finish_task(state, task):
    if state == "COMPLETED":
        task.cancel_turn_for_completion()
    task.finish(state)


def reopen_task(task):
    task.outcome = None


def send_signal(task):
    task.has_signal = task.has_signal or task.has_current_turn
    return task.has_current_turn


def ask_question(number, task):
    if is_allowed := task.has_current_turn and not task.has_open_question:
        task.has_open_question, task.question_number = True, number
    return is_allowed


def answer_question(number, task):
    return task.has_open_question and task.question_number == number and task.enqueue_message("answer")


@pytest.mark.parametrize("seed", range(HISTORY_COUNT))
def test_concurrent_operations_have_the_effect_of_a_serial_order(transactional_db, seed):
    history = ConcurrentHistory(seed)
    for _ in range(ROUND_COUNT):
        history.begin_turns()
        history.run_round()
