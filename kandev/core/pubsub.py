"""Notifications that rows have changed. They only reduce latency: every subscriber also polls."""

import asyncio
import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from uuid import UUID

from django.conf import settings
from django.db import DatabaseError, connection, transaction
lazy import psycopg

from kandev.core.db.postgresql import sessions

logger = logging.getLogger(__name__)
CHANNEL = "kandev"
RECONNECT_SECONDS = 1


class Topic(StrEnum):
    WORK = "work"  # A run is ready.
    CONTROL = "control"  # A runner must stop a run, deliver an answer or remove a worktree.
    CASCADES = "cascades"  # Deferred batches wait for a job worker.
    PREVIEWS = "previews"  # A runner must start or stop a preview.
    HEARTBEAT_STEPS = "heartbeat_steps"  # A step may have an `on_heartbeat` that a job worker has not seen.
    PULL_REQUESTS = "pull_requests"  # One must be read from its code host now.
    EVENTS = "events"  # A timeline event was recorded.


def get_messages_topic(workspace_id: UUID) -> str:
    """A conversation message in that workspace was added or updated."""
    return f"messages:{workspace_id}"


class Subscription:
    def __init__(self, topics: Collection[str]) -> None:
        self.topics = frozenset(topics)
        self.loop = asyncio.get_running_loop()
        self.event = asyncio.Event()

    async def wait(self, timeout_seconds: float | None) -> bool:
        """Wait for a notification. Return false on timeout."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                await self.event.wait()
        return self.consume_notification()

    def consume_notification(self) -> bool:
        """Return whether a notification is pending, and clear it."""
        is_notified = self.event.is_set()
        self.event.clear()
        return is_notified


class SubscriptionRegistry:
    """The subscriptions of one process. Any thread may notify them."""

    def __init__(self) -> None:
        self._subscriptions: set[Subscription] = set()

    @contextmanager
    def subscribe(self, *topics: str) -> Iterator[Subscription]:
        self._subscriptions.add(subscription := Subscription(topics))
        try:
            yield subscription
        finally:
            self._subscriptions.discard(subscription)

    def notify_subscribers(self, topics: Collection[str]) -> None:
        for subscription in tuple(self._subscriptions):
            if not subscription.topics.isdisjoint(topics):
                with suppress(RuntimeError):  # The subscriber's event loop has just closed.
                    subscription.loop.call_soon_threadsafe(subscription.event.set)


# Process-wide, because a commit on any thread must reach every subscriber.
_REGISTRY = SubscriptionRegistry()
subscribe = _REGISTRY.subscribe
notify_subscribers = _REGISTRY.notify_subscribers


def is_cross_process() -> bool:
    """Whether notifications reach other processes, which requires PostgreSQL."""
    return "postgresql" in str(settings.DATABASES["default"]["ENGINE"])


def publish(topics: Collection[str]) -> None:
    """Notify the subscribers of every process when the current transaction commits."""
    if is_cross_process():
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_notify(%s, %s)", [CHANNEL, " ".join(topics)])
    transaction.on_commit(lambda: notify_subscribers(topics))


async def relay_notifications() -> None:
    """Forward PostgreSQL notifications from other processes to this process's subscribers, until cancelled."""
    if not is_cross_process():
        return
    while True:
        try:
            if (parameters := await asyncio.to_thread(sessions.find_session_parameters)) is None:
                logger.warning("Other processes' changes are found by polling. %s", sessions.TRANSACTION_POOLING_HINT)
                return
            async with await psycopg.AsyncConnection.connect(autocommit=True, **parameters) as listen_connection:
                await listen_connection.execute(f"LISTEN {CHANNEL}")
                async for notification in listen_connection.notifies():
                    notify_subscribers(notification.payload.split())
        except (psycopg.Error, DatabaseError) as error:
            logger.warning("The LISTEN connection failed; subscribers poll until it reconnects: %s", error)
        await asyncio.sleep(RECONNECT_SECONDS)
