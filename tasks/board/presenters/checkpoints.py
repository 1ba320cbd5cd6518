"""The template context of a task's checkpoints: one page of them, newest first."""

from typing import Any

from django.db.models import Exists, OuterRef, QuerySet, Subquery
from django.db.models.fields.json import KT
from django.db.models.functions import Left

from tasks.models import Checkpoint, Message, Run, Task

PAGE_SIZE = 50
MAX_EXCERPT_LENGTH = 200
CAUSE_LABELS: dict[str, str] = {
    Checkpoint.Cause.TURN: "Turn",
    Checkpoint.Cause.MERGE: "Merged in",
    Checkpoint.Cause.EDIT: "Changed outside a turn",
    Checkpoint.Cause.BEFORE_RESTORE: "Before a restore",
    Checkpoint.Cause.RESTORE: "Restored",
}


def annotate_checkpoints(task: Task, checkpoints: QuerySet[Checkpoint]) -> QuerySet[Checkpoint]:
    replies = Message.objects.filter(task=task, run_id=OuterRef("run_id"), role=Message.Role.AGENT).order_by("-seq")
    runs = Run.objects.filter(id=OuterRef("run_id"))
    return checkpoints.annotate(
        run_number=Subquery(runs.values("number")),  # As on the Runs tab.
        source_title=Subquery(runs.values(title=KT("payload__title"))),
        excerpt=Subquery(replies.values(prefix=Left("content", MAX_EXCERPT_LENGTH))[:1]),
        has_successor=Exists(Checkpoint.objects.filter(worktree=OuterRef("worktree"), seq__gt=OuterRef("seq"))),
    )


def build_checkpoints_context(task: Task, before_seq: int) -> dict[str, Any]:
    """A `before_seq` of 0 selects the newest page."""
    checkpoints = task.checkpoints.filter(seq__lt=before_seq) if before_seq else task.checkpoints.all()
    candidates = list(annotate_checkpoints(task, checkpoints).order_by("-seq")[: PAGE_SIZE + 1])
    page = candidates[:PAGE_SIZE]
    return {
        "checkpoints": [(checkpoint, CAUSE_LABELS[checkpoint.cause]) for checkpoint in page],
        "undo_checkpoint": task.checkpoints.filter(cause=Checkpoint.Cause.BEFORE_RESTORE).last(),
        "older_before_seq": page[-1].seq if len(candidates) > len(page) else 0,
        "has_newer_checkpoints": bool(before_seq),
    }
