"""Reduces REST's response shapes for a model's context: fewer fields, no empty values, truncated text, small pages."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from kandev.core.pagination import PageWindow
from kandev.core.serialization import Row
from mcp_gateway.registry import Result
from tasks.models import MergeStatus
from tasks.queries import related_tasks, wait_context, wait_reasons, wait_types
from tasks.queries.subtree_usage import USAGE_FIELDS, get_subtree_usages

type RowsSerializer = Callable[[Sequence[Row]], Iterable[Result]]
PAGE_SIZE = 25
# Limits in characters.
MAX_BRIEF_LENGTH = 500  # One text in a list of tasks.
MAX_FIELD_LENGTH = 2000  # One text in any other list or object.
MAX_RESULT_LENGTH = 40_000  # All the long texts in one result.
_BRIEF_FIELDS = ("id", "title", "state", "workflow_id", "workflow_step_id", "parent_id", "summary", "archived_at")
_VERBOSE_FIELDS = (*_BRIEF_FIELDS, "description", "priority", "external_id", "agent_profile_id")
TASK_FIELDS = tuple(dict.fromkeys((*_VERBOSE_FIELDS, "workspace_id", *USAGE_FIELDS, *wait_context.WAIT_FIELDS)))


def compact_fields(row: Row, fields: Collection[str] = (), max_length: int = MAX_FIELD_LENGTH) -> Result:
    """Select `fields` (by default all but the timestamps), drop empty values, and truncate strings to `max_length`."""
    names = fields or (name for name in row if name not in ("created_at", "updated_at"))
    items = ((name, row[name]) for name in names)
    return {name: _truncate_value(value, max_length) for name, value in items if value or value == 0}


def _truncate_value(value: object, max_length: int) -> object:
    if isinstance(value, str) and len(value) > max_length:
        return f"{value[:max_length]}… [{len(value) - max_length} more characters]"
    return value


def serialize_tasks(rows: Sequence[Row]) -> list[Result]:
    """Takes rows of `values(*TASK_FIELDS)`. The query count does not depend on the row count."""
    reasons, merge_fields = wait_reasons.get_wait_reasons(rows), _get_merge_fields(rows)
    usage_fields = _get_usage_fields(rows)
    return [
        compact_task(row, reasons.get(row["id"])) | merge_fields.get(row["worktree_id"], {}) | usage_fields[row["id"]]
        for row in rows
    ]


def serialize_task(row: Row) -> Result:
    """The result of a change to a task. It has no merge status, which would cost each change a query."""
    return compact_task(row, wait_reasons.get_wait_reasons([row]).get(row["id"]))


def _get_merge_fields(rows: Sequence[Row], *, verbose: bool = False) -> dict[UUID, Result]:
    """By worktree id, for the tasks that have changed a file."""
    names = ("merge_status", "revision") if verbose else ("merge_status",)
    return {
        worktree_id: compact_fields(worktree._asdict(), names)
        for worktree_id, worktree in wait_context.WaitContext(rows).worktrees.items()
        if worktree.merge_status != MergeStatus.EMPTY
    }


def _get_usage_fields(rows: Sequence[Row]) -> dict[UUID, Result]:
    """By task id: the nonzero values of each `SubtreeUsage`."""
    return {
        task_id: {name: value for name, value in usage._asdict().items() if value}
        for task_id, usage in get_subtree_usages(rows).items()
    }


def compact_task(
    row: Row, wait_reason: wait_types.WaitReason | None, *, verbose: bool = False, max_length: int = MAX_BRIEF_LENGTH
) -> Result:
    result = compact_fields(row, _VERBOSE_FIELDS if verbose else _BRIEF_FIELDS, max_length)
    if row["error"]:
        # Renamed, because a top-level `error` key marks the tool call as failed.
        result["last_error"] = _truncate_value(row["error"], max_length)
    if wait_reason:
        result["waiting_on"] = compact_fields(vars(wait_reason.to_public()), max_length=MAX_BRIEF_LENGTH)
    return result


def serialize_related_tasks(related: related_tasks.RelatedTasks, page_number: int, *, verbose: bool) -> Result:
    rows = related.rows
    reasons, merge_fields = wait_reasons.get_wait_reasons(rows), _get_merge_fields(rows, verbose=verbose)
    usage_fields = _get_usage_fields(rows) if verbose else {}
    # A verbose row has two long texts, the description and the summary, and all rows share MAX_RESULT_LENGTH.
    relative_length = min(MAX_FIELD_LENGTH, MAX_RESULT_LENGTH // (2 * len(rows)))

    def serialize_row(row: Row, verbose_length: int = relative_length) -> Result:
        max_length = verbose_length if verbose else MAX_BRIEF_LENGTH
        task = compact_task(row, reasons.get(row["id"]), verbose=verbose, max_length=max_length)
        return task | merge_fields.get(row["worktree_id"], {}) | usage_fields.get(row["id"], {})

    result: Result = {
        "task": serialize_row(related.task, MAX_RESULT_LENGTH),
        "parent": serialize_row(related.parent) if related.parent else None,
    }
    result |= {relation.value: [serialize_row(row) for row in page.items] for relation, page in related.pages.items()}
    if totals := {relation.value: page.total for relation, page in related.pages.items() if page.total > PAGE_SIZE}:
        result |= {"totals": totals, **_build_next_page_field(page_number, max(totals.values()))}
    return result


def build_rows_serializer(serialize_row: Callable[[Row], Mapping[str, Any]], *fields: str) -> RowsSerializer:
    """Wrap a REST serializer, so that `compact_fields` is applied to each of its results."""
    return lambda rows: (compact_fields(serialize_row(row), fields) for row in rows)


def build_page_window(page_number: int) -> PageWindow:
    return PageWindow.from_page_number(page_number, PAGE_SIZE)


def serialize_page(key: str, rows: QuerySet[Any, Any], page_number: int, serialize_rows: RowsSerializer) -> Result:
    page = build_page_window(page_number).paginate_queryset(rows)
    items = list(serialize_rows(page.items))
    return {key: items, "total": page.total, **_build_next_page_field(page_number, page.total)}


def _build_next_page_field(page_number: int, total: int) -> Result:
    return {"next_page": page_number + 1} if build_page_window(page_number).has_next_page(total) else {}


def serialize_text_chunk(key: str, text: str, offset: int) -> Result:
    """For a text that must not be truncated: the caller reads it in chunks, by following `next_offset`."""
    end = offset + MAX_RESULT_LENGTH
    return {key: text[offset:end], **({"next_offset": end} if end < len(text) else {})}
