"""Landing a task's work in one repository: computing the result, and moving the base to it."""

import os
from dataclasses import dataclass
from pathlib import Path

from kandev.core.fault_injection import reach_fault_point
from tasks.git import bases, clones, merging, user_checkouts
from tasks.git.bases import HEADS, get_landing_pin, get_pin
from tasks.git.commands import (
    GitError,
    find_common_directory,
    is_ancestor,
    list_git_records,
    read_refs,
    resolve_commit,
    resolve_tree,
    run_git,
    try_git,
    write_refs,
)
from tasks.git.integration import integrate_work, merge_commits, reverts_landed_work
from tasks.worktree_spec import BRANCH_PREFIX, CheckoutSpec


@dataclass(frozen=True, kw_only=True)
class LandingPlan:
    checkout: CheckoutSpec
    old_commit: str  # The base's tip. Empty if the branch does not exist locally yet.
    upstream_commit: str  # `old_commit`, with the fetched commits that the task started from.
    new_commit: str

    @property
    def changes_base(self) -> bool:
        return self.new_commit != self.upstream_commit


def plan_landing(checkout: CheckoutSpec, strategy: str, title: str, *, is_forced: bool) -> LandingPlan:
    """Compute the commit that the base would move to. Raises `MergeConflictError`, or `GitError` if it cannot move."""
    checkout, base_tip = bases.require_base_tip(checkout)
    repository, state, name = checkout.repository, checkout.state, checkout.state.base_name
    old_commit = resolve_commit(repository, state.base_ref)
    intended_commit = resolve_commit(repository, get_landing_pin(checkout.branch, checkout.state.head_commit))
    # After a crash the base may have moved already. A squash or a rebase leaves no other trace of that.
    has_landed = intended_commit and old_commit and is_ancestor(repository, intended_commit, old_commit)
    if not state.has_unmerged_work or (has_landed and not reverts_landed_work(repository, state)):
        return LandingPlan(checkout=checkout, old_commit=old_commit, upstream_commit=base_tip, new_commit=base_tip)
    if resolve_tree(repository, state.head_commit) != state.tree:
        raise GitError("Its branch does not have the files of its revision. Review them, then merge again.")
    if not state.base_ref.startswith(HEADS) or bases.is_task_branch(state.base_ref):
        kind = "another task's branch" if bases.is_task_branch(state.base_ref) else "not a branch"
        raise GitError(f'The base "{name}" is {kind}. Change the task\'s base_branch, then merge again.')
    if not is_forced and (dropped_commit := merging.find_dropped_commit(checkout, base_tip)):
        raise GitError(
            f'The work has merged the commit {dropped_commit[:12]}, which was removed from "{name}". '
            "Have the agent rebase without it, or merge by force."
        )
    if merging.is_start_on_remote(checkout):
        base_tip = merge_commits(repository, base_tip, state.base_commit, f"Merge {checkout.remote}/{name}")
    elif merging.has_rewritten_base(checkout, base_tip) and state.base_commit != state.landed_commit:
        text = f'"{name}" does not have the commit that the work started from, so only the task\'s own commits land.'
        checkout = checkout.with_notice(text)
    strategy = strategy or checkout.merge_strategy
    message = f"Merge {checkout.branch}\n\n{title}" if strategy == "merge" else title
    new_commit = integrate_work(repository, base_tip, state, strategy, message)
    plan = LandingPlan(checkout=checkout, old_commit=old_commit, upstream_commit=base_tip, new_commit=new_commit)
    if plan.changes_base and old_commit:
        user_checkouts.validate_branch_move(repository, state.base_ref, old_commit, new_commit)
    return plan


def apply_landing(plan: LandingPlan) -> CheckoutSpec:
    """Raises `BranchMovedError` or `RemoteMovedError` if the base has moved since the plan was made."""
    checkout = plan.checkout
    if plan.changes_base:
        write_refs(checkout.repository, {get_landing_pin(checkout.branch, checkout.state.head_commit): plan.new_commit})
        reach_fault_point("before_base_move")
        if checkout.clone_url:
            clones.push_base(checkout, plan.old_commit, plan.new_commit)
        else:
            message = f"kandev: merge {checkout.branch}"
            user_checkouts.move_branch(
                checkout.repository, checkout.state.base_ref, plan.old_commit, plan.new_commit, message
            )
        reach_fault_point("after_base_move")
    return checkout.with_state(landed_commit=checkout.state.head_commit) if checkout.state.has_work else checkout


def list_contained_heads(checkout: CheckoutSpec) -> dict[str, str]:
    """The head of each task that the base contains, by its branch. A dependent lands its predecessors' commits too."""
    if not resolve_commit(checkout.repository, checkout.state.base_ref):
        return {}
    pins = read_refs(checkout.repository, f"--merged={checkout.state.base_ref}", get_pin("*", "head"))
    return {BRANCH_PREFIX + pin.split("/")[2]: commit for pin, commit in pins.items()}


def has_hook(directory: Path, name: str) -> bool:
    """`run_git` overrides `core.hooksPath`, so its last value is ours and the one before that is the user's."""
    hook_paths = run_git(directory, "config", "--type=path", "--get-all", "core.hooksPath").split("\n")[:-1]
    hooks_directory = directory / hook_paths[-1] if hook_paths else find_common_directory(directory) / "hooks"
    configured_hooks = try_git(directory, "config", "--get-regexp", r"^hook\..*\.event$", f"^{name}$").stdout
    return bool(configured_hooks) or os.access(hooks_directory / name, os.X_OK)


def may_have_hook(checkout: CheckoutSpec) -> bool:
    """The setup may install one. The task's own git directory does not count, because its agent can edit that."""
    return bool(checkout.setup_script) or has_hook(checkout.repository, "pre-commit")


def discard_edits(checkout: CheckoutSpec, commit: str) -> None:
    """The checks are about the files of `commit`, whatever a setup script or a hook has done."""
    run_git(checkout.path, "reset", "--hard", "--quiet", commit)


def list_edited_paths(checkout: CheckoutSpec) -> list[str]:
    options = ("--name-only", "--no-renames", "--ignore-submodules=untracked", "--no-ext-diff", "-z")
    return [checkout.qualify_path(path) for path in list_git_records(checkout.path, "diff", *options, "HEAD", "--")]
