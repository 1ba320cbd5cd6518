"""Authentication for `GET /board/events`, which is the API's event stream for a user signed in to the board."""

from django.conf import settings
from django.http import parse_cookie

from tasks import authentication
from tasks.api.stream_poller import Headers
from workflows.authentication import find_session_user


def authenticate_session_cookie(headers: Headers) -> authentication.TaskPrincipal | None:
    session_key = parse_cookie(headers.get("cookie", "")).get(settings.SESSION_COOKIE_NAME)
    user = find_session_user(session_key)
    return authentication.build_user_principal(user) if user else None
