"""The admin of members and invitations. It calls the same services as REST."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin
from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from unfold.widgets import UnfoldAdminIntegerFieldWidget

from kandev.core.forms import validate_form_data
from kandev.core.text import format_count
from workflows.admin.base import WorkspaceRecordAdmin, get_admin_principal
from workflows.models import Invitation, Membership, Role
from workflows.models.membership import DEFAULT_INVITATION_DAYS, MAX_INVITATION_DAYS
from workflows.schemas.requests import NewInvitation
from workflows.services import invitations, members


@admin.register(Membership)
class MembershipAdmin(WorkspaceRecordAdmin):
    list_display = ("user", "workspace", "role", "is_user_active", "created_at")
    list_select_related = ("user", "workspace")
    search_fields = ["user__username"]
    fields = ("workspace", "user", "role")

    @admin.display(description="Account active", boolean=True)
    def is_user_active(self, membership: Membership) -> bool:
        return membership.user.is_active

    def has_add_permission(self, request: Any) -> bool:
        """The form lists every user of the server. Workspace admins create invitations instead."""
        return bool(super().has_add_permission(request) and request.user.has_perm("auth.view_user"))

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ("workspace", "user") if obj else ()

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **options: Any) -> Any:
        if db_field.related_model is User:
            options["queryset"] = User.objects.filter(is_active=True).order_by("username")
        return super().formfield_for_foreignkey(db_field, request, **options)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        principal = get_admin_principal(request)
        if change:
            members.set_role(principal, obj.id, Role(obj.role))
        else:
            obj.id = members.add_member(principal, obj.workspace_id, obj.user.get_username(), Role(obj.role)).id

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        members.remove_member(get_admin_principal(request), obj.id)

    def delete_queryset(self, request: Any, queryset: Any) -> None:
        # The caller's own memberships go last, because they authorize the other removals.
        for membership in sorted(queryset, key=lambda membership: membership.user == request.user):
            self.delete_model(request, membership)


class InvitationForm(forms.ModelForm[Invitation]):
    expires_in_days = forms.IntegerField(
        min_value=1,
        max_value=MAX_INVITATION_DAYS,
        initial=DEFAULT_INVITATION_DAYS,
        widget=UnfoldAdminIntegerFieldWidget,
    )


@admin.register(Invitation)
class InvitationAdmin(WorkspaceRecordAdmin):
    form = InvitationForm
    list_display = ("__str__", "workspace", "role", "get_status", "expires_at", "created_by", "accepted_by")
    list_select_related = ("workspace", "created_by", "accepted_by")
    actions = ("revoke_selected",)

    @admin.display(description="Status")
    def get_status(self, invitation: Invitation) -> str:
        return invitations.get_status(invitation).capitalize()

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ("name", *self.list_display[1:]) if obj else ("workspace", "role", "name", "expires_in_days")

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def save_form(self, request: Any, form: Any, change: bool) -> Invitation:
        form.save(commit=False)
        values = dict(form.cleaned_data)
        workspace = values.pop("workspace")
        invitation, request.new_secret = invitations.create_invitation(
            get_admin_principal(request), workspace.id, validate_form_data(NewInvitation, values)
        )
        return invitation

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        """`save_form` has stored it."""

    def response_add(self, request: Any, obj: Invitation, post_url_continue: str | None = None) -> HttpResponse:
        # Render the link directly: the messages framework would store it in a cookie.
        server_url = settings.KANDEV_URL or request.build_absolute_uri("/").rstrip("/")
        context = {**self.admin_site.each_context(request), "opts": self.opts, "title": "New invitation"}
        context |= {"invitation": obj, "link": invitations.build_link(server_url, request.new_secret)}
        context |= {"is_local_link": not settings.KANDEV_URL}
        return TemplateResponse(request, "admin/workflows/new_invitation.html", context)

    @admin.action(description="Revoke selected invitations", permissions=["delete"])
    def revoke_selected(self, request: HttpRequest, queryset: QuerySet[Invitation]) -> None:
        revoked = [invitations.revoke_invitation(get_admin_principal(request), row.id) for row in queryset]
        self.message_user(request, f"Revoked {format_count(len(revoked), 'invitation')}.")
