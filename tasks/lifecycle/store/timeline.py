"""Recording timeline events. They are buffered, and inserted together before the commit."""

from typing import Any
from uuid import UUID

from django.db import connection

from kandev.core.db.model_writer import insert_rows
from kandev.core.pubsub import Topic
from kandev.core.text import truncate_text
from tasks.models import EventKind, Task, TaskEvent
from tasks.unit_of_work import get_unit_of_work, publish_on_commit

MAX_EVENT_TEXT = 2000
TIMELINE_LOCK_ID = 0x6B616E646576


def record_event(task: Task, kind: EventKind, text: str, **data: Any) -> None:
    actor = get_unit_of_work().actor
    event = TaskEvent(
        workspace_id=task.workspace_id,
        task_id=task.id,
        kind=kind.value,
        text=truncate_text(text, MAX_EVENT_TEXT),
        actor=actor.name,
        actor_kind=actor.kind.value,
        actor_task_id=actor.task_id,
        data={**data, "is_by_reviewer": True} if actor.is_reviewer else data,
    )
    get_buffered_events().append(event)


def get_buffered_events() -> list[TaskEvent]:
    return get_unit_of_work().get_unsaved_rows(TaskEvent)


def insert_buffered_events() -> None:
    if not (events := get_buffered_events()):
        return
    if connection.vendor == "postgresql":
        # Held until the commit, so that ids become visible in order and a stream that resumes misses none.
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_xact_lock(%s)", [TIMELINE_LOCK_ID])
    insert_rows(events)
    publish_on_commit(Topic.EVENTS)


def delete_timelines(task_ids: list[UUID]) -> None:
    """Delete the stored and buffered events of deleted tasks, except the `deleted` events."""
    TaskEvent.objects.filter(task_id__in=task_ids).delete()
    deleted_ids, events = set(task_ids), get_buffered_events()
    events[:] = [event for event in events if event.task_id not in deleted_ids or event.kind == EventKind.DELETED]
