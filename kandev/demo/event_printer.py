"""Print the demo's timeline events as they are recorded."""

import time
from collections.abc import Callable
from datetime import datetime

from django.core.management import CommandError

from kandev.core import pubsub, thread_pool
from tasks.models import Run, State, Task, TaskEvent
from tasks.queries import inbox

TIMEOUT_SECONDS = 120


async def print_events_until_completed(parent: Task, write_line: Callable[[str], object]) -> None:
    """Return once `parent` is COMPLETED and no run is open, which means that its work has landed."""
    last_id, deadline = 0, time.monotonic() + TIMEOUT_SECONDS
    with pubsub.subscribe(pubsub.Topic.EVENTS) as subscription:
        while time.monotonic() < deadline:
            is_completed = await thread_pool.run_in_database_thread(_is_completed, parent)
            events = await thread_pool.run_in_database_thread(_list_events_after, last_id)
            for event_id, created_at, title, text in events:
                last_id = event_id
                write_line(f"{(created_at - parent.created_at).total_seconds():6.2f}s  {title:22}{text}")
            if is_completed:
                return
            await subscription.wait(1)
    inbox_items = await thread_pool.run_in_database_thread(inbox.list_inbox_items, [parent.workspace_id])
    raise CommandError(f"The demo did not finish within {TIMEOUT_SECONDS} seconds. Inbox: {inbox_items}")


def _list_events_after(last_id: int) -> list[tuple[int, datetime, str, str]]:
    return list(TaskEvent.objects.filter(id__gt=last_id).values_list("id", "created_at", "task__title", "text"))


def _is_completed(parent: Task) -> bool:
    parent.refresh_from_db()
    if parent.is_terminal and parent.state != State.COMPLETED:
        raise CommandError(f"The demo's task is {parent.state}. {parent.error}")
    return parent.is_terminal and not Run.objects.filter(ended_at__isnull=True).exists()
