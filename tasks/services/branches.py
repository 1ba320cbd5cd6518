"""What the web interfaces ask about a task's files. Each function blocks on git: call none inside a transaction."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from uuid import UUID

from django.conf import settings

from kandev.core.errors import Conflict, NotFound, ValidationFailed
from tasks import lifecycle, permissions
from tasks.authentication import TaskPrincipal
from tasks.git import capture, comparisons, diffs, removal
from tasks.git.commands import GitError
from tasks.git.comparisons import DiffRange
from tasks.git.diffs import ChangedFile, Diff
from tasks.git.process import READ_TIMEOUT_SECONDS, limit_timeouts
from tasks.models import Checkpoint, Run, Task
from tasks.queries.worktrees import get_worktree_spec
from tasks.worktree_spec import WorktreeSpec, get_trash_root

__all__ = ["ChangedFile", "Diff"]

FILES_EDITED_MESSAGE = "The task's files have changed since it asked for approval. It asks again once they are checked."
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DiffScope:
    """By default, all the task's changes to its base, committed or not."""

    checkpoint_id: UUID | None = None  # The changes that led to this checkpoint.
    since_review: bool = False  # The changes since the user's last review.


@dataclass(frozen=True)
class MergeRefusal:
    reason: str
    can_force: bool


@dataclass(frozen=True)
class DiskUsage:
    """In bytes."""

    files: int
    git: int  # Its commits and checkpoints.
    trash: int  # Ignored files that are kept for a time after the others were removed.


class FilesEditedError(Exception):
    """Ends an approval without using up its idempotency key."""


def get_diff(
    principal: TaskPrincipal,
    task_id: UUID,
    *,
    path: str = "",
    checkpoint_id: UUID | None = None,
    since_review: bool = False,
) -> Diff:
    with open_diff_range(principal, task_id, DiffScope(checkpoint_id, since_review)) as diff_range:
        return diffs.build_diff(diff_range, path)


@contextmanager
def open_diff_range(principal: TaskPrincipal, task_id: UUID, scope: DiffScope) -> Iterator[DiffRange]:
    task = permissions.get_task(principal, task_id)
    if scope.checkpoint_id and scope.since_review:
        raise ValidationFailed("since_review: omit it, or omit checkpoint_id.", "since_review")
    worktree = get_local_worktree(task)
    with limit_timeouts(READ_TIMEOUT_SECONDS):
        if scope.checkpoint_id:
            yield _compare_checkpoint(task, worktree, scope.checkpoint_id)
            return
        reviewed_commits = _find_reviewed_checkpoint(principal, task).commits if scope.since_review else {}
        if _is_state_outdated(task):
            lifecycle.request_capture(task)
        with comparisons.compare_current_files(worktree) as diff_range:
            selected_comparisons = [
                comparisons.replace_old_side(comparison, commits["snapshot"])
                if (commits := reviewed_commits.get(str(comparison.checkout.id)))
                else comparison
                for comparison in diff_range.comparisons
            ]
            yield replace(diff_range, comparisons=selected_comparisons)


def _compare_checkpoint(task: Task, worktree: WorktreeSpec, checkpoint_id: UUID) -> DiffRange:
    if not (checkpoint := task.checkpoints.filter(id=checkpoint_id).first()):
        raise NotFound(f"The task has no checkpoint {checkpoint_id}.", "checkpoint_id")
    previous = Checkpoint.objects.filter(worktree=worktree.id, seq__lt=checkpoint.seq).last()
    snapshot_comparisons = []
    for checkout in worktree.checkouts:
        if commits := checkpoint.commits.get(str(checkout.id)):
            previous_commits = previous.commits.get(str(checkout.id)) if previous else None
            old = previous_commits["snapshot"] if previous_commits else commits["base"]
            snapshot_comparisons.append(comparisons.compare_snapshots(checkout, old, commits["snapshot"]))
    return DiffRange(snapshot_comparisons, checkpoint.revision, checkpoint.skipped_paths)


def _find_reviewed_checkpoint(principal: TaskPrincipal, task: Task) -> Checkpoint:
    """A revision from the middle of a turn has no checkpoint. The preceding one shows more changes, never fewer."""
    if not (review := task.reviews.filter(user=principal.actor.user).exclude(revision="").last()):
        raise Conflict("You have not reviewed this task yet.", "since_review")
    checkpoints = Checkpoint.objects.filter(worktree=task.worktree_id)
    return (
        checkpoints.filter(revision=review.revision).last()
        or checkpoints.filter(created_at__lt=review.created_at).last()
        or Checkpoint(commits={})
    )


