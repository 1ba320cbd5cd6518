import asyncio

import pytest
from starlette.requests import ClientDisconnect

from kandev.core.errors import TooLarge
from kandev.core.request_body import read_request_body


def build_chunk(body, more_body=True):
    return {"type": "http.request", "body": body, "more_body": more_body}


def read_messages(*messages):
    queue = asyncio.Queue()
    for message in messages:
        queue.put_nowait(message)
    return asyncio.run(asyncio.wait_for(read_request_body(queue.get), 5))


def test_chunks_up_to_the_limit_are_concatenated(settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 4
    assert read_messages(build_chunk(b"ab"), build_chunk(b"cd", more_body=False)) == b"abcd"


def test_exceeding_the_limit_raises_before_the_body_ends(settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 4
    with pytest.raises(TooLarge):
        read_messages(build_chunk(b"ab"), build_chunk(b"cde"))


def test_a_disconnect_before_the_body_ends_raises():
    with pytest.raises(ClientDisconnect):
        read_messages(build_chunk(b"ab"), {"type": "http.disconnect"})
