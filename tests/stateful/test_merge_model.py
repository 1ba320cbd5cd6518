"""Random histories of turns, subtask merges, landings and crashes. `merge_model.py` stands in for git.

`KANDEV_HISTORY_COUNT=500 pytest tests/stateful/test_merge_model.py --timeout=0` runs more histories.
"""

import os
import random
from collections import Counter

import pytest

from kandev.core.errors import Conflict
from tasks import lifecycle
from tasks.lifecycle.dispatch import file_reports
from tasks.lifecycle.dispatch.fencing import StaleRunError
from tasks.lifecycle.dispatch.file_claims import LandClaim, MergeClaim
from tasks.lifecycle.dispatch.landing_reports import LandedBranch, LandingResult, finish_landing
from tasks.lifecycle.dispatch.turn_claims import TurnClaim
from tasks.lifecycle.maintenance.reconciler import recover_host
from tasks.models import Run, Task, TaskEvent
from tasks.queries.wait_reasons import get_wait_reasons
from tasks.worktree_spec import BaseConflict
from tests.factories import DONE, WORK, RepositoryFactory, TaskFactory, build_user_actor, create_workflow
from tests.lifecycle.helpers import get_spec_branch, send_message, skip_retry_delays
from tests.stateful import merge_model
from tests.support.fake_runner import Turn, claim_run

pytestmark = pytest.mark.slow

HISTORY_COUNT = int(os.environ.get("KANDEV_HISTORY_COUNT", "6"))
OPERATION_WEIGHTS = {
    "end_run": 24,
    "claim_runs": 10,
    "request_merge": 10,
    "create_child": 2,
    "message_task": 2,
    "crash": 1,
}
MAX_CRASHES = 2  # A run that is lost more often waits for a user.


def format_commit(changes):
    return f"commit-{'-'.join(map(str, sorted(changes)))}"


def capture_files(spec, task):
    """Return `spec` with the state that git would report for the task's changes."""
    head_commit = format_commit(task.changes)
    base = {"base_ref": f"refs/heads/{task.base.name}", "base_commit": format_commit(task.initial_changes)}
    commits = dict.fromkeys(["head_commit", "snapshot_commit", "tree"], head_commit)
    return spec.with_checkout(spec.checkouts[0].with_state(**base, **commits))


