"""Deleting a large history in batches, before the transaction that deletes its task."""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from tasks.models import AttachmentChunk, Message, Run, TaskEvent

MAX_ROW_COUNT = 1000  # Per table and transaction.


def find_large_history(task_ids: list[UUID]) -> QuerySet[Any] | None:
    """The tasks' messages, events, ended runs or file chunks, if there are more than `MAX_ROW_COUNT` of that kind."""
    tables: Iterable[QuerySet[Any]] = (
        Message.objects.all(),
        TaskEvent.objects.all(),
        Run.objects.filter(ended_at__isnull=False),
    )
    histories = (table.filter(task__in=task_ids).order_by() for table in tables)
    chunks = AttachmentChunk.objects.filter(attachment__task__in=task_ids)
    return next((rows for rows in (*histories, chunks) if rows[MAX_ROW_COUNT:].exists()), None)


def delete_history_batch(task_ids: list[UUID]) -> bool:
    """Return false, and delete nothing, if the remaining history fits into the transaction that deletes the tasks."""
    if (rows := find_large_history(task_ids)) is None:
        return False
    rows.model.objects.filter(pk__in=rows.values("pk")[:MAX_ROW_COUNT]).delete()
    return True
