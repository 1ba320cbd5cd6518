"""The text that is posted on a code host, and the marker by which a posted reply is recognized."""

import re
from collections.abc import Iterable
from uuid import UUID

from kandev.core.text import sanitize_output, truncate_text

MAX_BODY_LENGTH = 60_000  # GitHub takes 65,536 characters.
_COMMAND_PREFIX = re.compile(r"^([ \t]*)/(?=\w)", re.MULTILINE)
_MARKER = re.compile(r"^<!-- kandev-reply ([0-9a-f-]{36}) -->\s*\Z", re.MULTILINE)  # Not in a quote.


def format_text(*parts: str) -> str:
    """GitLab, and bots on other hosts, run a line such as `/merge` with the token's rights, so its slash is escaped."""
    text = "\n\n".join(part.strip() for part in parts if part.strip())
    return _COMMAND_PREFIX.sub(r"\1\\/", truncate_text(sanitize_output(text), MAX_BODY_LENGTH))


def format_links(urls: Iterable[str]) -> str:
    return "\n".join(["This change also has these pull requests:", *(f"- {url}" for url in urls)])


def format_reply(comment_id: UUID, author: str, body: str) -> str:
    return f"{format_text(f'**{author}**, from Kandev:', body)}\n\n<!-- kandev-reply {comment_id} -->"


def parse_reply_id(body: str) -> str:
    """The id of the comment that `body` was posted for. Empty if it is not one of our replies."""
    return match[1] if (match := _MARKER.search(body)) else ""
