import uuid
from enum import StrEnum

from django.db import models
from django.utils import timezone

from kandev.core.types import MAX_NAME
from tasks.models.task import Task


class Question(models.Model):
    """An agent's question or permission request. `questions` holds 1 to 4 of {id, title, prompt, options}."""

    class Kind(models.TextChoices):
        CLARIFICATION = "clarification"
        PARENT = "parent"
        PERMISSION = "permission"

    class Status(models.TextChoices):
        OPEN = "open"
        ANSWERED = "answered"
        REJECTED = "rejected"
        WITHDRAWN = "withdrawn"

    class PermissionOption(StrEnum):
        ALLOW = "Allow"
        ALWAYS_ALLOW = "Always allow for this workspace"
        DENY = "Deny"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    task = models.ForeignKey(Task, models.CASCADE, related_name="questions")
    kind = models.CharField(max_length=20, choices=Kind)
    status = models.CharField(max_length=10, choices=Status, default=Status.OPEN, db_index=True)
    questions = models.JSONField()
    host = models.CharField(max_length=255, blank=True)  # Set if it is a sandbox's request to connect to this host.
    run_id = models.UUIDField(null=True, blank=True)  # Set if it is a permission request of this turn or review.
    context = models.TextField(blank=True)
    answers = models.JSONField(default=list, blank=True)
    answered_by = models.CharField(max_length=MAX_NAME, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    answered_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ("created_at", "id")
        constraints = [
            models.UniqueConstraint(
                fields=["task"],
                condition=models.Q(status="open") & ~models.Q(kind="permission"),
                name="one_open_question_per_task",
            )
        ]

    def __str__(self) -> str:
        return str(self.questions[0]["prompt"])

    @property
    def is_permission(self) -> bool:
        return self.kind == Question.Kind.PERMISSION

    @property
    def ends_with_turn(self) -> bool:
        """Any other question ends when its task leaves the step."""
        return self.is_permission and not self.host
