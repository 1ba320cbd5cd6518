"""Queries on the graph of dependencies."""

from uuid import UUID

from django.db.models import QuerySet

from kandev.core.db.compiled_query import compiled_query
from tasks.models import Dependency, Task


@compiled_query
def select_waiting_dependent_ids(predecessor_ids: list[UUID]) -> QuerySet[Dependency, UUID]:
    dependencies = Dependency.objects.filter(predecessor__in=predecessor_ids, task__awaits_predecessors=True)
    return dependencies.values_list("task", flat=True).distinct()


@compiled_query
def select_wait_edges(awaited_ids: list[UUID]) -> QuerySet[Dependency, tuple[UUID, UUID | None]]:
    """Pairs of a waiting task and the awaited one: a dependent and its predecessor, or a parent and its child."""
    parent_edges = Task.objects.filter(id__in=awaited_ids, parent__isnull=False).values_list("parent", "id")
    return Dependency.objects.filter(predecessor__in=awaited_ids).values_list("task", "predecessor").union(parent_edges)


def get_predecessor_ids(task: Task) -> list[UUID]:
    return list(task.dependencies.filter(predecessor__isnull=False).values_list("predecessor", flat=True))
