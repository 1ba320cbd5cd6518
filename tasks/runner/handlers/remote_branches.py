"""Taking a remote's commits into a task, and pushing its work. Call these in an exclusive run.

Both record their progress in the lifecycle, and can be repeated after a crash. The caller ends the run. They raise
`RemoteError`, which the runner turns into a retry or a wait reason.
"""

import asyncio
from dataclasses import replace
from functools import partial
from uuid import UUID

from tasks.git import landing, pushing
from tasks.git.pushing import RemoteBranch, RemoteConflictError
from tasks.git.remotes import RemoteMovedError
from tasks.git.user_config import remove_url_credentials
from tasks.lifecycle.dispatch.file_claims import PushClaim
from tasks.lifecycle.dispatch.push_reports import PushResult, record_push_progress
from tasks.runner.handlers.base import RunnerResources
from tasks.runner.run_context import call_with_retry
from tasks.runner.task_files import clear_notices, map_checkouts
from tasks.worktree_spec import CheckoutSpec

MAX_ATTEMPTS = 5  # Each time that someone else pushes meanwhile, their commits are taken in again.
STALE_REVISION_ERROR = "Its files have changed since the push was requested. Review them, then push again."
# `git hook run` gives a hook no stdin before git 2.40. The server uploads LFS objects, so LFS's hook must not.
_HOOK_SCRIPT = """
export GIT_LFS_SKIP_PUSH=1
input=$(mktemp) && echo "$KANDEV_PUSH_LINE" > "$input" || exit
trap 'rm -f "$input"' EXIT
if git hook run -h 2>&1 | grep -q to-stdin; then
    git hook run --ignore-missing --to-stdin="$input" pre-push -- "$KANDEV_REMOTE" "$KANDEV_REMOTE_URL"
else
    "$(git rev-parse --git-path hooks/pre-push)" "$KANDEV_REMOTE" "$KANDEV_REMOTE_URL" < "$input"
fi
"""


async def push_task_work(claim: PushClaim, resources: RunnerResources) -> PushResult:
    """Commit the work, take the remote's commits, and push the branch in each repository that has work."""
    return await _Synchronizer(claim, resources).synchronize(pushes=True)


async def take_remote_commits(claim: PushClaim, resources: RunnerResources) -> PushResult:
    """Like `push_task_work`, but nothing is pushed."""
    return await _Synchronizer(claim, resources).synchronize(pushes=False)


class _Synchronizer:
    def __init__(self, claim: PushClaim, resources: RunnerResources) -> None:
        self._claim, self._files, self._scripts = claim, resources.task_files, resources.scripts
        self._result = PushResult(worktree=claim.worktree)
        self._branches: dict[UUID, RemoteBranch] = {}  # By repository id.

    async def synchronize(self, *, pushes: bool) -> PushResult:
        claim, files, result = self._claim, self._files, self._result
        result.worktree = await files.capture_work(await files.prepare(claim))
        await map_checkouts(result.worktree, self._open_branch)
        if not await self._has_expected_revision():
            result.error = STALE_REVISION_ERROR
            await self._record_progress(is_verified=False)
            return result
        result.worktree, result.work_error = await files.commit_work(result.worktree, claim.task_id, claim.title)
        await self._record_progress()
        for attempt in range(1, MAX_ATTEMPTS + 1):
            if not result.has_failed:
                await self._take_commits()
            try:
                if pushes and not result.has_failed:
                    await self._push_branches()
            except RemoteMovedError:
                if attempt == MAX_ATTEMPTS:
                    raise
            else:
                break
        return result

    def _open_branch(self, checkout: CheckoutSpec) -> CheckoutSpec:
        if checkout.repository_id in self._claim.repository_ids and (checkout.state.has_work or checkout.pushed_commit):
            self._branches[checkout.repository_id] = RemoteBranch(checkout)
        return checkout

    async def _has_expected_revision(self) -> bool:
        """An earlier attempt may have crashed after it took the remote's commits, and before it recorded that."""

        def undo_merge(checkout: CheckoutSpec) -> CheckoutSpec:
            branch, recorded = self._branches.get(checkout.repository_id), self._claim.worktree
            previous = recorded.find_checkout(checkout.repository_id)
            is_unrecorded = previous and previous.state.head_commit != checkout.state.head_commit
            return branch.undo_last_merge(checkout) if branch and is_unrecorded else checkout

        worktree, expected = self._result.worktree, self._claim.revision
        return expected in ("", worktree.revision) or expected == (await map_checkouts(worktree, undo_merge)).revision

    async def _record_progress(self, *, is_verified: bool = True) -> None:
        claim, worktree = self._claim, self._result.worktree
        await call_with_retry(record_push_progress, claim.task_id, claim.run_id, worktree, is_verified=is_verified)
        self._result.worktree = clear_notices(worktree)

    async def _take_commits(self) -> None:
        result = self._result

        def take_commits(repository_id: UUID, checkout: CheckoutSpec) -> CheckoutSpec:
            if checkout.repository_id != repository_id:
                return checkout
            pushing.fetch_base(checkout)
            try:
                return self._branches[repository_id].take_commits(checkout)
            except RemoteConflictError as error:
                result.conflicts.append(error.conflict)
                return checkout

        for repository_id in self._branches:  # One at a time, so that the failure of one loses no other's progress.
            worktree = await map_checkouts(result.worktree, partial(take_commits, repository_id))
            result.worktree = await self._files.capture_work(worktree, is_thorough=False)
            await self._record_progress()

    async def _push_branches(self) -> None:
        result = self._result
        pairs = [
            (checkout, branch)
            for checkout in result.worktree.checkouts
            if (branch := self._branches.get(checkout.repository_id)) and branch.commit != checkout.state.head_commit
        ]
        for checkout, branch in pairs:
            await asyncio.to_thread(branch.require_published_base, checkout)
            if not await self._run_hook(checkout, branch):
                return
        for checkout, branch in pairs:
            pushed = await map_checkouts(replace(result.worktree, checkouts=(checkout,)), branch.push_head)
            result.worktree = result.worktree.with_checkout(pushed.checkouts[0])
            await self._record_progress()

    async def _run_hook(self, checkout: CheckoutSpec, branch: RemoteBranch) -> bool:
        """The hook is the repository's code, so it runs in the task's sandbox, and without the push's token."""
        if not await asyncio.to_thread(landing.has_hook, checkout.path, "pre-push"):
            return True
        ref, head = f"refs/heads/{checkout.branch}", checkout.state.head_commit
        variables = {
            "KANDEV_PUSH_LINE": f"{ref} {head} {ref} {branch.commit or '0' * len(head)}",
            "KANDEV_REMOTE": str(branch.remote),
            "KANDEV_REMOTE_URL": remove_url_credentials(branch.remote.url),
        }
        passed, output = await self._scripts.run_script(
            _HOOK_SCRIPT, checkout.path, checkout, self._claim.task_id, checkout.timeout, variables=variables
        )
        if not passed:
            self._result.hook_output = output[-4000:] or "It printed nothing."
        return passed
