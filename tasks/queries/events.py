"""Compiled queries for the event stream."""

from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from kandev.core.db.compiled_query import compiled_query
from kandev.core.serialization import Row
from tasks.models import TaskEvent

BATCH_SIZE = 500


def get_latest_event_id() -> int:
    """Return 0 if there is no event."""
    return max(_select_latest_event_id(), default=0)


def list_events(after_id: int, last_id: int, workspace_ids: list[UUID], task_id: UUID | None = None) -> list[Row]:
    """Return the first `BATCH_SIZE` events with `after_id < id <= last_id`, in id order."""
    if task_id:
        return _select_task_events(after_id, last_id, workspace_ids, task_id)
    return _select_workspace_events(after_id, last_id, workspace_ids)


@compiled_query
def _select_latest_event_id() -> QuerySet[TaskEvent, int]:
    return TaskEvent.objects.order_by("-id").values_list("id", flat=True)[:1]


@compiled_query
def _select_workspace_events(after_id: int, last_id: int, workspace_ids: list[UUID]) -> QuerySet[TaskEvent, Any]:
    return _filter_events(after_id, last_id, workspace_ids).values()[:BATCH_SIZE]


@compiled_query
def _select_task_events(
    after_id: int, last_id: int, workspace_ids: list[UUID], task_id: UUID
) -> QuerySet[TaskEvent, Any]:
    return _filter_events(after_id, last_id, workspace_ids).filter(task=task_id).values()[:BATCH_SIZE]


def _filter_events(after_id: int, last_id: int, workspace_ids: list[UUID]) -> QuerySet[TaskEvent]:
    return TaskEvent.objects.filter(id__gt=after_id, id__lte=last_id, workspace_id__in=workspace_ids)
