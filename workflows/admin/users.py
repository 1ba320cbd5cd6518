"""Users, groups and API tokens."""

from typing import Any

from django.contrib import admin
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.models import Group, User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from unfold.forms import AdminPasswordChangeForm, UserChangeForm, UserCreationForm

from workflows.admin.base import ErrorHandlingAdmin, get_admin_principal
from workflows.models import ApiToken
from workflows.services import members, records

admin.site.unregister([User, Group])


@admin.register(User)
class UserAdmin(auth_admin.UserAdmin[User], ErrorHandlingAdmin):  # type: ignore[misc]
    form = UserChangeForm
    add_form = UserCreationForm
    change_password_form = AdminPasswordChangeForm

    def user_change_password(self, request: HttpRequest, id: str, form_url: str = "") -> HttpResponse:
        """One's own new password replaces the session cookie, which only `/password` keeps in a double-click."""
        if id == str(request.user.pk):
            return redirect("/password")
        return super().user_change_password(request, id, form_url)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        with members.keep_workspaces_administered():
            super().save_model(request, obj, form, change)

    def delete_model(self, request: HttpRequest, obj: User) -> None:
        self.delete_queryset(request, [obj])

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        with members.keep_workspaces_administered():
            records.delete_records(list(queryset), get_admin_principal(request).workspace_ids)


@admin.register(Group)
class GroupAdmin(auth_admin.GroupAdmin, ErrorHandlingAdmin):
    pass


@admin.register(ApiToken)
class ApiTokenAdmin(ErrorHandlingAdmin):
    """A token authenticates as its user, so only a superuser may create or view another user's token."""

    list_display = ("__str__", "user", "created_at")
    search_fields = ("name", "user__username")
    fields = ("user", "name")

    def get_queryset(self, request: Any) -> Any:
        tokens = super().get_queryset(request)
        return tokens if request.user.is_superuser else tokens.filter(user=request.user)

    def formfield_for_foreignkey(self, db_field: Any, request: Any, **options: Any) -> Any:
        users = User.objects.all() if request.user.is_superuser else User.objects.filter(id=request.user.id)
        return super().formfield_for_foreignkey(db_field, request, queryset=users, initial=request.user, **options)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def save_form(self, request: Any, form: Any, change: bool) -> ApiToken:
        form.save(commit=False)
        token, request.new_secret = ApiToken.issue_token(form.cleaned_data["user"], form.cleaned_data["name"])
        return token

    def response_add(self, request: Any, obj: ApiToken, post_url_continue: str | None = None) -> HttpResponse:
        # Render the secret directly: the messages framework would store it in a cookie.
        context = {**self.admin_site.each_context(request), "opts": self.opts, "secret": request.new_secret}
        return TemplateResponse(request, "admin/workflows/new_token.html", {**context, "title": "Your new token"})
