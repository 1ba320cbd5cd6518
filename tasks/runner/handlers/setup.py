"""A setup run: bring the task's files in line with its repositories, and run the setup script again if asked to."""

from typing import override

from tasks.git import generated_files
from tasks.lifecycle.dispatch import file_reports
from tasks.lifecycle.dispatch.file_claims import SetupClaim
from tasks.runner.handlers.base import RunHandler
from tasks.runner.run_context import call_with_retry


class SetupHandler(RunHandler[SetupClaim]):
    is_exclusive = True

    @override
    async def execute_run(self) -> None:
        claim, files = self.claim, self._resources.task_files
        for checkout in claim.worktree.checkouts if claim.reruns_script else ():
            generated_files.mark_setup_due(checkout)
        worktree = await self._context.run_unless_stopped(files.prepare(claim, runs_setup=claim.reruns_script))
        await call_with_retry(
            file_reports.finish_setup, claim.task_id, claim.run_id, await files.capture_work(worktree)
        )
