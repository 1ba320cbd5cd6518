"""Choosing a task's predecessors."""

from uuid import UUID

from django.db.models import QuerySet

from tasks.lifecycle.store.dependencies import get_predecessor_ids, select_wait_edges
from tasks.models import State, Task


def filter_possible_predecessors(task: Task) -> QuerySet[Task]:
    """The tasks that `task` does not wait for yet, that can complete, and that do not wait for it."""
    excluded_ids = {task.id}
    level: set[UUID] = {task.id}
    while level := {waiter_id for waiter_id, _ in select_wait_edges(list(level))} - excluded_ids:
        excluded_ids |= level
    tasks = Task.objects.filter(workspace=task.workspace_id, archived_at=None).exclude(state=State.CANCELLED)
    return tasks.exclude(id__in=[*excluded_ids, *get_predecessor_ids(task)])
