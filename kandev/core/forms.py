"""Validation of HTML form data against the API's request models, with errors in the words of a form."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from kandev.core.errors import MAX_REPORTED_FIELDS, ApplicationError, ValidationFailed

# The fields whose label is not their API name without `_id` and underscores.
_FIELD_LABELS = {
    "agent_profile_id": "Agent",
    "workflow_step_id": "Step",
    "blocked_by": "Starts after",
    "depends_on_task_id": "Starts after",
    "predecessor_id": "Starts after",
    "content": "Message",
    "attachment_id": "Attachments",
    "custom_text": "Answer",
    "reject_reason": "Answer",
    "expected_revision": "Revision",
}
# By pydantic's error type. The placeholders are keys of the error's context.
_PROBLEM_FORMATS = {
    "missing": "this is required",
    "string_too_short": "this is required",
    "string_too_long": "enter {max_length:,} characters at most",
    "too_long": "choose {max_length:,} at most",
    "string_pattern_mismatch": "remove the NUL character",
    "value_error": "{error}",
}
_DEFAULT_PROBLEM_FORMAT = "that is not one of the choices. Reload the page, then try again"


def validate_form_data[Model: BaseModel](model: type[Model], data: Mapping[str, Any]) -> Model:
    """Validate `data` as `model`, after converting the CRLF line breaks that browsers submit to LF."""
    values = {name: value.replace("\r\n", "\n") if isinstance(value, str) else value for name, value in data.items()}
    try:
        return model.model_validate(values)
    except ValidationError as error:
        fields = dict(map(_describe_error, error.errors()[:MAX_REPORTED_FIELDS]))
        raise ValidationFailed(" ".join(fields.values()), fields=fields) from None


def format_form_error(error: ApplicationError) -> str:
    """The error's message, with a form's label in place of each API field name that introduces a sentence."""
    message = error.message
    for path in error.fields:
        message = message.replace(f"{path}: ", f"{_get_field_label(path)}: ", 1)
    return message


def _describe_error(details: ErrorDetails) -> tuple[str, str]:
    path = ".".join(map(str, details["loc"]))
    problem = _PROBLEM_FORMATS.get(details["type"], _DEFAULT_PROBLEM_FORMAT).format_map(details.get("ctx", {}))
    return path, f"{_get_field_label(path)}: {problem[:1].lower()}{problem[1:].rstrip('.')}."


def _get_field_label(path: str) -> str:
    name = next((part for part in reversed(path.split(".")) if part and not part.isdigit()), "form")
    return _FIELD_LABELS.get(name) or name.removesuffix("_id").replace("_", " ").capitalize()
