"""Converting content blocks other than text into the fields of a `Message` with the role `attachment`."""

import base64
from dataclasses import dataclass

from kandev.core.masking import mask_secrets
from kandev.core.text import truncate_text
from tasks.runner.acp.messages import Json, format_value

MAX_ATTACHMENT_BYTES = 5 * 2**20
MAX_FIELD_LENGTH = 2000


@dataclass(frozen=True)
class Attachment:
    block_type: str
    name: str
    uri: str
    mime_type: str
    content: bytes | None  # None for a link, or if the block's data is not valid base64.


def parse_attachment(block: object) -> Attachment | None:
    """None if `block` is text, or has an unknown type."""
    if not isinstance(block, dict):
        return None
    match block:
        case {"type": "image" | "audio"}:
            return _build_attachment(block["type"], block, _decode_base64(block.get("data")))
        case {"type": "resource_link"}:
            return _build_attachment("resource_link", block, None)
        case {"type": "resource", "resource": {"text": str() as text} as resource}:
            return _build_attachment("resource", {"mimeType": "text/plain", **resource}, format_value(text).encode())
        case {"type": "resource", "resource": dict() as resource}:
            return _build_attachment("resource", resource, _decode_base64(resource.get("blob")))
        case _:
            return None


def _build_attachment(block_type: str, fields: Json, content: bytes | None) -> Attachment:
    title, name, uri, mime_type = (
        truncate_text(format_value(fields.get(key)), MAX_FIELD_LENGTH) for key in ("title", "name", "uri", "mimeType")
    )
    uri = "" if uri.startswith("data:") else uri
    return Attachment(block_type, title or name or uri or block_type.capitalize(), uri, mime_type, content)


def _decode_base64(text: object) -> bytes | None:
    try:
        content = base64.b64decode(text) if isinstance(text, str) else b""
    except ValueError:
        return None
    return mask_secrets(content.decode(errors="surrogateescape")).encode(errors="surrogateescape") or None
