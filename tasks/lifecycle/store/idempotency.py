"""Idempotency keys: an `Operation` row is inserted in the same transaction as the effects that it identifies."""

from typing import Any

from django.db.models import QuerySet

from kandev.core.db.compiled_query import compiled_query
from kandev.core.db.model_writer import insert_row
from tasks.models import Operation, Task


@compiled_query
def _select_operation(key: str) -> QuerySet[Operation]:
    return Operation.objects.filter(id=key)


def find_operation(key: str) -> Operation | None:
    return next(iter(_select_operation(key)), None)


def insert_idempotency_key(task: Task, key: str, **data: Any) -> bool:
    """Return false if `key` exists already."""
    if find_operation(key):
        return False
    insert_row(Operation(id=key, task_id=task.id, data=data))
    return True
