"""Run a WSGI handler under ASGI, with one thread pool call per request.

A streaming adapter passes each part of the request and the response between a thread and the event loop. Here the loop
reads the whole request first, and sends a complete response, so a slow client holds no thread.
"""

import asyncio
import gc
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from io import BytesIO
from typing import IO, Any, NamedTuple, cast

from a2wsgi.wsgi import build_environ
from django.http import HttpResponseBase
lazy from starlette.types import Receive, Scope, Send

from kandev.core.api.spooled_response import SpooledResponse
from kandev.core.request_body import read_request_body

type WsgiHandler = Callable[[Any, Any], HttpResponseBase]
THREAD_COUNT = 8
GC_INTERVAL_BYTES = 32 * 2**20


class BufferedResponse(NamedTuple):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes
    leading_chunks: Iterable[bytes] = ()  # These are sent before `body`, as fast as the client reads.

    async def send_to(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status, "headers": self.headers})
        for chunk in self.leading_chunks:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await asyncio.sleep(0)  # `send` does not yield to other tasks unless the socket's buffer is full.
        await send({"type": "http.response.body", "body": self.body})


class WsgiAdapter:
    """An ASGI application with its own thread pool. `extra_environ` is added to each request's WSGI environ."""

    def __init__(
        self, handler: WsgiHandler, extra_environ: Mapping[str, object] | None = None, thread_count: int = THREAD_COUNT
    ) -> None:
        self.handler, self.extra_environ = handler, extra_environ or {}
        self.pool = ThreadPoolExecutor(thread_count, thread_name_prefix="web")
        self.uncollected_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = await read_request_body(receive)
        response = await self.call_handler(scope, BytesIO(body))
        await response.send_to(send)
        self._collect_garbage_if_due(len(body) + len(response.body))

    def call_handler(self, scope: Scope, body: IO[bytes]) -> asyncio.Future[BufferedResponse]:
        return asyncio.get_running_loop().run_in_executor(self.pool, self._call_handler, scope, body)

    def _collect_garbage_if_due(self, byte_count: int) -> None:
        """Requests and responses form reference cycles, and the collector is triggered by object count, not size."""
        self.uncollected_bytes += byte_count
        if self.uncollected_bytes > GC_INTERVAL_BYTES:
            self.uncollected_bytes = 0
            gc.collect()

    def _call_handler(self, scope: Scope, body: IO[bytes]) -> BufferedResponse:
        # A proxy strips a client's `X-Forwarded-Proto`, but not `X_Forwarded_Proto`, which has the same WSGI key.
        scope = {**scope, "headers": [(name, value) for name, value in scope["headers"] if b"_" not in name]}
        environ: Any = build_environ(scope, body)  # type: ignore[arg-type]
        environ["CONTENT_LENGTH"] = str(body.seek(0, os.SEEK_END))  # Else Django treats a chunked body as empty.
        body.seek(0)
        environ.update(self.extra_environ)
        headers: list[tuple[bytes, bytes]] = []

        def start_response(status: str, response_headers: list[tuple[str, str]], exc_info: object = None) -> Any:
            headers.extend((name.encode(), value.strip().encode("latin-1")) for name, value in response_headers)

        with closing(self.handler(environ, start_response)) as response:
            if isinstance(response, SpooledResponse):
                return BufferedResponse(response.status_code, headers, b"", response.chunks)
            return BufferedResponse(response.status_code, headers, b"".join(cast(Iterable[bytes], response)))
