"""Refusing a save, a delete or a list action from an admin page that showed other data than is stored now."""

import re
from collections.abc import Mapping
from typing import Any

from django import forms
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.db import models
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.html import format_html
from unfold.admin import ModelAdmin

from kandev.core.text import truncate_text
from kandev.core.versions import (
    MAX_QUOTED_LENGTH,
    VERSION_FIELD,
    StaleVersion,
    encode_version,
    get_submitted_version,
    list_changed_names,
)
from workflows import queries

_CSRF_INPUT = re.compile(rb'(?=<input type="hidden" name="csrfmiddlewaretoken")')
_DELETED_ROWS = "deleted rows"
_ROW_COUNT = "row count"


class VersionedAdmin(ModelAdmin):
    """Its checks raise `StaleVersion` inside the view's transaction. `ErrorHandlingAdmin` displays it."""

    unversioned_fields: tuple[str, ...] = ("last_login",)  # They change without anyone editing the row.
    allows_overwrite = True  # Whether a refused form can be saved again, once it has said what changed.

    def get_version_values(self, request: HttpRequest, obj: Any) -> dict[str, Any]:
        """What the change form of `obj` shows, by field name or, for other content, by label."""
        values = _get_initial_values(self.get_form(request, obj, change=True)(instance=obj))
        for formset_class, inline in self.get_formsets_with_inlines(request, obj):
            formset = formset_class(instance=obj, queryset=inline.get_queryset(request))
            values[f"the list of {inline.verbose_name_plural}"] = list(map(_get_initial_values, formset.initial_forms))
        return {name: value for name, value in values.items() if name not in self.unversioned_fields}

    def get_row_version_value(self, obj: Any) -> object:
        """What a list action depends on in the row of `obj`."""
        return str(obj)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **options: Any) -> Any:
        response = super().render_change_form(request, context, *args, **options)
        if not (obj := options.get("obj")):
            return response
        if request.method != "POST":
            return _insert_version(response, encode_version(self.get_version_values(request, obj)))
        error = getattr(request, "save_error", None)
        current_version = error.current_version if isinstance(error, StaleVersion) else ""
        return _insert_version(response, current_version or get_submitted_version(request))

    def save_form(self, request: HttpRequest, form: Any, change: bool) -> Any:
        if change and (version := get_submitted_version(request)):
            self._require_form_version(request, form, version)
        return super().save_form(request, form, change)

    def _require_form_version(self, request: HttpRequest, form: Any, version: str) -> None:
        _lock_row(form.instance)
        stored_row = self.get_object(request, str(form.instance.pk))
        if not stored_row:
            raise StaleVersion("This was changed after you opened it", ["it was deleted"], "Nothing was saved.")
        values = self.get_version_values(request, stored_row)
        # A form with hidden initial values saves only the fields that the user changed.
        unsaved_names = {name for name, field in form.fields.items() if field.show_hidden_initial}
        unsaved_names.difference_update(form.changed_data)
        if changed_names := [name for name in list_changed_names(version, values) if name not in unsaved_names]:
            raise StaleVersion(
                f"This {self.opts.verbose_name} was changed after you opened it",
                [_describe_change(form, name, values[name]) for name in changed_names],
                "Nothing was saved. Save again to replace that with the values below."
                if self.allows_overwrite
                else "Nothing was saved. Open it in a new tab, and edit it there.",
                encode_version(values) if self.allows_overwrite else "",
            )

    def render_delete_form(self, request: HttpRequest, context: dict[str, Any]) -> Any:
        return _insert_version(super().render_delete_form(request, context), _encode_deletion_version(context))

    def log_deletions(self, request: HttpRequest, queryset: Any) -> Any:
        """Django calls this before it deletes, both from the delete page and from the list action."""
        if version := get_submitted_version(request):
            row_counts = self.get_deleted_objects(queryset, request)[1]
            if list_changed_names(version, _get_deletion_values(row_counts)):
                changes = [f"{count} {name}" for name, count in row_counts.items()]
                summary = "This would now delete other rows than the page listed"
                raise StaleVersion(summary, changes, "Nothing was deleted. Check the list, then confirm again.")
        return super().log_deletions(request, queryset)

    def changelist_view(self, request: HttpRequest, *args: Any, **options: Any) -> Any:
        response = super().changelist_view(request, *args, **options)
        context = getattr(response, "context_data", None) or {}
        if "model_count" in context:  # The confirmation page of `delete_selected`.
            return _insert_version(response, _encode_deletion_version(context))
        if not context.get("action_form"):
            return response
        values = {str(row.pk): self.get_row_version_value(row) for row in context["cl"].result_list}
        return _insert_version(response, encode_version({**values, _ROW_COUNT: context["cl"].result_count}))

    def response_action(self, request: HttpRequest, queryset: Any, *args: Any, **options: Any) -> Any:
        if version := get_submitted_version(request):
            rows = {str(row.pk): row for row in queryset.filter(pk__in=request.POST.getlist(ACTION_CHECKBOX_NAME))}
            values = {row_id: self.get_row_version_value(row) for row_id, row in rows.items()}
            changes = [f'"{rows[row_id]}" has changed' for row_id in list_changed_names(version, values)]
            selects_all = request.POST.get("select_across") == "1"
            if selects_all and list_changed_names(version, {_ROW_COUNT: (row_count := queryset.count())}):
                changes.append(f"it now has {row_count} rows")
            if changes:
                raise StaleVersion("The list was out of date", changes, "Nothing was done. Select the rows again.")
        return super().response_action(request, queryset, *args, **options)


def _get_initial_values(form: forms.BaseForm) -> dict[str, Any]:
    values = {field.name: field.initial for field in form.visible_fields() if not field.field.disabled}
    for name, value in values.items():
        if isinstance(form.fields[name], forms.ModelMultipleChoiceField):
            values[name] = sorted(str(getattr(row, "pk", row)) for row in value or ())
    return values


def _describe_change(form: forms.BaseForm, name: str, value: object) -> str:
    if name not in form.fields:
        return f"{name} has changed"
    if isinstance(value, str | int | float) and not isinstance(form.fields[name], forms.ModelChoiceField):
        text = ("on" if value else "off") if isinstance(value, bool) else str(value)
        return f'{form[name].label} is now "{truncate_text(text, MAX_QUOTED_LENGTH)}"'
    return f"{form[name].label} has changed"


def _lock_row(row: models.Model) -> None:
    """Writers lock a workspace before its rows, so locking one of those rows first could deadlock."""
    if workspace_id := getattr(row, "workspace_id", None):
        queries.lock_workspace(workspace_id)
    else:
        list(type(row)._default_manager.filter(pk=row.pk).select_for_update(no_key=True).values_list("pk"))


def _get_deletion_values(row_counts: Mapping[str, int]) -> dict[str, object]:
    return {_DELETED_ROWS: sorted((str(name), count) for name, count in row_counts.items())}


def _encode_deletion_version(context: Mapping[str, Any]) -> str:
    return encode_version(_get_deletion_values(dict(context["model_count"])))


def _insert_version(response: HttpResponse, version: str) -> HttpResponse:
    """Add a hidden field to each POST form. Most of the theme's forms have no template block for one."""
    field = format_html('<input type="hidden" name="{}" value="{}">', VERSION_FIELD, version).encode()

    def insert_field(rendered_response: HttpResponse) -> None:
        rendered_response.content = _CSRF_INPUT.sub(lambda _: field, rendered_response.content)

    assert isinstance(response, TemplateResponse)
    response.add_post_render_callback(insert_field)
    return response
