"""Writing one value to many tasks of a tree in one statement, and to those that the unit of work has loaded."""

from datetime import datetime
from uuid import UUID

from django.db.models import F
from django.db.models.sql import Query
from django.utils import timezone

from kandev.core.db.compiled_query import build_update_query, compiled_write
from tasks.models import Run, Task
from tasks.unit_of_work import get_unit_of_work, mark_dirty


@compiled_write
def _update_positions(task_ids: list[UUID], root_id: UUID, depth_offset: int, now: datetime) -> Query:
    tasks = Task.objects.filter(id__in=task_ids)
    return build_update_query(tasks, root_id=root_id, depth=F("depth") + depth_offset, updated_at=now)


@compiled_write
def _update_task_hosts(root_id: UUID, host: str) -> Query:
    return build_update_query(Task.objects.filter(root_id=root_id, host=""), host=host)


@compiled_write
def _update_ready_run_hosts(root_id: UUID, host: str) -> Query:
    task_ids = Task.objects.filter(root_id=root_id, host="").values("id")
    runs = Run.objects.filter(task__in=task_ids, ended_at__isnull=True, status=Run.Status.READY, host="")
    return build_update_query(runs, host=host)


def shift_tasks(task_ids: list[UUID], root_id: UUID, depth_offset: int) -> None:
    _update_positions(task_ids, root_id, depth_offset, timezone.now())
    loaded_tasks = get_unit_of_work().get_rows(Task)
    for task in filter(None, map(loaded_tasks.get, task_ids)):
        task.root_id, task.depth = root_id, task.depth + depth_offset
        task.mark_stored(("root_id", "depth"))


def pin_tree_to_host(root_id: UUID, host: str) -> None:
    """Set `host` on the tasks of the tree that have none, and on their ready runs."""
    _update_ready_run_hosts(root_id, host)
    _update_task_hosts(root_id, host)
    for task in get_unit_of_work().get_rows(Task).values():
        if task.root_id == root_id and not task.host:
            task.host = host
            task.mark_stored(("host",))
            mark_dirty(task)
