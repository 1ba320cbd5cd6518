"""Pages of a workspace's or a workflow's tasks. Each row maps the caller's `fields` to their values."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import cache, lru_cache
from typing import Any
from uuid import UUID

from django.db.models import Func, QuerySet, TextField, Value
from django.db.models.expressions import Combinable
from django.db.models.functions import Cast, Length

from kandev.core.db.compiled_query import compiled_query, fetch_rows
from kandev.core.pagination import MAX_BUFFERED_BYTES, Page, PageWindow
from kandev.core.serialization import Row
from tasks.models import Task, filter_unarchived

type FieldNames = tuple[str, ...]
_FIXED_ROW_SIZE = 1000  # The approximate size of a row's short columns.
_LONG_FIELD_NAMES = ("description", "summary", "error", "metadata", "workflow_data")


class TaskScope(StrEnum):
    """The foreign key of `Task` that selects a list."""

    WORKSPACE = "workspace"
    WORKFLOW = "workflow"


def order_by_creation(tasks: QuerySet[Task]) -> QuerySet[Task]:
    return tasks.order_by("created_at", "id")


def select_rows(tasks: QuerySet[Task], fields: FieldNames) -> QuerySet[Task, Row]:
    rows: QuerySet[Task, Any] = tasks.values(*fields)
    return rows


def select_window(tasks: QuerySet[Task], fields: FieldNames, window: PageWindow) -> QuerySet[Task, Row]:
    rows: QuerySet[Task, Row] = select_rows(tasks, fields)[window.slice]
    return rows


def select_count(tasks: QuerySet[Task]) -> QuerySet[Task, int]:
    """Like `count()`, but returns a one-row queryset, which can be compiled."""
    return tasks.order_by().values_list(Func(1, function="COUNT"), flat=True)


def filter_by_scope(scope: TaskScope, scope_id: UUID) -> QuerySet[Task]:
    """Return the tasks in the scope, oldest first, including archived ones."""
    return order_by_creation(Task.objects.filter(**{scope.value: scope_id}))


def get_task_page(tasks: QuerySet[Task], fields: FieldNames, window: PageWindow) -> Page[Row]:
    rows = fetch_rows(select_window(tasks, fields, window))
    return Page(rows, window.get_total(len(rows), tasks.count))


def get_unarchived_task_page(scope: TaskScope, scope_id: UUID, fields: FieldNames, window: PageWindow) -> Page[Row]:
    """The common case of `get_task_page`, with compiled queries."""
    rows = _compile_page_query(scope, fields, window)(scope_id)
    return Page(rows, window.get_total(len(rows), lambda: _compile_count_query(scope)(scope_id)[0]))


def fits_in_memory(scope: TaskScope, scope_id: UUID, window: PageWindow) -> bool:
    """Whether `get_unarchived_task_page` may load the window at once."""
    return sum(_compile_size_query(scope, window)(scope_id)) <= MAX_BUFFERED_BYTES


def iterate_task_batches(tasks: QuerySet[Task], fields: FieldNames, window: PageWindow) -> Iterator[list[Row]]:
    """Yield the window's rows, in batches of about `MAX_BUFFERED_BYTES`. Call it inside `read_snapshot`."""
    task_ids: list[UUID] = []
    batch_size = 0
    for task_id, row_size in fetch_rows(tasks.values_list("id", _build_row_size())[window.slice]):
        task_ids.append(task_id)
        if (batch_size := batch_size + row_size) >= MAX_BUFFERED_BYTES:
            yield _get_rows(task_ids, fields)
            task_ids, batch_size = [], 0
    yield _get_rows(task_ids, fields)


def _build_row_size() -> Combinable:
    size: Combinable = Value(_FIXED_ROW_SIZE)
    for name in _LONG_FIELD_NAMES:
        size += Length(Cast(name, TextField()))
    return size


def _get_rows(task_ids: list[UUID], fields: FieldNames) -> list[Row]:
    rows = {row["id"]: row for row in _compile_rows_query(fields)(task_ids)}
    return [rows[task_id] for task_id in task_ids]


@cache
def _compile_rows_query(fields: FieldNames) -> Callable[[list[UUID]], list[Row]]:
    @compiled_query
    def select_tasks(task_ids: list[UUID]) -> QuerySet[Task, Row]:
        return select_rows(Task.objects.filter(id__in=task_ids), fields)

    return select_tasks


@lru_cache(maxsize=32)
def _compile_size_query(scope: TaskScope, window: PageWindow) -> Callable[[UUID], list[int]]:
    @compiled_query
    def select_sizes(scope_id: UUID) -> QuerySet[Task, int]:
        tasks = filter_unarchived(filter_by_scope(scope, scope_id))
        sizes: QuerySet[Task, int] = tasks.values_list(_build_row_size(), flat=True)[window.slice]
        return sizes

    return select_sizes


@lru_cache(maxsize=32)
def _compile_page_query(scope: TaskScope, fields: FieldNames, window: PageWindow) -> Callable[[UUID], list[Row]]:
    """LIMIT and OFFSET are literals in the SQL, so each `window` needs its own compiled query."""

    @compiled_query
    def select_page(scope_id: UUID) -> QuerySet[Task, Row]:
        return select_window(filter_unarchived(filter_by_scope(scope, scope_id)), fields, window)

    return select_page


@cache
def _compile_count_query(scope: TaskScope) -> Callable[[UUID], list[int]]:
    @compiled_query
    def count_tasks(scope_id: UUID) -> QuerySet[Task, int]:
        return select_count(filter_unarchived(filter_by_scope(scope, scope_id)))

    return count_tasks
