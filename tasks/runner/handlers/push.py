"""A push run: bring the task's branch on its remote up to date."""

from typing import override

from tasks.lifecycle.dispatch.file_claims import PushClaim
from tasks.lifecycle.dispatch.push_reports import finish_push
from tasks.runner.handlers.base import RunHandler
from tasks.runner.handlers.remote_branches import push_task_work
from tasks.runner.run_context import call_with_retry


class PushHandler(RunHandler[PushClaim]):
    is_exclusive = True

    @override
    async def execute_run(self) -> None:
        result = await self._context.run_unless_stopped(push_task_work(self.claim, self._resources))
        await call_with_retry(finish_push, self.claim.task_id, self.claim.run_id, result)
