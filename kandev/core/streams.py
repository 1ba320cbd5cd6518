"""Writing to a pipe or a socket that the other side may have closed."""

import asyncio
from typing import override


def write_data(transport: asyncio.WriteTransport, data: bytes | bytearray | memoryview) -> None:
    """Raise a `ConnectionError` for a closed `transport`, where uvloop raises `RuntimeError`."""
    try:
        transport.write(data)
    except RuntimeError as error:
        raise BrokenPipeError("The connection is closed.") from error


class PipeWriter(asyncio.StreamWriter):
    """For a library that calls `write` itself."""

    @override
    def write(self, data: bytes | bytearray | memoryview) -> None:
        write_data(self.transport, data)
