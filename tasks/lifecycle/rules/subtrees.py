"""Cancelling, archiving, unarchiving or deleting a task's descendants, and updating their root and depth.

A large subtree takes several transactions. Until the last one, commands on it are rejected, and no run of its tree is
claimed, no task of its tree is pulled, and no parent in it is woken.
"""

from datetime import datetime
from uuid import UUID

from kandev.core.errors import Conflict, ValidationFailed
from tasks.lifecycle.store import attachments, history, tree_positions
from tasks.lifecycle.store.loaders import get_descendant_ids, get_matching_tasks, get_parent, get_task, get_tasks
from tasks.models import DeferredBatch, State, Task
from tasks.unit_of_work import SubtreeAction, SubtreeChange, get_pending_work, get_unit_of_work

MAX_DEPTH = 32


def request_change(root: Task, action: SubtreeAction, archived_at: datetime | None = None) -> None:
    """Have the flush apply `action` to the descendants, parents first."""
    unit = get_unit_of_work()
    # The change that is being applied includes these descendants.
    if not unit.is_changing_subtree and (descendant_ids := get_descendant_ids(root)):
        _reject_unfinished_unarchive(root, descendant_ids)
        unit.pending.subtree_changes[SubtreeChange(action, root.id, archived_at)].add_all(descendant_ids)


def _reject_unfinished_unarchive(root: Task, descendant_ids: list[UUID]) -> None:
    """A cancel or an archive skips the descendants that are still archived, and they would then be open."""
    for task_id, action in _get_unfinished_actions(root).items():
        if action == SubtreeAction.UNARCHIVE and task_id in descendant_ids:
            require_no_unfinished_action(get_task(task_id))


def request_deletion(root: Task, descendant_ids: list[UUID]) -> None:
    """Have the flush delete the subtree, children first."""
    change = SubtreeChange(SubtreeAction.DELETE, root.id, None)
    unit, task_ids = get_unit_of_work(), [*reversed(descendant_ids), root.id]
    unit.pending.subtree_changes[change].add_all(task_ids)
    if history.find_large_history(task_ids[: unit.remaining_capacity]) is not None:
        unit.remaining_capacity = 0  # `maintenance.cascades` deletes the history first.


def apply_next_change() -> None:
    unit = get_unit_of_work()
    change, task_ids = next(iter(unit.pending.subtree_changes.items()))
    tasks = get_tasks(unit.take_ids(task_ids))
    if not task_ids:
        del unit.pending.subtree_changes[change]
    unit.is_changing_subtree = True
    if change.action == SubtreeAction.DELETE:
        _delete_tasks(tasks, change.root_id)
    else:
        for task in tasks:
            _change_task(task, change)
    unit.is_changing_subtree = False


def _change_task(task: Task, change: SubtreeChange) -> None:
    match change.action:
        case SubtreeAction.CANCEL if task.is_open:
            task.state = State.CANCELLED
        case SubtreeAction.ARCHIVE if task.is_open:
            task.archived_at = change.archived_at
        case SubtreeAction.UNARCHIVE if task.archived_at == change.archived_at:
            task.archived_at = None
    task.save()


def _delete_tasks(tasks: list[Task], subtree_root_id: UUID) -> None:
    """The tree's root takes over their usage, or deleting subtasks would renew the budget."""
    if tasks and tasks[0].root_id != subtree_root_id:
        root = get_task(tasks[0].root_id)
        root.tokens += sum(task.tokens for task in tasks)
        root.cost += sum(task.cost for task in tasks)
        root.save()
    # A descendant whose deletion has failed becomes an orphan.
    get_pending_work().root_ids_with_deletions.add_all(task.root_id for task in tasks if task.id == subtree_root_id)
    Task.objects.filter(id__in=[task.id for task in tasks]).delete()


def _get_unfinished_actions(task: Task) -> dict[UUID, str]:
    """The actions that deferred batches are still applying in the tree of `task`, by the id of their subtree's root."""
    if not task.has_changing_tree:
        return {}
    batches = DeferredBatch.objects.filter(subtree_root__root_id=task.root_id)
    return dict(batches.values_list("subtree_root", "kind").distinct())


def find_unfinished_action(task: Task) -> SubtreeAction | None:
    """The action that deferred batches are still applying to a subtree which includes `task`."""
    if not (actions := _get_unfinished_actions(task)):
        return None
    ancestor: Task | None = task
    while ancestor and ancestor.id not in actions:
        ancestor = get_parent(ancestor)
    return SubtreeAction(actions[ancestor.id]) if ancestor else None


def require_no_unfinished_action(task: Task) -> None:
    if action := find_unfinished_action(task):
        raise Conflict(f'The request to {action} the subtree with "{task.title}" is still running. Try again shortly.')


def update_positions(root: Task) -> None:
    """The task has a new parent, or none. Budgets are summed by `root_id`, so this is never deferred."""
    parent, descendant_ids = get_parent(root), get_descendant_ids(root)
    root_id, depth = (parent.root_id, parent.depth + 1) if parent else (root.id, 0)
    task_ids = [root.id, *descendant_ids]
    if get_task(task_ids[-1]).depth - root.depth + depth > MAX_DEPTH:  # The last one is the deepest.
        raise ValidationFailed(f"parent_id: a tree of tasks is {MAX_DEPTH} levels deep at most.", "parent_id")
    tree_positions.shift_tasks(task_ids, root_id, depth - root.depth)
    if parent and parent.may_have_attachments:
        attachments.mark_tree(parent)
    root.save()


def update_orphan_positions(root_ids: list[UUID]) -> None:
    """A child whose parent was deleted becomes a root."""
    for orphan in get_matching_tasks(Task.objects.filter(root_id__in=root_ids, parent=None, depth__gt=0)):
        update_positions(orphan)
