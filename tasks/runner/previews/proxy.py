"""The listener through which browsers reach this host's dev servers. Each task has a host name of its own.

Browsers separate cookies by host name, not by port. So a preview is never served under the board's name, and it has
its own cookie, which the board's link obtains with a single-use ticket.
"""

import asyncio
import re
import time
from contextlib import closing, suppress
from urllib.parse import parse_qsl, quote, urlencode, urlsplit
from uuid import UUID

import h11
from django import db
from django.conf import settings

from kandev.core.thread_pool import run_in_stream_thread
from tasks.lifecycle.dispatch.preview_reports import redeem_ticket
from tasks.queries.previews import TICKET_PATH, get_preview_link, is_cookie_authorized
from tasks.runner.previews.dev_server import DevServer
from tasks.runner.previews.forwarding import Headers, HttpPeer, forward_request, run_until_first_ends
from tasks.runner.run_context import UserActionRequiredError
from tasks.sandbox.relay import Stream
from workflows.sandbox_settings import is_loopback

COOKIE_NAME = "kandev_preview"
SECURE_COOKIE_NAME = f"__Host-{COOKIE_NAME}"  # A preview on a sibling host name cannot overwrite this one.
AUTHORIZATION_CACHE_SECONDS = 2
REQUEST_HEAD_TIMEOUT_SECONDS = 30
MAX_CONNECTIONS = 256
_TASK_LABEL = re.compile(r"[0-9a-f]{32}(?=\.)")


class PreviewProxy:
    def __init__(self) -> None:
        self._listener: asyncio.Server | None = None
        self._servers: dict[str, DevServer] = {}  # By the value of the Host header.
        self._connections: set[asyncio.Task[object]] = set()
        self._authorization_times: dict[tuple[UUID, str], float] = {}  # By preview id and cookie.

    async def allocate_origin(self, task_id: UUID) -> str:
        """The port is opened for the first preview."""
        if not settings.KANDEV_PREVIEW_URL and not is_loopback(urlsplit(get_preview_link(task_id)).hostname or ""):
            raise UserActionRequiredError("KANDEV_URL is set, so the runner also needs KANDEV_PREVIEW_URL.")
        try:
            self._listener = self._listener or await asyncio.start_server(
                self._handle_connection, *settings.KANDEV_PREVIEW_LISTEN
            )
        except OSError as error:
            raise UserActionRequiredError(f"Cannot listen on KANDEV_PREVIEW_LISTEN: {error}") from None
        pattern = settings.KANDEV_PREVIEW_URL or f"http://*.localhost:{self._listener.sockets[0].getsockname()[1]}"
        return pattern.replace("*", task_id.hex)

    def add_server(self, server: DevServer) -> None:
        self._servers[urlsplit(server.origin).netloc] = server

    def remove_server(self, server: DevServer) -> None:
        self._servers = {host: other for host, other in self._servers.items() if other is not server}
        self._authorization_times.clear()

    def close(self) -> None:
        if self._listener:
            self._listener.close()
        for connection in self._connections:
            connection.cancel()

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task, client = asyncio.current_task(), HttpPeer(Stream(reader, writer), h11.SERVER)
        assert task
        self._connections.add(task)
        # uvloop raises RuntimeError for a closed transport.
        with closing(writer), suppress(OSError, RuntimeError, h11.ProtocolError, asyncio.CancelledError):
            try:
                async with asyncio.timeout(REQUEST_HEAD_TIMEOUT_SECONDS):
                    request = await client.read_event() if len(self._connections) <= MAX_CONNECTIONS else None
                if isinstance(request, h11.Request):
                    await self._serve_request(client, request)
            except db.Error:
                await client.send_text(503, "The database is unavailable. Try again.")
            finally:
                self._connections.discard(task)

    async def _serve_request(self, client: HttpPeer, request: h11.Request) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        host, target = headers.get("host", "").lower(), request.target.decode("latin-1")
        is_navigation = request.method == b"GET" and headers.get("sec-fetch-dest", "document") == "document"
        is_navigation &= "upgrade" not in headers and "origin" not in headers
        server = self._servers.get(host)
        if not server or not server.is_listening:
            label = _TASK_LABEL.match(host)
            link = f" Start it at {get_preview_link(UUID(label[0])).removesuffix('/open')}" if label else ""
            await client.send_text(404, f"This preview is not running.{link}")
        elif not is_navigation and not _is_same_origin(headers, server.origin):
            await client.send_text(403, "A preview takes no request from a page of another origin.")
        elif target.partition("?")[0] == TICKET_PATH:
            await _redeem_ticket(client, server, dict(parse_qsl(target.partition("?")[2])))
        elif await self._is_authorized(server, token := _get_token(request, server)):
            await run_until_first_ends(
                _forward_to_server(client, request, server), self._wait_for_revocation(server, token)
            )
        elif is_navigation:
            location = f"{get_preview_link(server.request.task_id)}?{urlencode({'path': target})}"
            await client.send_text(302, "", [("Location", location)])
        else:
            await client.send_text(401, "Open this preview from its task's page.")

    async def _is_authorized(self, server: DevServer, token: str) -> bool:
        key = (server.request.id, token)
        if time.monotonic() < self._authorization_times.get(key, 0):
            return True
        if is_authorized := bool(token) and await run_in_stream_thread(is_cookie_authorized, *key):
            self._authorization_times[key] = time.monotonic() + AUTHORIZATION_CACHE_SECONDS
        return is_authorized

    async def _wait_for_revocation(self, server: DevServer, token: str) -> None:
        """A WebSocket or a stream must not outlast its user's access."""
        while await self._is_authorized(server, token):
            await asyncio.sleep(AUTHORIZATION_CACHE_SECONDS)


