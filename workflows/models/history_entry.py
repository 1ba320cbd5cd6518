from django.db import models
from django.utils import timezone

from kandev.core.types import MAX_NAME


class HistoryEntry(models.Model):
    """One save of a row of configuration. Django's `LogEntry` needs a user, which the command line does not have."""

    id = models.BigAutoField(primary_key=True)
    row_id = models.UUIDField(db_index=True)
    created_at = models.DateTimeField(default=timezone.now)
    author = models.CharField(max_length=MAX_NAME)
    note = models.TextField(blank=True)
    changes = models.JSONField()  # Sentences, for display only.

    class Meta:
        ordering = ("-id",)
        default_permissions = ()

    def __str__(self) -> str:
        return " ".join(self.changes)
