"""The admin of code hosts. It is in this app because its connection test uses the API clients."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import path, reverse
from django.utils.html import format_html
from unfold.widgets import UnfoldAdminPasswordWidget, UnfoldBooleanSwitchWidget

from kandev.core.errors import Conflict, ValidationFailed
from kandev.core.server_url import get_server_url
from tasks.services.code_hosts import verify_connection
from workflows.admin.base import RecordAdmin, get_admin_principal
from workflows.admin.history import HistoryAdmin
from workflows.models import CodeHost
from workflows.models.code_host import MAX_SECRET_LENGTH, SECRET_FIELDS, validate_secret


def _build_secret_field(label: str, help_text: str) -> forms.CharField:
    return forms.CharField(
        label=label,
        required=False,
        max_length=MAX_SECRET_LENGTH,
        validators=[validate_secret],
        widget=UnfoldAdminPasswordWidget({"autocomplete": "new-password"}),
        help_text=f"{help_text} It is never shown again.",
    )


class CodeHostForm(forms.ModelForm[CodeHost]):
    set_token = _build_secret_field("Token", "Without one, the server uses the sign-in of gh or glab.")
    remove_token = forms.BooleanField(label="Remove the stored token", required=False, widget=UnfoldBooleanSwitchWidget)
    set_webhook_secret = _build_secret_field("Webhook secret", "Enter the same secret in the host's webhook.")
    remove_webhook_secret = forms.BooleanField(
        label="Remove the stored webhook secret", required=False, widget=UnfoldBooleanSwitchWidget
    )

    def _post_clean(self) -> None:
        """Apply the secrets before the model is validated, so that an unreadable one can be replaced."""
        data = self.cleaned_data
        entered_names = [name for name in SECRET_FIELDS if data.get(f"set_{name}") or data.get(f"remove_{name}")]
        try:
            self.instance.require_token_for_url(data.get("url", ""), entered_names)
        except ValidationFailed as error:
            self.add_error("set_token", error.message)
        for name in entered_names:
            setattr(self.instance, name, data.get(f"set_{name}", ""))
        super()._post_clean()  # type: ignore[misc]


@admin.register(CodeHost)
class CodeHostAdmin(HistoryAdmin, RecordAdmin):
    form = CodeHostForm
    list_display = ("__str__", "kind", "url")
    search_fields = ["name", "url"]
    readonly_fields = ("render_webhook_url", "render_test_link")

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request) if get_admin_principal(request).is_staff else CodeHost.objects.none()

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        fields = ["kind", "url", "name"]
        for name in SECRET_FIELDS:
            fields += [f"set_{name}", *([f"remove_{name}"] if obj and vars(obj)[name] else [])]
        return (*fields, *(self.readonly_fields if obj else ()))

    def get_urls(self) -> list[Any]:
        view = self.admin_site.admin_view(self.show_connection_result)
        return [path("<uuid:code_host_id>/test/", view, name="workflows_codehost_test"), *super().get_urls()]

    @admin.display(description="Webhook URL")
    def render_webhook_url(self, code_host: CodeHost) -> str:
        return format_html(
            '<code class="select-all">{}/api/v1/code-hosts/{}/webhook</code>'
            "<p>Optional. On the host, add a JSON webhook with this URL and the webhook secret.</p>",
            get_server_url().rstrip("/"),
            code_host.id,
        )

    @admin.display(description="Connection")
    def render_test_link(self, code_host: CodeHost) -> str:
        url = reverse("admin:workflows_codehost_test", args=[code_host.id])
        return format_html(
            '<a class="text-primary-600 dark:text-primary-500" href="{}">Test the saved settings</a>', url
        )

    def show_connection_result(self, request: HttpRequest, code_host_id: UUID) -> HttpResponse:
        if not self.has_change_permission(request):
            raise PermissionDenied
        try:
            messages.success(request, verify_connection(get_object_or_404(self.get_queryset(request), id=code_host_id)))
        except Conflict as error:
            messages.error(request, error.message)
        return redirect("admin:workflows_codehost_change", code_host_id)
