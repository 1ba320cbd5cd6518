from django.db import models
from django.utils import timezone

from tasks.models.task import Task


class Operation(models.Model):
    """An idempotency key, inserted in the same transaction as the effects that it identifies."""

    id = models.CharField(max_length=300, primary_key=True)
    task = models.ForeignKey(Task, models.CASCADE, related_name="operations")
    data = models.JSONField(default=dict, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.id
