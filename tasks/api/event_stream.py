"""The event stream as a native ASGI app: between two reads it holds no thread and no database connection."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from django.conf import settings
from django.core.exceptions import DisallowedHost
from django.db import InterfaceError, OperationalError
from django.http import QueryDict
from django.http.request import split_domain_port, validate_host
from rest_framework.exceptions import MethodNotAllowed, NotAuthenticated
lazy from sse_starlette import EventSourceResponse
lazy from starlette.responses import Response
lazy from starlette.types import Receive, Scope, Send

from kandev.core import pubsub, thread_pool
from kandev.core.api.exception_handler import describe_error
from kandev.core.api.routing import flatten_query
from kandev.core.errors import ApplicationError
from kandev.core.serialization import encode_json
from tasks import authentication
from tasks.api import events
from tasks.api.stream_poller import Authenticator, Headers, StreamPoller
from tasks.authentication import TaskPrincipal

MIN_READ_INTERVAL_SECONDS = 0.02  # Bounds the database load of each stream in a busy workspace.
KEEP_ALIVE_SECONDS = 15
_RESPONSE_HEADERS = {"allow": "GET", "cache-control": "no-store", "x-content-type-options": "nosniff"}
_MESSAGES_EVENT = b"event: messages\ndata: {}\n\n"


def authenticate_bearer_token(headers: Headers) -> TaskPrincipal | None:
    return authentication.authenticate_rest(authentication.parse_bearer_token(headers.get("authorization", "")))


class EventStreamEndpoint:
    """`authenticate` runs on a database thread before every read, so revoking a credential ends its streams."""

    def __init__(
        self, authenticate: Authenticator, *, notifies_of_messages: bool = False, polls_per_authentication: int = 1
    ) -> None:
        """With `notifies_of_messages`, a stream also sends a `messages` event when a visible conversation changes."""
        self.authenticate, self.notifies_of_messages, self.is_closed = authenticate, notifies_of_messages, False
        self.poller = StreamPoller(authenticate, polls_per_authentication)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._build_response(scope)
        await response(scope, receive, send)

    def close_streams(self) -> None:
        """End every open stream, which would otherwise delay a shutdown."""
        self.is_closed = True
        pubsub.notify_subscribers([pubsub.Topic.EVENTS])

    async def _build_response(self, scope: Scope) -> Response:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        try:
            query, batch = await thread_pool.run_in_stream_thread(self._open_stream, scope, headers)
        except Exception as error:
            status, body = describe_error(error)
            challenge = {"www-authenticate": "Bearer"} if status == 401 else {}
            return Response(encode_json(body), status, _RESPONSE_HEADERS | challenge, "application/json")
        return EventSourceResponse(
            self._generate_chunks(headers, query, batch),
            headers=_RESPONSE_HEADERS | {"content-type": events.MEDIA_TYPE},  # Starlette would append a charset.
            ping=KEEP_ALIVE_SECONDS,
            sep="\n",
        )

    def _require_principal(self, headers: Headers) -> TaskPrincipal:
        if not (principal := self.authenticate(headers)):
            raise NotAuthenticated
        return principal

    def _open_stream(self, scope: Scope, headers: Headers) -> tuple[events.EventQuery, events.Batch]:
        """Validate the request, and read its first batch."""
        domain, _ = split_domain_port(headers.get("host", ""))
        if not domain or not validate_host(domain, settings.ALLOWED_HOSTS):
            raise DisallowedHost
        principal = self._require_principal(headers)
        if scope["method"] != "GET":
            raise MethodNotAllowed(scope["method"])
        query = events.EventQuery.model_validate(flatten_query(QueryDict(scope["query_string"])))
        resume_headers = events.ResumeHeaders.model_validate({"Last-Event-ID": headers.get("last-event-id") or None})
        return query, events.read_first_batch(principal, query, resume_headers)

    def _read_next_batch(self, headers: Headers, query: events.EventQuery, cursor: int) -> events.Batch:
        return events.read_next_batch(self._require_principal(headers), query, cursor)

    async def _generate_chunks(
        self, headers: Headers, query: events.EventQuery, batch: events.Batch
    ) -> AsyncIterator[bytes]:
        with (
            pubsub.subscribe(pubsub.Topic.EVENTS) as subscription,
            pubsub.subscribe() as message_subscription,
            self.poller.watch_stream(headers),
            # The client reconnects and then receives the error: a revoked token, lost access, or a database failure.
            suppress(NotAuthenticated, ApplicationError, InterfaceError, OperationalError),
        ):
            subscription.event.set()  # An event may have committed between the first read and the subscription.
            while not self.is_closed:
                if self.notifies_of_messages:
                    message_subscription.topics = frozenset(map(pubsub.get_messages_topic, batch.workspace_ids))
                    subscription.topics = message_subscription.topics | {pubsub.Topic.EVENTS}
                if chunk := batch.text + (_MESSAGES_EVENT if message_subscription.consume_notification() else b""):
                    yield chunk
                if not batch.is_full:
                    await asyncio.sleep(MIN_READ_INTERVAL_SECONDS)
                    await subscription.wait(None)
                batch = await thread_pool.run_in_stream_thread(self._read_next_batch, headers, query, batch.cursor)
