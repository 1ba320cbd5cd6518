"""The ASGI application. MCP and the event streams run on the event loop; all other routes are WSGI on thread pools.

Django's own ASGI handler would use a new thread and a new database connection for every request.
"""

import asyncio
import re
from typing import Any

from django.core.handlers.exception import convert_exception_to_response
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponseBase
from django.middleware.security import SecurityMiddleware
lazy from starlette.requests import ClientDisconnect
lazy from starlette.types import ASGIApp, Receive, Scope, Send

from kandev.core import thread_pool
from kandev.core.errors import TooLarge
from kandev.core.request_body import validate_body_size
from kandev.core.serialization import encode_json
from kandev.server.health import SERVICES_ENVIRON_KEY
from kandev.server.services import Services
from kandev.server.uploads import UploadEndpoint
from kandev.server.wsgi_adapter import BufferedResponse, WsgiAdapter
from tasks.api.event_stream import EventStreamEndpoint, authenticate_bearer_token
from tasks.board.event_stream import authenticate_session_cookie

GIT_THREAD_COUNT = 4
ATTACHMENT_THREAD_COUNT = 2
# The REST routes and the pages that wait for git or for the file system.
_DOWNLOAD_PATH = re.compile(r"(/api/v1)?/attachments/[^/]+/content")
_GIT_PATH = re.compile(
    r"(/api/v1)?/tasks/[^/]+/"
    r"(approve|merge|push|pull-requests|duplicate|attempts(/diff)?|disk-usage|(checkpoints/[^/]+/)?diff(/\w+)?)"
)
_COMMENT_PATH = re.compile(r"(/api/v1)?/tasks/[^/]+/(comments(/new)?|reviews?)|/api/v1/comments/[^/]+")  # Likewise.
_CONNECTION_TEST_PATH = re.compile(r"/admin/workflows/codehost/[^/]+/test/")
# The writes that check a repository with git, or test an agent.
_SETUP_PATH = re.compile(
    r"/start|/api/v1/(workspaces/[^/]+/repositories|repositories/[^/]+)|/admin/workflows/repository/.+"
)


class ApiHandler(WSGIHandler):
    """The API accepts only bearer tokens, so it skips the middleware for sessions, CSRF, messages and static files."""

    def load_middleware(self, is_async: bool = False) -> None:
        self._view_middleware = self._template_response_middleware = self._exception_middleware = []  # type: ignore[var-annotated]
        handler = convert_exception_to_response(self._get_response)  # type: ignore[attr-defined]
        self._middleware_chain = convert_exception_to_response(SecurityMiddleware(handler))


class Application:
    """The root of a server's state. Create it on the running event loop."""

    def __init__(self) -> None:
        self.services = Services()
        api_handler, page_handler = ApiHandler(), WSGIHandler()

        def dispatch_request(environ: Any, start_response: Any) -> HttpResponseBase:
            return (api_handler if environ["PATH_INFO"].startswith("/api/") else page_handler)(environ, start_response)

        # Separate thread pools, so that requests which wait for a database lock or for git delay no other kind.
        self.api_reads, self.api_writes = WsgiAdapter(api_handler), WsgiAdapter(api_handler)
        self.pages = WsgiAdapter(page_handler)
        self.git_reads = WsgiAdapter(dispatch_request, thread_count=GIT_THREAD_COUNT)
        self.git_writes = WsgiAdapter(dispatch_request, thread_count=GIT_THREAD_COUNT)
        self.health = WsgiAdapter(page_handler, {SERVICES_ENVIRON_KEY: self.services}, thread_count=1)
        self.attachments = WsgiAdapter(dispatch_request, thread_count=ATTACHMENT_THREAD_COUNT)
        self.uploads = {
            "/api/v1/attachments": UploadEndpoint(self.attachments, authenticate_bearer_token, has_json_errors=True),
            "/attachments": UploadEndpoint(self.attachments, authenticate_session_cookie, has_json_errors=False),
        }
        self.event_streams = {
            "/api/v1/events": EventStreamEndpoint(authenticate_bearer_token),
            # A cookie costs ten times as much to verify as a token.
            "/board/events": EventStreamEndpoint(
                authenticate_session_cookie, notifies_of_messages=True, polls_per_authentication=15
            ),
        }
        self.mcp_endpoint: asyncio.Future[ASGIApp] = asyncio.get_running_loop().create_future()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["path"] in self.uploads and scope["method"] == "POST":  # It has its own limit.
                return await self.uploads[scope["path"]](scope, receive, send)
            validate_body_size(int(dict(scope["headers"]).get(b"content-length", 0)))  # Before any of it is read.
            endpoint = await self._resolve_endpoint(scope)
            await endpoint(scope, receive, send)
        except TooLarge as error:
            headers = [(b"content-type", b"application/json")]
            await BufferedResponse(error.status, headers, encode_json({"error": error.message})).send_to(send)
        except ClientDisconnect:
            pass

    async def serve_mcp(self) -> None:
        """Import the MCP SDK, which is slow, while the other routes already respond. Serve `/mcp` until cancelled."""
        transport = await thread_pool.import_in_thread("mcp_gateway.transports.http")
        async with transport.lifespan():
            self.mcp_endpoint.set_result(transport.app)
            await asyncio.Event().wait()

    def close_event_streams(self) -> None:
        for endpoint in self.event_streams.values():
            endpoint.close_streams()

    async def _resolve_endpoint(self, scope: Scope) -> ASGIApp:
        path = scope["path"]
        if path == "/mcp":
            return await asyncio.shield(self.mcp_endpoint)  # A cancelled request must not cancel the shared future.
        if path in self.event_streams:
            return self.event_streams[path]
        if path == "/health":
            return self.health
        if _DOWNLOAD_PATH.fullmatch(path):
            return self.attachments
        is_read = scope["method"] in ("GET", "HEAD")
        is_setup = (_CONNECTION_TEST_PATH if is_read else _SETUP_PATH).fullmatch(path)
        if is_setup or _GIT_PATH.fullmatch(path) or _COMMENT_PATH.fullmatch(path):
            return self.git_reads if is_read else self.git_writes
        if path.startswith("/api/"):
            return self.api_reads if is_read else self.api_writes
        return self.pages
