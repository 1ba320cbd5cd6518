"""Single tasks, their positions in the hierarchy, and the rows that a serialized task includes."""

from typing import NamedTuple
from uuid import UUID

from django.db.models import QuerySet

from kandev.core.db.compiled_query import compiled_query, compiled_rows
from tasks.models import Dependency, Task, TaskRepository


class TreePosition(NamedTuple):
    id: UUID
    workspace_id: UUID
    parent_id: UUID | None
    root_id: UUID
    creator_task_id: UUID | None


class RepositoryLinkRow(NamedTuple):
    task_id: UUID
    repository_id: UUID
    base_branch: str


@compiled_query
def select_task(task_id: UUID) -> QuerySet[Task]:
    return Task.objects.filter(id=task_id)


@compiled_rows(TreePosition)
def select_tree_positions(task_ids: list[UUID]) -> QuerySet[Task]:
    return Task.objects.filter(id__in=task_ids)


@compiled_query
def select_predecessor_pairs(task_ids: list[UUID]) -> QuerySet[Dependency, tuple[UUID, UUID | None]]:
    dependencies = Dependency.objects.filter(task__in=task_ids, predecessor__isnull=False)
    return dependencies.order_by("id").values_list("task", "predecessor")


@compiled_rows(RepositoryLinkRow)
def select_repository_links(task_ids: list[UUID]) -> QuerySet[TaskRepository]:
    return TaskRepository.objects.filter(task__in=task_ids)
