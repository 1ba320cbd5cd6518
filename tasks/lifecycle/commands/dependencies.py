"""Adding and removing a task's predecessors."""

from collections.abc import Sequence
from uuid import UUID

from kandev.core.errors import ValidationFailed
from tasks.actor import Actor
from tasks.lifecycle.commands.authorization import lock_task_for_actor
from tasks.lifecycle.rules import dependencies
from tasks.lifecycle.store.dependencies import get_predecessor_ids
from tasks.lifecycle.store.loaders import find_task, get_referenced_task, get_tasks
from tasks.lifecycle.store.timeline import record_event
from tasks.models import Dependency, EventKind, State, Task
from tasks.schemas.requests import MAX_PREDECESSORS


def add_dependency(task: Task | UUID, actor: Actor, predecessor_id: UUID) -> Task:
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        predecessor_ids = [*get_predecessor_ids(task), predecessor_id]
        replace_dependencies(task, predecessor_ids, "depends_on_task_id", keeps_deleted=True)
    return task


def remove_dependency(task: Task | UUID, actor: Actor, predecessor_id: UUID) -> Task:
    """If `predecessor_id` does not exist, remove the dependencies on all deleted tasks."""
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        remaining_ids = [other_id for other_id in get_predecessor_ids(task) if other_id != predecessor_id]
        replace_dependencies(task, remaining_ids, "depends_on_task_id", keeps_deleted=bool(find_task(predecessor_id)))
    return task


def replace_dependencies(
    task: Task, predecessor_ids: Sequence[UUID], field: str, *, keeps_deleted: bool = False
) -> None:
    requested_ids, current_ids = dict.fromkeys(predecessor_ids), set(get_predecessor_ids(task))
    if len(requested_ids) > MAX_PREDECESSORS:
        raise ValidationFailed(f"{field}: a task waits for {MAX_PREDECESSORS} others at most.", field)
    added_ids = [task_id for task_id in requested_ids if task_id not in current_ids]
    added_tasks = [get_referenced_task(task_id, task.workspace_id, field) for task_id in added_ids]
    if any(other.is_withheld and other.state == State.COMPLETED for other in added_tasks):
        raise ValidationFailed(f"{field}: that task is one of several attempts. Wait for the kept one.", field)
    dependencies.reject_cycle(task, added_tasks, field)
    removed_ids = current_ids - requested_ids.keys()
    task.dependencies.filter(predecessor__in=removed_ids).delete()
    for predecessor in get_tasks(sorted(removed_ids)):
        record_event(task, EventKind.EDITED, f'No longer waits for "{predecessor.title}".')
    if not keeps_deleted:
        task.dependencies.filter(predecessor__isnull=True).delete()
    Dependency.objects.bulk_create(Dependency(task=task, predecessor=predecessor) for predecessor in added_tasks)
    for predecessor in added_tasks:
        record_event(task, EventKind.DEPENDENCY_ADDED, f'Waits for "{predecessor.title}".')
    task.awaits_predecessors |= bool(added_tasks)
    dependencies.check_predecessors(task)
    dependencies.release_slot_if_blocked(task)
