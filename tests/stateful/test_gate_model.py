"""Random histories of checks, approvals and attached agents, run on the lifecycle and on `gate_model`.

`KANDEV_MODEL_EXAMPLES=500 pytest tests/stateful --timeout=0` runs more histories. A failure prints its history.
"""

import os
import random
from collections import Counter
from inspect import signature
from pathlib import Path

import pytest

from kandev.core.errors import ApplicationError
from tasks import lifecycle
from tasks.actor import Actor
from tasks.lifecycle.dispatch import file_reports
from tasks.lifecycle.dispatch.file_claims import CheckClaim
from tasks.lifecycle.maintenance.reconciler import reconcile_tasks
from tests.factories import DONE, build_user_actor
from tests.lifecycle import helpers
from tests.stateful import gate_model
from tests.stateful.test_reference_model import expect_error_unless
from tests.support.fake_runner import Turn, claim_run, get_wait_reason, reload_task

pytestmark = pytest.mark.slow

HISTORY_COUNT = int(os.environ.get("KANDEV_MODEL_EXAMPLES", "8"))
OPERATION_COUNT = 50
ATTACHED_DIRECTORIES = ["/first", "/second"]
ARGUMENT_VALUES = {
    "directory": ATTACHED_DIRECTORIES,
    "has_passed": [True, True, False],
    "sends_signal": [True, True, False],
    "step": range(gate_model.DONE + 1),
}
OPERATION_WEIGHTS = {
    **dict.fromkeys(["move", "complete_manually", "skip_gate", "disconnect", "reconcile", "send_message"], 1),
    **dict.fromkeys(["attach", "start", "approve"], 2),
    **dict.fromkeys(["signal", "collect_prompts", "end_turn", "finish_check"], 4),
    "begin_run": 6,
}


class GateHistory:
    """Each operation runs on the lifecycle and on the model, and asserts that both allow it or both refuse it."""

    def __init__(self):
        review_step = helpers.build_work_step(helpers.APPROVAL, required_checks=["tests"])
        self.task = helpers.create_repository_task(helpers.CHECKED, review_step, DONE)
        self.model, self.user = gate_model.Task(), build_user_actor()
        self.turn = self.check = self.attached_actor = None

    def get_agent_actor(self):
        return self.turn.actor if self.model.turn else self.attached_actor if self.model.is_attached else None

    def begin_run(self):
        claim, model = claim_run(), self.model
        if model.next_run_kind == "commit" and model.is_attached:  # Nothing is committed for an attached agent.
            model.queued_commit_count = 0
        if model.next_run_kind == "check":
            assert isinstance(claim, CheckClaim)
            path = str(claim.worktree.path)
            assert (path if path in ATTACHED_DIRECTORIES else gate_model.WORKTREE) == model.directory_to_check
            self.check = claim
            model.begin_check()
        elif model.next_run_kind == "commit":
            file_reports.finish_merge(self.task.id, claim.run_id, helpers.get_spec_branch(claim.source), [])
            model.queued_commit_count -= 1
        elif model.next_run_kind == "prompt" and not model.is_attached:
            self.turn = Turn(claim)
            model.begin_turn()
        else:
            assert claim is None

    def signal(self):
        if actor := self.get_agent_actor():
            with expect_error_unless(self.model.may_signal):
                result = lifecycle.signal_step(self.task.id, actor, summary="Done.")
                assert result["accepted"] == self.model.signal()

    def end_turn(self, sends_signal):
        if self.model.turn:
            if sends_signal:
                self.signal()
            self.turn.end()
            self.model.end_turn()

    def finish_check(self, has_passed):
        if self.model.running_check:
            helpers.finish_checks(self.check, passed=has_passed)
            self.model.finish_check(has_passed=has_passed)

    def attach(self, directory):
        with expect_error_unless(not self.model.turn):
            session = lifecycle.attach_session(self.task.id, self.user, Path(directory))
            self.attached_actor = Actor.for_session(session.id, self.task.id)
            self.model.attach(directory)

    def collect_prompts(self):
        if self.attached_actor:
            prompts = lifecycle.collect_prompts(self.task.id, self.attached_actor.session_id)
            assert len(prompts) == (self.model.collect_prompts() if self.model.is_attached else 0)

    def disconnect(self):
        if self.attached_actor:
            lifecycle.disconnect_session(self.task.id, self.attached_actor.session_id)
            self.model.is_connected = False

    def skip_gate(self):
        """Neither the task's agent nor a user's can move the task forwards, complete it or approve its move."""
        if not self.model.is_open:
            return
        for actor in filter(None, (self.get_agent_actor(), helpers.build_external_agent_actor())):
            with pytest.raises(ApplicationError):
                helpers.move_task(self.task, f"s{self.model.step + 1}", actor)
            with pytest.raises(ApplicationError):
                helpers.set_state(self.task, "COMPLETED", actor)
            with pytest.raises(ApplicationError):
                lifecycle.approve_move(self.task.id, actor)

    def move(self, step):
        helpers.move_task(self.task, f"s{step}")
        self.model.move(step)

    def send_message(self):
        helpers.send_message(self.task)
        self.model.enqueue_message()

    def start(self):
        if self.model.is_open:
            helpers.start_task(self.task)
            self.model.start()

    def complete_manually(self):
        with expect_error_unless(self.model.is_open and not self.model.awaits_approval):
            lifecycle.complete_step_manually(self.task.id, self.user)
            self.model.complete_manually()

    def approve(self):
        with expect_error_unless(self.model.awaits_approval):
            lifecycle.approve_move(self.task.id, self.user)
            self.model.move(gate_model.DONE)

    def reconcile(self):
        reconcile_tasks()

    def assert_rows_match_model(self):
        task, model = reload_task(self.task), self.model
        assert (task.workflow_step.position, task.visit, task.is_open) == (model.step, model.visit, model.is_open)
        queued_kinds = Counter(task.runs.filter(status__in=("queued", "ready")).values_list("kind", flat=True))
        expected_counts = Counter(
            check=model.has_queued_check, merge=model.queued_commit_count, prompt=len(model.prompts)
        )
        assert queued_kinds == expected_counts
        if model.is_open:
            reason = get_wait_reason(task)
            assert (reason.kind, reason.needs_person) in list_expected_wait_reasons(model)


def list_expected_wait_reasons(model):
    """Pairs of the kind and `needs_person`. A task that nothing will move must need a person."""
    if model.turn:
        return [("agent", False)]
    if model.queued_commit_count and not model.running_check:
        return [("merge", False), ("slot", False)]
    if model.running_check or model.has_queued_check:
        return [("check", False), ("slot", False)]
    if model.prompts and model.is_attached:
        return [("agent", False) if model.is_connected else ("attached_agent", True)]
    if model.prompts:
        return [("slot", False)]
    if model.awaits_approval:
        return [("approval", True)]
    return [("agent", False)] if model.is_connected and model.is_prompted else [("signal", True), ("nothing", True)]


@pytest.mark.parametrize("seed", range(HISTORY_COUNT))
def test_the_lifecycle_matches_the_gate_model(run_commit_hooks, seed):
    generator, history = random.Random(seed), GateHistory()
    for name in generator.choices(list(OPERATION_WEIGHTS), list(OPERATION_WEIGHTS.values()), k=OPERATION_COUNT):
        operation = getattr(history, name)
        arguments = {key: generator.choice(ARGUMENT_VALUES[key]) for key in signature(operation).parameters}
        print(f"{name}({arguments}) on {history.model}")
        operation(**arguments)
        history.assert_rows_match_model()
