"""Query parameters that filter a task list."""

# django-filter has no annotations.
# mypy: allow-untyped-calls

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from django.db.models import QuerySet
from django_filters import filters
from django_filters.filterset import FilterSet

from kandev.core.errors import ValidationFailed
from kandev.core.types import MAX_NAME, MAX_TITLE
from tasks.models import Priority, State, Task, filter_unarchived
from tasks.queries.search import search_tasks


class StrictBooleanFilter(filters.TypedChoiceFilter):
    """Rejects an unrecognized value, which `BooleanFilter` would treat as no filter."""

    def __init__(self, **options: Any) -> None:
        choices = [(value, value) for value in ("true", "false", "1", "0")]
        super().__init__(choices=choices, coerce=lambda value: value in ("true", "1"), **options)


class ChoiceInFilter(filters.BaseInFilter, filters.ChoiceFilter):
    pass


class StableOrderingFilter(filters.OrderingFilter):
    def filter(self, qs: QuerySet[Task], value: Any) -> QuerySet[Task]:
        return qs.order_by(*filter(None, value), "created_at", "id") if value else qs


class AfterFilter(filters.IsoDateTimeFilter):
    def filter(self, qs: QuerySet[Task], value: datetime | None) -> QuerySet[Task]:
        if not value:
            return qs
        try:
            return qs.filter(**{f"{self.field_name}__gt": value.astimezone(UTC)})
        except OverflowError:
            raise ValidationFailed(f"{value.isoformat()} is outside the years 1 to 9999 in UTC.") from None


class TaskFilter(FilterSet):
    query = filters.CharFilter(
        method="filter_by_query",
        max_length=MAX_TITLE,
        help_text="A task id, or terms that each occur in the title or the description or equal `external_id`.",
    )
    workflow_id = filters.UUIDFilter()
    workflow_step_id = filters.UUIDFilter()
    parent_id = filters.UUIDFilter()
    root_id = filters.UUIDFilter(help_text="This root task and all its descendants.")
    repository_id = filters.UUIDFilter(field_name="repositories")
    agent_profile_id = filters.UUIDFilter()
    external_id = filters.CharFilter(max_length=MAX_NAME, strip=False)
    state = ChoiceInFilter(choices=State.choices)
    priority = ChoiceInFilter(choices=Priority.choices)
    is_ephemeral = StrictBooleanFilter()
    has_parent = StrictBooleanFilter(field_name="parent", lookup_expr="isnull", exclude=True)
    include_archived = StrictBooleanFilter(
        method="skip_filter", help_text="Archived tasks are excluded unless this is true."
    )
    only_archived = StrictBooleanFilter(method="skip_filter")
    created_after = AfterFilter(field_name="created_at")
    updated_after = AfterFilter(field_name="updated_at")
    ordering = StableOrderingFilter(
        fields=("created_at", "updated_at", "title"), help_text="The default is oldest first."
    )

    def filter_by_query(self, tasks: QuerySet[Task], name: str, text: str) -> QuerySet[Task]:
        return search_tasks(tasks, text)

    def skip_filter(self, tasks: QuerySet[Task], name: str, value: bool) -> QuerySet[Task]:
        return tasks  # `apply_filters` handles the archive flags: they interact, and also apply when absent.


def apply_filters(tasks: QuerySet[Task], parameters: Mapping[str, str]) -> QuerySet[Task]:
    filterset = TaskFilter(parameters, tasks)
    errors = dict.fromkeys(list(parameters.keys() - filterset.filters.keys())[:20], "Unknown filter.")
    errors |= {name: " ".join(messages) for name, messages in filterset.errors.items()}
    # django-filter ignores an empty value, so a script's unset variable would select every task.
    errors |= {
        name: "Must not be empty." for name in filterset.filters if name.endswith("_id") and parameters.get(name) == ""
    }
    if errors:
        raise ValidationFailed(" ".join(f"{name}: {text}" for name, text in errors.items()), fields=errors)
    cleaned_data = filterset.form.cleaned_data
    tasks = filterset.qs
    if cleaned_data["only_archived"]:
        return tasks.filter(archived_at__isnull=False)
    return tasks if cleaned_data["include_archived"] else filter_unarchived(tasks)
