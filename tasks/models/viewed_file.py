from django.conf import settings
from django.db import models

from tasks.models.task import Task


class ViewedFile(models.Model):
    """A user's "Viewed" mark on one file of a diff."""

    id = models.BigAutoField(primary_key=True)
    task = models.ForeignKey(Task, models.CASCADE, related_name="viewed_files", db_index=False)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    fingerprint = models.CharField(max_length=64)  # Of the path and both versions, so a changed file has no mark.

    class Meta:
        constraints = [models.UniqueConstraint(fields=["task", "user", "fingerprint"], name="unique_viewed_file")]

    def __str__(self) -> str:
        return self.fingerprint