class MergeHistory:
    def __init__(self, seed):
        self.generator, self.workflow = random.Random(seed), create_workflow(WORK, DONE)
        self.repository = RepositoryFactory(workspace=self.workflow.workspace)
        self.tasks, self.task_ids, self.claims, self.turns, self.specs = {}, {}, {}, {}, {}
        self.change_count, self.crash_count, self.merged_cycles = 0, 0, set()
        self.is_cooperative = False  # If True, agents signal and change nothing, and nothing fails.
        main, release = merge_model.Base("main"), merge_model.Base("release")
        for base in (main, main, main, release):
            self.create_task(merge_model.Task(base), repositories=[{"repository_id": self.repository.id}])
        self.assert_rows_match_model()

    def create_task(self, task, **fields):
        task_id = TaskFactory(workflow=self.workflow, **fields).id
        self.tasks[task_id], self.task_ids[task] = task, task_id

    def choose_task(self, predicate):
        tasks = [task for task in self.task_ids if predicate(task)]
        return self.generator.choice(tasks) if tasks else None

    def draw_chance(self, probability):
        return not self.is_cooperative and self.generator.random() < probability

    def is_completed(self, task):
        return self.rows[task]["state"] == "COMPLETED"

    def has_incomplete_children(self, task):
        return any(not self.is_completed(child) or child.failure for child in task.children)

    def create_child(self):
        if parent := self.choose_task(lambda task: not task.parent and task in self.specs and len(task.children) < 2):
            self.create_task(parent.add_child(), parent=Task.objects.get(id=self.task_ids[parent]))

    def message_task(self, task=None):
        task = task or self.choose_task(lambda _: True)
        send_message(Task.objects.get(id=self.task_ids[task]))
        task.receive_message()

    def request_merge(self, task=None):
        task = task or self.choose_task(lambda task: task.unmerged_changes or self.draw_chance(0.2))
        if task not in self.specs:
            return
        is_stale, run_kinds = self.draw_chance(0.15), self.open_run_kinds[task]
        revision = capture_files(self.specs[task], merge_model.Task(task.base) if is_stale else task).revision
        is_mergeable = not (task.parent or "prompt" in run_kinds or self.has_incomplete_children(task))
        is_allowed = not is_stale and (task in task.base.queue or (is_mergeable and bool(task.unmerged_changes)))
        try:
            lifecycle.merge_task(self.task_ids[task], build_user_actor(), expected_revision=revision)
        except Conflict:
            assert not is_allowed
        else:
            assert is_allowed
            if task not in task.base.queue:
                task.enqueue_landing(is_idle=not run_kinds)

    def claim_runs(self):
        for claim in iter(claim_run, None):
            task = self.tasks[claim.task_id]
            assert task not in self.claims, "A task has two running runs."
            self.claims[task], self.specs[task] = claim, claim.worktree
            if isinstance(claim, TurnClaim):
                self.turns[task] = Turn(claim)
            elif isinstance(claim, LandClaim):
                self.assert_rows_match_model()  # An earlier landing may have been refused when it was claimed.
                assert not task.list_earlier_landings()
                landing_bases = [other.base for other, run in self.claims.items() if isinstance(run, LandClaim)]
                assert landing_bases.count(task.base) == 1
            elif claim.is_child:
                child = self.find_source(claim)
                assert self.is_completed(child) and child not in self.claims

    def find_source(self, claim):
        return next(task for task, spec in self.specs.items() if spec.id == claim.source.id)

    def end_run(self):
        if task := self.choose_task(lambda task: task in self.claims):
            claim = self.claims.pop(task)
            end_functions = {TurnClaim: self.end_turn, MergeClaim: self.end_merge, LandClaim: self.end_landing}
            end_functions[type(claim)](task, claim)

    def end_turn(self, task, claim):
        if self.draw_chance(0.7):
            self.change_count += 1
            task.add_changes({self.change_count})
        if not self.is_completed(task) and not self.draw_chance(0.15):
            self.turns[task].signal()
        else:
            task.must_requeue = False
        self.turns[task].end(worktree=capture_files(claim.worktree, task))

    def end_merge(self, task, claim):
        source, conflicts = self.find_source(claim), []
        if claim.is_child:
            conflicts = ["a.py"] if source.unmerged_changes and self.draw_chance(0.35) else []
            cycle = (source, Run.objects.get(id=claim.run_id).payload["cycle"])
            assert cycle not in self.merged_cycles, "One completion of a subtask is merged twice."
            self.merged_cycles |= set() if conflicts else {cycle}
            source.merge_into_parent(has_conflict=bool(conflicts))
        specs = capture_files(claim.worktree, task), capture_files(claim.source, source)
        file_reports.finish_merge(claim.task_id, claim.run_id, get_spec_branch(claim.source), conflicts, *specs)

    def end_landing(self, task, claim):
        result = LandingResult(worktree=capture_files(claim.worktree, task))
        outcome = self.generator.choice(["conflict", "checks_failed", "error"]) if self.draw_chance(0.5) else "landed"
        if outcome == "error" or result.worktree.revision != claim.revision:
            outcome, result.error = "error", "A file has changed."
        elif outcome == "conflict":
            fields = {"message": "a.py conflicts.", "subdirectory": "", "command": "git merge"}
            result.conflict = BaseConflict(repository_id=self.repository.id, **fields)
        elif outcome == "checks_failed":
            result.checks = [{"name": "tests", "passed": False, "output": ""}]
        else:
            assert task.unmerged_changes, "The same work lands twice."
            fields = {"base": task.base.name, "commit": format_commit(task.base.changes | task.changes)}
            result.landed = [LandedBranch(repository_id=self.repository.id, contained_heads={}, **fields)]
        finish_landing(claim.task_id, claim.run_id, result)
        task.end_landing(outcome)

    def crash(self):
        if self.crash_count == MAX_CRASHES:
            return
        self.crash_count += 1
        recover_host()
        skip_retry_delays()
        for claim in self.claims.values():
            if isinstance(claim, LandClaim):
                with pytest.raises(StaleRunError):
                    finish_landing(claim.task_id, claim.run_id, LandingResult(worktree=claim.worktree))
        self.claims.clear()

    def read_rows(self):
        self.rows = {self.tasks[row["id"]]: row for row in Task.objects.values()}
        self.open_run_kinds = {task: [] for task in self.rows}
        for task_id, kind in Run.objects.filter(ended_at=None).values_list("task", "kind"):
            self.open_run_kinds[self.tasks[task_id]].append(kind)

    def follow_merge_queue(self, task):
        """The lifecycle may add a landing only after rework, and withdraw one only because of a subtask."""
        run_kinds = self.open_run_kinds[task]
        assert run_kinds.count("land") <= 1
        if "land" in run_kinds and task not in task.base.queue:
            assert task.may_requeue and not self.has_incomplete_children(task)
            task.enqueue_landing(is_idle=True)
        elif "land" not in run_kinds and task in task.base.queue:
            assert self.has_incomplete_children(task)
            task.end_landing("error")

    def assert_rows_match_model(self):
        self.read_rows()
        statuses = dict(Task.objects.values_list("id", "worktree__merge_status"))
        landing_counts = Counter(TaskEvent.objects.filter(kind="landed").values_list("task", flat=True))
        reasons = get_wait_reasons(list(self.rows.values()))
        for task, task_id in self.task_ids.items():
            self.follow_merge_queue(task)
            assert (statuses[task_id] or "empty", landing_counts[task_id]) == (task.merge_status, task.landing_count)
            if not self.is_completed(task):
                assert task_id in reasons
            elif not self.open_run_kinds[task]:
                assert not any(child.unmerged_changes for child in task.children if self.is_completed(child))
                assert not task.must_requeue, "The user's merge was not queued again after the rework."
                assert task.parent or not task.unmerged_changes or reasons[task_id].needs_person

    def apply_operation(self, name, *arguments):
        getattr(self, name)(*arguments)
        self.assert_rows_match_model()

    def run_until_idle(self):
        for _ in range(100):
            self.apply_operation("claim_runs")
            if not self.claims:
                assert not any(self.open_run_kinds.values()), "A queued run is never claimed."
                return
            while self.claims:
                self.apply_operation("end_run")
        pytest.fail("The lifecycle still starts runs after 100 rounds.")

    def land_remaining_work(self):
        self.is_cooperative = True
        self.run_until_idle()
        for task in reversed(self.task_ids):  # Subtasks first.
            if not self.is_completed(task):
                self.apply_operation("message_task", task)
                self.run_until_idle()
        for task in self.task_ids:
            self.apply_operation("request_merge", task)
        self.run_until_idle()


@pytest.mark.parametrize("seed", range(HISTORY_COUNT))
def test_merges_and_landings_match_the_model_and_every_change_lands(run_commit_hooks, seed):
    history = MergeHistory(seed)
    for name in history.generator.choices(list(OPERATION_WEIGHTS), list(OPERATION_WEIGHTS.values()), k=100):
        history.apply_operation(name)
    history.land_remaining_work()
    assert all(history.is_completed(task) and task.changes <= task.base.changes for task in history.task_ids)
