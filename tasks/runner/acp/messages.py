"""Reading values from ACP messages, whose shape is not validated."""

import json
from typing import Any

from kandev.core.text import sanitize_output

type Json = dict[str, Any]


def get_nested(value: object, *keys: str) -> object:
    """`value[keys[0]][keys[1]]...`, or None if a key is missing or a level is not an object."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def extract_text(block: object) -> str:
    """The text of an ACP content block, or of an item of a tool call's content."""
    if not isinstance(block, dict):
        return ""
    if block.get("type") == "diff":
        return sanitize_output(f"{block.get('path')}\n{block.get('newText')}")
    if block.get("type") == "resource_link":
        return format_value(block.get("uri"))
    if block.get("type") == "resource":
        return format_value(get_nested(block, "resource", "text"))
    return extract_text(block["content"]) if "content" in block else format_value(block.get("text"))


def format_value(value: object) -> str:
    """A string as it is, any other true value as JSON, else the empty string; sanitized for storage."""
    return sanitize_output(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) if value else "")
