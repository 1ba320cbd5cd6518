import uuid

from django.db import models

from kandev.core.types import MAX_NAME, MAX_TITLE
from tasks.models.task import Task


class TaskDocument(models.Model):
    """Markdown that the agents of an office workflow share, identified by its task and its `key`."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    task = models.ForeignKey(Task, models.CASCADE, related_name="documents", db_index=False)
    key = models.CharField(max_length=MAX_NAME)
    title = models.CharField(max_length=MAX_TITLE)
    content = models.TextField()
    author = models.CharField(max_length=MAX_NAME)  # Of the last write.
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ("key",)
        constraints = [models.UniqueConstraint(fields=["task", "key"], name="one_document_per_key")]

    def __str__(self) -> str:
        return self.title
