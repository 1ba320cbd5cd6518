"""Making a command idempotent for a key that the caller chooses."""

from collections.abc import Callable
from typing import cast

from tasks.lifecycle.store.idempotency import find_operation, insert_idempotency_key
from tasks.models import Run, Task


def run_once[Result](task: Task, action: str, key: str, command: Callable[[], Result]) -> Result:
    """Call `command`, unless `action` has succeeded with `key` before: then return that call's result.

    `command` returns a run, a string or the task. The caller holds the task's lock.
    """
    if not key:
        return command()
    operation_id = f"{action}:{task.id}:{key}"
    if operation := find_operation(operation_id):
        run_id = operation.data.get("run_id")
        return cast(Result, Run.objects.get(id=run_id) if run_id else operation.data.get("value", task))
    result = command()
    data = (
        {"run_id": str(result.id)} if isinstance(result, Run) else {"value": result} if isinstance(result, str) else {}
    )
    insert_idempotency_key(task, operation_id, **data)
    return result
