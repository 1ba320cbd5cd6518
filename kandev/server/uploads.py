"""Receiving an upload. The body goes to a temporary file, and only once its size and its sender are accepted."""

import asyncio
from collections import Counter
from io import BytesIO
from tempfile import TemporaryFile

from django.conf import settings
from django.db import InterfaceError, OperationalError
lazy from starlette.types import Receive, Scope, Send

from kandev.core import thread_pool
from kandev.core.errors import ApplicationError, Conflict
from kandev.core.request_body import iterate_request_body
from kandev.core.serialization import encode_json
from kandev.server.wsgi_adapter import BufferedResponse, WsgiAdapter
from tasks.api.stream_poller import Authenticator
from tasks.attachments import storage

MAX_FRAMING_BYTES = 2**16  # The multipart headers, and the other fields.
MAX_CONCURRENT_UPLOADS = 10  # Per user and server process.
READ_TIMEOUT_SECONDS = 60  # Without it, a stalled connection would count as an upload forever.


class UploadEndpoint:
    def __init__(self, adapter: WsgiAdapter, authenticate: Authenticator, *, has_json_errors: bool) -> None:
        self.adapter, self.authenticate, self.has_json_errors = adapter, authenticate, has_json_errors
        self.upload_counts: Counter[int] = Counter()  # By user id.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._handle_upload(scope, receive)
        except ApplicationError as error:
            response = self._build_error_response(error.status, error.message)
        except InterfaceError, OperationalError:
            response = self._build_error_response(503, "The database is unavailable. Retry shortly.")
        except TimeoutError:
            response = self._build_error_response(400, f"No data arrived for {READ_TIMEOUT_SECONDS} seconds.")
        await response.send_to(send)

    async def _handle_upload(self, scope: Scope, receive: Receive) -> BufferedResponse:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        principal = await thread_pool.run_in_database_thread(self.authenticate, headers)
        if not principal or not (user := principal.user):
            return await self.adapter.call_handler(scope, BytesIO())  # The view refuses it.
        min_file_bytes = max(0, int(headers.get("content-length", 0)) - MAX_FRAMING_BYTES)
        storage.validate_file_size(min_file_bytes)
        await thread_pool.run_in_database_thread(storage.validate_quota, user, min_file_bytes)
        if self.upload_counts[user.pk] >= MAX_CONCURRENT_UPLOADS:
            raise Conflict(f"{MAX_CONCURRENT_UPLOADS} uploads of yours are in progress. Wait until one has finished.")
        self.upload_counts[user.pk] += 1
        try:
            with TemporaryFile(dir=settings.DATA_DIR) as body:
                async with asyncio.timeout(READ_TIMEOUT_SECONDS) as timeout:
                    async for part in iterate_request_body(receive):
                        storage.validate_file_size(body.tell() + len(part) - MAX_FRAMING_BYTES)
                        await asyncio.to_thread(body.write, part)
                        timeout.reschedule(asyncio.get_running_loop().time() + READ_TIMEOUT_SECONDS)
                return await self.adapter.call_handler(scope, body)
        finally:
            self.upload_counts[user.pk] -= 1

    def _build_error_response(self, status: int, message: str) -> BufferedResponse:
        if self.has_json_errors:
            return BufferedResponse(status, [(b"content-type", b"application/json")], encode_json({"error": message}))
        return BufferedResponse(status, [(b"content-type", b"text/plain; charset=utf-8")], message.encode())
