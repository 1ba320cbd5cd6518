"""Deleting the messages and events of tasks that ended long ago."""

from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet

from tasks.models import OPEN, Attachment, Message, Task, TaskEvent

BATCH_SIZE = 2000


def prune_history(before: datetime) -> tuple[int, int]:
    """Return the numbers of deleted messages and events. The attachments of a conversation are deleted with it.

    The children of an open parent keep theirs, because a child's last message may yet become its summary.
    """
    has_open_parent = Exists(Task.objects.filter(OPEN, id=OuterRef("parent")))
    retained_tasks = Task.objects.filter(OPEN | Q(updated_at__gte=before) | has_open_parent, id=OuterRef("task_id"))
    is_expired = Q(created_at__lt=before) & ~Exists(retained_tasks)  # On PostgreSQL, a large `NOT IN` is slow.
    for attachment in Attachment.objects.filter(is_expired, task__isnull=False).exclude(source=Attachment.Source.TASK):
        attachment.delete()
    return _delete_in_batches(Message.objects.filter(is_expired)), _delete_in_batches(
        TaskEvent.objects.filter(is_expired)
    )


def _delete_in_batches(rows: QuerySet[Any]) -> int:
    """Short transactions keep a running server from waiting long for the database."""
    deleted_count = last_key = 0
    while keys := list(rows.filter(pk__gt=last_key).order_by("pk").values_list("pk", flat=True)[:BATCH_SIZE]):
        with transaction.atomic():
            deleted_count += rows.model.objects.filter(pk__in=keys).delete()[0]
        last_key = keys[-1]
    return deleted_count
