"""Moving bytes between a sandbox's connection and one that the server has opened for it."""

import asyncio
import base64
import urllib.request
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote, urlsplit

import h11

from kandev.core.streams import write_data
from workflows.sandbox_settings import format_host

CHUNK_BYTES = 2**16
MAX_BUFFERED_CHUNKS = 16
CONNECT_TIMEOUT_SECONDS = 30
_HOP_HEADERS = (b"host", b"connection", b"keep-alive", b"upgrade", b"proxy-connection", b"proxy-authorization")


@dataclass(frozen=True)
class Stream:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def send_data(self, data: bytes) -> None:
        """Raise `ConnectionError` if the connection is closed."""
        write_data(self.writer.transport, data)
        await self.writer.drain()


class HttpClient:
    """A connection from the sandbox, of which only the first request is read."""

    def __init__(self, stream: Stream) -> None:
        self.stream, self._parser = stream, h11.Connection(h11.SERVER)

    async def read_event(self) -> object:
        while (event := self._parser.next_event()) is h11.NEED_DATA:
            self._parser.receive_data(await self.stream.reader.read(CHUNK_BYTES))
        return event

    async def _wait_for_disconnect(self) -> None:
        for _ in range(MAX_BUFFERED_CHUNKS):
            with suppress(ConnectionError):
                if chunk := await self.stream.reader.read(CHUNK_BYTES):
                    self._parser.receive_data(chunk)
                    continue
            return
        await asyncio.Event().wait()

    async def run_while_connected[Result](self, awaitable: Awaitable[Result]) -> Result:
        """Raise `EOFError` if the client leaves first. It may have sent its request again, so this one is dropped."""
        future, disconnect = asyncio.ensure_future(awaitable), asyncio.create_task(self._wait_for_disconnect())
        try:
            await asyncio.wait([future, disconnect], return_when=asyncio.FIRST_COMPLETED)
        finally:
            future.cancel()
            disconnect.cancel()
            await asyncio.wait([future, disconnect])
        if future.cancelled():
            raise EOFError
        return future.result()

    async def send_error(self, status: int, message: str) -> None:
        """Most clients show only the status line of a refused CONNECT, so that has the message too."""
        text = message.encode("ascii", "replace")
        head = b"HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n"
        await self.stream.send_data(head % (status, text, len(text) + 1) + text + b"\n")

    async def open_tunnel(self, upstream: Stream) -> None:
        await self.stream.send_data(b"HTTP/1.1 200 Connection established\r\n\r\n")
        with suppress(ConnectionError):  # The client still gets what the upstream sent before it closed.
            await upstream.send_data(self._parser.trailing_data[0])
        await join_streams(self.stream, upstream)

    async def forward_request(
        self, request: h11.Request, upstream: Stream, target: str, headers: Iterable[tuple[str, str]]
    ) -> None:
        """`headers` has the Host. The connection then closes, so that no second request escapes the policy."""
        kept_headers = [
            (name, value) for name, value in request.headers.raw_items() if name.lower() not in _HOP_HEADERS
        ]
        all_headers = [*((name.encode(), value.encode()) for name, value in headers), *kept_headers]
        encoder = h11.Connection(h11.CLIENT)
        event: object = h11.Request(
            method=request.method, target=target, headers=[*all_headers, (b"Connection", b"close")]
        )
        response = asyncio.create_task(_copy_stream(upstream, self.stream))
        response.add_done_callback(lambda _: self.stream.writer.close())
        try:
            with suppress(ConnectionError):  # The upstream may answer without reading the whole body.
                while isinstance(event, h11.Request | h11.Data | h11.EndOfMessage):
                    await upstream.send_data(encoder.send(event) or b"")
                    event = None if isinstance(event, h11.EndOfMessage) else await self.read_event()
            while await self.stream.reader.read(CHUNK_BYTES):  # Until either side has closed the connection.
                pass
        finally:
            response.cancel()


async def _copy_stream(source: Stream, destination: Stream) -> None:
    with suppress(OSError):
        while chunk := await source.reader.read(CHUNK_BYTES):
            await destination.send_data(chunk)


async def join_streams(client: Stream, upstream: Stream) -> None:
    """Return when the upstream has ended. The end of the client's data is passed on."""

    async def send_requests() -> None:
        await _copy_stream(client, upstream)
        with suppress(OSError, RuntimeError):  # uvloop raises RuntimeError for a closed transport.
            upstream.writer.write_eof()

    sender = asyncio.create_task(send_requests())
    try:
        await _copy_stream(upstream, client)
    finally:
        sender.cancel()


async def open_stream(addresses: Iterable[str], port: int, *, uses_tls: bool = False) -> Stream:
    """Connect to the first of `addresses` that answers."""
    last_error: OSError = ConnectionError("its name does not resolve")
    for address in addresses:
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
                return Stream(*await asyncio.open_connection(address, port, ssl=uses_tls or None))
        except OSError as error:
            last_error = error
    raise last_error


def find_upstream_proxy(scheme: str, name: str) -> SplitResult | None:
    """The proxy through which the server's own environment reaches `name`."""
    proxies = urllib.request.getproxies_environment()
    if not (url := proxies.get(scheme)) or urllib.request.proxy_bypass_environment(name, proxies):  # type: ignore[attr-defined]
        return None
    return urlsplit(url if "://" in url else f"http://{url}")


def build_proxy_headers(proxy: SplitResult) -> list[tuple[str, str]]:
    credentials = f"{unquote(proxy.username or '')}:{unquote(proxy.password or '')}".encode()
    return [("Proxy-Authorization", f"Basic {base64.b64encode(credentials).decode()}")] if proxy.username else []


async def open_url(url: SplitResult) -> Stream:
    uses_tls = url.scheme == "https"
    return await open_stream([url.hostname or ""], url.port or (443 if uses_tls else 80), uses_tls=uses_tls)


async def request_tunnel(proxy_stream: Stream, proxy: SplitResult, name: str, port: int) -> None:
    host = format_host(name, port)
    request = h11.Request(method="CONNECT", target=host, headers=[("Host", host), *build_proxy_headers(proxy)])
    await proxy_stream.send_data(h11.Connection(h11.CLIENT).send(request))
    status = (await proxy_stream.reader.readuntil(b"\r\n\r\n")).split()[1]
    if status != b"200":
        proxy_stream.writer.close()
        raise ConnectionError(f"the server's proxy answered {status.decode(errors='replace')[:3]}")
