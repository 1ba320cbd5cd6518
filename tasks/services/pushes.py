"""Pushing a task's branch, for the web interfaces. Each function blocks on git: call none inside a transaction."""

from functools import partial
from uuid import UUID

from django.conf import settings

from kandev.core.errors import Conflict
from tasks import lifecycle, permissions
from tasks.authentication import TaskPrincipal
from tasks.git import remotes
from tasks.git.commands import GitError
from tasks.models import Run, Task
from tasks.queries.worktrees import get_worktree_spec
from tasks.services.branches import read_current_revision


def push_task(principal: TaskPrincipal, task_id: UUID, *, expected_revision: str = "", key: str = "") -> Run:
    """Queue a push of the files as they are now. A repeated idempotency `key` returns the first run."""
    task = permissions.get_task(principal, task_id)
    require_remote(task)
    revisions = {"expected_revision": expected_revision, "current_revision": read_current_revision(task)}
    with permissions.lock_task_for_update(principal, task_id) as task:
        return lifecycle.run_once(task, "push", key, partial(lifecycle.push_task, task, principal.actor, **revisions))


def require_remote(task: Task) -> None:
    if lacks_remote(task):
        raise Conflict("The task's repository has no remote. Add one with `git remote add`, or set its push_remote.")


def lacks_remote(task: Task) -> bool:
    """False if this host cannot tell. The run then reports a missing remote."""
    if not task.worktree or not task.worktree.branch or task.worktree.host != settings.KANDEV_HOST:
        return False
    try:
        return not any(map(remotes.has_push_remote, get_worktree_spec(task.worktree.id).checkouts))
    except GitError:
        return False
