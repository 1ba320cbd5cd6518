import uuid

from django.db import models
from django.db.models import Q
from django.utils import timezone

from kandev.core.db.model_writer import CompiledModel
from kandev.core.types import MAX_NAME
from tasks.models.json_types import MergeRequest
from workflows.models import Repository


class MergeStatus(models.TextChoices):
    """A task with several repositories has the first of these that one of them has."""

    QUEUED = "queued"
    CONFLICT = "conflict"
    CHECKS_FAILED = "checks_failed"
    UNMERGED = "unmerged"
    MERGED = "merged"
    EMPTY = "empty"


class Worktree(CompiledModel):
    """A task's working directory, with a `Checkout` for each of its repositories.

    The row outlives its tasks, so that their work can be committed and merged after they are deleted.
    """

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    host = models.CharField(max_length=100)
    path = models.CharField(max_length=1000)  # Relative to `worktrees` in the data directory.
    branch = models.CharField(max_length=MAX_NAME, blank=True)  # The same in each repository. Empty if there is none.
    is_prepared = models.BooleanField(default=False)  # Its files have been created, and not removed since.
    released_at = models.DateTimeField(null=True, blank=True)  # Set while its removal is pending.

    sandbox = models.JSONField(default=dict)  # That of its task's profile at the last claim. Empty means the defaults.
    revision = models.CharField(max_length=64, blank=True)
    approved_revision = models.CharField(max_length=64, blank=True)  # Until a step has its agent work again.
    merge_status = models.CharField(max_length=20, choices=MergeStatus, default=MergeStatus.EMPTY)
    awaits_landing = models.BooleanField(default=False)  # It has unmerged work that no parent task takes.
    merge_error = models.TextField(blank=True)  # Why the last landing failed.
    # A user's request whose landing failed, and which is repeated when the agent has fixed the work.
    merge_request: models.JSONField[MergeRequest | None, MergeRequest | None] = models.JSONField(null=True, blank=True)

    class Meta:
        indexes = [
            models.Index(fields=["host"], condition=Q(released_at__isnull=False), name="released_worktrees"),
            models.Index(fields=["id"], condition=Q(awaits_landing=True), name="worktrees_awaiting_landing"),
        ]

    def __str__(self) -> str:
        return self.branch or self.path


class Checkout(CompiledModel):
    """One repository in a task's working directory."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    worktree = models.ForeignKey(Worktree, models.CASCADE, related_name="checkouts")
    repository = models.ForeignKey(Repository, models.CASCADE, related_name="+")
    subdirectory = models.CharField(max_length=MAX_NAME, blank=True)
    base_candidates = models.JSONField(default=list)  # Branch names. An empty one stands for the repository's default.
    parent_checkout_id = models.UUIDField(null=True, blank=True)
    state = models.JSONField(default=dict)  # The fields of a `CheckoutState`.
    merge_status = models.CharField(max_length=20, choices=MergeStatus, default=MergeStatus.EMPTY)
    merge_failure = models.CharField(max_length=20, blank=True)  # A `MergeStatus`, until the files change.
    pushed_commit = models.CharField(max_length=64, blank=True)  # The remote's branch, as a run last saw or set it.
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ("created_at", "id")

    def __str__(self) -> str:
        return f"{self.worktree} in {self.repository}"
