"""The background services of a process: the runner, the job worker, the notification relay and the chat webhook."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from filelock import FileLock, Timeout

from kandev.core import pubsub
from tasks.integrations.chat_webhook import send_notifications
from tasks.job_worker import JobWorker
from tasks.runner.worker import Runner


@dataclass
class Services:
    """An attribute is `None` unless this process has started that service."""

    job_worker: JobWorker | None = None
    runner: Runner | None = None

    async def run_until_shutdown(self, mcp_server_url: str | None, *watched_tasks: asyncio.Future[Any]) -> None:
        """Run until SIGINT or SIGTERM, or until the runner or one of `watched_tasks` ends, and raise its error.

        The runner starts only if `mcp_server_url`, at which agents reach the server, is given.
        """
        self.job_worker = JobWorker(has_local_runner=bool(mcp_server_url))
        self.runner = Runner(mcp_server_url) if mcp_server_url else None
        runner_tasks = [asyncio.create_task(self.runner.run())] if self.runner else []
        service_tasks = [asyncio.create_task(pubsub.relay_notifications()), *runner_tasks]
        service_tasks.append(asyncio.create_task(send_notifications()))
        service_tasks.append(asyncio.create_task(self.job_worker.relay_wake_requests()))
        self.job_worker.start()
        try:
            await _wait_for_shutdown(*watched_tasks, *runner_tasks)
        finally:
            self.job_worker.stop()
            for task in service_tasks:
                task.cancel()
            await asyncio.wait(service_tasks)


@contextmanager
def acquire_runner_lock() -> Iterator[None]:
    """Allow one runner per data directory: a starting runner kills its agent processes and reclaims its runs."""
    lock = FileLock(settings.DATA_DIR / "runner.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise CommandError(
            f"Another `serve` or `run_agents` runs the agents of {settings.DATA_DIR}. "
            "Stop it, set another KANDEV_DATA_DIR, or serve with --no-agents."
        ) from None
    try:
        yield
    finally:
        lock.release()


async def _wait_for_shutdown(*watched_tasks: asyncio.Future[Any]) -> None:
    signal_received = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, signal_received.set)
    futures = [asyncio.create_task(signal_received.wait()), *watched_tasks]
    finished_futures, _ = await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
    for future in finished_futures:
        future.result()
