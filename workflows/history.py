"""Recording who changed configuration, and what. The admin, REST, MCP and the CLI all record through here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.db import models, transaction

from workflows.changes import Snapshot, list_changes, read_snapshot
from workflows.models import (
    AgentProfile,
    CodeHost,
    HistoryEntry,
    Repository,
    SavedPrompt,
    Workflow,
    WorkflowStep,
    Workspace,
)
from workflows.queries import lock_workspace

TRACKED_MODELS = (AgentProfile, CodeHost, Repository, SavedPrompt, Workflow, Workspace)
MAX_CHANGES = 500
SYSTEM_AUTHOR = "Kandev"
COMMAND_LINE_AUTHOR = "Command line"


@contextmanager
def track_changes(row: models.Model, author: str, note: str = "") -> Iterator[None]:
    """A transaction that records how its body changed `row`. A step's changes go to its workflow's history."""
    subject = row.workflow if isinstance(row, WorkflowStep) else row
    with transaction.atomic():
        is_tracked = isinstance(subject, TRACKED_MODELS)
        old_snapshot = lock_and_read_snapshot(subject) if is_tracked else None
        yield
        if is_tracked:
            record_changes(subject, old_snapshot, author, note)


def lock_and_read_snapshot(row: models.Model) -> Snapshot | None:
    """The lock keeps a concurrent edit from being attributed to this transaction's author."""
    if workspace_id := row.pk if isinstance(row, Workspace) else getattr(row, "workspace_id", None):
        lock_workspace(workspace_id)
    return read_snapshot(row)


def record_changes(row: models.Model, old_snapshot: Snapshot | None, author: str, note: str = "") -> Sequence[str]:
    """Store and return the changes of `row` since `old_snapshot`. `note` names their cause."""
    new_snapshot = read_snapshot(row)
    changes = list_changes(old_snapshot, new_snapshot) if new_snapshot else []
    if len(changes) > MAX_CHANGES:
        changes[MAX_CHANGES:] = [f"And {len(changes) - MAX_CHANGES:,} more changes."]
    if changes:
        HistoryEntry.objects.create(row_id=row.pk, author=author, note=note, changes=changes)
    return changes
