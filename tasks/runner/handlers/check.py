"""A check run: commit the task's work, and run the step's required checks on it."""

import asyncio
from collections.abc import Mapping
from typing import override
from uuid import UUID

from tasks.git import generated_files
from tasks.lifecycle.dispatch import file_reports
from tasks.lifecycle.dispatch.file_claims import CheckClaim
from tasks.lifecycle.store.repositories import CheckCommand
from tasks.models.json_types import CheckResult
from tasks.runner.handlers.base import RunHandler
from tasks.runner.run_context import call_with_retry
from tasks.runner.task_scripts import TaskScripts
from tasks.worktree_spec import WorkError, WorktreeSpec


async def run_checks(
    scripts: TaskScripts, commands: Mapping[str, CheckCommand], worktree: WorktreeSpec, task_id: UUID
) -> list[CheckResult]:
    results = []
    for name, check in commands.items():
        checkout = worktree.find_checkout(check.repository_id)
        directory = checkout.path if checkout else worktree.path
        passed, output = await scripts.run_script(check.command, directory, checkout, task_id, check.timeout)
        results.append(CheckResult(name=name, passed=passed, output=output))
    return results


class CheckHandler(RunHandler[CheckClaim]):
    @override
    async def execute_run(self) -> None:
        results, worktree, error = await self._context.run_unless_stopped(self._commit_and_check())
        await call_with_retry(
            file_reports.finish_checks, self.claim.task_id, self.claim.run_id, results, worktree, error
        )

    async def _commit_and_check(self) -> tuple[list[CheckResult], WorktreeSpec, WorkError | None]:
        claim, files = self.claim, self._resources.task_files
        worktree = await files.capture_work(await files.prepare(claim), is_thorough=False)
        if not claim.commits_work or not worktree.checkouts:
            return await run_checks(self._resources.scripts, claim.commands, worktree, claim.task_id), worktree, None
        for _ in range(2):  # A check may reformat files. A result counts only for files that it left as they were.
            worktree, error = await files.commit_work(worktree, claim.task_id, claim.title)
            if error or not claim.commands:
                return [], worktree, error
            results = await self._run_checks(worktree)
            checked_revision, worktree = worktree.revision, await files.capture_work(worktree, is_thorough=False)
            if worktree.revision == checked_revision:
                return results, worktree, None
        return [], worktree, WorkError("The files change each time that the checks run, so no result is about them.")

    async def _run_checks(self, worktree: WorktreeSpec) -> list[CheckResult]:
        """Files that a check leaves behind, such as a coverage report, are not the task's work."""
        checkouts = worktree.checkouts if self.claim.has_files_to_itself else ()
        for checkout in checkouts:
            await asyncio.to_thread(generated_files.begin_generation, checkout)
        try:
            return await run_checks(self._resources.scripts, self.claim.commands, worktree, self.claim.task_id)
        finally:
            for checkout in checkouts:
                await asyncio.shield(asyncio.to_thread(generated_files.end_generation, checkout))
