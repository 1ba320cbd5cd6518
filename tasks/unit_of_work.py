"""The unit of work: one transaction, under the lock of each workspace that it changes.

WIP slots, dependencies and hierarchies link tasks in no fixed order, so locks on single tasks could deadlock. One lock
per workspace cannot, and a unit of work takes milliseconds. On SQLite the transaction itself is that lock.

Code that changes a task adds ids to `PendingWork`. `tasks.lifecycle.rules.flush` processes them before the commit,
and defers to later transactions what exceeds `KANDEV_BATCH_SIZE`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

from django.conf import settings
from django.db import connection, transaction
from django.db.models import Model
from django.dispatch import Signal
from django.utils import timezone

from tasks.actor import SYSTEM_ACTOR, Actor
from workflows.engine.definitions import WorkflowDefinition
from workflows.queries import lock_workspace

# `Task.save()` begins a unit of work, so this module is below the models and cannot import the lifecycle.
# `tasks.signals` connects this signal to `flush_pending_work`.
before_commit = Signal()


class IdSet(dict[UUID, None]):
    """A set that keeps insertion order."""

    def add(self, row_id: UUID) -> None:
        self[row_id] = None

    def add_all(self, row_ids: Iterable[UUID]) -> None:
        self.update(dict.fromkeys(row_ids))

    def drain(self) -> list[UUID]:
        ids = list(self)
        self.clear()
        return ids


class SubtreeAction(StrEnum):
    CANCEL = "cancel"
    ARCHIVE = "archive"
    UNARCHIVE = "unarchive"
    DELETE = "delete"


class SubtreeChange(NamedTuple):
    action: SubtreeAction
    root_id: UUID  # The task on which the action was requested.
    archived_at: datetime | None  # The value to set, or to clear.


# The sets of `PendingWork` that can grow without limit. `DeferredBatch` rows store these names.
DEFERRABLE_SET_NAMES = ("dependent_ids_to_check", "task_ids_to_release", "task_ids_to_schedule", "step_ids_to_fill")


@dataclass
class PendingWork:
    """Follow-up work, by id. A set is processed as a batch, so a bulk change pays for each kind of work once."""

    subtree_changes: defaultdict[SubtreeChange, IdSet] = field(default_factory=lambda: defaultdict(IdSet))
    deleted_task_ids: IdSet = field(default_factory=IdSet)
    root_ids_with_deletions: IdSet = field(default_factory=IdSet)
    changed_predecessor_ids: IdSet = field(default_factory=IdSet)
    dependent_ids_to_check: IdSet = field(default_factory=IdSet)
    dirty_task_ids: IdSet = field(default_factory=IdSet)
    workspace_ids_with_ended_landings: IdSet = field(default_factory=IdSet)
    task_ids_to_release: IdSet = field(default_factory=IdSet)
    task_ids_to_schedule: IdSet = field(default_factory=IdSet)
    step_ids_to_fill: IdSet = field(default_factory=IdSet)
    worktree_ids_to_release: IdSet = field(default_factory=IdSet)
    parent_ids_to_evaluate: IdSet = field(default_factory=IdSet)


class UnitOfWork:
    """Rows that were read under the lock stay valid until the commit, so each is read once and cached here."""

    def __init__(self) -> None:
        self.actor: Actor = SYSTEM_ACTOR
        self.locked_workspace_ids: set[UUID] = set()
        self.definitions: dict[UUID, WorkflowDefinition] = {}
        self.task_ids_with_ended_runs: set[UUID] = set()
        self.repository_links: dict[UUID, list[Any]] = {}  # By task id. See `store.repositories`.
        self.pending = PendingWork()
        self.remaining_capacity: int = settings.KANDEV_BATCH_SIZE  # How many more deferrable ids it may process.
        self.cascade_id: UUID | None = None  # Set once it defers work, or continues deferred work.
        self.is_changing_subtree = False
        self.topics: set[str] = set()
        self._rows: defaultdict[type[Model], dict[UUID, Any]] = defaultdict(dict)
        self._rows_by_owner: defaultdict[type[Model], dict[UUID, Any]] = defaultdict(dict)
        self._unsaved_rows: defaultdict[type[Model], list[Any]] = defaultdict(list)

    @cached_property
    def archive_time(self) -> datetime:
        """The tasks that one unit archives share it, so unarchiving a parent restores its descendants among them."""
        return timezone.now()

    def get_rows[Row: Model](self, model: type[Row]) -> dict[UUID, Row]:
        """The identity map of `model`."""
        return self._rows[model]

    def get_rows_by_owner[Row: Model](self, model: type[Row]) -> dict[UUID, list[Row]]:
        return self._rows_by_owner[model]

    def get_unsaved_rows[Row: Model](self, model: type[Row]) -> list[Row]:
        """The rows of `model` that the flush inserts in one statement."""
        return self._unsaved_rows[model]

    def take_ids(self, ids: IdSet, max_count: int | None = None) -> list[UUID]:
        """Remove and return the first `ids`, as far as `remaining_capacity` allows."""
        taken_ids = list(islice(ids, max_count or self.remaining_capacity))
        for row_id in taken_ids:
            del ids[row_id]
        self.remaining_capacity -= len(taken_ids)
        return taken_ids

    def lock_workspace(self, workspace_id: UUID) -> None:
        if workspace_id not in self.locked_workspace_ids and connection.features.has_select_for_update:
            lock_workspace(workspace_id)
        self.locked_workspace_ids.add(workspace_id)

    def flush(self) -> None:
        self.actor = SYSTEM_ACTOR
        before_commit.send(UnitOfWork, unit=self)


_current_unit: ContextVar[UnitOfWork | None] = ContextVar("unit_of_work", default=None)


def get_unit_of_work() -> UnitOfWork:
    unit = _current_unit.get()
    assert unit, "Tasks change only inside `begin_unit_of_work()`."
    return unit


def get_pending_work() -> PendingWork:
    return get_unit_of_work().pending


def mark_dirty(task: Model) -> None:
    """Have `scheduler.schedule_tasks` advance and save the task before the commit."""
    get_pending_work().dirty_task_ids.add(task.pk)


def publish_on_commit(topic: str) -> None:
    get_unit_of_work().topics.add(topic)


@contextmanager
def begin_unit_of_work(workspace_id: UUID | None = None) -> Iterator[UnitOfWork]:
    """Join the current unit of work, or begin one. An exception rolls all of it back, so catch it outside."""
    if outer_unit := _current_unit.get():
        if workspace_id:
            outer_unit.lock_workspace(workspace_id)
        yield outer_unit
        return
    with transaction.atomic():
        token = _current_unit.set(unit := UnitOfWork())
        try:
            if workspace_id:
                unit.lock_workspace(workspace_id)
            yield unit
            unit.flush()
        finally:
            _current_unit.reset(token)
