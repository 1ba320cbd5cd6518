"""JSON-RPC batches, which MCP revision 2025-03-26 requires and the SDK does not parse. It gets each message singly."""

import os
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio
import orjson
from mcp.types import INVALID_REQUEST, JSONRPCRequest, jsonrpc_message_adapter
from pydantic import ValidationError

BATCH_PROTOCOL_VERSION = "2025-03-26"
MAX_BATCH_SIZE = 100
type RequestId = str | int


@dataclass
class Batch:
    messages: list[bytes] = field(default_factory=list)  # The valid ones.
    pending_ids: set[RequestId] = field(default_factory=set)  # Of the requests that have no response yet.
    responses: list[bytes] = field(default_factory=list)
    is_rejected: bool = False  # Then its only response is not sent in an array.

    def encode_responses(self) -> bytes:
        return self.responses[0] if self.is_rejected else b"[" + b",".join(self.responses) + b"]"

    def add_error(self, message: str, request_id: object = None) -> None:
        response_id = request_id if type(request_id) in (str, int) else None
        error = {"code": INVALID_REQUEST, "message": message}
        self.responses.append(orjson.dumps({"jsonrpc": "2.0", "id": response_id, "error": error}))


def parse_batch(body: bytes) -> Batch | None:
    """Return None unless `body` is a JSON array."""
    if not body.lstrip().startswith(b"["):
        return None
    try:
        items = orjson.loads(body)
    except orjson.JSONDecodeError:
        return None
    batch = Batch(is_rejected=not 0 < len(items) <= MAX_BATCH_SIZE)
    if batch.is_rejected:
        batch.add_error(f"A batch must have 1 to {MAX_BATCH_SIZE} messages, not {len(items)}.")
        return batch
    for item in items:
        _add_message(batch, item)
    return batch


def _add_message(batch: Batch, item: Any) -> None:
    try:
        message = jsonrpc_message_adapter.validate_json(encoded := orjson.dumps(item), by_name=False)
    except ValidationError, orjson.JSONEncodeError:
        return batch.add_error("Not a JSON-RPC message.", item.get("id") if isinstance(item, dict) else None)
    if isinstance(message, JSONRPCRequest):
        if message.method == "initialize" or message.id in batch.pending_ids:
            return batch.add_error("A batch cannot contain `initialize`, or one id twice.", message.id)
        batch.pending_ids.add(message.id)
    elif "method" in item and "id" in item:
        return batch.add_error("An id must be a string or an integer.")
    return batch.messages.append(encoded)


class BatchingStdio:
    """Stdin and stdout for the SDK's stdio transport. It splits each batch, and joins its responses."""

    def __init__(self) -> None:
        self._stdin = anyio.wrap_file(os.fdopen(os.dup(0), "rb"))
        self._stdout = anyio.wrap_file(os.fdopen(os.dup(1), "wb"))
        self._batches: dict[RequestId, Batch] = {}
        # A child process or a stray print must not use the protocol's streams.
        with Path(os.devnull).open("rb") as null_device:
            os.dup2(null_device.fileno(), 0)
        os.dup2(2, 1)

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in self._stdin:
            if batch := parse_batch(line):
                self._batches |= dict.fromkeys(batch.pending_ids, batch)
                await self._send_if_complete(batch)
            for message in batch.messages if batch else [line]:
                yield message.decode(errors="replace")
                await self._drop_cancelled_request(message)

    async def write(self, line: str) -> None:
        match orjson.loads(line) if self._batches else None:
            case {"id": request_id, **members} if "method" not in members and request_id in self._batches:
                await self._finish_request(request_id, line.strip().encode())
            case _:
                await self._stdout.write(line.encode())

    async def flush(self) -> None:
        await self._stdout.flush()

    async def _drop_cancelled_request(self, message: bytes) -> None:
        """A cancelled request may get no response, and the rest of its batch must not wait for one."""
        try:
            decoded = orjson.loads(message) if self._batches else None
        except orjson.JSONDecodeError:
            return
        match decoded:
            case {"method": "notifications/cancelled", "params": {"requestId": str() | int() as request_id}}:
                await self._finish_request(request_id)

    async def _finish_request(self, request_id: RequestId, *responses: bytes) -> None:
        if batch := self._batches.pop(request_id, None):
            batch.pending_ids.discard(request_id)
            batch.responses += responses
            await self._send_if_complete(batch)

    async def _send_if_complete(self, batch: Batch) -> None:
        if batch.responses and not batch.pending_ids:
            await self._stdout.write(batch.encode_responses() + b"\n")
            await self.flush()
