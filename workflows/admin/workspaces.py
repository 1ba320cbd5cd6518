"""The admin of workspaces, repositories and saved prompts."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html_join
from unfold.widgets import UnfoldAdminPasswordWidget, UnfoldBooleanSwitchWidget

from kandev.core.errors import ValidationFailed
from kandev.core.text import format_count
from workflows import builtin
from workflows.admin.base import RecordAdmin, WorkspaceRecordAdmin, get_admin_principal
from workflows.admin.fields import ChecksField, LineListField
from workflows.admin.history import HistoryAdmin
from workflows.admin.sandbox_form import SandboxForm
from workflows.models import Repository, Role, SavedPrompt, Workspace
from workflows.models.workspace import validate_webhook_url
from workflows.permissions import require_field_access
from workflows.sandbox_settings import SANDBOX_LIST_FIELDS
from workflows.services.repositories import CHECKOUT_FIELDS, list_removed_check_warnings, validate_checkout


class WorkspaceForm(forms.ModelForm[Workspace]):
    allowed_hosts = LineListField(help_text="Public hosts that its tasks reach without asking, one per line.")
    set_webhook_url = forms.CharField(
        label="Chat webhook URL",
        required=False,
        validators=[validate_webhook_url],
        widget=UnfoldAdminPasswordWidget({"autocomplete": "new-password"}),
        help_text="This workspace's inbox items are posted there. It is never shown again.",
    )
    remove_webhook_url = forms.BooleanField(
        label="Remove the stored chat webhook URL", required=False, widget=UnfoldBooleanSwitchWidget
    )

    def save(self, commit: bool = True) -> Workspace:
        if self.cleaned_data.get("set_webhook_url") or self.cleaned_data.get("remove_webhook_url"):
            self.instance.webhook_url = self.cleaned_data["set_webhook_url"]
        return super().save(commit)


@admin.register(Workspace)
class WorkspaceAdmin(HistoryAdmin, RecordAdmin):
    form = WorkspaceForm
    list_display = ("name", "default_agent_profile", "token_budget", "cost_budget")
    fields = ("name", "default_agent_profile", "token_budget", "cost_budget", "allowed_hosts")
    readonly_fields = ("render_people_links",)

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        webhook_fields = ["set_webhook_url", *(["remove_webhook_url"] if obj and vars(obj)["webhook_url"] else [])]
        staff_fields = webhook_fields if get_admin_principal(request).is_staff else []
        return (*super().get_fields(request, obj), *staff_fields, *(self.readonly_fields if obj else ()))

    @admin.display(description="People")
    def render_people_links(self, workspace: Workspace) -> str:
        members_url = reverse("admin:workflows_membership_changelist", query={"workspace__id__exact": workspace.id})
        invitation_url = reverse("admin:workflows_invitation_add", query={"workspace": workspace.id})
        links = [
            (members_url, format_count(workspace.memberships.count(), "member")),
            (invitation_url, "Invite someone"),
        ]
        return format_html_join(" · ", '<a class="text-primary-600 dark:text-primary-500" href="{}">{}</a>', links)

    def save_model(self, request: Any, obj: Any, form: Any, change: bool) -> None:
        if {"set_webhook_url", "remove_webhook_url"} & set(form.changed_data):
            require_field_access(get_admin_principal(request), ["webhook_url"])
        super().save_model(request, obj, form, change)
        if not change:
            builtin.install_builtin_workflows(obj)
            obj.memberships.create(user=request.user, role=Role.ADMIN)


class RepositoryForm(SandboxForm):
    checks = ChecksField(help_text="One per line, such as tests=make test. A step lists the checks that must pass.")
    copy_files = LineListField(help_text="Globs of ignored files to copy from your checkout, one per line: .env")


@admin.register(Repository)
class RepositoryAdmin(HistoryAdmin, WorkspaceRecordAdmin):
    form = RepositoryForm
    list_display = ("name", "local_path", "remote_url", "default_branch", "workspace")
    search_fields = ["name", "local_path", "remote_url"]
    fieldsets = (
        (None, {"fields": ("workspace", "name", "local_path", "remote_url")}),
        ("Branches", {"fields": ("default_branch", "merge_strategy", "remote", "fetch_before_start")}),
        ("Pushes and pull requests", {"fields": ("code_host", "push_remote")}),
        ("Setup and checks", {"fields": ("copy_files", "setup_script", "checks", "timeout_seconds")}),
        ("Preview", {"fields": ("dev_script",)}),
        ("Sandbox", {"fields": SANDBOX_LIST_FIELDS}),
    )

    def changeform_view(self, request: Any, object_id: str | None = None, *args: Any, **options: Any) -> Any:
        """Check the default branch first: Django's view is one transaction, which must not wait for git."""
        is_permitted = self.has_change_permission(request) if object_id else self.has_add_permission(request)
        if request.method == "POST" and is_permitted:
            repository = self.get_object(request, object_id) if object_id else Repository()
            values = {name: request.POST.get(name, "").strip() for name in CHECKOUT_FIELDS}
            try:
                if repository:
                    validate_checkout(repository, values)
            except ValidationFailed as error:
                request.save_error = error
        return super().changeform_view(request, object_id, *args, **options)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        for warning in list_removed_check_warnings(obj, form.initial.get("checks", {})):
            messages.warning(request, warning)


@admin.register(SavedPrompt)
class SavedPromptAdmin(HistoryAdmin, WorkspaceRecordAdmin):
    list_display = ("__str__", "workspace", "updated_at")
    search_fields = ["name", "content"]
    fieldsets = (
        (
            None,
            {"fields": ("workspace", "name", "content"), "description": "A prompt includes this as @name."},
        ),
    )
    textarea_rows = 14
