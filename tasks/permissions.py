"""Who may do what with tasks.

A user may do anything to the tasks of their workspaces. A session reads its workspace, and changes only its own task,
that task's descendants and the tasks that it created. The lifecycle enforces gates and brakes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from kandev.core.errors import Forbidden
from tasks import lifecycle
from tasks.authentication import TaskPrincipal
from tasks.models import Task
from tasks.queries.tasks import TreePosition, select_task, select_tree_positions
from workflows.permissions import build_not_found_error


def get_task(principal: TaskPrincipal, task_id: UUID) -> Task:
    """The task, for reading."""
    for task in select_task(task_id):
        require_read_access(principal, task)
        return task
    raise build_not_found_error(Task, task_id)


@contextmanager
def lock_task_for_update(principal: TaskPrincipal, task_id: UUID) -> Iterator[Task]:
    """The locked task, to pass to the lifecycle. Serialize it after the block, when the unit of work has flushed."""
    with lifecycle.lock_task(task_id) as task:
        require_write_access(principal, task)
        if check_precondition := principal.task_preconditions.pop(task_id, None):
            check_precondition(task)
        yield task


@contextmanager
def lock_task_for_message(principal: TaskPrincipal, task_id: UUID) -> Iterator[Task]:
    """Like `lock_task_for_update`, for sending a message.

    A message is a prompt to an agent that may have other files and permissions. So a session sends only within its
    own tree, to the tasks that it created, and to the task that created its own.
    """
    with lifecycle.lock_task(task_id) as task:
        require_read_access(principal, task)
        if (sender_id := principal.actor.task_id) and task.creator_task_id != sender_id:
            senders = select_tree_positions([sender_id])
            if not any(task.root_id == sender.root_id or task.id == sender.creator_task_id for sender in senders):
                raise Forbidden(
                    "You may message only the tasks of your own tree, those that you created, and the one that "
                    "created yours. Ask a person to pass it on."
                )
        yield task


@contextmanager
def lock_task_for_document(principal: TaskPrincipal, task_id: UUID) -> Iterator[Task]:
    """Like `lock_task_for_update`. A session also writes documents on its task's ancestors, to share them."""
    with lifecycle.lock_task(task_id) as task:
        require_read_access(principal, task)
        writers = select_tree_positions([principal.actor.task_id]) if principal.actor.task_id else []
        if not any(task.id in _iterate_ancestor_ids(writer) for writer in writers):
            require_write_access(principal, task)
        yield task


def require_parent_access(principal: TaskPrincipal, parent_id: UUID | None) -> None:
    """Adding a child changes the parent, which then waits for it and merges its work."""
    if parent_id and principal.actor.task_id not in (None, parent_id):
        for parent in select_tree_positions([parent_id]):
            if parent.workspace_id in principal.workspace_ids:  # The lifecycle rejects any other as unknown.
                require_write_access(principal, parent)


def require_read_access(principal: TaskPrincipal, task: Task | TreePosition) -> None:
    if task.workspace_id not in principal.workspace_ids:
        raise build_not_found_error(Task, task.id)


def require_write_access(principal: TaskPrincipal, task: Task | TreePosition) -> None:
    require_read_access(principal, task)
    if principal.actor.task_id != task.creator_task_id and not is_in_own_subtree(principal, task):
        raise Forbidden(
            "You may change only your own task, its subtasks and the tasks that you created. Ask a person to do it."
        )


def is_in_own_subtree(principal: TaskPrincipal, task: Task | TreePosition) -> bool:
    """Whether `task` is the session's own task or a descendant of it. For a user this is always true."""
    return principal.actor.task_id in (None, task.id) or principal.actor.task_id in _iterate_ancestor_ids(task)


def _iterate_ancestor_ids(task: Task | TreePosition) -> Iterator[UUID]:
    visited_ids, ancestor_id = set(), task.parent_id
    while ancestor_id and ancestor_id not in visited_ids:
        yield ancestor_id
        visited_ids.add(ancestor_id)
        ancestor_id = next((position.parent_id for position in select_tree_positions([ancestor_id])), None)
