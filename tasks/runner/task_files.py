"""The steps that the handlers share: preparing a task's files, capturing their state, and committing them."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from uuid import UUID
from weakref import WeakValueDictionary

from kandev.core.text import sanitize_text
from tasks.git import bases, capture, clones, generated_files, git_directory, publishing, working_tree
from tasks.git.commands import GitError, get_identity_variables
from tasks.git.path_redaction import redact_host_paths
from tasks.git.remotes import RemoteError
from tasks.lifecycle.dispatch import file_reports
from tasks.lifecycle.dispatch.file_claims import Claim
from tasks.queries.worktrees import get_worktree_spec
from tasks.runner.repository_remotes import attach_credentials
from tasks.runner.run_context import UserActionRequiredError, call_with_retry
from tasks.runner.task_scripts import TaskScripts
from tasks.worktree_spec import BRANCH_PREFIX, CheckoutSpec, WorkError, WorktreeSpec

# This runs the repository's hooks, so it goes through the executor like any other script.
_COMMIT_SCRIPT = (
    "git add --all --sparse && { git diff --cached --quiet || "
    'git -c commit.gpgSign=false -c gc.auto=0 -c maintenance.auto=false commit --quiet -m "$KANDEV_MESSAGE"; }'
)


class SetupError(UserActionRequiredError):
    pass


async def map_checkouts(worktree: WorktreeSpec, function: Callable[[CheckoutSpec], CheckoutSpec]) -> WorktreeSpec:
    """Apply a blocking git function to each checkout. A cancellation waits for it, so that no git is left running."""
    future = asyncio.ensure_future(asyncio.to_thread(lambda: tuple(map(function, worktree.checkouts))))
    try:
        return replace(worktree, checkouts=await asyncio.shield(future))
    except asyncio.CancelledError:
        await asyncio.wait([future])
        raise


def clear_notices(worktree: WorktreeSpec) -> WorktreeSpec:
    return replace(worktree, checkouts=tuple(replace(checkout, notices=()) for checkout in worktree.checkouts))


def _is_ready(checkout: CheckoutSpec) -> bool:
    has_setup = generated_files.is_setup_current(checkout) and not generated_files.is_generating(checkout)
    return bool(checkout.state.base_ref) and working_tree.has_files(checkout) and has_setup


def _resolve_base(checkout: CheckoutSpec) -> CheckoutSpec:
    starts_from_task = any(name.startswith(BRANCH_PREFIX) for name in checkout.base_candidates)
    is_fetch_due = not checkout.state.base_ref and checkout.fetch_before_start and not starts_from_task
    if is_fetch_due or clones.is_clone_missing(checkout):
        clones.update_clone(checkout)
    return checkout if checkout.state.base_ref else bases.resolve_base(checkout)


def _is_prepared(worktree: WorktreeSpec) -> bool:
    """Whether there is nothing to prepare. It starts no process."""
    checkouts = worktree.checkouts
    return (
        worktree.path.is_dir()
        and all(map(_is_ready, checkouts))
        and all(map(publishing.is_known_synchronized, checkouts))
    )


def has_all_files(worktree: WorktreeSpec) -> bool:
    return worktree.path.is_dir() and all(map(working_tree.has_files, worktree.checkouts))


class TaskFiles:
    def __init__(self, scripts: TaskScripts) -> None:
        self._scripts = scripts
        # Tasks that share a directory run their turns side by side, but not our git commands in it.
        self._locks: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()

    def _get_lock(self, worktree: WorktreeSpec) -> asyncio.Lock:
        return self._locks.setdefault(worktree.path, asyncio.Lock())

    async def prepare_for_turn(self, claim: Claim) -> WorktreeSpec:
        """Like `prepare`, but between two turns in which nothing else has changed, it starts no process."""
        if _is_prepared(claim.worktree):
            return claim.worktree
        return await self.prepare(claim, takes_user_commits=True)

    async def prepare(self, claim: Claim, *, runs_setup: bool = True, takes_user_commits: bool = False) -> WorktreeSpec:
        """Ensure that the files exist and are set up, and return their current spec."""
        if not claim.worktree.id:
            if not claim.worktree.path.is_dir():
                path = claim.worktree.path
                raise UserActionRequiredError(
                    f"The attached agent's working directory, {Path(path).name}, does not exist. Attach again."
                )
            return claim.worktree
        async with self._get_lock(claim.worktree):
            worktree = await self.reload(claim.worktree)
            had_commits = any(checkout.state.tree or checkout.state.base_commit for checkout in worktree.checkouts)
            try:
                worktree = await self._record(claim, worktree, await self._resolve_bases(worktree))
                created = await self._create_files(worktree)
                if had_commits and (takes_user_commits or not created.revision):
                    created = await map_checkouts(created, lambda spec: capture.capture_work(spec, is_thorough=True))
            except RemoteError:
                raise
            except GitError as error:
                raise UserActionRequiredError(f"The task's files could not be prepared. {error}") from None
            worktree = await self._record(claim, worktree, replace(created, is_prepared=True))
            for checkout in worktree.checkouts if runs_setup else ():
                await self.run_setup(checkout, claim.task_id)
        return worktree

    async def reload(self, worktree: WorktreeSpec) -> WorktreeSpec:
        """A claim may have waited for another run that changed the same files."""
        assert worktree.id
        if not worktree.checkouts:
            return worktree
        return attach_credentials(await call_with_retry(get_worktree_spec, worktree.id))

    async def _record(self, claim: Claim, recorded: WorktreeSpec, worktree: WorktreeSpec) -> WorktreeSpec:
        if worktree.checkouts and worktree != recorded:
            worktree = await call_with_retry(file_reports.record_preparation, claim.task_id, claim.run_id, worktree)
        return clear_notices(worktree)

    async def _resolve_bases(self, worktree: WorktreeSpec) -> WorktreeSpec:
        return await map_checkouts(worktree, _resolve_base)

    async def _create_files(self, worktree: WorktreeSpec) -> WorktreeSpec:
        def create_files(checkout: CheckoutSpec) -> CheckoutSpec:
            # Release 0.1 recorded a finished setup in `is_prepared` alone.
            was_set_up = worktree.is_prepared and not checkout.state.tree and (checkout.path / ".git").is_file()
            created = working_tree.create_files(checkout)
            generated_files.end_generation(created)  # A crash may have interrupted a script.
            if was_set_up:
                generated_files.mark_setup_done(created)
            return created

        await asyncio.to_thread(working_tree.create_directory, worktree)
        return await map_checkouts(worktree, create_files)

    async def capture_unclaimed_work(self, worktree: WorktreeSpec) -> WorktreeSpec:
        """Capture files that no run has prepared: those of a merge's source, and those about to be removed."""
        if not _is_prepared(worktree):
            worktree = await self._create_files(await self._resolve_bases(worktree))
        return await self.capture_work(worktree)

    async def run_setup(self, checkout: CheckoutSpec, task_id: UUID) -> None:
        """Copy `copy_files` and run the setup script, unless both are done. Raise `SetupError` if the script fails."""
        if generated_files.is_setup_current(checkout):
            return
        if checkout.setup_script or checkout.copy_files:
            await asyncio.to_thread(generated_files.begin_generation, checkout)
            try:
                await asyncio.to_thread(generated_files.copy_ignored_files, checkout)
                passed, output = await self._scripts.run_script(
                    checkout.setup_script or "true",
                    checkout.path,
                    checkout,
                    task_id,
                    checkout.timeout,
                    reads_repository=True,
                )
            finally:
                await asyncio.shield(asyncio.to_thread(generated_files.end_generation, checkout))
            if not passed:
                raise SetupError(
                    f'The setup_script of "{checkout.repository_name}" failed. '
                    f"Fix it, then start the task again.\n{output[-1500:]}"
                )
            await asyncio.to_thread(git_directory.inherit_settings, checkout, checkout.git_directory)
        generated_files.mark_setup_done(checkout)

    async def capture_work(self, worktree: WorktreeSpec, *, is_thorough: bool = True) -> WorktreeSpec:
        if not worktree.checkouts:
            return worktree
        async with self._get_lock(worktree):
            return await map_checkouts(
                worktree, lambda spec: capture.capture_work(_resolve_base(spec), is_thorough=is_thorough)
            )

    async def capture_turn(self, claim: Claim) -> WorktreeSpec:
        """Capture what a turn has left. If git cannot, the state has a problem, so that no step completes on it."""
        if not claim.worktree.checkouts:
            return claim.worktree
        worktree = await self.reload(claim.worktree)
        try:
            if not has_all_files(worktree):  # The agent has deleted them. Its commits are in the git directory.
                worktree = await self.prepare(claim, runs_setup=False)
            return await self.capture_work(worktree, is_thorough=False)
        except (GitError, OSError, UserActionRequiredError) as error:
            problem = sanitize_text(redact_host_paths(f"Git cannot read the checkout. {error}"))
            return replace(worktree, checkouts=tuple(spec.with_state(problem=problem) for spec in worktree.checkouts))

    async def commit_work(
        self, worktree: WorktreeSpec, task_id: UUID | None, message: str = "Save uncommitted work"
    ) -> tuple[WorktreeSpec, WorkError | None]:
        """Commit what is uncommitted in the captured `worktree`, with the repository's hooks."""
        for _ in range(2):  # A hook may reformat files, which the second round commits.
            dirty_checkouts = [checkout for checkout in worktree.checkouts if checkout.state.is_dirty]
            if worktree.problem or not dirty_checkouts:
                break
            for checkout in dirty_checkouts:
                variables = await asyncio.to_thread(get_identity_variables, checkout.path) | {"KANDEV_MESSAGE": message}
                passed, output = await self._scripts.run_script(
                    _COMMIT_SCRIPT, checkout.path, checkout, task_id, checkout.timeout, variables=variables
                )
                if not passed:
                    return await self.capture_work(worktree), WorkError(output[-4000:], is_from_hook=True)
            worktree = await self.capture_work(worktree, is_thorough=False)
        if any(checkout.state.is_dirty for checkout in worktree.checkouts) and not worktree.problem:
            return worktree, WorkError(
                "Files keep changing while they are committed. Stop what writes them, or ignore them."
            )
        return worktree, WorkError(worktree.problem) if worktree.problem else None
