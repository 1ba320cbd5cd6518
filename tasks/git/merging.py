"""Merging into a task's checkout: another task's work, or the task's base."""

from contextlib import suppress

from tasks.git import bases
from tasks.git.bases import HEADS
from tasks.git.commands import find_merge_base, format_paths, is_ancestor, read_refs, resolve_commit, write_refs
from tasks.git.integration import MergeConflictError, contains_work, integrate_work, lacks_changes, merge_commits
from tasks.git.working_tree import move_head
from tasks.worktree_spec import BaseConflict, CheckoutSpec


def merge_task_work(checkout: CheckoutSpec, source: CheckoutSpec, title: str, *, is_child: bool) -> CheckoutSpec:
    """Add the work of `source`. Both must be captured. On a conflict, the agent finds the source under its branch."""
    head, work = checkout.state.head_commit, source.state
    if not work.has_work or contains_work(checkout.repository, head, work):
        return checkout
    own_changes = _isolate_changes(checkout, source, title)
    if own_changes != work.head_commit and is_ancestor(checkout.repository, own_changes, head):
        return checkout
    write_refs(checkout.git_directory, {HEADS + source.branch: own_changes})
    if checkout.state.problem:
        raise MergeConflictError([f"(the checkout: {checkout.state.problem})"])
    if not is_child and not work.has_unmerged_work and work.base_ref == checkout.state.base_ref:
        checkout, base_tip = bases.require_base_tip(checkout)  # The base may have it squashed or rebased.
        if source.pushed_commit and lacks_changes(checkout.repository, base_tip, work):  # It was merged on the remote.
            base_tip = resolve_commit(checkout.repository, bases.get_tracking_ref(checkout)) or base_tip
        return update_from_base(checkout, base_tip)
    commit = integrate_work(checkout.repository, head, work, "merge", f"Merge {source.branch}\n\n{title}")
    if commit != head:
        move_head(checkout, commit, source.path)
    return checkout


def _isolate_changes(checkout: CheckoutSpec, source: CheckoutSpec, title: str) -> str:
    """The commit that the agent merges to resolve a conflict with `source`.

    If the checkout lacks the commit that `source` started from, merging its head would bring in other commits too.
    """
    repository, head, work = checkout.repository, checkout.state.head_commit, source.state
    if is_ancestor(repository, work.base_commit, head):
        return work.head_commit
    pin = bases.get_pin(checkout.branch, f"isolated/{work.head_commit}")
    if commit := resolve_commit(repository, pin):
        return commit
    if merge_base := find_merge_base(repository, head, work.base_commit):
        with suppress(MergeConflictError):  # `landing.plan_landing` then refuses any commit that the base has dropped.
            commit = integrate_work(repository, merge_base, work, "squash", title)
            write_refs(repository, {pin: commit})
    return commit or work.head_commit


def find_dropped_commit(checkout: CheckoutSpec, base_tip: str) -> str:
    """A commit that the base once had and no longer has, but which the task has merged into its own work."""
    repository, state = checkout.repository, checkout.state
    for old_tip in read_refs(repository, bases.get_pin(checkout.branch, "old-base/")).values():
        commit = find_merge_base(repository, state.head_commit, old_tip)
        if commit and not any(is_ancestor(repository, commit, tip) for tip in (base_tip, state.base_commit)):
            return commit
    return ""


def has_rewritten_base(checkout: CheckoutSpec, base_tip: str) -> bool:
    """Whether the base lacks the commit that the work starts from, other than for being behind its remote."""
    state = checkout.state
    return not is_ancestor(checkout.repository, state.base_commit, base_tip) and not is_start_on_remote(checkout)


def is_start_on_remote(checkout: CheckoutSpec) -> bool:
    state = checkout.state
    return state.is_base_fetched and is_ancestor(
        checkout.repository, state.base_commit, bases.get_tracking_ref(checkout)
    )


def update_from_base(checkout: CheckoutSpec, base_tip: str) -> CheckoutSpec:
    """Merge the base into the captured checkout, or rebase onto it if it was rewritten. Capture it again afterwards."""
    state, name = checkout.state, checkout.state.base_name
    if is_rewritten := has_rewritten_base(checkout, base_tip):
        commit = integrate_work(checkout.repository, base_tip, state, "rebase", f"The work of {checkout.branch}")
    else:
        commit = merge_commits(checkout.repository, state.head_commit, base_tip, f"Merge {name} into {checkout.branch}")
    if commit == state.head_commit:
        return checkout
    move_head(checkout, commit)
    text = f'"{name}" no longer has the commit that the work started from, so the work was rebased onto it.'
    return checkout.with_notice(text) if is_rewritten and state.base_commit != state.landed_commit else checkout


def describe_base_conflict(checkout: CheckoutSpec, base_tip: str, error: MergeConflictError) -> BaseConflict:
    """The files, and the command with which the agent does what `update_from_base` could not."""
    command = f"git merge {base_tip[:12]}"
    if has_rewritten_base(checkout, base_tip):
        command = f"git rebase --onto {base_tip[:12]} {checkout.state.base_commit[:12]}"
    paths = format_paths(map(checkout.qualify_path, error.paths))
    return BaseConflict(
        repository_id=checkout.repository_id,
        message=f'It conflicts with "{checkout.state.base_name}" in {paths}.',
        subdirectory=checkout.subdirectory,
        command=command,
    )
