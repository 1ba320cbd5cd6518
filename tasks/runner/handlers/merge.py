"""A merge run: commit another task's work and merge it into this task's files. If they are the same, only commit."""

import asyncio
from functools import partial
from pathlib import Path
from typing import override

from kandev.core.fault_injection import reach_fault_point
from tasks.git import merging
from tasks.git.integration import MergeConflictError
from tasks.lifecycle.dispatch import file_reports
from tasks.lifecycle.dispatch.file_claims import MergeClaim
from tasks.runner.handlers.base import RunHandler
from tasks.runner.run_context import call_with_retry
from tasks.runner.task_files import map_checkouts
from tasks.worktree_spec import CheckoutSpec, WorktreeSpec


class MergeHandler(RunHandler[MergeClaim]):
    is_exclusive = True

    @override
    def get_directories(self) -> set[Path]:
        return {self.claim.worktree.path, self.claim.source.path}

    @override
    async def execute_run(self) -> None:
        await self._context.run_unless_stopped(self._merge())

    async def _merge(self) -> None:
        claim, files = self.claim, self._resources.task_files
        run_key, is_own_work = (claim.task_id, claim.run_id), claim.source.id == claim.worktree.id
        worktree = await files.prepare(claim, runs_setup=False)
        source = await files.reload(claim.source)
        if await asyncio.to_thread(source.path.is_dir):  # Otherwise its work was committed when its files were removed.
            recorded_revision = source.revision
            source = await files.capture_unclaimed_work(source)
            if claim.requires_recorded_revision and recorded_revision not in ("", source.revision):
                return await call_with_retry(file_reports.reject_merge_source, *run_key, source, None)
            source, error = await files.commit_work(source, claim.task_id)
            # A child that shares its parent's files leaves a problem in them for the parent's own completion.
            if error and not (is_own_work and claim.is_child):
                return await call_with_retry(file_reports.reject_merge_source, *run_key, source, error)
        branch = source.checkouts[0].branch if source.checkouts else ""
        reach_fault_point("before_merge")
        conflicts: list[str] = []
        if not is_own_work:
            # If a hook refuses this commit, git still merges unless the uncommitted files are in the way.
            worktree, _ = await files.commit_work(await files.capture_work(worktree, is_thorough=False), claim.task_id)
            worktree = await map_checkouts(worktree, partial(self._merge_checkout, source, conflicts))
            worktree = await files.capture_work(worktree, is_thorough=False)
        reach_fault_point("after_merge")
        return await call_with_retry(
            file_reports.finish_merge, *run_key, branch, conflicts, None if is_own_work else worktree, source
        )

    def _merge_checkout(self, source: WorktreeSpec, conflicts: list[str], checkout: CheckoutSpec) -> CheckoutSpec:
        if source_checkout := source.find_checkout(checkout.repository_id):
            try:
                return merging.merge_task_work(
                    checkout, source_checkout, self.claim.title, is_child=self.claim.is_child
                )
            except MergeConflictError as error:
                conflicts += map(checkout.qualify_path, error.paths)
        return checkout
