"""A disposable copy of a task's files, at its last snapshot."""

from tasks.git import submodules, transfer, working_tree
from tasks.git.commands import run_git
from tasks.worktree_spec import CheckoutSpec


def copy_snapshot(source: CheckoutSpec, copy: CheckoutSpec) -> None:
    """Create `copy`, or update it. Only files that differ are written, and its untracked ones stay."""
    head, snapshot = source.state.head_commit, source.state.snapshot_commit or source.state.head_commit
    if not copy.has_git_directory:
        working_tree.create_temporary_checkout(copy, head)
    if snapshot != head:  # The user's repository has only the task's commits.
        transfer.copy_own_commit(copy.git_directory, source.git_directory, snapshot, [head])
    transfer.download_missing_objects(copy, head)
    run_git(copy.path, "reset", "--hard", "--quiet", snapshot)
    submodules.update_submodules(copy.path, copy.repository, source.path)
