"""Reading the pull requests of this host's tasks from their code hosts. It writes nothing to those."""

import asyncio
import logging
import time
from datetime import datetime, timedelta
from itertools import groupby
from operator import attrgetter
from uuid import UUID

from django.conf import settings
from django.utils import timezone

from kandev.core import pubsub
from kandev.core.errors import ApplicationError
from tasks.code_host_tokens import get_token
from tasks.integrations.code_hosts import base as hosts
from tasks.integrations.code_hosts import create_code_host
from tasks.lifecycle.dispatch import pull_request_snapshots
from tasks.models import PullRequest
from tasks.runner.pull_request_reader import PullRequestReader, load_comment_context
from tasks.runner.run_context import call_with_retry
from workflows.models import CodeHost

logger = logging.getLogger(__name__)
MIN_POLL_INTERVAL_SECONDS = 10  # Of one code host, however many webhooks arrive.
MAX_UNREPORTED_OUTAGE = timedelta(minutes=15)


def _list_pull_requests() -> list[PullRequest]:
    rows = pull_request_snapshots.filter_polled_pull_requests().filter(host=settings.KANDEV_HOST)
    return list(rows.select_related("code_host").order_by("code_host", "created_at"))


class _HostPoller:
    """It keeps one client, which holds the ETags and the time at which a rate limit resets."""

    def __init__(self) -> None:
        self._client: hosts.CodeHost | None = None
        self._client_settings: tuple[str, ...] = ()
        self._seen_requests: dict[UUID, datetime | None] = {}  # Each row's `poll_requested_at` at its last poll.
        self._polled_at = self._fully_polled_at = -float("inf")
        self.future: asyncio.Task[None] | None = None

    def select_due_rows(self, rows: list[PullRequest]) -> list[PullRequest]:
        now, interval = time.monotonic(), settings.KANDEV_PULL_REQUEST_POLL_SECONDS
        if now - self._fully_polled_at >= interval:
            self._polled_at = self._fully_polled_at = now
            self._seen_requests.clear()
            return rows
        due_rows = [row for row in rows if self.is_requested(row)]
        if not due_rows or now - self._polled_at < min(MIN_POLL_INTERVAL_SECONDS, interval):
            return []
        self._polled_at = now
        return due_rows

    def is_requested(self, row: PullRequest) -> bool:
        return row.id not in self._seen_requests or self._seen_requests[row.id] != row.poll_requested_at

    async def poll_rows(self, rows: list[PullRequest]) -> None:
        self._seen_requests |= {row.id: row.poll_requested_at for row in rows}
        try:
            client = await asyncio.to_thread(self._get_client, rows[0].code_host)
            keys = {(row.repository_path, row.number) for row in rows}
            fingerprints = await asyncio.to_thread(client.get_fingerprints, keys)
        except Exception as error:
            for row in rows:
                await _report_error(row, error)
            return
        reader = PullRequestReader(client)
        for row in rows:
            try:
                await _poll_row(reader, row, fingerprints.get((row.repository_path, row.number)))
            except Exception as error:
                await _report_error(row, error)

    def _get_client(self, code_host: CodeHost | None) -> hosts.CodeHost:
        if not code_host:
            raise ApplicationError("Its code host was deleted. Add that again, then unlink and link the pull request.")
        client_settings = (code_host.kind, code_host.url, get_token(code_host))
        if not self._client or client_settings != self._client_settings:
            self.close_client()
            self._client, self._client_settings = create_code_host(*client_settings), client_settings
        return self._client

    def close_client(self) -> None:
        if self._client:
            self._client.close()
            self._client = None


async def poll_pull_requests() -> None:
    """Run until cancelled. Each code host is polled by itself, so one that hangs delays no other."""
    pollers: dict[UUID | None, _HostPoller] = {}
    with pubsub.subscribe(pubsub.Topic.PULL_REQUESTS) as subscription:
        try:
            while True:
                delay_seconds = settings.KANDEV_PULL_REQUEST_POLL_SECONDS
                rows = await call_with_retry(_list_pull_requests)
                for code_host_id, group in groupby(rows, attrgetter("code_host_id")):
                    poller, host_rows = pollers.setdefault(code_host_id, _HostPoller()), list(group)
                    if (not poller.future or poller.future.done()) and (due_rows := poller.select_due_rows(host_rows)):
                        poller.future = asyncio.create_task(poller.poll_rows(due_rows))
                    delay_seconds = min(delay_seconds, MIN_POLL_INTERVAL_SECONDS)
                await subscription.wait(delay_seconds)
        finally:
            for poller in pollers.values():
                if poller.future:
                    poller.future.cancel()


async def _poll_row(reader: PullRequestReader, row: PullRequest, fingerprint: str | None) -> None:
    if fingerprint is None:
        raise hosts.NotFoundError(f"The code host has no pull request {row}")
    observation = None
    if await asyncio.to_thread(reader.is_stale, row, fingerprint):
        comment_context = await call_with_retry(load_comment_context, row)
        observation = await asyncio.to_thread(reader.read_observation, row, fingerprint, *comment_context)
    if observation or row.poll_error or (row.settles_at and row.settles_at <= timezone.now()):
        await call_with_retry(pull_request_snapshots.record_poll, row, observation)


async def _report_error(row: PullRequest, error: Exception) -> None:
    needs_person_at = timezone.now()
    if isinstance(error, hosts.RateLimitedError):
        needs_person_at = max(needs_person_at, error.retry_at) + MAX_UNREPORTED_OUTAGE
    elif isinstance(error, hosts.UnavailableError):
        needs_person_at += MAX_UNREPORTED_OUTAGE
    elif not isinstance(error, hosts.CodeHostError | ApplicationError):
        logger.error("task=%s Could not poll %s.", row.task_id, row, exc_info=error)
    if (message := str(error) or repr(error)) != row.poll_error:
        await call_with_retry(pull_request_snapshots.record_poll_error, row, message, needs_person_at)
