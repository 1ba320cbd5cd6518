"""A landing: merge the task's work with its base, check the result in a clean checkout, and move the base to it."""

import asyncio
from pathlib import Path
from typing import override

from kandev.core.fault_injection import reach_fault_point
from tasks.git import bases, clones, landing, merging, working_tree
from tasks.git.commands import GitError, format_paths
from tasks.git.integration import MergeConflictError
from tasks.git.landing import LandingPlan
from tasks.git.remotes import RemoteMovedError, RemoteUnavailableError
from tasks.git.user_checkouts import BranchMovedError
from tasks.lifecycle.dispatch.file_claims import LandClaim
from tasks.lifecycle.dispatch.landing_reports import LandedBranch, LandingResult, finish_landing
from tasks.models.json_types import CheckResult
from tasks.runner.handlers.base import RunHandler
from tasks.runner.handlers.check import run_checks
from tasks.runner.handlers.update import update_from_bases
from tasks.runner.run_context import UserActionRequiredError, call_with_retry
from tasks.runner.task_files import SetupError
from tasks.worktree_spec import CheckoutSpec, WorktreeSpec

MAX_ATTEMPTS = 5  # Each time that someone else moves the base meanwhile, the result is computed and checked again.
# The agent may have used --no-verify. The hook sees the whole change staged, and then each commit that would land.
_HOOK_SCRIPT = """
git reset --quiet --hard "$KANDEV_COMMIT" || exit
commits=$(git rev-list --reverse --no-merges "$KANDEV_BASE_COMMIT..HEAD") || exit
git reset --quiet --soft "$KANDEV_BASE_COMMIT" && git hook run --ignore-missing pre-commit || exit
set -- $commits
[ $# -gt 1 ] || exit 0
for commit; do
    git reset --quiet --hard "$commit" && git reset --quiet --soft "$commit^" || exit
    git hook run --ignore-missing pre-commit && continue
    git log -1 --format='The hook rejects the commit "%s", which must not enter the history of the base.' "$commit"
    echo "Amend it, or squash the commits since $KANDEV_BASE_COMMIT."
    exit 1
done
"""


