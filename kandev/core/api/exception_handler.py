import logging
from typing import NotRequired, TypedDict

from django.core.exceptions import DisallowedHost, SuspiciousOperation
from django.db import InterfaceError, OperationalError
from pydantic import ValidationError
from rest_framework import exceptions
from rest_framework.response import Response

from kandev.core.errors import ApplicationError, ValidationFailed

logger = logging.getLogger(__name__)
MISSING_TOKEN_MESSAGE = "Send a user's token as `Authorization: Bearer TOKEN`. `manage.py token` prints a new one."
DISALLOWED_HOST_MESSAGE = "The Host header is not an allowed host. Use the server's own address, or set KANDEV_URL."


class Error(TypedDict):
    error: str
    fields: NotRequired[dict[str, str]]


def describe_error(error: Exception) -> tuple[int, Error]:
    """Map any exception to an HTTP status and a response body."""
    if isinstance(error, ValidationError):
        error = ValidationFailed.from_pydantic(error)
    match error:
        case ApplicationError(fields=fields) if fields:
            return error.status, {"error": error.message, "fields": fields}
        case ApplicationError():
            return error.status, {"error": error.message}
        case exceptions.NotAuthenticated():
            return 401, {"error": MISSING_TOKEN_MESSAGE}
        case exceptions.MethodNotAllowed():
            return 405, {"error": "This route does not support that method. The Allow header lists the supported ones."}
        case DisallowedHost():
            return 400, {"error": DISALLOWED_HOST_MESSAGE}
        case SuspiciousOperation():
            return 400, {"error": "The request has too many parameters. Send fewer."}
    if isinstance(error, InterfaceError | OperationalError):
        logger.error("A request failed because the database is unavailable: %s", error)
        return 503, {"error": "The database is unavailable. Retry shortly."}
    logger.error("A request failed.", exc_info=error)
    return 500, {"error": "Internal server error. See the server log."}


def handle_exception(error: Exception, context: object) -> Response:
    status, body = describe_error(error)
    return Response(body, status, headers={"WWW-Authenticate": "Bearer"} if status == 401 else None)
