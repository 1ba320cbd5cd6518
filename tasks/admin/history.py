"""Sessions, runs, operations and the timeline. Only the lifecycle writes them, so these pages are read-only."""

from collections.abc import Sequence
from typing import Any

from django.contrib import admin
from django.db.models import CharField, Prefetch, QuerySet, Value
from django.db.models.functions import Cast, Coalesce, Concat, NullIf
from django.http import HttpRequest

from kandev.core.text import truncate_text
from tasks.admin.base import LargeTableAdmin
from tasks.models import Operation, Run, Task, TaskEvent, TaskSession
from tasks.queries.run_status import get_run_status


def _replace_blank(field_name: str, replacement: Value | str) -> Coalesce:
    return Coalesce(NullIf(field_name, Value("")), replacement)


class HistoryAdmin(LargeTableAdmin):
    # Prefetch instead: a join runs for every row before the sort, and drops the events of deleted tasks.
    list_select_related = ()
    ordering = ("-created_at",)
    search_help_text = "Words, or a task's id"
    uuid_search_fields: Sequence[str] = ("id", "task__id")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).prefetch_related(Prefetch("task", Task.objects.only("title")))

    @admin.display(description="Task")
    def get_task_title(self, row: Any) -> str:
        task = getattr(row, "task", None)
        return truncate_text(task.title, 60) if task else "(deleted)"

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


@admin.register(TaskSession)
class SessionAdmin(HistoryAdmin):
    list_display = ("__str__", "get_task_title", "state", "mode", "is_attached", "host", "created_at")
    list_filter = ("state", "mode", "is_attached")
    search_fields = ("task__title", "listed_name", "host")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        """`listed_name` is `TaskSession.__str__` without the id."""
        listed_name = _replace_blank("agent_name", Value("Session"))
        sessions: QuerySet[Any] = super().get_queryset(request).alias(listed_name=listed_name)
        return sessions


@admin.register(Run)
class RunAdmin(HistoryAdmin):
    list_display = (
        "__str__",
        "get_task_title",
        "get_result",
        "author",
        "attempt",
        "started_at",
        "ended_at",
        "tokens",
        "cost",
    )
    list_filter = ("status", "kind", "cause")
    search_fields = ("task__title", "error", "listed_name")
    uuid_search_fields = ("id", "task__id", "session__id")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        """`listed_name` is `Run.__str__`."""
        listed_name = Concat(_replace_blank("cause", "kind"), Value(" #"), Cast("number", CharField()))
        runs: QuerySet[Any] = super().get_queryset(request).alias(listed_name=listed_name)
        return runs

    @admin.display(description="Result", ordering="status")
    def get_result(self, run: Run) -> str:
        return get_run_status(run).label


@admin.register(Operation)
class OperationAdmin(HistoryAdmin):
    list_display = ("id", "get_task_title", "created_at")
    search_fields = ("id", "task__title")
    uuid_search_fields = ("task__id",)


@admin.register(TaskEvent)
class TimelineAdmin(HistoryAdmin):
    list_display = ("created_at", "get_task_title", "kind", "get_truncated_text", "actor")
    fields = ("created_at", "get_task_title", "task_id", "kind", "text", "actor", "data")
    ordering = ("-id",)
    search_fields = ("text",)
    whole_search_fields = ("kind", "actor")
    uuid_search_fields = ("task__id",)

    @admin.display(description="What happened")
    def get_truncated_text(self, event: TaskEvent) -> str:
        return truncate_text(event.text, 120)
