import uuid

from django.conf import settings
from django.db import models
from django.utils import timezone

from kandev.core.types import MAX_NAME
from tasks.models.task import Task


class Review(models.Model):
    """A user's decision on one revision. Its comments are published with it."""

    class Decision(models.TextChoices):
        APPROVED = "approved"
        CHANGES_REQUESTED = "changes_requested"
        REJECTED = "rejected"
        COMMENTED = "commented"  # Has no effect on the workflow.

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    task = models.ForeignKey(Task, models.CASCADE, related_name="reviews")
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+")
    author_name = models.CharField(max_length=MAX_NAME)
    decision = models.CharField(max_length=20, choices=Decision)
    body = models.TextField(blank=True)
    revision = models.CharField(max_length=64, blank=True)  # Empty if the task has no files.
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ("created_at", "id")

    def __str__(self) -> str:
        return f"{self.author_name}: {self.decision}"

    @property
    def is_rejection(self) -> bool:
        return self.decision in (Review.Decision.CHANGES_REQUESTED, Review.Decision.REJECTED)
