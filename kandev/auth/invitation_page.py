"""The page behind an invitation link. A GET changes nothing, because chat applications fetch links for previews."""

from django.contrib.auth import login
from django.contrib.auth.forms import UserCreationForm
from django.contrib.auth.models import User
from django.db import IntegrityError, transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from kandev.auth.backends import PASSWORD_BACKEND
from kandev.core.errors import ApplicationError
from workflows.models import Membership
from workflows.services import invitations

_TEMPLATE = "registration/invitation.html"


@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def handle_invitation(request: HttpRequest, token: str) -> HttpResponse:
    user = request.user if isinstance(request.user, User) else None
    form: UserCreationForm[User] = UserCreationForm(request.POST if request.method == "POST" else None)
    try:
        invitation = invitations.get_invitation(token, user)
        if request.method == "POST":
            membership = invitations.accept_invitation(token, user) if user else _sign_up(request, form, token)
            if membership:
                workflow = membership.workspace.workflows.first()
                return redirect("board:board", workflow.id) if workflow else redirect("/")
    except ApplicationError as error:
        return render(request, _TEMPLATE, {"error": error.message}, status=error.status)
    membership = invitations.find_membership(invitation, user) if user else None
    return render(request, _TEMPLATE, {"invitation": invitation, "form": form, "membership": membership})


def _sign_up(request: HttpRequest, form: UserCreationForm[User], token: str) -> Membership | None:
    """Create the account and accept the invitation, both or neither. Return None if `form` has errors."""
    if not form.is_valid():
        return None
    user = form.save(commit=False)  # Hashes the password, which is slow, outside the transaction.
    try:
        with transaction.atomic():
            user.save()
            membership = invitations.accept_invitation(token, user)
    except IntegrityError:
        invitations.get_invitation(token, None)  # Raises if a duplicate of this request created the account.
        form.add_error("username", "A user with that username already exists.")
        return None
    login(request, user, PASSWORD_BACKEND)
    return membership
