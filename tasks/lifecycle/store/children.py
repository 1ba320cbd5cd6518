"""Reading a parent's children, and marking them as reported to it."""

from typing import NamedTuple
from uuid import UUID

from django.db.models import BooleanField, ExpressionWrapper, F, OuterRef, Q, QuerySet, Subquery, TextField, Value
from django.db.models.functions import Coalesce, NullIf
from django.db.models.sql import Query

from kandev.core.db.compiled_query import build_update_query, compiled_query, compiled_rows, compiled_write
from tasks.models import ACTIVE_CHILD, OPEN_CHILD, UNREPORTED_CHILD, Message, Task
from tasks.models.message import AUTHOR_REPLY


class ChildState(NamedTuple):
    id: UUID
    state: str
    completion_cycle: int
    reported_cycle: int
    has_conflicts: bool


class ChildRow(NamedTuple):
    id: UUID
    title: str
    state: str
    error: str
    merge_conflicts: list[str]
    shares_parent_worktree: bool
    completion_cycle: int
    merged_cycle: int
    branch: str | None
    result_text: str  # Its summary, else its agent's last message.


@compiled_rows(ChildState)
def select_child_states(parent_id: UUID) -> QuerySet[Task]:
    children = Task.objects.filter(ACTIVE_CHILD, parent=parent_id).order_by("created_at", "id")
    return children.annotate(has_conflicts=ExpressionWrapper(~Q(merge_conflicts=[]), BooleanField()))


@compiled_rows(ChildRow)
def select_children(child_ids: list[UUID]) -> QuerySet[Task]:
    messages = Message.objects.filter(AUTHOR_REPLY, task=OuterRef("id")).order_by("-seq")
    last_message = Subquery(messages.values("content")[:1])
    children = Task.objects.filter(id__in=child_ids).order_by("created_at", "id")
    return children.annotate(
        branch=F("worktree__branch"),
        result_text=Coalesce(NullIf("summary", Value("")), last_message, Value(""), output_field=TextField()),
    )


@compiled_query
def _select_open_child_id(parent_id: UUID) -> QuerySet[Task, UUID]:
    return Task.objects.filter(OPEN_CHILD, parent=parent_id).values_list("id", flat=True)[:1]


def has_open_children(parent_id: UUID) -> bool:
    return bool(_select_open_child_id(parent_id))


@compiled_write
def mark_children_reported(parent_id: UUID) -> Query:
    children = Task.objects.filter(UNREPORTED_CHILD, parent=parent_id)
    return build_update_query(children, reported_cycle=F("completion_cycle"))
