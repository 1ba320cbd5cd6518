"""Compiled reads and writes return the same results as the ORM."""

from typing import NamedTuple
from uuid import UUID

import pytest
from django.db import DatabaseError
from django.db.models import Count, Exists, F, OuterRef
from django.utils import timezone

from kandev.core.db.compiled_query import (
    COLUMNWISE_ROW_COUNT,
    build_update_query,
    compiled_query,
    compiled_rows,
    compiled_write,
    fetch_rows,
)
from kandev.core.db.model_writer import insert_row, insert_rows
from tasks.models import Task, TaskEvent
from tests.factories import TaskFactory

pytestmark = pytest.mark.django_db
ANNOTATIONS = {
    "has_children": Exists(Task.objects.filter(parent=OuterRef("id"))),
    "key": F("metadata__key"),
    "parent_archived_at": F("parent__archived_at"),
    "parent_is_ephemeral": F("parent__is_ephemeral"),
}


def format_with_types(row):
    """`True == 1`, so an equality check would miss a wrong type."""
    return repr({name: value for name, value in vars(row).items() if name[0] != "_"} if type(row) is Task else row)


@pytest.mark.parametrize("child_count", [1, COLUMNWISE_ROW_COUNT])
def test_fetch_rows_matches_the_orm_for_every_queryset_type_and_result_size(child_count):
    parent = TaskFactory(is_ephemeral=True, metadata={"key": [1, True, None, "é"]})
    for _ in range(child_count):
        TaskFactory(workflow=parent.workflow, parent=parent)
    parent.children.update(archived_at=timezone.now(), cost=0.5)
    tasks = Task.objects.annotate(**ANNOTATIONS).order_by("created_at", "id")
    querysets = (
        tasks,
        tasks.only("title"),
        tasks.values(),
        tasks.values("key", "workflow__revision", "parent"),
        tasks.values_list("has_children", "created_at", "id", named=True),
        tasks.values_list("parent", flat=True),
        Task.objects.values_list("parent").annotate(Count("id")).order_by("parent"),
        tasks.filter(id__in=[]),
    )
    for queryset in querysets:
        assert list(map(format_with_types, fetch_rows(queryset))) == list(map(format_with_types, queryset))


def test_rows_share_no_list_or_dict():
    first = TaskFactory()
    TaskFactory.create_batch(COLUMNWISE_ROW_COUNT, workflow=first.workflow)
    metadata_values = fetch_rows(Task.objects.values_list("metadata", flat=True))
    assert len(set(map(id, metadata_values))) == len(metadata_values)


def test_arguments_are_bound_as_parameters():
    @compiled_write
    def rename_tasks(ids: list[UUID], title: str):
        return build_update_query(Task.objects.filter(id__in=ids), title=title)

    @compiled_query
    def select_ids_by_title(title: str):
        return Task.objects.filter(title=title).values_list("id", flat=True)

    task, _, title = TaskFactory(), TaskFactory(), "100% '%s' ? --"
    assert (rename_tasks([task.id], title), rename_tasks([], title)) == (1, 0)
    assert select_ids_by_title(title) == [task.id]


def test_compiled_rows_returns_row_type_instances_in_field_order():
    class ChildRow(NamedTuple):
        has_children: bool
        title: str
        parent__title: str
        id: UUID

    @compiled_rows(ChildRow)
    def select_children(parent_id: UUID):
        return Task.objects.filter(parent=parent_id).annotate(**ANNOTATIONS)[:5]

    parent = TaskFactory(title="Parent")
    child = TaskFactory(workflow=parent.workflow, parent=parent, title="Child")
    assert repr(select_children(parent.id)) == repr([ChildRow(False, "Child", "Parent", child.id)])
    assert select_children(child.id) == []


@pytest.mark.parametrize(
    "read_value",
    [bool, list, str, "{}".format, lambda title: title == "", lambda title: title != "", lambda title: title in ("a",)],
)
def test_reading_the_value_of_a_placeholder_raises(read_value):
    @compiled_query
    def select_tasks(title: str):
        return Task.objects.filter(title=title) if read_value(title) else Task.objects.all()

    with pytest.raises(TypeError, match="Parameter `title` of a compiled query is a placeholder"):
        select_tasks("")


def test_inserted_rows_get_ascending_ids_and_keep_their_values():
    task = TaskFactory()
    events = [TaskEvent(workspace_id=task.workspace_id, task=task, kind="note", data={"n": n}) for n in range(3)]
    insert_row(events[0])
    insert_rows(events[1:])
    stored_events = TaskEvent.objects.filter(id__gte=events[0].id)
    assert [(event.data, event.created_at) for event in stored_events] == [
        (event.data, event.created_at) for event in events
    ]


def test_save_accepts_an_expression():
    task = TaskFactory()
    task.tokens = F("visit") + 2
    task.save()
    assert Task.objects.get().tokens == 3


def test_saving_a_deleted_row_raises():
    session = TaskFactory().sessions.create()
    type(session).objects.all().delete()
    with pytest.raises(DatabaseError, match="has been deleted"):
        session.save(update_fields=["state"])
