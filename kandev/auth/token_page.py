"""The page of one's own API tokens, for users who have no access to the admin or to the server's shell."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from kandev.core.forms import validate_form_data
from tasks.authentication import TaskPrincipal
from tasks.board.decorators import board_view
from workflows import permissions, services
from workflows.models import ApiToken
from workflows.schemas.requests import NewToken


@board_view("GET", "POST")
def handle_tokens(request: HttpRequest, principal: TaskPrincipal) -> HttpResponse:
    secret = ""
    if request.method == "POST":
        name = validate_form_data(NewToken, {"name": request.POST.get("name", "")}).name
        _, secret = ApiToken.issue_token(permissions.require_user(principal), name)
    context = {"tokens": permissions.filter_visible(principal, ApiToken), "secret": secret}
    return render(request, "registration/tokens.html", context)


@board_view("POST")
def revoke_token(request: HttpRequest, principal: TaskPrincipal, token_id: UUID) -> HttpResponse:
    services.delete_record(principal, ApiToken, token_id)
    return redirect("tokens")
