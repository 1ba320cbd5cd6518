"""One deliberate defect for each invariant. `manage.py` in this package applies one, in the model's server alone."""

import shutil
from contextlib import nullcontext

from tasks.git import bases, capture, landing, merging, removal, snapshots, user_checkouts, working_tree
from tasks.git.commands import run_git
from tasks.lifecycle.rules import rework
from tasks.runner import task_files


def follow_user_head():
    """The base is whichever branch the user has checked out now."""
    find_base_tip = bases.find_base_tip
    bases.find_base_tip = lambda checkout: find_base_tip(
        checkout.with_state(base_ref=run_git(checkout.repository, "rev-parse", "--symbolic-full-name", "HEAD"))
    )


def adopt_any_head():
    """Whatever the agent has checked out becomes the task's branch, even without the branch's commits."""

    def adopt_head(checkout, status, branch_head, base_tip):
        run_git(checkout.path, "tag", "--force", "abandoned", branch_head)  # Otherwise no_lost_work is broken too.
        run_git(checkout.path, "switch", "--force-create", checkout.branch)
        status.branch = checkout.branch
        return checkout, status.head

    capture._adopt_head = adopt_head


def commit_without_hooks():
    task_files._COMMIT_SCRIPT = task_files._COMMIT_SCRIPT.replace(" commit --quiet", " commit --no-verify --quiet")


def snapshot_with_agent_index():
    """A checkpoint stages the uncommitted files in the agent's own index."""
    snapshots._copy_index = lambda git_directory: nullcontext(str(git_directory / "index"))


def keep_changed_task_finished():
    rework.reopen_changed_task = lambda task, reason, *, is_work_done: None


def skip_child_merges():
    """A merge run records the child as merged, and changes no file."""
    merging.merge_task_work = lambda checkout, source, title, *, is_child: checkout


def check_unmerged_work():
    """A landing checks the task's own head instead of the merged result."""
    create_checkout = working_tree.create_temporary_checkout
    working_tree.create_temporary_checkout = lambda checkout, _: create_checkout(checkout, checkout.state.head_commit)
    discard_edits = landing.discard_edits
    landing.discard_edits = lambda checkout, _: discard_edits(checkout, checkout.state.head_commit)


def overwrite_user_files():
    """A landing resets the user's checkout to the new commit."""

    def reset_checkout(repository, ref, old_commit, new_commit, message):
        move_branch(repository, ref, old_commit, new_commit, message)
        run_git(repository, "read-tree", "--reset", "-u", "HEAD")

    move_branch, user_checkouts.move_branch = user_checkouts.move_branch, reset_checkout


def delete_ignored_files():
    removal.remove_files = lambda worktree: shutil.rmtree(worktree.path, ignore_errors=True)
