"""Read the body of an ASGI request, up to `DATA_UPLOAD_MAX_MEMORY_SIZE`."""

from collections.abc import AsyncIterator

from django.conf import settings
lazy from starlette.requests import ClientDisconnect
lazy from starlette.types import Receive

from kandev.core.errors import TooLarge


def validate_body_size(byte_count: int) -> None:
    if byte_count > (limit := settings.DATA_UPLOAD_MAX_MEMORY_SIZE):
        raise TooLarge(f"The request body exceeds the limit of {limit // 2**20} MiB. Send it in smaller parts.")


async def read_request_body(receive: Receive) -> bytes:
    """Raise `TooLarge` as soon as the limit is exceeded, and `ClientDisconnect` if the body is incomplete."""
    body = bytearray()
    async for part in iterate_request_body(receive):
        body += part
        validate_body_size(len(body))
    return bytes(body)


async def iterate_request_body(receive: Receive) -> AsyncIterator[bytes]:
    while (message := await receive())["type"] != "http.disconnect":
        yield message.get("body", b"")
        if not message.get("more_body"):
            return
    raise ClientDisconnect
