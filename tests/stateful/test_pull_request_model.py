"""Random histories of a pull request: events on its host, late and repeated polls, runs and crashes.

`KANDEV_HISTORY_COUNT=200 pytest tests/stateful/test_pull_request_model.py --timeout=0` runs more histories.
"""

import os
import random
from uuid import uuid4

import pytest

from tasks.lifecycle.dispatch import pull_request_snapshots, run_reports
from tasks.lifecycle.dispatch.file_claims import CheckClaim
from tasks.lifecycle.dispatch.run_outcome import RunOutcome, RunResult
from tests.factories import DONE
from tests.lifecycle import helpers
from tests.lifecycle.pull_request_scenario import BUILD, Scenario, build_pull_request_step
from tests.support.fake_runner import claim_run, get_wait_reason

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("run_commit_hooks")]

HISTORY_COUNT = int(os.environ.get("KANDEV_HISTORY_COUNT", "2"))
OPERATION_COUNT = 50
HOST_WEIGHTS = {"set_check": 6, "post_comment": 2, "submit_review": 2, "push_commit": 1}
RUNNER_WEIGHTS = {"read_host": 4, "report_poll": 6, "poll": 6, "execute_run": 14, "lose_run": 2}


class PullRequestHistory(Scenario):
    def __init__(self, seed):
        super().__init__(
            {**BUILD, "required_checks": ["tests"]}, build_pull_request_step(auto_merge_enabled=True), DONE
        )
        self.generator, self.reports, self.comment_bodies, self.checked_heads = random.Random(seed), [], [], set()

    def set_check(self):
        self.host.set_check(self.generator.choice(["pending", "failed", "failed", "passed"]))

    def post_comment(self):
        self.comment_bodies.append(uuid4().hex)
        self.host.post_comment(self.comment_bodies[-1])

    def submit_review(self):
        self.host.submit_review(self.generator.choice(["approved", "changes_requested"]))

    def push_commit(self):
        self.host.head_commit = uuid4().hex

    def read_host(self):
        reports = super().read_host()
        self.reports += reports
        return reports

    def report_poll(self):
        if self.reports:
            pull_request_snapshots.record_poll(*self.generator.choice(self.reports))

    def execute_run(self):
        if claim := claim_run():
            self.execute_claim(claim)

    def lose_run(self):
        if claim := claim_run():
            run_reports.finish_run(claim.task_id, claim.run_id, RunResult(outcome=RunOutcome.LOST, error="Crashed."))
            helpers.skip_retry_delays()

    def execute_claim(self, claim):
        was_merged = bool(self.merged_heads)
        super().execute_claim(claim)
        if isinstance(claim, CheckClaim):
            self.checked_heads.add(claim.worktree.checkouts[0].state.head_commit)
        if self.merged_heads and not was_merged:
            self.assert_merge_was_allowed()

    def assert_merge_was_allowed(self):
        snapshot, head = self.host.build_snapshot(), self.host.head_commit
        assert self.merged_heads == [head] and head in self.checked_heads
        assert [check.status for check in snapshot.checks] == ["passed"]
        assert all((review.state, review.commit) == ("approved", head) for review in snapshot.reviews)
        assert ["".join(self.prompts).count(body) for body in self.comment_bodies] == [1] * len(self.comment_bodies)

    def run_operation(self):
        weights = RUNNER_WEIGHTS | (HOST_WEIGHTS if self.host.state == "open" else {})
        getattr(self, *self.generator.choices(list(weights), list(weights.values())))()


@pytest.mark.parametrize("seed", range(HISTORY_COUNT))
def test_only_a_ready_head_is_merged_and_no_history_prevents_that(seed):
    history = PullRequestHistory(seed).open()
    for _ in range(OPERATION_COUNT):
        history.run_operation()
    for _ in range(3):  # Undelivered feedback causes one more head.
        history.settle()
        if history.state != "COMPLETED":
            history.host.set_check("passed")
            history.host.submit_review("approved")
    history.settle()
    assert history.state == "COMPLETED", get_wait_reason(history.task)
    assert (len(history.client.pull_requests), len(history.merged_heads)) == (1, 1)
