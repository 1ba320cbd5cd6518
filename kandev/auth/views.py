"""Sign-in with a one-time link or with a password, and the page that sets one's own password."""

import time
from datetime import timedelta
from typing import Any

from django.contrib.auth import login, update_session_auth_hash
from django.contrib.auth.decorators import login_required
from django.contrib.auth.forms import PasswordChangeForm, SetPasswordForm
from django.contrib.auth.models import User
from django.contrib.auth.views import LoginView, LogoutView
from django.core import signing
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from kandev.auth.backends import PASSWORD_BACKEND
from kandev.auth.rate_limit import FAILURE_WINDOW_SECONDS, TooManyFailures, limit_password_attempt
from kandev.core import pubsub
from kandev.core.users import get_first_admin

LINK_LIFETIME = timedelta(hours=1)
_LINK_SIGN_IN_TIME_KEY = "link_sign_in_time"  # In the session.
_signer = signing.TimestampSigner(salt="kandev.signin")


def build_sign_in_link(server_url: str, user: User) -> str:
    """The token contains `user.last_login`, so any sign-in invalidates it."""
    return f"{server_url}/login/{_signer.sign_object([user.pk, str(user.last_login)])}"


def format_sign_in_hint(server_url: str) -> str:
    """Include a link only until the admin's first sign-in, because a server's stdout is often logged."""
    admin = get_first_admin()
    if admin and not admin.last_login and not admin.has_usable_password():
        return f"Sign in, once: {build_sign_in_link(server_url, admin)}"
    return "`manage.py signin` prints a sign-in link."


@never_cache
def sign_in_with_link(request: HttpRequest, token: str) -> HttpResponse:
    try:
        user_id, last_login = _signer.unsign_object(token, max_age=LINK_LIFETIME)
    except signing.SignatureExpired:
        return _render_link_error(request, "This sign-in link has expired: a link lasts one hour.")
    except signing.BadSignature:
        return _render_link_error(request, "This sign-in link is incomplete, or belongs to another server.")
    with transaction.atomic():
        if not (user := User.objects.select_for_update().filter(pk=user_id, is_active=True).first()):
            return _render_link_error(request, "The account of this sign-in link was deactivated or deleted.")
        if str(user.last_login) == last_login:
            login(request, user, PASSWORD_BACKEND)
            request.session[_LINK_SIGN_IN_TIME_KEY] = time.time()
        elif request.user != user:
            return _render_link_error(request, "This sign-in link was already used, or its user has signed in since.")
    return redirect("/")


def _render_link_error(request: HttpRequest, message: str) -> HttpResponse:
    return render(request, "registration/login.html", {"error": message}, status=400)


def _add_rate_limit_status(response: HttpResponse, error: TooManyFailures) -> HttpResponse:
    response.status_code, response["Retry-After"] = error.status, FAILURE_WINDOW_SECONDS
    return response


class RateLimitedLoginView(LoginView):
    def post(self, request: HttpRequest, *args: str, **kwargs: Any) -> HttpResponse:
        form = self.get_form()
        username = form.fields["username"].to_python(request.POST.get("username", "")[:1000]) or ""
        try:
            is_valid = limit_password_attempt(request, username, form.is_valid)
        except TooManyFailures as error:
            # The context has an unbound form, because rendering the errors of `form` would check the password.
            context = self.get_context_data(form=self.get_form_class()(request), error=error.message)
            return _add_rate_limit_status(self.render_to_response(context), error)
        return self.form_valid(form) if is_valid else self.form_invalid(form)


@never_cache
@login_required
@require_http_methods(["GET", "HEAD", "POST"])
def change_password(request: Any) -> HttpResponse:
    """The current password is not required after a recent sign-in by link, which is how a lost one is replaced."""
    user, template = request.user, "registration/password.html"
    seconds_since_link = time.time() - request.session.get(_LINK_SIGN_IN_TIME_KEY, 0)
    needs_current_password = user.has_usable_password() and seconds_since_link > LINK_LIFETIME.total_seconds()
    form_class = PasswordChangeForm if needs_current_password else SetPasswordForm
    if request.method != "POST":
        return render(request, template, {"form": form_class(user), "is_saved": "saved" in request.GET})
    form = form_class(user, request.POST)
    try:
        limit_password_attempt(request, user.get_username(), lambda: not form.has_error("old_password"))
    except TooManyFailures as error:
        response = render(request, template, {"form": form_class(user), "error": error.message})
        return _add_rate_limit_status(response, error)
    if not form.is_valid():
        return render(request, template, {"form": form})
    form.set_password_and_save(user, "new_password1", commit=False)
    user.save(update_fields=["password"])  # A full save could revert a concurrent deactivation.
    request.session.pop(_LINK_SIGN_IN_TIME_KEY, None)
    update_session_auth_hash(request, user)
    return redirect(f"{request.path}?saved")


class NotifyingLogoutView(LogoutView):
    """Idle event streams seldom authenticate again, so this makes those of the session's other tabs end now."""

    next_page = "/login"

    def post(self, request: HttpRequest, *args: Any, **options: Any) -> HttpResponse:
        response = super().post(request, *args, **options)
        pubsub.publish([pubsub.Topic.EVENTS])
        return response
