"""Random histories of external triggers, run on the lifecycle and on `trigger_model`, which must match throughout."""

import os
from random import Random

import pytest

from tasks import lifecycle
from tasks.lifecycle.maintenance.reconciler import reconcile_tasks
from tests.factories import QUEUE_RUN, build_user_actor
from tests.lifecycle import helpers
from tests.lifecycle.test_external_triggers import add_comment, list_fired_triggers, set_token_budget
from tests.lifecycle.test_heartbeats import advance_clock
from tests.stateful import trigger_model
from tests.support.fake_runner import Turn, claim_run, reload_task

pytestmark = pytest.mark.slow

HISTORY_COUNT = int(os.environ.get("KANDEV_MODEL_EXAMPLES", "3"))
TRIGGERS = ("on_comment", "on_blocker_resolved", "on_approval_resolved", "on_heartbeat", "on_budget_alert")
OPERATION_WEIGHTS = {
    **dict.fromkeys(["send_message", "add_blocker", "move_task", "add_comment"], 1),
    **dict.fromkeys(["advance_clock", "complete_blocker", "approve_move"], 3),
    "advance_turn": 10,
}


class History:
    def __init__(self, random):
        self.random, self.model, self.turn, self.blockers = random, trigger_model.Task(), None, []
        self.task = helpers.create_task_with_steps(
            self.build_step(helpers.APPROVAL, {"operation": "set", "model": "large"}, TRIGGERS),
            self.build_step([helpers.build_action("move_to_previous")], {"operation": "restore_original"}),
        )
        profile = self.task.workspace.default_agent_profile
        profile.name = "Configured"
        profile.save()
        set_token_budget(self.task)

    def build_step(self, moves, rule, triggers=()):
        action = helpers.build_action("configure_session", rules=[{"agent_name": "Configured", **rule}])
        on_enter = [action, helpers.build_action("auto_start_agent")]
        return helpers.build_work_step(moves, on_enter=on_enter, **dict.fromkeys(triggers, QUEUE_RUN))

    def advance_turn(self):
        model = self.model
        if not model.turn_visit:
            claim = claim_run()
            assert bool(claim) == model.can_begin_turn
            if claim:
                assert claim.profile.model == ("large" if model.step == trigger_model.HANDLING else "")
                self.turn = Turn(claim)
                model.begin_turn()
        elif model.turn_visit == model.visit and not model.has_signal and self.random.random() < 0.6:
            self.turn.signal()
            model.has_signal = True
        else:
            token_count = min(self.random.choice([0, 10, 35]), 99 - model.used_percentage)
            self.turn.end(tokens=token_count)
            model.end_turn(token_count)

    def add_comment(self):
        if self.model.turn_visit == self.model.visit:
            add_comment(self.task, self.turn.actor)
        add_comment(self.task)
        self.model.request_trigger("on_comment")

    def send_message(self):
        helpers.send_message(self.task)
        self.model.send_message()

    def add_blocker(self):
        self.blockers.append(helpers.create_task_in_workspace(self.task))
        lifecycle.add_dependency(self.task.id, build_user_actor(), self.blockers[-1].id)
        self.model.blocker_count += 1

    def complete_blocker(self):
        if self.blockers:
            helpers.complete_tasks(self.blockers.pop())
            self.model.resolve_blocker()

    def approve_move(self):
        if self.model.awaits_approval and not self.blockers:
            lifecycle.approve_move(self.task.id, build_user_actor())
            self.model.approve_move()

    def move_task(self):
        if not self.blockers:
            helpers.move_task(self.task, f"s{1 - self.model.step}")
            self.model.move()

    def advance_clock(self):
        advance_clock()
        reconcile_tasks()
        self.model.advance_clock()

    def assert_rows_match_model(self):
        task, model = reload_task(self.task), self.model
        assert (task.visit, bool(task.current_visit.pending_move)) == (model.visit, model.awaits_approval)
        assert list_fired_triggers(task) == model.fired_triggers
        assert task.runs.filter(status__in=("queued", "ready")).count() == len(model.prompts)


@pytest.mark.parametrize("seed", range(HISTORY_COUNT))
def test_the_lifecycle_matches_the_trigger_model(run_commit_hooks, seed):
    history = History(random := Random(seed))
    for name in random.choices(list(OPERATION_WEIGHTS), list(OPERATION_WEIGHTS.values()), k=80):
        print(name, history.model)
        getattr(history, name)()
        history.model.apply_consequences()
        history.assert_rows_match_model()
