"""Messages for pydantic's validation errors."""

from pydantic_core import ErrorDetails

from kandev.core.types import NO_NUL


def get_error_message(detail: ErrorDetails) -> str:
    """Return the message without the prefix that pydantic adds to a validator's, and without the NO_NUL pattern."""
    context = detail.get("ctx", {})
    if detail["type"] == "value_error":
        return str(context["error"])
    if detail["type"] == "string_pattern_mismatch" and context["pattern"] == NO_NUL:
        return "Text must not contain the NUL character"
    return detail["msg"]
