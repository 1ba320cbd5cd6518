"""The HTTP conventions between the board's views and its JavaScript."""

from django.http import HttpRequest, HttpResponse


def is_htmx_request(request: HttpRequest) -> bool:
    return "HX-Request" in request.headers


def build_text_response(text: str = "", status: int = 200) -> HttpResponse:
    """forms.js displays a `text/plain` response as a toast or, for an error status, in the submitted form."""
    return HttpResponse(text, content_type="text/plain; charset=utf-8", status=status)
