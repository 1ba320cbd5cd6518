"""The decorator of every board view: allowed methods, authentication, versions, error responses and caching."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed
from django.shortcuts import render

from kandev.core.errors import ApplicationError
from kandev.core.forms import format_form_error
from kandev.core.versions import VERSION_HEADER, StaleVersion
from tasks.authentication import build_user_principal
from tasks.board.http import build_text_response, is_htmx_request
from tasks.board.markdown import limit_rendering_time
from tasks.board.versions import expect_task_version

type View = Callable[..., HttpResponse]


def board_view(*methods: str) -> Callable[[View], View]:
    """Allow `methods` to signed-in users. The view receives the request, a `TaskPrincipal` and the URL's arguments."""
    allowed_methods = {*methods, "HEAD"} if "GET" in methods else set(methods)

    def decorate_view(view: View) -> View:
        @wraps(view)
        def handle_request(request: HttpRequest, **url_arguments: Any) -> HttpResponse:
            if request.method not in allowed_methods:
                return HttpResponseNotAllowed(methods)
            with limit_rendering_time():
                response = _call_view(view, request, url_arguments)
            response["Cache-Control"] = "no-store"
            return response

        handle_request.methods = methods  # type: ignore[attr-defined]  # Tests list the POST routes by this.
        return handle_request

    return decorate_view


def _call_view(view: View, request: HttpRequest, url_arguments: dict[str, Any]) -> HttpResponse:
    if not isinstance(request.user, User):
        if is_htmx_request(request):  # htmx would follow a redirect and swap the sign-in page over unsent input.
            return build_text_response("You are signed out. Sign in in another tab, then try again.", 401)
        return redirect_to_login(request.get_full_path())
    principal = build_user_principal(request.user)
    request.principal = principal  # type: ignore[attr-defined]  # Read by `get_sidebar_context`.
    if request.method == "POST" and "task_id" in url_arguments:
        expect_task_version(request, principal, url_arguments["task_id"])
    try:
        return view(request, principal, **url_arguments)
    except ApplicationError as error:
        if is_htmx_request(request):
            response = build_text_response(format_form_error(error), error.status)
            if isinstance(error, StaleVersion):
                response[VERSION_HEADER] = error.current_version
            return response
        template = "404.html" if error.status == 404 else "403.html"
        return render(request, template, {"reason": error.message}, status=error.status)
