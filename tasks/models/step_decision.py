import uuid

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone

from kandev.core.types import MAX_NAME
from tasks.models.task import Task
from workflows.engine.quorum import Verdict


class StepDecision(models.Model):
    """A participant's decision on one revision. It counts during its visit, until it is voided."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    task = models.ForeignKey(Task, models.CASCADE, related_name="decisions")
    visit = models.PositiveIntegerField()
    step_id = models.UUIDField()
    seat = models.CharField(max_length=60)  # `Seat.key`.
    role = models.CharField(max_length=20)
    participant_name = models.CharField(max_length=MAX_NAME)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+")
    agent_profile_id = models.UUIDField(null=True, blank=True)
    session_id = models.UUIDField(null=True, blank=True)
    decision = models.CharField(max_length=20, choices=[(verdict.value, verdict.value) for verdict in Verdict])
    reason = models.TextField(blank=True)
    revision = models.CharField(max_length=64, blank=True)
    created_at = models.DateTimeField(default=timezone.now)
    voided_at = models.DateTimeField(null=True, blank=True)  # It was replaced or cleared, or the work changed.

    class Meta:
        ordering = ("created_at", "id")
        verbose_name = "decision"
        constraints = [
            models.UniqueConstraint(
                fields=["task", "visit", "seat"], condition=Q(voided_at__isnull=True), name="one_decision_per_seat"
            )
        ]

    def __str__(self) -> str:
        return f"{self.participant_name}: {self.decision}"
