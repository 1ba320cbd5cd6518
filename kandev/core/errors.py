"""Errors that every interface reports to its caller. The message is for people; code branches on the class."""

from typing import Self

from pydantic import ValidationError

MAX_REPORTED_FIELDS = 20
# By error type. Pydantic's own messages for these name Python types and classes.
_PYDANTIC_MESSAGES = {
    "extra_forbidden": "Unknown field",
    "is_instance_of": "Input should be a file with a file name",
    **dict.fromkeys(("model_type", "model_attributes_type", "dict_type"), "Input should be an object"),
}


class ApplicationError(Exception):
    """`fields` maps the dotted path of each offending field to its message. `status` is the HTTP status."""

    status = 400

    def __init__(self, message: str, field: str = "", *, fields: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.fields = fields or ({field: message} if field else {})

    def with_prefix(self, path: str) -> Self:
        """Return this error with `path`, such as `tasks.3`, before its message and each of its field paths."""
        fields = {f"{path}.{name}": text for name, text in self.fields.items()}
        return type(self)(f"{path}: {self.message}", fields=fields)


class ValidationFailed(ApplicationError):
    """The request is malformed, or refers to a row that does not exist."""

    @classmethod
    def from_pydantic(cls, error: ValidationError) -> Self:
        fields = {}
        details = error.errors(include_url=False, include_context=False, include_input=False)
        for detail in details[:MAX_REPORTED_FIELDS]:
            text = _PYDANTIC_MESSAGES.get(detail["type"], detail["msg"])
            fields[".".join(map(str, detail["loc"])) or "body"] = text.removeprefix("Value error, ").rstrip(".") + "."
        return cls(" ".join(f"{path}: {text}" for path, text in fields.items()), fields=fields)


class Forbidden(ApplicationError):
    status = 403


class NotFound(ApplicationError):
    status = 404


class Conflict(ApplicationError):
    """The request is well formed, but the current state does not allow it."""

    status = 409


class TooLarge(ApplicationError):
    status = 413
