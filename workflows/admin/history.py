"""The admin's History page, which shows the changes made through every interface."""

from typing import Any

from django.contrib.admin.models import LogEntry
from django.contrib.admin.options import get_content_type_for_model
from django.contrib.admin.views.main import PAGE_VAR
from django.core.paginator import Paginator
from django.db import models
from django.http import HttpRequest
from django.template.response import TemplateResponse
from unfold.admin import ModelAdmin

from workflows import history
from workflows.models import HistoryEntry

ENTRIES_PER_PAGE = 50


class HistoryAdmin(ModelAdmin):
    """List it before the base class that saves the row."""

    object_history_template = "admin/workflows/history.html"

    def save_model(self, request: HttpRequest, obj: models.Model, form: Any, change: bool) -> None:
        form.old_snapshot = history.lock_and_read_snapshot(obj)
        super().save_model(request, obj, form, change)

    def construct_change_message(self, request: HttpRequest, form: Any, formsets: Any, add: bool = False) -> Any:
        """Django calls this in the save's transaction, after the related rows have been saved too."""
        changes = history.record_changes(form.instance, form.old_snapshot, request.user.get_username())
        return " ".join(changes) or "Saved without changes."

    def history_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> Any:
        response = super().history_view(request, object_id, extra_context)
        if isinstance(response, TemplateResponse) and (context := response.context_data):
            entries = HistoryEntry.objects.filter(row_id=context["object"].pk)
            page = Paginator(entries, ENTRIES_PER_PAGE).get_page(request.GET.get(PAGE_VAR))
            older_entries = [] if page.has_next() else _list_log_entries(context["object"], entries.last())
            context |= {"entry_page": page, "entries": [*page, *older_entries]}
        return response


def _list_log_entries(row: models.Model, first_entry: HistoryEntry | None) -> list[HistoryEntry]:
    """What Django's own log has from before `first_entry`, which is all that earlier releases recorded."""
    log = LogEntry.objects.filter(content_type=get_content_type_for_model(row), object_id=str(row.pk))
    if first_entry:
        log = log.filter(action_time__lt=first_entry.created_at)
    return [
        HistoryEntry(created_at=item.action_time, author=item.user.get_username(), changes=[item.get_change_message()])
        for item in log.select_related("user").order_by("-action_time")
    ]
