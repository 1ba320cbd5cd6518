"""Random histories of reviews, run on the lifecycle and on `quorum_model`, which must match throughout."""

import os
from random import Random

import pytest

from kandev.core.errors import Forbidden
from tasks.lifecycle.dispatch.review_claims import ReviewClaim
from tasks.lifecycle.dispatch.run_outcome import RunOutcome
from tasks.queries.decisions import select_current_decisions
from tests.factories import WORK, UserFactory
from tests.lifecycle import helpers
from tests.lifecycle import test_quorum as quorum
from tests.stateful import quorum_model
from tests.stateful.quorum_model import ACCEPTED, AGENTS, AUTHOR, BUILD, PERSON, REVIEW
from tests.support.fake_runner import Turn, claim_run, get_step_name, get_wait_reason

pytestmark = pytest.mark.slow

HISTORY_COUNT = int(os.environ.get("KANDEV_MODEL_EXAMPLES", "3"))
OPERATION_WEIGHTS = {
    **dict.fromkeys(["send_message", "retry_held_reviews", "decide_as_person"], 1),
    **dict.fromkeys(["claim_runs", "end_turn", "decide_as_agent", "end_review", "reopen_task"], 4),
}


class History:
    def __init__(self, random):
        approval = random.choice(["all_approve", "majority_approve", "n_approve:1"])
        rejection = random.choice(["any_reject", "all_decide"])
        self.random, self.model, self.turns = random, quorum_model.Task(approval, rejection), {}
        self.user, self.change_count = UserFactory(username=PERSON), 0
        participants = [*map(quorum.build_agent_participant, AGENTS), {"role": "reviewer", "user_id": self.user.pk}]
        step = quorum.build_review_step(*participants, rejection=rejection, max_visits=100)
        step["events"]["on_turn_complete"][0] = quorum.build_quorum_move("move_to_next", approval)
        self.task = helpers.create_repository_task({**WORK, "max_visits": 100}, step, {})

    def claim_runs(self):
        claims = list(iter(claim_run, None))
        turns = {claim.profile.name if isinstance(claim, ReviewClaim) else AUTHOR: Turn(claim) for claim in claims}
        assert (turns.keys(), len(claims)) == (self.model.claim_runs(), len(turns))
        self.turns |= turns

    def end_turn(self):
        if not (turn := self.turns.pop(AUTHOR, None)):
            return
        has_changed_files = not self.change_count or self.random.random() < 0.5
        self.change_count += has_changed_files
        [checkout] = turn.claim.worktree.checkouts
        checkout = checkout.with_state(tree=f"tree{self.change_count}", base_ref="refs/heads/main")
        if self.model.step == BUILD:
            turn.signal()
        turn.end(worktree=turn.claim.worktree.with_checkout(checkout))
        self.model.end_turn(has_changed_files)

    def choose_reviewer(self):
        return self.random.choice([name for name in AGENTS if name in self.turns] or [None])

    def choose_verdict(self):
        return self.random.choice(["approved", "approved", "changes_requested"])

    def decide_as_agent(self):
        if name := self.choose_reviewer():
            self.model.verdicts[name] = self.choose_verdict()
            quorum.record_decision(self.turns[name], self.model.verdicts[name])

    def end_review(self):
        if name := self.choose_reviewer():
            is_lost = self.random.random() < 0.5
            self.turns.pop(name).end(RunOutcome.LOST if is_lost else RunOutcome.FINISHED)
            self.model.end_review(name, is_lost=is_lost)

    def decide_as_person(self):
        if self.model.step == REVIEW:
            self.model.verdicts[PERSON] = self.choose_verdict()
            quorum.submit_review(self.task, self.user, self.model.verdicts[PERSON])
            self.model.evaluate_quorum()

    def send_message(self):
        if self.model.step != ACCEPTED:
            helpers.send_message(self.task)
            self.model.prompt_count += 1

    def retry_held_reviews(self):
        if held_names := [name for name, status in self.model.reviews.items() if status == "held"]:
            helpers.start_task(self.task)
            self.model.reviews |= dict.fromkeys(held_names, "queued")
            self.model.evaluate_quorum()

    def reopen_task(self):
        if self.model.step == ACCEPTED:
            helpers.move_task(self.task, "s0")
            self.model.move(BUILD)

    def end_stale_reviews(self):
        for name in [name for name in AGENTS if name in self.turns and self.model.reviews.get(name) != "running"]:
            with pytest.raises(Forbidden):
                quorum.record_decision(self.turns[name])
            self.turns.pop(name).end(RunOutcome.LOST)

    def assert_rows_match_model(self):
        verdicts = {row.participant_name: row.decision for row in select_current_decisions([self.task.id])}
        assert (get_step_name(self.task), verdicts) == (f"s{self.model.step}", self.model.verdicts)
        assert get_wait_reason(self.task).needs_person == self.model.needs_person


@pytest.mark.parametrize("seed", range(HISTORY_COUNT))
def test_the_lifecycle_matches_the_quorum_model(run_commit_hooks, seed):
    history = History(random := Random(seed))
    for name in random.choices(list(OPERATION_WEIGHTS), list(OPERATION_WEIGHTS.values()), k=120):
        print(name, history.model)
        getattr(history, name)()
        history.end_stale_reviews()
        history.assert_rows_match_model()
