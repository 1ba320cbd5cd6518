"""A sandbox's only way out: an HTTP proxy, the MCP endpoint, and the loopback services that its settings list."""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import urlsplit

lazy import h11

from tasks.sandbox import network_policy
from workflows.sandbox_settings import format_host, matches_host, split_host
lazy from tasks.sandbox import relay
lazy from tasks.sandbox.relay import HttpClient, Stream

logger = logging.getLogger(__name__)
# Chromium asks these for updates whenever it starts, which is not worth a person's time.
_BACKGROUND_HOSTS = ("clients2.google.com", "update.googleapis.com", "*.gvt1.com")
MAX_CONNECTIONS = (
    256  # Apart from MCP's, which no download must starve. Each takes two of the server's file descriptors.
)


class HostAuthority(Protocol):
    """Decides on the hosts that the settings do not list."""

    async def request_access(self, name: str) -> str:
        """Return the reason for a refusal, or an empty string. It waits for a person, until the client leaves."""

    async def report_private_host(self, name: str, port: int) -> str:
        """Return the reason for the refusal."""


@dataclass(frozen=True, kw_only=True)
class NetworkSpec:
    allowed_hosts: Sequence[str] = ()  # These may resolve to private addresses.
    blocked_hosts: Sequence[str] = ()  # Refused without a request.
    server_url: str = ""  # If set, the sandbox reaches its /mcp.
    authority: HostAuthority | None = None


class _RefusedError(Exception):
    pass


def find_free_ports(count: int) -> list[int]:
    """Free on the host too, for a mechanism that shares the host's loopback."""
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in sockets]
    for listener in sockets:
        listener.close()
    return ports


class Gateway:
    def __init__(self, spec: NetworkSpec) -> None:
        self._spec = spec
        self._loopback_names = network_policy.list_loopback_ports(spec.allowed_hosts)
        free_ports = find_free_ports(2 + len(self._loopback_names))
        self.proxy_port, self.mcp_port, *_ = (port for port in free_ports if port not in self._loopback_names)
        self.ports = [self.proxy_port, *([self.mcp_port] if spec.server_url else ()), *self._loopback_names][:200]
        self._servers: list[asyncio.Server] = []
        self._connections: dict[asyncio.Task[object], bool] = {}  # Whether each is to the MCP endpoint.

    async def serve_listeners(self, listeners: Sequence[socket.socket]) -> None:
        """`listeners` are bound to `ports` in the sandbox's network namespace."""
        for listener in listeners:
            self._servers.append(await asyncio.start_server(self._handle_connection, sock=listener))

    def close(self) -> None:
        for server in self._servers:
            server.close()
        for connection in self._connections:
            connection.cancel()

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.current_task()
        assert task
        handlers: dict[int, Callable[[Stream], Awaitable[None]]] = {
            self.proxy_port: self._serve_proxy,
            self.mcp_port: self._serve_mcp,
        }
        port = writer.get_extra_info("sockname")[1]
        self._connections[task] = is_mcp = port == self.mcp_port
        try:
            with closing(writer), suppress(OSError, EOFError, RuntimeError, h11.ProtocolError, asyncio.CancelledError):
                if sum(other == is_mcp for other in self._connections.values()) <= MAX_CONNECTIONS:
                    await handlers.get(port, self._serve_loopback)(Stream(reader, writer))
                elif port == self.proxy_port:
                    message = f"The Kandev sandbox allows {MAX_CONNECTIONS} connections at once."
                    await HttpClient(Stream(reader, writer)).send_error(503, message)
        finally:
            del self._connections[task]

    async def _serve_loopback(self, client: Stream) -> None:
        port = client.writer.get_extra_info("sockname")[1]
        upstream = await relay.open_stream([self._loopback_names[port]], port)
        with closing(upstream.writer):
            await relay.join_streams(client, upstream)

    async def _serve_mcp(self, stream: Stream) -> None:
        client, url = HttpClient(stream), urlsplit(self._spec.server_url)
        if not isinstance(request := await client.read_event(), h11.Request):
            return
        if request.target != b"/mcp":
            await client.send_error(403, "The Kandev sandbox reaches only /mcp on this server.")
            return
        try:
            upstream = await relay.open_url(url)
        except OSError as error:  # The agent sees a dropped connection, as it would without a sandbox.
            logger.warning("An agent cannot reach %s/mcp: %s", self._spec.server_url, str(error) or "timeout")
            return
        with closing(upstream.writer):
            await client.forward_request(request, upstream, "/mcp", [("Host", url.netloc)])

    async def _serve_proxy(self, stream: Stream) -> None:
        client = HttpClient(stream)
        if not isinstance(request := await client.read_event(), h11.Request):
            return
        is_tunnel, target = request.method == b"CONNECT", request.target.decode("ascii", "replace")
        try:
            url = urlsplit(f"https://{target}" if is_tunnel else target)
            name, port = (url.hostname or "").removesuffix("."), url.port or (443 if is_tunnel else 80)
            if "*" in split_host(format_host(name, port))[0] or url.scheme != ("https" if is_tunnel else "http"):
                raise ValueError(target)
        except ValueError:
            await client.send_error(400, "The Kandev sandbox's proxy takes CONNECT host:port, or an http:// URL.")
            return
        try:
            addresses = await client.run_while_connected(self._authorize_host(name, port))
            proxy = relay.find_upstream_proxy(url.scheme, name)
            upstream = await (relay.open_url(proxy) if proxy else relay.open_stream(addresses, port))
            if proxy and is_tunnel:
                await relay.request_tunnel(upstream, proxy, name, port)
        except _RefusedError as refusal:
            await client.send_error(403, str(refusal))
            return
        except OSError as error:
            await client.send_error(
                502, f"{format_host(name, port)} is allowed, but unreachable: {str(error) or 'timeout'}"
            )
            return
        with closing(upstream.writer):
            if is_tunnel:
                await client.open_tunnel(upstream)
            else:
                host, path = format_host(name, url.port), url._replace(scheme="", netloc="").geturl() or "/"
                headers = [("Host", host), *(relay.build_proxy_headers(proxy) if proxy else ())]
                await client.forward_request(request, upstream, f"http://{host}{path}" if proxy else path, headers)

    async def _authorize_host(self, name: str, port: int) -> list[str]:
        """Return the addresses to connect to. They are resolved once, so that the name cannot change after its test.

        If the server has a proxy of its own, that resolves the name again, and decides on one that is unknown here.
        """
        spec, authority = self._spec, self._spec.authority
        if matches_host(spec.allowed_hosts, name, port):
            return await network_policy.resolve_name(name)
        if not authority or matches_host((*spec.blocked_hosts, *_BACKGROUND_HOSTS), name, port):
            raise _RefusedError(f"The Kandev sandbox refuses {name}. Staff can list it in sandbox.allowed_hosts.")
        if not network_policy.is_private_name(name):
            if refusal := await authority.request_access(name):
                raise _RefusedError(refusal)
            addresses = await network_policy.resolve_name(name)
            if all(map(network_policy.is_public_address, addresses)):
                return addresses
        raise _RefusedError(await authority.report_private_host(name, port))
