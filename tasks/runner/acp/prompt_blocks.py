"""Converting attachments into the content blocks of a prompt, within what the agent and the model APIs accept."""

from base64 import b64encode
from collections.abc import Sequence
from uuid import UUID

from tasks.attachments.content_types import TEXT_MIME_TYPE
from tasks.attachments.delivery import Delivery, describe_deliveries
from tasks.attachments.storage import read_chunks
from tasks.models import Attachment
from tasks.runner.acp.messages import Json
from workflows.prompts import quote_text

# The lowest limits of Anthropic's, OpenAI's and Google's APIs. Google's takes no GIF.
IMAGE_MIME_TYPES = ("image/png", "image/jpeg", "image/webp")
MAX_MEDIA_BYTES = 3_750_000  # 5 MB in base64.
MAX_IMAGE_PIXELS = 8000  # On each side.
MAX_BLOCK_COUNT = 20
# Per prompt, by block type. An agent searches a larger log better than it reads it.
MAX_TOTAL_BYTES = {"image": 8 * 2**20, "audio": MAX_MEDIA_BYTES, "resource": 2**16}


def build_attachment_blocks(
    deliveries: Sequence[Delivery], capabilities: Json, *, quotes_text: bool = False
) -> list[Json]:
    """A text block that lists every file, then the content of those that fit.

    `capabilities` are the agent's `promptCapabilities`. With `quotes_text`, a text block replaces each resource block.
    """
    if not deliveries:
        return []
    blocks: dict[UUID, Json] = {}
    remaining_bytes = dict(MAX_TOTAL_BYTES)
    for delivery in deliveries:
        attachment = delivery.attachment
        block_type = _select_block_type(attachment, capabilities) if delivery.is_inline else ""
        if block_type and 0 < attachment.size <= remaining_bytes[block_type] and len(blocks) < MAX_BLOCK_COUNT:
            remaining_bytes[block_type] -= attachment.size
            blocks[attachment.id] = _build_block(delivery, block_type, quotes_text)
    return [{"type": "text", "text": describe_deliveries(deliveries, blocks)}, *blocks.values()]


def _select_block_type(attachment: Attachment, capabilities: Json) -> str:
    """Empty if the attachment is only a file for this agent."""
    if attachment.size > MAX_MEDIA_BYTES or max(attachment.width or 0, attachment.height or 0) > MAX_IMAGE_PIXELS:
        return ""
    if attachment.mime_type in IMAGE_MIME_TYPES and capabilities.get("image"):
        return "image"
    if attachment.mime_type.startswith("audio/") and capabilities.get("audio"):
        return "audio"
    return "resource" if attachment.mime_type == TEXT_MIME_TYPE and capabilities.get("embeddedContext") else ""


def _build_block(delivery: Delivery, block_type: str, quotes_text: bool) -> Json:
    """The content is read from the database, because the agent can change its copy."""
    content, mime_type = b"".join(read_chunks(delivery.attachment)), delivery.attachment.mime_type
    if block_type == "resource" and quotes_text:
        return {"type": "text", "text": f"{delivery.path}:\n{quote_text(content.decode(errors='replace'))}"}
    if block_type == "resource":
        resource = {"uri": delivery.path.as_uri(), "mimeType": mime_type, "text": content.decode(errors="replace")}
        return {"type": block_type, "resource": resource}
    return {"type": block_type, "mimeType": mime_type, "data": b64encode(content).decode()}
