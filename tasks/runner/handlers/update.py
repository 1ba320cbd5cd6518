"""An update run: merge the base into the task's branch."""

from typing import override

from tasks.git import bases, clones, merging
from tasks.git.integration import MergeConflictError
from tasks.lifecycle.dispatch import file_reports
from tasks.lifecycle.dispatch.file_claims import UpdateClaim
from tasks.runner.handlers.base import RunHandler
from tasks.runner.run_context import call_with_retry
from tasks.runner.task_files import TaskFiles, map_checkouts
from tasks.worktree_spec import BaseConflict, CheckoutSpec, WorktreeSpec


async def update_from_bases(
    files: TaskFiles, worktree: WorktreeSpec, *, fetches: bool
) -> tuple[WorktreeSpec, list[BaseConflict]]:
    """Return the captured worktree, and the conflicts in the repositories that were left as they were."""
    conflicts = []

    def update_checkout(checkout: CheckoutSpec) -> CheckoutSpec:
        if fetches:
            clones.update_clone(checkout)
        checkout, base_tip = (bases.fetch_base_tip if fetches else bases.require_base_tip)(checkout)
        try:
            return merging.update_from_base(checkout, base_tip)
        except MergeConflictError as error:
            conflicts.append(merging.describe_base_conflict(checkout, base_tip, error))
            return checkout

    return await files.capture_work(await map_checkouts(worktree, update_checkout)), conflicts


class UpdateHandler(RunHandler[UpdateClaim]):
    is_exclusive = True

    @override
    async def execute_run(self) -> None:
        await self._context.run_unless_stopped(self._update())

    async def _update(self) -> None:
        claim, files, conflicts = self.claim, self._resources.task_files, list[BaseConflict]()
        worktree = await files.capture_work(await files.prepare(claim))
        worktree, error = await files.commit_work(worktree, claim.task_id)
        if not error:
            worktree, conflicts = await update_from_bases(files, worktree, fetches=True)
        await call_with_retry(file_reports.finish_update, claim.task_id, claim.run_id, worktree, conflicts, error)
