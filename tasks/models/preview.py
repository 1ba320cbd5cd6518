import uuid

from django.conf import settings
from django.db import models
from django.utils import timezone

from tasks.models.task import Task
from workflows.models import Repository


class PreviewStatus(models.TextChoices):
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    STOPPED = "stopped"
    FAILED = "failed"


ACTIVE_PREVIEW_STATUSES = (PreviewStatus.QUEUED, PreviewStatus.STARTING, PreviewStatus.RUNNING)


class Preview(models.Model):
    """The latest launch of a task's dev server. Each launch replaces the row, so its id fences the previous one."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    task = models.OneToOneField(Task, models.CASCADE, related_name="+")
    repository = models.ForeignKey(Repository, models.CASCADE, related_name="+")
    host = models.CharField(max_length=100)
    status = models.CharField(max_length=10, choices=PreviewStatus, default=PreviewStatus.QUEUED)
    detail = models.TextField(blank=True)
    origin = models.CharField(max_length=400, blank=True)  # Where its host's proxy serves it.
    revision = models.CharField(max_length=64, blank=True)  # Of the files that it serves.
    log = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["host", "status"], name="previews_of_host")]

    def __str__(self) -> str:
        return f"The preview of {self.task_id}"

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE_PREVIEW_STATUSES


class PreviewGrant(models.Model):
    """One browser's access to a preview: first a single-use ticket in a URL, and then a cookie of its origin."""

    preview = models.ForeignKey(Preview, models.CASCADE, related_name="grants")
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    session_key = models.CharField(max_length=40)  # Of the board's session. The grant ends with it.
    token_hash = models.CharField(max_length=64, unique=True)
    is_redeemed = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.user_id} in {self.preview_id}"