class LandHandler(RunHandler[LandClaim]):
    is_exclusive = True

    @override
    async def execute_run(self) -> None:
        result = LandingResult(worktree=self.claim.worktree)
        try:
            await self._land(result)
        except (GitError, UserActionRequiredError) as error:
            if isinstance(error, RemoteUnavailableError):
                raise  # The runner retries it.
            result.error = str(error)
        await call_with_retry(finish_landing, self.claim.task_id, self.claim.run_id, result)

    async def _land(self, result: LandingResult) -> None:
        claim, files, unless_stopped = self.claim, self._resources.task_files, self._context.run_unless_stopped
        result.worktree = await files.capture_work(await unless_stopped(files.prepare(claim, runs_setup=False)))
        if result.worktree.revision == claim.revision:
            result.worktree, result.work_error = await unless_stopped(files.commit_work(result.worktree, claim.task_id))
        if result.work_error:
            return
        if result.worktree.revision != claim.revision:
            raise GitError("Its files have changed since the merge was requested. Review them, then merge again.")
        for attempt in range(1, MAX_ATTEMPTS + 1):
            plans = await asyncio.to_thread(self._plan_landings, result)
            if not result.conflict and not claim.is_forced and any(plan.changes_base for plan in plans):
                result.checks = await unless_stopped(self._check_merged_result(result.worktree, plans))
            if result.conflict:
                return
            if not all(check["passed"] for check in result.checks):
                result.worktree, conflicts = await update_from_bases(files, result.worktree, fetches=False)
                result.is_updated = not conflicts
                return
            try:
                await asyncio.to_thread(self._apply_landings, plans, result)
            except BranchMovedError, RemoteMovedError:
                if attempt == MAX_ATTEMPTS:
                    raise
            else:
                return

    def _plan_landings(self, result: LandingResult) -> list[LandingPlan]:
        plans = []
        for checkout in result.worktree.checkouts:
            if checkout.repository_id in self.claim.repository_ids:
                clones.update_clone(checkout)
                try:
                    plans.append(
                        landing.plan_landing(
                            checkout, self.claim.strategy, self.claim.title, is_forced=self.claim.is_forced
                        )
                    )
                except MergeConflictError as error:
                    result.conflict = merging.describe_base_conflict(*bases.require_base_tip(checkout), error)
                    break
        return plans

    def _apply_landings(self, plans: list[LandingPlan], result: LandingResult) -> None:
        for plan in plans:
            state = plan.checkout.state  # After a crash, the base may have the work although that is not recorded.
            was_unmerged = state.has_work and state.head_commit != state.landed_commit
            checkout = landing.apply_landing(plan)
            result.worktree = result.worktree.with_checkout(checkout)
            if was_unmerged:
                base, heads = state.base_name, landing.list_contained_heads(checkout)
                result.landed.append(
                    LandedBranch(
                        repository_id=checkout.repository_id, base=base, commit=plan.new_commit, contained_heads=heads
                    )
                )

    async def _check_merged_result(self, worktree: WorktreeSpec, plans: list[LandingPlan]) -> list[CheckResult]:
        """The task's own directory has ignored files that could make a check pass, so this uses a new one."""
        changing_plans = [plan for plan in plans if plan.changes_base]
        may_have_hooks = (landing.may_have_hook(plan.checkout) for plan in changing_plans)
        if not self.claim.commands and not await asyncio.to_thread(any, may_have_hooks):
            return []
        directory = Path(worktree.path).with_name(f"{worktree.path.name}.landing")
        commits = {checkout.id: checkout.state.head_commit for checkout in worktree.checkouts}
        commits |= {plan.checkout.id: plan.new_commit for plan in plans}
        merged = worktree.relocate(directory)
        checkouts = {checkout.id: checkout for checkout in merged.checkouts}
        try:
            await asyncio.to_thread(working_tree.delete_directory, directory)  # A crash may have left it.
            for checkout in merged.checkouts:
                await asyncio.to_thread(working_tree.create_temporary_checkout, checkout, commits[checkout.id])
            for checkout in merged.checkouts:
                await self._resources.task_files.run_setup(checkout, self.claim.task_id)
                await asyncio.to_thread(landing.discard_edits, checkout, commits[checkout.id])
            reach_fault_point("before_landing_checks")
            hook_results = []  # First, because the code that a check runs could delete the hook.
            for plan in changing_plans:
                checkout = checkouts[plan.checkout.id]
                if await asyncio.to_thread(landing.has_hook, checkout.path, "pre-commit"):
                    hook_results.append(await self._run_hook(checkout, plan))
                    await asyncio.to_thread(landing.discard_edits, checkout, plan.new_commit)
            return [*await self._run_checks(merged), *hook_results]
        except SetupError as error:
            return [CheckResult(name="setup_script", passed=False, output=str(error))]
        finally:
            await asyncio.shield(asyncio.to_thread(working_tree.delete_directory, directory))

    async def _run_checks(self, merged: WorktreeSpec) -> list[CheckResult]:
        results = await run_checks(self._resources.scripts, self.claim.commands, merged, self.claim.task_id)
        for checkout in merged.checkouts if results else ():
            if paths := await asyncio.to_thread(landing.list_edited_paths, checkout):
                output = f"The checks edited {format_paths(paths)}, so they did not run on the files that would land."
                results.append(CheckResult(name="unchanged files", passed=False, output=output))
        return results

    async def _run_hook(self, checkout: CheckoutSpec, plan: LandingPlan) -> CheckResult:
        variables = {"KANDEV_BASE_COMMIT": plan.upstream_commit, "KANDEV_COMMIT": plan.new_commit}
        passed, output = await self._resources.scripts.run_script(
            _HOOK_SCRIPT, checkout.path, checkout, self.claim.task_id, checkout.timeout, variables=variables
        )
        name = f"{checkout.repository_name}: pre-commit hook" if checkout.subdirectory else "pre-commit hook"
        return CheckResult(name=name, passed=passed, output=output)
