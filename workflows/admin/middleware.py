"""Answers 400 when the admin passes a malformed request parameter to the ORM."""

import logging

from django.core.exceptions import FieldError, ValidationError
from django.db import DataError, NotSupportedError
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest
from django.utils.deprecation import MiddlewareMixin

logger = logging.getLogger(__name__)


class InvalidAdminParameterMiddleware(MiddlewareMixin):
    """Django builds filters, initial values and selections from unvalidated parameters, and evaluates them lazily.

    A middleware also receives the errors of rendering, which happens after the view has returned.
    """

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return build_invalid_parameter_response(request, error)


def build_invalid_parameter_response(request: HttpRequest, error: Exception) -> HttpResponse | None:
    """None unless a parameter of an admin request caused `error`."""
    match = request.resolver_match
    if not match or match.app_name != "admin":
        return None
    is_value_error = isinstance(error, ValidationError | OverflowError | DataError)
    # In a request without query parameters, these indicate a bug.
    is_lookup_error = isinstance(error, ValueError | TypeError | FieldError | NotSupportedError) and request.GET
    if not (is_value_error or is_lookup_error):
        return None
    logger.warning("Rejected a parameter of %s: %r", request.path, error)
    message = "A parameter of this request is malformed or out of range."
    return HttpResponseBadRequest(message, content_type="text/plain; charset=utf-8")
