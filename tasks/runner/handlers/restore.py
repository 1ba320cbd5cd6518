"""A restore run: bring back the branch and the files of a checkpoint."""

from typing import override

from kandev.core.fault_injection import reach_fault_point
from tasks.git import snapshots
from tasks.lifecycle.dispatch import file_reports
from tasks.lifecycle.dispatch.file_claims import RestoreClaim
from tasks.runner.handlers.base import RunHandler
from tasks.runner.run_context import call_with_retry
from tasks.runner.task_files import map_checkouts
from tasks.worktree_spec import CheckoutSpec


class RestoreHandler(RunHandler[RestoreClaim]):
    is_exclusive = True

    @override
    async def execute_run(self) -> None:
        claim, files = self.claim, self._resources.task_files
        worktree = await files.capture_work(await files.prepare(claim, runs_setup=False))
        if not claim.has_undo_checkpoint:
            await call_with_retry(file_reports.record_undo_checkpoint, claim.task_id, claim.run_id, worktree)
        reach_fault_point("before_restore")
        worktree = await files.capture_work(await map_checkouts(worktree, self._restore_checkout))
        reach_fault_point("after_restore")
        await call_with_retry(file_reports.finish_restore, claim.task_id, claim.run_id, worktree)

    def _restore_checkout(self, checkout: CheckoutSpec) -> CheckoutSpec:
        if not (commits := self.claim.commits.get(str(checkout.id))):  # The repository was added later.
            return checkout
        snapshots.require_snapshot(checkout, commits["snapshot"])
        checkout = snapshots.restore_snapshot(checkout, head=commits["head"], snapshot=commits["snapshot"])
        return checkout.with_state(base_commit=commits["base"], head_commit=commits["head"], snapshot_commit="")
