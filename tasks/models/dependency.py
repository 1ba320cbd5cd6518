from datetime import datetime

from django.db import models

from kandev.core.types import MAX_TITLE
from tasks.models.task import State, Task


class PredecessorFailure(models.TextChoices):
    """Why a predecessor cannot complete without an intervention."""

    FAILED = "failed", "failed"
    CANCELLED = "cancelled", "was cancelled"
    ARCHIVED = "archived", "was archived unfinished"
    DELETED = "deleted", "was deleted"


def get_predecessor_failure(state: str | None, archived_at: datetime | None) -> PredecessorFailure | None:
    """For a predecessor that is not COMPLETED. `state` is None if it was deleted."""
    match state:
        case None:
            return PredecessorFailure.DELETED
        case State.FAILED:
            return PredecessorFailure.FAILED
        case State.CANCELLED:
            return PredecessorFailure.CANCELLED
    return PredecessorFailure.ARCHIVED if archived_at else None


class Dependency(models.Model):
    """`task` starts only when `predecessor` is COMPLETED."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="dependencies")
    predecessor = models.ForeignKey(Task, models.DO_NOTHING, db_constraint=False, null=True, related_name="dependents")
    # Copied from the predecessor when it is deleted.
    last_title = models.CharField(max_length=MAX_TITLE, blank=True)
    last_state = models.CharField(max_length=20, blank=True)
    last_worktree = models.ForeignKey("Worktree", models.SET_NULL, null=True, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["task", "predecessor"], name="one_dependency_per_pair")]

    def __str__(self) -> str:
        return f"{self.task_id} after {self.predecessor_id}"
