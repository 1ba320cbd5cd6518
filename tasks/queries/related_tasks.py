"""A task's parent, children, siblings and dependencies. Each row maps the caller's `fields` to their values."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import StrEnum
from functools import cache, lru_cache
from typing import NamedTuple
from uuid import UUID

from django.db.models import Exists, F, OuterRef, QuerySet

from kandev.core.db.compiled_query import compiled_query, compiled_rows
from kandev.core.pagination import Page, PageWindow
from kandev.core.serialization import Row
from tasks.models import Dependency, Task
from tasks.queries.task_lists import FieldNames, order_by_creation, select_count, select_rows, select_window


class Relation(StrEnum):
    """The values are keys in the result of `list_related_tasks_kandev`."""

    CHILDREN = "children"
    SIBLINGS = "siblings"
    PREDECESSORS = "blockers"
    DEPENDENTS = "blocked_by"


@dataclass(frozen=True)
class RelatedTasks:
    task: Row
    parent: Row | None
    pages: dict[Relation, Page[Row]]

    @property
    def rows(self) -> list[Row]:
        """The row of each distinct task."""
        parents = [self.parent] if self.parent else []
        rows = (*parents, *(row for page in self.pages.values() for row in page.items), self.task)
        return list({row["id"]: row for row in rows}.values())


class ParentRow(NamedTuple):
    workflow_id: UUID
    workflow_revision: UUID
    workflow_step_id: UUID
    repository_id: UUID | None
    worktree_id: UUID | None


@compiled_rows(ParentRow)
def select_parent(parent_id: UUID) -> QuerySet[Task]:
    tasks = Task.objects.filter(id=parent_id)
    return tasks.annotate(workflow_revision=F("workflow__revision"), repository_id=F("repositories"))


def get_related_tasks(
    task_id: UUID, workspace_ids: Collection[UUID], fields: FieldNames, window: PageWindow
) -> RelatedTasks | None:
    """Return None unless the task is in `workspace_ids`. `fields` must include id, parent_id and workspace_id."""
    select_task = _compile_task_query(fields)
    task = next(iter(select_task(task_id)), None)
    if not task or task["workspace_id"] not in workspace_ids:
        return None
    parent = next(iter(select_task(task["parent_id"])), None) if task["parent_id"] else None
    return RelatedTasks(task, parent, {relation: _get_page(task, relation, fields, window) for relation in Relation})


def _get_page(task: Row, relation: Relation, fields: FieldNames, window: PageWindow) -> Page[Row]:
    if not task[f"has_{relation}"]:
        return Page([], 0)
    ids = (task["id"], task["parent_id"])
    rows = _compile_page_query(relation, fields, window)(*ids)
    return Page(rows, window.get_total(len(rows), lambda: _compile_count_query(relation)(*ids)[0]))


def _filter_related(relation: Relation, task_id: UUID, parent_id: UUID) -> QuerySet[Task]:
    unarchived_tasks = Task.objects.filter(archived_at__isnull=True)
    match relation:
        case Relation.CHILDREN:
            return unarchived_tasks.filter(parent=task_id)
        case Relation.SIBLINGS:
            return unarchived_tasks.filter(parent=parent_id).exclude(id=task_id)
        case Relation.PREDECESSORS:
            return Task.objects.filter(dependents__task=task_id)
        case Relation.DEPENDENTS:
            return unarchived_tasks.filter(dependencies__predecessor=task_id)


@cache
def _compile_task_query(fields: FieldNames) -> Callable[[UUID], list[Row]]:
    """Most relations of most tasks are empty, and each false `has_<relation>` column saves a query."""

    @compiled_query
    def select_task(task_id: UUID) -> QuerySet[Task, Row]:
        return select_rows(Task.objects.filter(id=task_id), fields).annotate(
            has_children=Exists(Task.objects.filter(parent=OuterRef("id"))),
            has_siblings=Exists(Task.objects.filter(id=OuterRef("parent"))),
            has_blockers=Exists(Dependency.objects.filter(task=OuterRef("id"))),
            has_blocked_by=Exists(Dependency.objects.filter(predecessor=OuterRef("id"))),
        )

    return select_task


@lru_cache(maxsize=32)
def _compile_page_query(
    relation: Relation, fields: FieldNames, window: PageWindow
) -> Callable[[UUID, UUID], list[Row]]:
    @compiled_query
    def select_page(task_id: UUID, parent_id: UUID) -> QuerySet[Task, Row]:
        return select_window(order_by_creation(_filter_related(relation, task_id, parent_id)), fields, window)

    return select_page


@cache
def _compile_count_query(relation: Relation) -> Callable[[UUID, UUID], list[int]]:
    @compiled_query
    def count_tasks(task_id: UUID, parent_id: UUID) -> QuerySet[Task, int]:
        return select_count(_filter_related(relation, task_id, parent_id))

    return count_tasks
