from django.contrib.auth.models import User
from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request

from tasks import authentication


class BearerAuthentication(BaseAuthentication):
    """Ignores cookies, which rules out cross-site request forgery. Sets `request.auth` to the `TaskPrincipal`."""

    def authenticate(self, request: Request) -> tuple[User | None, authentication.TaskPrincipal] | None:
        token = authentication.parse_bearer_token(request.META.get("HTTP_AUTHORIZATION", ""))
        principal = authentication.authenticate_rest(token)
        return (principal.user, principal) if principal else None

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"
