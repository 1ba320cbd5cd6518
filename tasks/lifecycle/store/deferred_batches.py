"""Storing the pending work that does not fit into a transaction, and loading it into a later one."""

from copy import copy
from itertools import batched
from uuid import UUID, uuid4

from django.conf import settings
from django.db.models import QuerySet

from kandev.core.db.compiled_query import compiled_query
from kandev.core.db.model_writer import insert_rows
from tasks.models import DeferredBatch
from tasks.unit_of_work import DEFERRABLE_SET_NAMES, SubtreeAction, SubtreeChange, UnitOfWork


@compiled_query
def select_oldest_batch() -> QuerySet[DeferredBatch]:
    return DeferredBatch.objects.order_by("id")[:1]


@compiled_query
def select_oldest_batch_of_cascade(cascade_id: UUID) -> QuerySet[DeferredBatch]:
    return DeferredBatch.objects.filter(cascade_id=cascade_id).order_by("id")[:1]


def defer_remaining_work(unit: UnitOfWork) -> None:
    """Move what is left in the deferrable sets into rows."""
    pending = unit.pending
    if pending.step_ids_to_fill:  # Otherwise each write to a step would start one more cascade on it.
        for step_ids in DeferredBatch.objects.filter(kind="step_ids_to_fill").values_list("target_ids", flat=True):
            for step_id in step_ids:
                pending.step_ids_to_fill.pop(UUID(step_id), None)
    groups: list[tuple[dict[str, object], list[UUID]]] = [
        ({"kind": change.action, "subtree_root_id": change.root_id, "archived_at": change.archived_at}, ids.drain())
        for change, ids in pending.subtree_changes.items()
    ]
    groups += [({"kind": name}, ids.drain()) for name in DEFERRABLE_SET_NAMES if (ids := getattr(pending, name))]
    if not groups:
        return
    pending.subtree_changes.clear()
    unit.cascade_id = unit.cascade_id or uuid4()
    workspace_ids = sorted(map(str, unit.locked_workspace_ids))
    insert_rows(
        [
            DeferredBatch(cascade_id=unit.cascade_id, workspace_ids=workspace_ids, target_ids=list(ids), **fields)
            for fields, target_ids in groups
            for ids in batched(map(str, target_ids), settings.KANDEV_BATCH_SIZE, strict=False)
        ]
    )


def lock_workspaces(unit: UnitOfWork, batch: DeferredBatch) -> None:
    for workspace_id in batch.workspace_ids:
        unit.lock_workspace(UUID(workspace_id))


def take_batch(unit: UnitOfWork, batch: DeferredBatch) -> bool:
    """Lock the batch's workspaces, and delete its row. Return false if another transaction has taken it."""
    lock_workspaces(unit, batch)
    unit.cascade_id = batch.cascade_id
    return bool(DeferredBatch.objects.filter(id=batch.id).delete()[0])


def split_batch(batch: DeferredBatch) -> None:
    """Insert a row for each id of a taken batch, and after them its cascade's later rows, which keeps their order."""
    rows = DeferredBatch.objects.filter(cascade_id=batch.cascade_id, id__gt=batch.id).order_by("id")
    later_batches, parts = list(rows), [copy(batch) for _ in batch.target_ids]
    for part, target_id in zip(parts, batch.target_ids, strict=True):
        part.target_ids = [target_id]
    rows.delete()
    insert_rows([*parts, *later_batches])


def add_to_pending_work(unit: UnitOfWork, batch: DeferredBatch) -> None:
    target_ids = map(UUID, batch.target_ids)
    if batch.subtree_root_id:
        change = SubtreeChange(SubtreeAction(batch.kind), batch.subtree_root_id, batch.archived_at)
        unit.pending.subtree_changes[change].add_all(target_ids)
    else:
        getattr(unit.pending, batch.kind).add_all(target_ids)
