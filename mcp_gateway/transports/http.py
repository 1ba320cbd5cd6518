"""The MCP HTTP transport. It is stateless, so a server restart does not invalidate a client's session."""

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.db import InterfaceError, OperationalError
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from kandev.core import thread_pool
from kandev.core.errors import ApplicationError
from kandev.core.request_body import read_request_body
from kandev.core.types import limit_json_values
from mcp_gateway import batches, dispatcher, server
from mcp_gateway.authentication import McpPrincipal, authenticate_request
from mcp_gateway.registry import Mode
from mcp_gateway.transports import fast_path
from tasks import lifecycle

logger = logging.getLogger(__name__)
_HEADER_ERROR_STATUSES = (406, 415)  # The SDK rejects the whole request, before any message has run.
_PRINCIPAL_KEY = "kandev.principal"


def _build_security_settings() -> TransportSecuritySettings:
    """Restrict Host and Origin to loopback and `KANDEV_URL`, which prevents DNS rebinding."""
    hosts = [name + port for name in ("127.0.0.1", "localhost", "[::1]") for port in ("", ":*")]
    origins = [f"{scheme}://{host}" for scheme in ("http", "https") for host in hosts]
    if (public_url := urlsplit(settings.KANDEV_URL)).netloc:
        hosts += [public_url.netloc, f"{public_url.netloc}:*"]
        origins.append(f"{public_url.scheme}://{public_url.netloc}")
    return TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)


def _record_tool_access(principal: McpPrincipal) -> None:
    """Must precede the response. Otherwise the turn could end first, and count as one that had no access to tools."""
    if principal.actor.session_id and not principal.has_listed_tools:
        lifecycle.mark_tools_listed(principal.actor.session_id)


async def _get_principal(context: server.Context) -> McpPrincipal:
    assert context.request
    principal: McpPrincipal = context.request.scope[_PRINCIPAL_KEY]
    if principal.actor.session_id and not principal.has_listed_tools:  # Usually false, which saves a thread switch.
        await thread_pool.run_in_database_thread(_record_tool_access, principal)
    return principal


async def _list_tools(context: server.Context) -> server.WireResult:
    principal = await _get_principal(context)
    return dispatcher.list_tools(principal.mode, principal.autopilot, principal.has_code_host)


async def _call_tool(context: server.Context, name: str, arguments: dict[str, Any]) -> server.WireResult:
    return server.encode_tool_result(await dispatcher.call_tool(await _get_principal(context), name, arguments))


async def _handle_fast_request(
    request: fast_path.FastRequest, version: str, authenticate_caller: Callable[[], McpPrincipal]
) -> Response:
    """Equivalent to `_list_tools` or `_call_tool`, but authenticates and runs the tool in one database thread call."""

    def authenticate_and_record() -> McpPrincipal:
        _record_tool_access(principal := authenticate_caller())
        return principal

    if request.method == "tools/list":
        principal = await thread_pool.run_in_database_thread(authenticate_and_record)
        return fast_path.build_response(
            request, fast_path.encode_tool_list(principal.mode, principal.autopilot, principal.has_code_host, version)
        )
    name, arguments = request.params["name"], request.params.get("arguments") or {}
    result = await thread_pool.run_in_database_thread(
        lambda: dispatcher.try_run_tool(authenticate_and_record(), name, arguments)
    )
    return fast_path.build_response(request, server.encode_tool_result(await dispatcher.resolve_result(result)))


def _build_replaying_receive(body: bytes, receive: Receive) -> Receive:
    pending_messages: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_message() -> Message:
        return pending_messages.pop() if pending_messages else await receive()

    return receive_message


async def _handle_batch(
    batch: batches.Batch, manager: StreamableHTTPSessionManager, scope: Scope, receive: Receive
) -> Response:
    """Pass each message to the SDK, in order."""
    events: list[Message] = []

    async def record_event(event: Message) -> None:
        events.append(event)

    for message in batch.messages:
        events.clear()
        await manager.handle_request(dict(scope), _build_replaying_receive(message, receive), record_event)
        status, content = events[0]["status"], b"".join(event.get("body", b"") for event in events)
        if status in _HEADER_ERROR_STATUSES:
            return Response(content, status, media_type="application/json")
        if content:
            batch.responses.append(content)
    if not batch.responses:
        return Response(status_code=202)
    return Response(batch.encode_responses(), 400 if batch.is_rejected else 200, media_type="application/json")


class McpEndpoint:
    """The ASGI application. It returns 503 outside `lifespan()`."""

    def __init__(self) -> None:
        self.security = TransportSecurityMiddleware(_build_security_settings())
        self.server = server.build_server(_list_tools, _call_tool)
        self.manager: StreamableHTTPSessionManager | None = None

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        limit = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
        manager = StreamableHTTPSessionManager(
            self.server, json_response=True, stateless=True, max_request_body_size=limit
        )
        async with manager.run():
            self.manager = manager
            try:
                yield
            finally:
                self.manager = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._handle_request(Request(scope, receive), send)
        except ClientDisconnect:
            return
        except (InterfaceError, OperationalError) as error:
            logger.warning("An MCP request failed because the database is unavailable: %s", error)
            response = JSONResponse({"error": "The database is unavailable. Retry shortly."}, 503)
        except ApplicationError as error:
            # The challenge names no authorization server: there is none, and clients would try to sign in with it.
            challenge = {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
            response = JSONResponse({"error": error.message}, error.status, challenge)
        if response:
            await response(scope, receive, send)

    async def _handle_request(self, request: Request, send: Send) -> Response | None:
        """Return the response, or None if the SDK has already sent one."""
        if rejection := await self.security.validate_request(request):
            return rejection
        if not (manager := self.manager):
            return JSONResponse({"error": "The server is starting or stopping. Retry shortly."}, 503)
        authenticate_caller = partial(
            authenticate_request, request.headers.get("authorization", ""), request.query_params.get("mode", "")
        )
        version = fast_path.get_protocol_version(request.headers) if request.method == "POST" else None
        body = await read_request_body(request.receive) if version else None  # Otherwise authenticate first.
        if version and body and (fast_request := fast_path.parse_request(body, version)):
            return await _handle_fast_request(fast_request, version, authenticate_caller)
        scope = {**request.scope, _PRINCIPAL_KEY: await thread_pool.run_in_database_thread(authenticate_caller)}
        body = limit_json_values(await read_request_body(request.receive) if body is None else body)
        requested_version = request.headers.get("mcp-protocol-version", batches.BATCH_PROTOCOL_VERSION)
        is_batch_allowed = request.method == "POST" and requested_version == batches.BATCH_PROTOCOL_VERSION
        if is_batch_allowed and (batch := batches.parse_batch(body)):
            return await _handle_batch(batch, manager, scope, request.receive)
        await manager.handle_request(scope, _build_replaying_receive(body, request.receive), send)
        return None


app = McpEndpoint()
lifespan = app.lifespan
# Builds the cached schemas on the importing thread, so that the first agent's request does not block the event loop.
dispatcher.list_tools(Mode.TASK, False, False)
