from django.contrib import admin
from django.urls import URLResolver, include, path
from django.views.decorators.csp import csp_override
from django.views.generic import RedirectView

from kandev.auth import invitation_page, token_page, views
from kandev.server import health


def _exempt_from_csp(resolver: URLResolver) -> URLResolver:
    for pattern in resolver.url_patterns:
        if isinstance(pattern, URLResolver):
            _exempt_from_csp(pattern)
        else:
            pattern.callback = csp_override({})(pattern.callback)
    return resolver


urlpatterns = [
    path("api/v1/", include("tasks.api.urls")),
    path("health", health.report_health),
    path("login", views.RateLimitedLoginView.as_view(), name="login"),
    path("login/<str:token>", views.sign_in_with_link),
    path("logout", views.NotifyingLogoutView.as_view(), name="logout"),
    path("password", views.change_password, name="password"),
    path("tokens", token_page.handle_tokens, name="tokens"),
    path("tokens/<uuid:token_id>/revoke", token_page.revoke_token, name="revoke_token"),
    path("invitations/<str:token>", invitation_page.handle_invitation),
    # The admin's own views would bypass the rate limit.
    path("admin/password_change/", RedirectView.as_view(pattern_name="password")),
    path("admin/login/", RedirectView.as_view(url="/login", query_string=True)),
    _exempt_from_csp(path("admin/", admin.site.urls)),  # Unfold uses inline scripts and `eval`.
    path("", include("tasks.board.urls")),
]
