"""A review run: copy the task's revision, let a reviewer agent take one turn in the copy, and delete the copy."""

import asyncio
from pathlib import Path
from typing import cast, override

from tasks.git import snapshot_copies, working_tree
from tasks.git.commands import GitError, resolve_tree
from tasks.lifecycle.dispatch import run_reports
from tasks.lifecycle.dispatch.review_claims import ReviewClaim
from tasks.lifecycle.dispatch.run_outcome import RunOutcome, RunResult
from tasks.runner.handlers.prompt import PromptHandler
from tasks.runner.host_requests import HostRequests
from tasks.runner.run_context import UserActionRequiredError, call_with_retry
from tasks.runner.task_files import map_checkouts
from tasks.worktree_spec import CheckoutSpec, WorktreeSpec, get_review_directory, list_review_directories


def delete_review_copies() -> None:
    """A crash leaves them. Call this before any run starts."""
    for directory in list_review_directories():
        working_tree.delete_directory(directory)


class ReviewHandler(PromptHandler):
    reuses_process = False

    @override
    async def execute_run(self) -> None:
        try:
            await super().execute_run()
        finally:
            await asyncio.shield(asyncio.to_thread(working_tree.delete_directory, self._get_copy_directory()))

    def _get_copy_directory(self) -> Path:
        return get_review_directory(self.claim.session_id)

    @override
    async def _prepare_files(self) -> WorktreeSpec:
        copy = self.claim.worktree
        await asyncio.to_thread(working_tree.delete_directory, self._get_copy_directory())
        Path(copy.path).mkdir(parents=True)
        try:
            await map_checkouts(copy, self._check_out_revision)
        except GitError as error:
            raise UserActionRequiredError(f"The work could not be copied for its reviewer. {error}") from None
        for checkout in copy.checkouts:
            await self._resources.task_files.run_setup(checkout, self.claim.task_id)
        return copy

    def _check_out_revision(self, checkout: CheckoutSpec) -> CheckoutSpec:
        """Uncommitted work is part of the revision, and only the task's git directory has its snapshot."""
        state, source = checkout.state, cast(ReviewClaim, self.claim).source.find_checkout(checkout.repository_id)
        assert source
        if not state.tree:
            raise GitError("The task's files have not been created. Choose Rerun setup, then start it again.")
        snapshot_copies.copy_snapshot(source, checkout)
        if resolve_tree(checkout.path, "HEAD") != state.tree:  # The author can write the snapshot's git directory.
            raise GitError("Its snapshot differs from its revision. Choose Rerun setup, then start it again.")
        return checkout

    @override
    def _create_host_requests(self) -> HostRequests:
        return HostRequests(self.claim.task_id, self._resources.pending_permissions, self.claim.profile.id)

    @override
    async def _converse(self, prompt: str) -> RunResult:
        """The copy and the conversation end with the run, so a reviewer that has not decided is reminded within it."""
        result = await self._send_prompt(prompt)
        if result.outcome != RunOutcome.FINISHED:
            return result
        self._transcript.end_message()
        messages = self._transcript.pop_unsaved_messages()
        reminder = await call_with_retry(run_reports.begin_reminder, *self._run_key, messages)
        return await self._send_prompt(reminder) if reminder else result

    @override
    async def _capture_files(self) -> None:
        return None
