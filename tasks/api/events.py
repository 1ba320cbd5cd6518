"""Timeline events in the server-sent events format. `tasks.api.event_stream` streams these batches over ASGI."""

from typing import Annotated, NamedTuple
from uuid import UUID

from django.http import HttpResponse
from pydantic import Field

from kandev.core.api.routing import Routes
from kandev.core.serialization import Row, encode_json
from kandev.core.types import RequestModel
from tasks.authentication import TaskPrincipal
from tasks.queries.events import BATCH_SIZE, get_latest_event_id, list_events
from tasks.schemas import responses
from workflows import permissions

routes = Routes()
MEDIA_TYPE = "text/event-stream"
EventId = Annotated[int, Field(ge=0, le=2**53)]


class EventQuery(RequestModel):
    after: EventId | None = None
    workspace_id: UUID | None = None
    task_id: UUID | None = None


class ResumeHeaders(RequestModel):
    last_event_id: EventId | None = Field(None, alias="Last-Event-ID")


class Batch(NamedTuple):
    text: bytes
    cursor: int
    is_full: bool
    workspace_ids: list[UUID]  # Those that the caller could read when the batch was read.


def read_first_batch(principal: TaskPrincipal, query: EventQuery, headers: ResumeHeaders) -> Batch:
    """The batch starts with its cursor, so a client that disconnects before the first event resumes without a gap."""
    requested_id = query.after if headers.last_event_id is None else headers.last_event_id
    latest_id = get_latest_event_id()
    # A `requested_id` above `latest_id` was issued before the database was restored from a backup.
    after_id = latest_id if requested_id is None else min(requested_id, latest_id)
    batch = read_next_batch(principal, query, after_id)
    return batch._replace(text=b"retry: 1000\nid: %d\n\n%s" % (after_id, batch.text))


def read_next_batch(principal: TaskPrincipal, query: EventQuery, after_id: int) -> Batch:
    workspace_ids = list(permissions.restrict_to_workspace(principal, query.workspace_id).workspace_ids)
    # Ids commit in order, so every id up to `latest_id` is visible and the cursor can skip other workspaces' events.
    if (latest_id := get_latest_event_id()) <= after_id:
        return Batch(b"", after_id, is_full=False, workspace_ids=workspace_ids)
    events = list_events(after_id, latest_id, workspace_ids, query.task_id)
    is_full = len(events) == BATCH_SIZE
    cursor = events[-1]["id"] if is_full else latest_id
    return Batch(b"".join(map(_encode_event, events)), cursor, is_full, workspace_ids)


def _encode_event(event: Row) -> bytes:
    return b"id: %d\ndata: %s\n\n" % (event["id"], encode_json(responses.serialize_event(event)))


@routes.add("GET", "events", "stream_events", response_media_types=(MEDIA_TYPE,))
def stream_events(principal: TaskPrincipal, query: EventQuery, headers: ResumeHeaders) -> HttpResponse:
    """Streams new timeline events, or resumes without a gap after `Last-Event-ID` (or else `after`).

    Under a plain WSGI server the response ends after the existing events, and the client reconnects for more.
    """
    return HttpResponse(read_first_batch(principal, query, headers).text, content_type=MEDIA_TYPE)
