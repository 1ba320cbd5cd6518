"""Reading JSON-RPC messages from an agent's stdout, to which a wrapper or a shell profile may also write."""

import asyncio
import re

MAX_LINE_BYTES = 16 * 2**20
# Whitespace, byte order marks, and terminal escapes: control sequences, operating system commands, and short ones.
_IGNORED_PREFIX = re.compile(
    rb"(?:[\s\x07\x08]|\xef\xbb\xbf|\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~])*+"
)


class MessageLineReader:
    """Replaces the SDK's stream reader, which buffers a line of any length and drops a message that has a prefix."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        self._has_read_message = False

    async def readuntil(self, separator: bytes) -> bytes:
        while True:
            try:
                line = await self._reader.readuntil(separator)
            except asyncio.LimitOverrunError:
                raise ConnectionError(f"The agent wrote a line of more than {MAX_LINE_BYTES:,} bytes.") from None
            if message := self._strip_prefix(line):
                self._has_read_message = True
                return message

    def _strip_prefix(self, line: bytes) -> bytes:
        """Empty if `line` has no message. Only the first may follow plain text: later, that is a log of a message."""
        prefix = _IGNORED_PREFIX.match(line)
        start = prefix.end() if prefix else 0
        if not line.startswith(b"{", start) and not self._has_read_message and b'"jsonrpc"' in line:
            start = max(start, line.find(b"{", start))
        return line[start:] if line.startswith(b"{", start) else b""
