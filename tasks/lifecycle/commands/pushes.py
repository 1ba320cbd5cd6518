"""A user's request to push a task's branch."""

from uuid import UUID

from kandev.core.errors import Conflict
from tasks.actor import Actor
from tasks.lifecycle.commands.authorization import STALE_REVISION_MESSAGE, lock_task_for_actor, require_user
from tasks.lifecycle.commands.files import filter_busy_runs, require_files
from tasks.lifecycle.rules.landing import get_landing_repository_ids
from tasks.lifecycle.store.run_queue import enqueue_run, get_unstarted_runs, update_run
from tasks.lifecycle.store.worktrees import get_checkouts
from tasks.models import MergeStatus, Run, Task
from tasks.unit_of_work import mark_dirty


def push_task(task: Task | UUID, actor: Actor, *, expected_revision: str = "", current_revision: str = "") -> Run:
    """Queue a push of the files as they are now. One that is queued, held or delayed is retried at once instead.

    `current_revision` is that of the files now, if the caller could read them. Otherwise the recorded one counts.
    """
    require_user(actor)
    with lock_task_for_actor(task, actor) as task:
        worktree = require_files(task)
        revision = current_revision or worktree.revision
        if expected_revision not in ("", revision):
            raise Conflict(STALE_REVISION_MESSAGE, "expected_revision")
        if run := next((run for run in get_unstarted_runs(task) if run.kind == Run.Kind.PUSH), None):
            update_run(run, status=Run.Status.QUEUED, error="", revision=revision, not_before=run.created_at)
            mark_dirty(task)
            return run
        if not get_landing_repository_ids(task):
            raise Conflict("Its parent takes its work when it completes. Push the parent.")
        if filter_busy_runs(worktree).exists():
            raise Conflict("Its agent or its checks are still working on these files. Push when they have finished.")
        is_empty = revision == worktree.revision and worktree.merge_status == MergeStatus.EMPTY
        if is_empty and not any(checkout.pushed_commit for checkout in get_checkouts(worktree)):
            raise Conflict("It has no changes to push.")
        return enqueue_run(task, kind=Run.Kind.PUSH, revision=revision, author=actor.name)
