"""Forwarding one HTTP request to a dev server, with streamed bodies and protocol upgrades."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from http import HTTPStatus

import h11

from tasks.sandbox.relay import CHUNK_BYTES, Stream, join_streams

type Headers = list[tuple[bytes, bytes]]

MAX_HEAD_BYTES = 2**17
_HOP_HEADERS = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")
_ADDED_RESPONSE_HEADERS = [(b"Connection", b"close"), (b"Content-Security-Policy", b"frame-ancestors 'self'")]


class HttpPeer:
    """One side of a connection that carries one request, so that no later one can skip its authorization."""

    def __init__(self, stream: Stream, role: type[h11.CLIENT | h11.SERVER]) -> None:
        self.stream, self.parser = stream, h11.Connection(role, MAX_HEAD_BYTES)

    async def read_event(self) -> object:
        while (event := self.parser.next_event()) is h11.NEED_DATA:
            self.parser.receive_data(await self.stream.reader.read(CHUNK_BYTES))
        return event

    async def send_event(self, event: h11.Event) -> None:
        self.stream.writer.write(self.parser.send(event) or b"")
        await self.stream.writer.drain()

    async def send_text(self, status: int, text: str, headers: Iterable[tuple[str, str]] = ()) -> None:
        body = text.encode()
        own_headers = {"Content-Type": "text/plain; charset=utf-8", "Content-Length": str(len(body))}
        own_headers |= {"Cache-Control": "no-store", "Connection": "close", "Referrer-Policy": "no-referrer"}
        all_headers = [*own_headers.items(), *headers]
        await self.send_event(h11.Response(status_code=status, reason=HTTPStatus(status).phrase, headers=all_headers))
        with suppress(h11.LocalProtocolError):  # The response to a HEAD request has no body.
            await self.send_event(h11.Data(data=body))


def _remove_hop_headers(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in _HOP_HEADERS]


async def forward_request(
    client: HttpPeer, upstream: HttpPeer, request: h11.Request, headers: Headers, record_activity: Callable[[], None]
) -> None:
    """Send `request` with `headers`. Return when the response has ended, or the client has left."""
    is_upgrade = any(name == b"upgrade" for name, _ in request.headers)
    headers = [*_remove_hop_headers(headers), (b"Connection", b"Upgrade" if is_upgrade else b"close")]
    await upstream.send_event(h11.Request(method=request.method, target=request.target, headers=headers))
    if is_upgrade:
        await _copy_request_body(client, upstream, record_activity)
        if await _copy_response(upstream, client, record_activity):
            client.stream.writer.write(upstream.parser.trailing_data[0])
            upstream.stream.writer.write(client.parser.trailing_data[0])
            await join_streams(client.stream, upstream.stream)
        return

    async def serve_client() -> None:
        with suppress(OSError, RuntimeError):  # The dev server may answer without reading the whole body.
            await _copy_request_body(client, upstream, record_activity)
        while await client.stream.reader.read(CHUNK_BYTES):
            pass

    await run_until_first_ends(serve_client(), _copy_response(upstream, client, record_activity))


async def run_until_first_ends(*coroutines: Coroutine[None, None, object]) -> None:
    """Cancel the others, and raise the first one's error."""
    futures = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done_futures, _ = await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
        if error := next(filter(None, [future.exception() for future in done_futures]), None):
            raise error
    finally:
        for future in futures:
            future.cancel()


async def _copy_request_body(client: HttpPeer, upstream: HttpPeer, record_activity: Callable[[], None]) -> None:
    while isinstance(event := await client.read_event(), h11.Data):
        record_activity()
        await upstream.send_event(event)
    await upstream.send_event(h11.EndOfMessage())


async def _copy_response(upstream: HttpPeer, client: HttpPeer, record_activity: Callable[[], None]) -> bool:
    """Return whether the protocol was switched. An event stream is no activity: a forgotten tab keeps one open."""
    while isinstance(response := await upstream.read_event(), h11.InformationalResponse):
        if response.status_code in (HTTPStatus.CONTINUE, HTTPStatus.SWITCHING_PROTOCOLS):
            await client.send_event(
                h11.InformationalResponse(status_code=response.status_code, headers=response.headers)
            )
        if response.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
            return True
    if not isinstance(response, h11.Response):
        raise ConnectionResetError
    headers = [*_remove_hop_headers(response.headers.raw_items()), *_ADDED_RESPONSE_HEADERS]
    await client.send_event(h11.Response(status_code=response.status_code, reason=response.reason, headers=headers))
    is_event_stream = dict(response.headers).get(b"content-type", b"").startswith(b"text/event-stream")
    while isinstance(event := await upstream.read_event(), h11.Data):
        if not is_event_stream:
            record_activity()
        await client.send_event(event)
    await client.send_event(h11.EndOfMessage())
    return False