def find_merge_refusal(principal: TaskPrincipal, task_id: UUID, revision: str) -> MergeRefusal | None:
    """Why `merge_task` would refuse `revision` now, for a page that offers the merge."""
    with permissions.lock_task_for_update(principal, task_id) as task:
        reason, can_force = lifecycle.find_merge_refusal(task, revision)
    return MergeRefusal(reason, can_force) if reason else None


def merge_task(
    principal: TaskPrincipal,
    task_id: UUID,
    *,
    expected_revision: str = "",
    strategy: str = "",
    force: bool = False,
    key: str = "",
) -> Run:
    """Queue the landing of the files as they are now. A repeated idempotency `key` returns the first run."""
    task = permissions.get_task(principal, task_id)
    current_revision, is_outdated = read_current_revision(task), _is_state_outdated(task)
    with permissions.lock_task_for_update(principal, task_id) as task:
        merge = partial(
            lifecycle.merge_task,
            task,
            principal.actor,
            expected_revision=expected_revision,
            current_revision=current_revision,
            is_outdated=is_outdated,
            strategy=strategy,
            force=force,
        )
        return lifecycle.run_once(task, "merge", key, merge)


def approve_move(
    principal: TaskPrincipal,
    task_id: UUID,
    *,
    visit: int | None = None,
    expected_revision: str = "",
    expected_plan_version: str = "",
    key: str = "",
) -> Task:
    """Approve the pending move. Files that were edited since its checks ran are checked again instead."""
    current_revision = read_current_revision(permissions.get_task(principal, task_id))

    def approve(task: Task) -> Task:
        if lifecycle.recheck_edited_files(task, principal.actor, current_revision):
            raise FilesEditedError
        return lifecycle.approve_move(
            task,
            principal.actor,
            visit=visit,
            expected_revision=expected_revision,
            expected_plan_version=expected_plan_version,
        )

    with permissions.lock_task_for_update(principal, task_id) as task, suppress(FilesEditedError):
        return lifecycle.run_once(task, "approve", key, partial(approve, task))
    raise Conflict(FILES_EDITED_MESSAGE)


def _is_state_outdated(task: Task) -> bool:
    with suppress(Conflict):
        return any(map(capture.is_state_outdated, get_local_worktree(task).checkouts))
    return False


def read_current_revision(task: Task) -> str:
    """Empty if this host cannot read the files. The runner compares them with the recorded revision in any case."""
    try:
        return diffs.read_current_revision(get_local_worktree(task))
    except Conflict:
        return ""


def get_disk_usage(principal: TaskPrincipal, task_id: UUID) -> DiskUsage | None:
    """None if the task has no directory on this host."""
    task = permissions.get_task(principal, task_id)
    if not task.worktree or task.worktree.host != settings.KANDEV_HOST:
        return None
    worktree = get_worktree_spec(task.worktree.id)
    return DiskUsage(
        files=removal.measure_disk_usage(worktree.path),
        git=removal.measure_disk_usage(*(checkout.git_directory for checkout in worktree.checkouts)),
        trash=removal.measure_disk_usage(get_trash_root() / worktree.path.name),
    )


def defer_list_uncommitted_paths(principal: TaskPrincipal, task_id: UUID) -> Callable[[], list[str]]:
    """Authorize now, and return a function that lists the uncommitted paths in the task's worktree.

    That function runs git and no query, so the caller can run it outside the database threads.
    """
    if not (worktree_id := permissions.get_task(principal, task_id).worktree_id):
        return list
    return partial(_list_uncommitted_paths, get_worktree_spec(worktree_id))


def _list_uncommitted_paths(worktree: WorktreeSpec) -> list[str]:
    """Empty if git fails: the paths only feed a warning, which must not fail a request that has committed."""
    try:
        return diffs.list_uncommitted_paths(worktree)
    except GitError:
        logger.warning("Could not list the uncommitted files in %s.", worktree.path, exc_info=True)
        return []


def get_local_worktree(task: Task) -> WorktreeSpec:
    if not task.worktree or not task.worktree.branch:
        if task.primary_session and task.primary_session.is_attached:
            raise Conflict("An attached agent works in your own checkout, so its changes and commits are there.")
        if task.repository_links.exists():
            raise Conflict("The task has no branch yet. It gets one when its agent starts.")
        raise Conflict("The task has no repository, so there is nothing to compare.")
    if task.worktree.host != settings.KANDEV_HOST:
        raise Conflict(f"The branch {task.worktree.branch} is on the host {task.worktree.host}. Open the task there.")
    return get_worktree_spec(task.worktree.id)
