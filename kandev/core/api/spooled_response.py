"""A response whose body is in a temporary file, so that its size does not determine the memory use."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from django.http import StreamingHttpResponse

from kandev.core.pagination import SpooledPage
from kandev.core.serialization import encode_json

CHUNK_BYTES = 2**18


class SpooledResponse(StreamingHttpResponse):
    """`chunks` stays readable after `close()`, so a server can send it without a thread. It closes the file."""

    def __init__(
        self, file: IO[bytes], headers: Mapping[str, str], status: int = 200, prefix: bytes = b"", suffix: bytes = b""
    ) -> None:
        byte_count = len(prefix) + file.tell() + len(suffix)
        self.chunks = _generate_chunks(prefix, file, suffix)
        unclosable_chunks = map(bytes, self.chunks)
        super().__init__(unclosable_chunks, status=status, headers={**headers, "Content-Length": byte_count})


def build_spooled_page_response(page: SpooledPage[object], items_key: str, status: int) -> SpooledResponse:
    prefix, suffix = b"{%s:[" % encode_json(items_key), b'],"total":%d}' % page.total
    return SpooledResponse(page.file, {"Content-Type": "application/json"}, status, prefix, suffix)


def build_spooled_file_response(parts: Iterable[bytes], headers: Mapping[str, str], directory: Path) -> SpooledResponse:
    file = SpooledTemporaryFile(CHUNK_BYTES, dir=str(directory))  # noqa: SIM115  (The response closes it.)
    try:
        for part in parts:
            file.write(part)
    except BaseException:
        file.close()
        raise
    return SpooledResponse(file, headers)


def _generate_chunks(prefix: bytes, file: IO[bytes], suffix: bytes) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield prefix
        while chunk := file.read(CHUNK_BYTES):
            yield chunk
        yield suffix
