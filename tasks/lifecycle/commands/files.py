"""What a user asks of a task's files: merging them, updating them from the base, restoring them, and their setup."""

from uuid import UUID

from django.db.models import QuerySet

from kandev.core.errors import Conflict, ValidationFailed
from tasks.actor import Actor
from tasks.lifecycle.commands.authorization import (
    STALE_REVISION_MESSAGE,
    describe_withheld_attempt,
    lock_task_for_actor,
    require_unarchived,
    require_user,
)
from tasks.lifecycle.rules import landing
from tasks.lifecycle.store.loaders import lock_task
from tasks.lifecycle.store.merge_queue import get_landing_run
from tasks.lifecycle.store.pull_requests import get_open_pull_requests
from tasks.lifecycle.store.repositories import get_repository_ids
from tasks.lifecycle.store.run_queue import enqueue_unless_queued, has_active_runs, requeue_runs
from tasks.lifecycle.store.sessions import get_attached_session
from tasks.lifecycle.store.worktrees import enqueue_capture, get_git_worktree
from tasks.models import MergeStatus, Run, Task, Worktree


def find_merge_refusal(task: Task, revision: str, *, is_outdated: bool = False) -> tuple[str, bool]:
    """Why `revision` cannot be merged now, if so, and whether `force` would override that. Call it under the lock."""
    worktree = get_git_worktree(task)
    if not worktree:
        return _describe_missing_files(task), False
    if task.archived_at:
        return "The task is archived. Unarchive it first.", False
    if task.is_withheld:
        return describe_withheld_attempt(task), False
    if not landing.get_landing_repository_ids(task):
        return "Its parent takes its work when it completes. Merge the parent.", False
    if filter_busy_runs(worktree).exists():
        return "Its agent or its checks are still working on these files. Merge when they have finished.", False
    if (
        not is_outdated
        and revision == worktree.revision
        and worktree.merge_status in (MergeStatus.EMPTY, MergeStatus.MERGED)
    ):
        return (
            "It is merged already." if worktree.merge_status == MergeStatus.MERGED else "It has no changes to merge.",
            False,
        )
    if pull_requests := get_open_pull_requests(task):
        return f"It has the open pull request {pull_requests[0]}. Merge that instead.", True
    objection = landing.find_objection(task, revision)
    return objection, bool(objection)


def filter_busy_runs(worktree: Worktree) -> QuerySet[Run]:
    runs = Run.objects.filter(task__worktree=worktree.id, ended_at=None, kind__in=(Run.Kind.PROMPT, Run.Kind.CHECK))
    return runs.exclude(status=Run.Status.PARKED)


def _describe_missing_files(task: Task) -> str:
    if get_attached_session(task):
        return "An attached agent works in your own checkout, so its commits are there and not on a branch of ours."
    if get_repository_ids(task):
        return "The task has no branch yet. It gets one when its agent starts."
    return "The task has no repository."


def merge_task(
    task: Task | UUID,
    actor: Actor,
    *,
    expected_revision: str = "",
    current_revision: str = "",
    is_outdated: bool = False,
    strategy: str = "",
    force: bool = False,
) -> Run:
    """Queue the task's landing, or return the one that is queued already.

    `current_revision` is that of the files now, if the caller could read them. Otherwise the recorded one counts.
    `is_outdated` says that the recorded `merge_status` may no longer agree with the repository.
    """
    require_user(actor)
    with lock_task_for_actor(task, actor) as task:
        worktree = get_git_worktree(task)
        revision = current_revision or (worktree.revision if worktree else "")
        if worktree and expected_revision not in ("", revision):
            raise Conflict(STALE_REVISION_MESSAGE, "expected_revision")
        if run := get_landing_run(task):
            requeue_runs(task, Run.Status.HELD)
            return run
        refusal, can_force = find_merge_refusal(task, revision, is_outdated=is_outdated)
        if refusal and not (force and can_force):
            raise Conflict(f"{refusal} To merge it anyway, set force." if can_force else refusal)
        return landing.enqueue_landing(task, revision, strategy=strategy, is_forced=force, requested_by=actor.name)


def update_from_base(task: Task | UUID, actor: Actor) -> Run:
    """Merge the base into the task's branch, after the running turn if there is one."""
    require_user(actor)
    with lock_task_for_actor(task, actor) as task:
        require_files(task)
        return enqueue_unless_queued(task, kind=Run.Kind.UPDATE, payload={}, author=actor.name)


def request_capture(task: Task | UUID) -> None:
    """Have the runner read the task's files and refs again, unless one of its runs will do that anyway."""
    with lock_task(task) as task:
        if not task.archived_at and not has_active_runs(task):
            enqueue_capture(task)


def rerun_setup(task: Task | UUID, actor: Actor) -> Run:
    require_user(actor)
    with lock_task_for_actor(task, actor) as task:
        require_files(task)
        requeue_runs(task, Run.Status.HELD)
        return enqueue_unless_queued(task, kind=Run.Kind.SETUP, payload={"reruns_script": True}, author=actor.name)


def restore_checkpoint(task: Task | UUID, actor: Actor, checkpoint_id: UUID) -> Run:
    """Bring back the files of a checkpoint. The current ones get a checkpoint first, so this can be undone."""
    require_user(actor)
    with lock_task_for_actor(task, actor) as task:
        worktree = require_files(task)
        if not task.checkpoints.filter(id=checkpoint_id).exists():
            raise ValidationFailed(f"checkpoint_id: the task has no checkpoint {checkpoint_id}.", "checkpoint_id")
        if filter_busy_runs(worktree).exclude(status=Run.Status.HELD).exists() or get_landing_run(task):
            raise Conflict("A turn, a check or a merge is using the task's files. Cancel it or wait, then restore.")
        return enqueue_unless_queued(
            task, kind=Run.Kind.RESTORE, payload={"checkpoint_id": str(checkpoint_id)}, author=actor.name
        )


def require_files(task: Task) -> Worktree:
    require_unarchived(task)
    if not (worktree := get_git_worktree(task)):
        raise Conflict(_describe_missing_files(task))
    return worktree
