"""Removing a released worktree. This is not a run: its tasks are archived, deleted, or merged into their parent."""

import asyncio
import logging

from kandev.core.fault_injection import reach_fault_point
from tasks.git import removal, working_tree
from tasks.git.commands import GitError
from tasks.git.path_redaction import redact_host_paths
from tasks.lifecycle.dispatch.file_reports import finish_cleanup, record_cleanup_progress
from tasks.lifecycle.store.worktrees import is_worktree_removable
from tasks.runner.run_context import call_with_retry
from tasks.runner.task_files import TaskFiles
from tasks.worktree_spec import ATTACHMENT_DIRECTORY_NAME, WorktreeSpec

logger = logging.getLogger(__name__)


async def clean_up_worktree(worktree: WorktreeSpec, files: TaskFiles) -> None:
    assert worktree.id
    is_removed, had_task, error_message = False, False, ""
    if await call_with_retry(is_worktree_removable, worktree.id):
        try:
            had_task = await _remove_worktree(await files.reload(worktree), files)
            is_removed = True
        except (GitError, OSError) as error:
            error_message = redact_host_paths(str(error))
            logger.info("The worktree %s was not removed: %s", worktree.path, error_message)
    await call_with_retry(finish_cleanup, worktree.id, is_removed=is_removed, had_task=had_task, error=error_message)


async def _remove_worktree(worktree: WorktreeSpec, files: TaskFiles) -> bool:
    """Return whether a task refers to it. If one does, its git directories stay."""
    working_tree.require_managed_path(worktree)
    error = None
    if worktree.checkouts and worktree.path.is_dir():
        worktree = await files.capture_unclaimed_work(worktree)
        worktree, error = await files.commit_work(worktree, None)
    has_task = await call_with_retry(record_cleanup_progress, worktree)
    if error:
        raise GitError(f"its work cannot be committed. {error.message}")
    reach_fault_point("before_cleanup")
    await asyncio.to_thread(removal.remove_files, worktree)
    reach_fault_point("after_cleanup")
    for checkout in worktree.checkouts:
        if checkout.state.base_ref and checkout.has_git_directory:
            await asyncio.to_thread(removal.delete_branch_if_merged, checkout)
        if not has_task:
            await asyncio.to_thread(removal.retire_git_directory, checkout)
    home = worktree.confinement.home_directory
    await asyncio.to_thread(working_tree.delete_directory, home / ATTACHMENT_DIRECTORY_NAME if has_task else home)
    return has_task
