"""The admin site, which admits workspace admins as well as staff."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib.admin.views.autocomplete import AutocompleteJsonView
from django.http import HttpRequest
from django.shortcuts import render
from unfold.sites import UnfoldAdminSite

lazy from workflows.admin.base import format_with_workspace  # That package needs the site to register its models.

_NO_ACCESS_MESSAGE = (
    'The admin is for workspace admins, and "{username}" administers no workspace. '
    "Ask an admin of your workspace for the role admin."
)


class WorkspaceAutocompleteView(AutocompleteJsonView):
    def serialize_result(self, obj: Any, to_field_name: str) -> dict[str, str]:
        result = super().serialize_result(obj, to_field_name)
        return {**result, "text": format_with_workspace(obj)} if hasattr(obj, "workspace_id") else result


class AdminSite(UnfoldAdminSite):
    def autocomplete_view(self, request: HttpRequest) -> Any:
        return WorkspaceAutocompleteView.as_view(admin_site=self)(request)

    def has_permission(self, request: Any) -> bool:
        """Whether the user has any page here, through a role or, for staff, through a model permission."""
        return any(map(request.user.has_module_perms, ("workflows", "tasks", "auth")))

    def admin_view(self, view: Callable[..., Any], cacheable: bool = False) -> Any:
        protected_view = super().admin_view(view, cacheable)

        @wraps(protected_view)
        def handle_request(request: HttpRequest, *args: Any, **options: Any) -> Any:
            # Django would redirect a signed-in user to the sign-in page, which leads back here.
            if request.user.is_authenticated and not self.has_permission(request):
                reason = _NO_ACCESS_MESSAGE.format(username=request.user.get_username())
                return render(request, "403.html", {"reason": reason}, status=403)
            return protected_view(request, *args, **options)

        return handle_request
