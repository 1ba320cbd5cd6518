import uuid

from django.db import models
from django.utils import timezone

from kandev.core.db.model_writer import CompiledModel
from tasks.models.json_types import CheckpointCommits
from tasks.models.task import Task
from tasks.models.worktree import Worktree


class Checkpoint(CompiledModel):
    """A snapshot of a task's files. Its diff is against the previous checkpoint of the same worktree."""

    class Cause(models.TextChoices):
        TURN = "turn"
        MERGE = "merge"  # Another task's work, or the base, was merged in.
        EDIT = "edit"  # The files changed outside a turn: by a user, a hook or a check.
        BEFORE_RESTORE = "before_restore"
        RESTORE = "restore"

    seq = models.BigAutoField(primary_key=True)
    id = models.UUIDField(default=uuid.uuid4, unique=True, editable=False)
    task = models.ForeignKey(Task, models.CASCADE, related_name="checkpoints")
    worktree = models.ForeignKey(Worktree, models.CASCADE, related_name="checkpoints")
    run_id = models.UUIDField(null=True, blank=True)
    cause = models.CharField(max_length=20, choices=Cause)
    revision = models.CharField(max_length=64)
    commits: models.JSONField[dict[str, CheckpointCommits], dict[str, CheckpointCommits]] = (
        models.JSONField()
    )  # By checkout id.
    skipped_paths = models.JSONField(default=list, blank=True)  # Files that were too large to include.
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ("seq",)

    def __str__(self) -> str:
        return f"{self.cause} {self.revision[:8]}"
