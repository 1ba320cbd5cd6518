"""Random histories, run on the lifecycle and on a reference model, which must match after every operation.

`KANDEV_MODEL_EXAMPLES=500 pytest tests/stateful --timeout=0` runs more and longer histories, with a random seed.
"""

import os
from collections import Counter
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from inspect import signature

import pytest
from django.db import transaction
from django.utils import timezone
from django_q.models import OrmQ
from hypothesis import HealthCheck, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from kandev.core.errors import ApplicationError
from tasks import lifecycle
from tasks.job_queue.broker import get_broker
from tasks.lifecycle.maintenance.reconciler import reconcile_tasks
from tasks.models import Run, Task, TaskEvent
from tasks.queries.wait_reasons import get_wait_reasons
from tests.factories import DONE, QUEUE_RUN, WAIT, TaskFactory, build_user_actor, create_workflow
from tests.lifecycle import helpers
from tests.stateful import reference_model
from tests.support.fake_runner import Turn, claim_run

pytestmark = pytest.mark.slow

EXAMPLE_COUNT = int(os.environ.get("KANDEV_MODEL_EXAMPLES", "0"))
MAX_TASKS = 6
ARGUMENT_VALUES = {
    "index": range(MAX_TASKS),
    "parent_index": [None, *range(MAX_TASKS)],
    "starts_agent": [True, False],
    "sends_signal": [True, False],
    "state": ["COMPLETED", "FAILED", "CANCELLED"],
    "step": range(reference_model.DONE + 1),
    "path": ["lifecycle", "save", "update"],
    "job_delivery": ["on_commit", "consumer", "lost"],
}
RULE_WEIGHTS = {
    **dict.fromkeys(["create_task", "toggle_archived", "reparent", "signal", "cancel_turn", "finish_task"], 1),
    **dict.fromkeys(
        ["move", "send_message", "ask_question", "answer_question", "complete_one_child_and_detach_others"], 2
    ),
    **dict.fromkeys(["complete_all_children", "reopen_task", "begin_turns"], 3),
    "end_turn": 5,
}


def define_rule(function):
    """Make `function` a rule that samples each parameter from `ARGUMENT_VALUES`."""
    names = list(signature(function).parameters)[1:]
    return rule(**{name: st.sampled_from(ARGUMENT_VALUES[name]) for name in names})(function)


def expect_error_unless(is_allowed):
    return nullcontext() if is_allowed else pytest.raises(ApplicationError)


class LifecycleMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.savepoint_id = transaction.savepoint_create()
        work_step = helpers.build_work_step(on_children_completed=QUEUE_RUN)
        self.workflow = create_workflow(
            work_step, WAIT, helpers.build_work_step(cancel_triggers_turn_complete=True), DONE
        )
        self.stored_tasks, self.turns, self.questions = {}, {}, {}

    def teardown(self):
        transaction.savepoint_rollback(self.savepoint_id)

    def select_task(self, index, predicate=lambda task: not task.archive_batch):
        """Index from the newest task, so that the small values of `index` that Hypothesis favours select children."""
        candidates = [task for task in reversed(self.stored_tasks) if predicate(task)]
        return candidates[index % len(candidates)] if candidates else None

    @contextmanager
    def apply_operation(self, job_delivery="on_commit"):
        with nullcontext() if job_delivery == "on_commit" else helpers.skip_job_execution():
            yield
        if job_delivery == "lost":
            OrmQ.objects.all().delete()
            reconcile_tasks()
        elif job_delivery != "on_commit":
            get_broker().run_expired_jobs(until=timezone.now() + timedelta(hours=1))
        for task in self.stored_tasks:
            task.wake_if_due()

    def write_state(self, task, state, path):
        if path == "lifecycle":
            helpers.set_state(self.stored_tasks[task], state)
            if state == "COMPLETED":
                task.cancel_turn_for_completion()
        elif path == "save":
            self.stored_tasks[task].state = state  # The instance has not been reloaded since its last save.
            self.stored_tasks[task].save(update_fields=["state"])
        else:
            Task.objects.filter(id=self.stored_tasks[task].id).update(state=state)
            reconcile_tasks()

    @initialize(random=st.randoms(use_true_random=True))
    def run_weighted_history(self, random):
        """Hypothesis enables few rules per example. Sampling by `RULE_WEIGHTS` also covers rare pairs of rules."""
        self.create_task(None, starts_agent=True)
        self.begin_turns()
        for index in range(random.randint(1, 2)):
            self.create_task(index, starts_agent=True)
        for name in random.choices(list(RULE_WEIGHTS), list(RULE_WEIGHTS.values()), k=40):
            function = getattr(self, name)
            arguments = {
                parameter: random.choice(ARGUMENT_VALUES[parameter]) for parameter in signature(function).parameters
            }
            note(f"state.{name}(**{arguments})")
            function(**arguments)
            self.assert_rows_match_model()

    @define_rule
    def create_task(self, parent_index, starts_agent):
        if len(self.stored_tasks) < MAX_TASKS:
            task = reference_model.Task(prompts=["entry"] * starts_agent)
            parent = None if parent_index is None else self.select_task(parent_index)
            with expect_error_unless(not parent or parent.outcome != "CANCELLED"):
                self.stored_tasks[task] = TaskFactory(
                    workflow=self.workflow, parent=self.stored_tasks.get(parent), start_agent=starts_agent
                )
                task.reparent(parent)

    @define_rule
    def finish_task(self, index, state, path, job_delivery):
        if task := self.select_task(index):
            with self.apply_operation(job_delivery):
                self.write_state(task, state, "save" if task.outcome and path == "update" else path)
                task.finish(state)

    @define_rule
    def complete_all_children(self, index, path, job_delivery):
        parent = self.select_task(index, lambda task: any(child.is_open for child in task.children))
        for child in [child for child in parent.children if child.is_open] if parent else ():
            with self.apply_operation(job_delivery):
                self.write_state(child, "COMPLETED", path)
                child.finish("COMPLETED")

    @define_rule
    def complete_one_child_and_detach_others(self, index, job_delivery):
        parent = self.select_task(index, lambda task: sum(child.is_open for child in task.children) > 1)
        for child_index, child in enumerate([child for child in parent.children if child.is_open] if parent else ()):
            with self.apply_operation(job_delivery):
                helpers.patch_task(
                    self.stored_tasks[child], **({"parent_id": None} if child_index else {"state": "COMPLETED"})
                )
                if not child_index:
                    child.cancel_turn_for_completion()
                child.reparent(None) if child_index else child.finish("COMPLETED")

    @define_rule
    def reopen_task(self, index, path, job_delivery):
        if task := self.select_task(index, lambda task: task.outcome and not task.archive_batch):
            with self.apply_operation(job_delivery):
                self.write_state(task, "IN_PROGRESS", path)
                task.outcome = None

    @define_rule
    def toggle_archived(self, index, job_delivery):
        task = self.select_task(index, lambda task: True)
        with self.apply_operation(job_delivery):
            (lifecycle.unarchive_task if task.archive_batch else lifecycle.archive_task)(
                self.stored_tasks[task].id, build_user_actor()
            )
            task.unarchive() if task.archive_batch else task.archive()

    @define_rule
    def reparent(self, index, parent_index, job_delivery):
        if task := self.select_task(index):
            parent = None if parent_index is None else self.select_task(parent_index)
            is_new_parent_cancelled = parent not in (None, task.parent) and parent.outcome == "CANCELLED"
            with (
                self.apply_operation(job_delivery),
                expect_error_unless(parent not in (task, *task.list_descendants()) and not is_new_parent_cancelled),
            ):
                helpers.patch_task(self.stored_tasks[task], parent_id=parent and self.stored_tasks[parent].id)
                task.reparent(parent)

    @define_rule
    def move(self, index, step, job_delivery):
        if task := self.select_task(index):
            with self.apply_operation(job_delivery):
                helpers.move_task(self.stored_tasks[task], f"s{step}")
                task.move(step)

    @define_rule
    def send_message(self, index):
        if task := self.select_task(index):
            with self.apply_operation():
                helpers.send_message(self.stored_tasks[task])
                task.enqueue_message("message")

    @define_rule
    def begin_turns(self):
        started_turns = {claim.task_id: Turn(claim) for claim in iter(claim_run, None)}
        ready_tasks = [task for task in self.stored_tasks if task.can_begin_turn]
        assert started_turns.keys() == {self.stored_tasks[task].id for task in ready_tasks}
        for task in ready_tasks:
            task.begin_turn()
            self.turns[task] = started_turns[self.stored_tasks[task].id]

    @define_rule
    def signal(self, index):
        if task := self.select_task(index, lambda task: task.turn):
            with expect_error_unless(task.has_current_turn):
                result = self.turns[task].signal()
            if task.has_current_turn:
                assert result["accepted"] == (not task.has_signal)
                task.has_signal = True

    @define_rule
    def end_turn(self, index, sends_signal, job_delivery):
        if not any(task.turn for task in self.stored_tasks):
            self.begin_turns()
        if sends_signal:
            self.signal(index)
        if task := self.select_task(index, lambda task: task.turn):
            with self.apply_operation(job_delivery):
                self.turns[task].end()
                task.end_turn(cancelled=False)

    @define_rule
    def cancel_turn(self, index):
        if task := self.select_task(index, lambda task: task.turn):
            with self.apply_operation():
                helpers.cancel_turn(self.turns[task])
                task.end_turn(cancelled=True)

    @define_rule
    def ask_question(self, index):
        if task := self.select_task(index, lambda task: task.turn):
            with expect_error_unless(task.has_current_turn and not task.has_open_question):
                self.questions[task] = helpers.ask_question(self.turns[task])
                task.has_open_question = True

    @define_rule
    def answer_question(self, index):
        if task := self.select_task(index, lambda task: task in self.questions):
            with self.apply_operation(), expect_error_unless(task.has_open_question):
                helpers.answer_question(self.questions[task])
                task.enqueue_message("answer")

    @invariant()
    def assert_rows_match_model(self):
        rows = {row["id"]: row for row in Task.objects.values()}
        step_ids = [step.id for step in self.workflow.steps.all()]
        wake_counts = Counter(TaskEvent.objects.filter(kind="children_completed").values_list("task", flat=True))
        queued_run_counts = Counter(Run.objects.filter(status__in=("queued", "ready")).values_list("task", flat=True))
        reasons = get_wait_reasons(list(rows.values()))
        for task, stored_task in self.stored_tasks.items():
            row = rows[stored_task.id]
            assert (row["state"] if row["finished_at"] else None) == task.outcome
            assert (step_ids.index(row["workflow_step_id"]), row["visit"]) == (task.step, task.visit)
            assert (bool(row["archived_at"]), row["completion_cycle"]) == (
                bool(task.archive_batch),
                task.completion_cycle,
            )
            assert (wake_counts[stored_task.id], queued_run_counts[stored_task.id]) == (
                task.wake_count,
                len(task.prompts),
            )
            assert (stored_task.id in reasons) == task.is_open
            if task.is_open:
                assert_wait_reason_matches_model(task, reasons[stored_task.id])


def assert_wait_reason_matches_model(task, reason):
    if task.has_open_question:
        assert (reason.kind, reason.needs_person) == ("answer", True)
    elif task.turn or task.prompts:
        assert (reason.kind, reason.needs_person) == ("agent" if task.turn else "slot", False)
    elif reason.kind == "children":
        assert any(child.is_open for child in task.children)
    else:
        assert reason.needs_person or (
            reason.kind == "start" and not (task.parent and task.parent.is_open and task.parent.has_session)
        )


def test_the_lifecycle_matches_the_reference_model(run_commit_hooks):
    size_settings = {"max_examples": EXAMPLE_COUNT or 10, "stateful_step_count": 50 if EXAMPLE_COUNT else 10}
    run_state_machine_as_test(
        LifecycleMachine,
        settings=settings(derandomize=not EXAMPLE_COUNT, suppress_health_check=list(HealthCheck), **size_settings),
    )
