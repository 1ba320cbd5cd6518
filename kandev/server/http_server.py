"""Run the application and its background services in one process, for `serve` and `demo`."""

import asyncio
import gc
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress

import uvicorn
import uvloop
from django.conf import settings
from django.core.management import CommandError

from kandev.core.server_url import record_server_url
from kandev.server.asgi import Application
from kandev.server.services import acquire_runner_lock

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
DATE_HEADER_REFRESH_SECONDS = 5
SHUTDOWN_TIMEOUT_SECONDS = 1  # For requests in flight.


class _WebServer(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stop_requested = asyncio.Event()

    async def main_loop(self) -> None:
        """Uvicorn's loop polls a flag ten times a second, which is much of an idle server's CPU time."""
        while not self.stop_requested.is_set():
            await self.on_tick(0)  # Refreshes the Date header.
            with suppress(TimeoutError):
                await asyncio.wait_for(self.stop_requested.wait(), DATE_HEADER_REFRESH_SECONDS)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # `Services` handles the signals, so that agents stop while the MCP endpoint still responds.


def open_listener(host: str, port: int) -> socket.socket:
    if host not in LOOPBACK_HOSTS and not settings.KANDEV_URL:
        raise CommandError(f"To listen on {host}, set KANDEV_URL to the server's public URL.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise CommandError(f"Cannot listen on {host}, port {port}: {error}. Choose another with --port.") from None


def get_local_url(listener: socket.socket) -> str:
    """Return the URL at which a process on this machine reaches the server."""
    host, port = listener.getsockname()[:2]
    loopback_host = {"127.0.0.1": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::1": "[::1]", "::": "[::1]"}.get(host)
    return f"http://{loopback_host}:{port}" if loopback_host else str(settings.KANDEV_URL)


def run_server(
    listener: socket.socket,
    *,
    runs_agents: bool,
    banner: str,
    run_foreground: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Print `banner`, then serve until SIGINT or SIGTERM, or until `run_foreground` returns."""
    with acquire_runner_lock() if runs_agents else nullcontext():
        record_server_url(settings.KANDEV_URL or get_local_url(listener))
        print(banner, flush=True)
        uvloop.run(_serve_application(listener, runs_agents, run_foreground or asyncio.Event().wait))


async def _serve_application(
    listener: socket.socket, runs_agents: bool, run_foreground: Callable[[], Awaitable[object]]
) -> None:
    application = Application()
    config = uvicorn.Config(
        application,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    web_server = _WebServer(config)
    web_task = asyncio.create_task(web_server.serve([listener]))
    mcp_task = asyncio.create_task(application.serve_mcp())
    application.mcp_endpoint.add_done_callback(lambda _: _freeze_startup_objects())
    try:
        await application.services.run_until_shutdown(
            get_local_url(listener) if runs_agents else None,
            web_task,
            mcp_task,
            asyncio.ensure_future(run_foreground()),
        )
    finally:
        web_server.stop_requested.set()
        application.close_event_streams()
        await web_task
        mcp_task.cancel()


def _freeze_startup_objects() -> None:
    """Objects that were created during startup live until exit, so exclude them from later garbage collections."""
    gc.collect()
    gc.freeze()
