"""One poll for all the event streams of an endpoint, so that an idle stream runs no code of its own."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from uuid import UUID

from django import db

from kandev.core import pubsub, thread_pool
from tasks.authentication import TaskPrincipal
from tasks.queries.events import get_latest_event_id

type Headers = Mapping[str, str]  # The names are in lower case.
type Authenticator = Callable[[Headers], TaskPrincipal | None]
type Credential = tuple[tuple[str, str], ...]  # The items of `_CREDENTIAL_HEADERS`.
logger = logging.getLogger(__name__)
POLL_SECONDS = 1.0
_CREDENTIAL_HEADERS = ("authorization", "cookie")


class StreamPoller:
    """Notifies the streams of what may have no notification: another process's event, or a change of access."""

    def __init__(self, authenticate: Authenticator, polls_per_authentication: int) -> None:
        self._authenticate, self._polls_per_authentication = authenticate, polls_per_authentication
        self._stream_counts: Counter[Credential] = Counter()
        self._polling_task: asyncio.Task[None] | None = None
        self._latest_event_id = 0
        self._workspace_ids: dict[Credential, set[UUID] | None] = {}  # None for a revoked credential.

    @contextmanager
    def watch_stream(self, headers: Headers) -> Iterator[None]:
        credential = tuple((name, headers.get(name, "")) for name in _CREDENTIAL_HEADERS)
        self._stream_counts[credential] += 1
        self._polling_task = self._polling_task or asyncio.create_task(self._poll_until_unused())
        try:
            yield
        finally:
            self._stream_counts -= Counter([credential])

    async def _poll_until_unused(self) -> None:
        for poll_number in count(1):
            await asyncio.sleep(POLL_SECONDS)
            if not (credentials := list(self._stream_counts)):
                break
            try:
                is_changed = await thread_pool.run_in_stream_thread(self._detect_change, credentials, poll_number)
            except Exception as error:
                if not isinstance(error, db.Error):
                    logger.exception("The poll of the event streams failed.")
                is_changed = True  # Each stream then meets the error, and ends.
            if is_changed:
                pubsub.notify_subscribers([pubsub.Topic.EVENTS])
        self._polling_task, self._workspace_ids = None, {}

    def _detect_change(self, credentials: list[Credential], poll_number: int) -> bool:
        previous_event_id, self._latest_event_id = self._latest_event_id, get_latest_event_id()
        previous_workspace_ids = self._workspace_ids
        if poll_number % self._polls_per_authentication == 0:
            self._workspace_ids = {credential: self._get_workspace_ids(credential) for credential in credentials}
        return (previous_event_id, previous_workspace_ids) != (self._latest_event_id, self._workspace_ids)

    def _get_workspace_ids(self, credential: Credential) -> set[UUID] | None:
        principal = self._authenticate(dict(credential))
        return set(principal.workspace_ids) if principal else None
