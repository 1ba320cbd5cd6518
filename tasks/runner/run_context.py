"""The state of one claimed run, the errors that end it, and the retrying database call that reports on it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from django.db import InterfaceError, OperationalError

from kandev.core import thread_pool
from tasks.lifecycle.dispatch.file_claims import Claim

logger = logging.getLogger(__name__)


class UserActionRequiredError(Exception):
    """A retry would fail in the same way. The message tells the user what to change."""


class RunCancelledError(Exception):
    """The run was stopped, by a shutdown or by its task. In the second case the lifecycle ignores the outcome."""

    def __init__(self, message: str = "The server stopped.") -> None:
        super().__init__(message)


@dataclass(frozen=True)
class RunContext[ClaimT: Claim]:
    claim: ClaimT
    stop_requested: asyncio.Event = field(default_factory=asyncio.Event)
    attachment_requested: asyncio.Event = field(default_factory=asyncio.Event)

    async def run_unless_stopped[Result](self, awaitable: Awaitable[Result]) -> Result:
        """Await `awaitable`. If a stop is requested first, cancel it and raise `RunCancelledError`."""
        future, stop_waiter = asyncio.ensure_future(awaitable), asyncio.ensure_future(self.stop_requested.wait())
        try:
            await asyncio.wait([future, stop_waiter], return_when=asyncio.FIRST_COMPLETED)
            if future.done():
                return future.result()
            raise RunCancelledError
        finally:
            stop_waiter.cancel()
            if future.cancel():
                await asyncio.wait([future])


async def call_with_retry[**Arguments, Result](
    function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result:
    """Call `function` in a database thread, retrying so that a database restart or a full disk loses no result."""
    while True:
        try:
            return await thread_pool.run_in_runner_thread(function, *args, **kwargs)
        except (InterfaceError, OperationalError) as error:
            logger.warning("A database call of the runner failed; retrying in 1 second: %s", error)
            await asyncio.sleep(1)
