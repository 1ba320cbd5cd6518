"""Run blocking calls from the event loop."""

import asyncio
import importlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from types import ModuleType

from django.db import InterfaceError, OperationalError, connection


class DatabasePool:
    """Each thread keeps one database connection, so `thread_count` also bounds the connection count."""

    def __init__(self, name: str, thread_count: int) -> None:
        self._executor = ThreadPoolExecutor(thread_count, thread_name_prefix=name)

    async def run_function[**Parameters, Result](
        self, function: Callable[Parameters, Result], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Result:
        return await asyncio.wrap_future(self.submit_function(function, *args, **kwargs))

    def submit_function[**Parameters, Result](
        self, function: Callable[Parameters, Result], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Future[Result]:
        """For a thread that has no database connection of its own."""

        def call_function() -> Result:
            try:
                return function(*args, **kwargs)
            except InterfaceError, OperationalError:
                connection.close()  # The database may have restarted. The next call on this thread reconnects.
                raise

        return self._executor.submit(call_function)


# One pool per kind of caller, so that calls which wait for a lock delay no other kind. Threads start on demand.
run_in_database_thread = DatabasePool("database", 4).run_function
runner_pool = DatabasePool("runner", 4)
run_in_runner_thread = runner_pool.run_function
run_in_heartbeat_thread = DatabasePool("heartbeat", 1).run_function
run_in_stream_thread = DatabasePool("stream", 2).run_function
run_in_attachment_thread = DatabasePool("attachment", 2).run_function  # For copies between files and the database.
run_in_git_thread = DatabasePool("git", 4).run_function  # For the git commands of MCP tools.


async def import_in_thread(module_name: str) -> ModuleType:
    """Import a slow module without blocking the event loop, which a `lazy import` would do on first use."""
    return await asyncio.to_thread(importlib.import_module, module_name)
