"""Base classes of the admin. Writes go through `services.records`, and an ApplicationError is shown on its page."""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.utils import lookup_spawns_duplicates
from django.core.exceptions import ValidationError
from django.db import models, transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from unfold.widgets import UnfoldAdminTextareaWidget

from kandev.core.errors import ApplicationError
from kandev.core.forms import format_form_error
from kandev.core.search import SearchFields, search_rows
from kandev.core.text import sanitize_text
from kandev.core.types import MAX_TITLE
from workflows import authentication, permissions, references
from workflows.admin.fields import MultilineTextField
from workflows.admin.versions import VersionedAdmin
from workflows.models import Workflow, Workspace
from workflows.services import records


def get_admin_principal(request: Any) -> permissions.Principal:
    """The user, limited to the workspaces that they administer, because a model permission applies to every row."""
    workspace_ids = authentication.get_administered_workspace_ids(request.user)
    return permissions.Principal(user=request.user, workspace_ids=workspace_ids)


def get_visible_rows[Row: models.Model](request: Any, model: type[Row]) -> models.QuerySet[Row]:
    return permissions.filter_visible(get_admin_principal(request), model)


def format_with_workspace(row: Any) -> str:
    """The label of `row` in a picker. Workspaces often have rows of the same name, such as the built-in workflows."""
    return f"{row.workspace} / {row}"


class ErrorHandlingAdmin(VersionedAdmin):
    # With `search_fields`, these make up the `SearchFields`.
    whole_search_fields: Sequence[str] = ()
    uuid_search_fields: Sequence[str] = ()

    def changeform_view(self, request: HttpRequest, *args: Any, **options: Any) -> Any:
        try:
            return super().changeform_view(request, *args, **options)
        except ApplicationError as error:
            # The transaction has rolled back. Run the view again to render the submitted data with the error.
            request.save_error = error  # type: ignore[attr-defined]
            return super().changeform_view(request, *args, **options)

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **options: Any) -> Any:
        form = super().get_form(request, obj, change, **options)
        if not (error := getattr(request, "save_error", None)):
            return form

        def raise_save_error(_: forms.BaseForm) -> None:
            raise ValidationError(format_form_error(error))

        return type(form.__name__, (form,), {"clean": raise_save_error})

    def get_search_results(self, request: HttpRequest, queryset: Any, term: str) -> tuple[Any, bool]:
        if len(term) > MAX_TITLE:
            messages.error(request, f"Search for {MAX_TITLE} characters at most.")
            return queryset.none(), False
        fields = SearchFields(self.get_search_fields(request), self.whole_search_fields, self.uuid_search_fields)
        has_duplicates = any(lookup_spawns_duplicates(self.opts, name) for name in fields.substring)
        return search_rows(queryset, sanitize_text(term), fields), has_duplicates

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        """A regular expression can fail in the database, or run for minutes."""
        return not lookup.endswith("regex") and bool(super().lookup_allowed(lookup, value, request))

    def delete_view(self, request: HttpRequest, *args: Any, **options: Any) -> Any:
        return _run_atomic_view(super().delete_view, request, *args, **options)

    def response_action(self, request: HttpRequest, *args: Any, **options: Any) -> Any:
        return _run_atomic_view(super().response_action, request, *args, **options)


def _run_atomic_view(view: Any, request: HttpRequest, *args: Any, **options: Any) -> HttpResponse | None:
    """On an ApplicationError, roll back and redirect to the same page with the error's message."""
    try:
        with transaction.atomic():
            return view(request, *args, **options)  # type: ignore[no-any-return]
    except ApplicationError as error:
        messages.error(request, format_form_error(error))
        return redirect(request.get_full_path())


class RecordAdmin(ErrorHandlingAdmin):
    warn_unsaved_form = True
    search_fields = ["name"]
    textarea_rows = 3

    def get_queryset(self, request: HttpRequest) -> Any:
        return get_visible_rows(request, self.model)

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **options: Any) -> Any:
        if db_field.related_model in (Workspace, Workflow):
            options["queryset"] = get_visible_rows(request, db_field.related_model)
        field: Any = super().formfield_for_foreignkey(db_field, request, **options)
        if db_field.related_model is Workflow:
            field.queryset = field.queryset.select_related("workspace")
            field.label_from_instance = format_with_workspace
        return field

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **options: Any) -> Any:
        if isinstance(db_field, models.TextField):
            widget = UnfoldAdminTextareaWidget({"rows": self.textarea_rows})
            options |= {"form_class": MultilineTextField, "widget": widget}
        return super().formfield_for_dbfield(db_field, request, **options)

    def save_model(self, request: HttpRequest, obj: models.Model, form: Any, change: bool) -> None:
        records.save_record(obj, {})

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Django's implementation misses references in JSON and text, and would load every task that is protected."""
        if blockers := references.list_delete_blockers(list(objs), get_admin_principal(request).workspace_ids):
            return [], {}, set(), blockers
        return super().get_deleted_objects(objs, request)

    def delete_model(self, request: HttpRequest, obj: models.Model) -> None:
        self.delete_queryset(request, [obj])

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        records.delete_records(list(queryset), get_admin_principal(request).workspace_ids)


class WorkspaceRecordAdmin(RecordAdmin):
    """For a model with a `workspace`, which is read-only after creation because its tasks may reference the row."""

    list_filter = (("workspace", admin.RelatedOnlyFieldListFilter),)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return (*super().get_readonly_fields(request, obj), *(["workspace"] if obj else []))

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        workspace = get_visible_rows(request, Workspace).first()
        return {"workspace": workspace, **super().get_changeform_initial_data(request)}