def _is_same_origin(headers: dict[str, str], origin: str) -> bool:
    """The previews under one domain are one site, so a browser adds the cookie to their requests to each other."""
    return headers.get("origin", origin) in (origin, "null") and (
        headers.get("sec-fetch-site", "cross-site" if headers.get("origin") == "null" else "none")
        in ("same-origin", "none")
    )


def _get_cookie_name(server: DevServer) -> str:
    return SECURE_COOKIE_NAME if server.origin.startswith("https:") else COOKIE_NAME


def _list_cookies(request: h11.Request) -> list[tuple[str, bytes]]:
    """Each cookie's name, and its text."""
    cookies = (part.strip() for name, value in request.headers if name == b"cookie" for part in value.split(b";"))
    return [(cookie.partition(b"=")[0].decode("latin-1"), cookie) for cookie in cookies if cookie]


def _get_token(request: h11.Request, server: DevServer) -> str:
    cookie = dict(_list_cookies(request)).get(_get_cookie_name(server), b"")
    return cookie.partition(b"=")[2].decode("latin-1")


async def _redeem_ticket(client: HttpPeer, server: DevServer, query: dict[str, str]) -> None:
    if not (token := await run_in_stream_thread(redeem_ticket, server.request.id, query.get("ticket", ""))):
        await client.send_text(403, "This link was used or has expired. Open the preview from its task's page.")
        return
    attributes = "Path=/; HttpOnly; SameSite=Lax" + ("; Secure" if server.origin.startswith("https:") else "")
    path = quote(query.get("path", "").removeprefix("/"), safe="/?&=%:@!$'()*+,;[]")
    headers = [("Set-Cookie", f"{_get_cookie_name(server)}={token}; {attributes}")]
    await client.send_text(303, "", [*headers, ("Location", f"{server.origin}/{path}")])


def _build_upstream_headers(request: h11.Request, server: DevServer) -> Headers:
    private_names = (COOKIE_NAME, SECURE_COOKIE_NAME, settings.SESSION_COOKIE_NAME, settings.CSRF_COOKIE_NAME)
    cookies = b"; ".join(cookie for name, cookie in _list_cookies(request) if name not in private_names)
    replaced_names = (b"cookie", b"x-forwarded-proto")
    return [
        *((name, value) for name, value in request.headers.raw_items() if name.lower() not in replaced_names),
        *([(b"Cookie", cookies)] if cookies else ()),
        (b"X-Forwarded-Proto", urlsplit(server.origin).scheme.encode()),
    ]


async def _forward_to_server(client: HttpPeer, request: h11.Request, server: DevServer) -> None:
    def record_activity() -> None:
        server.last_activity_time = time.monotonic()

    record_activity()
    try:
        upstream = HttpPeer(Stream(*await server.open_connection()), h11.CLIENT)
        with closing(upstream.stream.writer):
            await forward_request(client, upstream, request, _build_upstream_headers(request, server), record_activity)
    except OSError, h11.RemoteProtocolError:
        if client.parser.our_state is h11.SEND_RESPONSE:
            await client.send_text(502, "The dev server did not answer. Its log is on the task's Preview tab.")
