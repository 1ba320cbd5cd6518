import uuid

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone

from kandev.core.types import MAX_NAME
from tasks.models.task import Task

MAX_ATTACHMENT_COUNT = 10  # Of a task's description, or of one message.
MAX_ATTACHMENT_BYTES = 100 * 2**20  # Of those together, and so of one file.
# A browser runs no script in these, unlike in SVG or HTML.
INLINE_MIME_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Attachment(models.Model):
    """A file of a task. Until it has a task it is an unused upload, which only its uploader can read."""

    class Source(models.TextChoices):
        TASK = "task"
        MESSAGE = "message"
        AGENT = "agent"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    task = models.ForeignKey(Task, models.CASCADE, null=True, related_name="attachments")
    uploader = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    source = models.CharField(max_length=10, choices=Source, default=Source.TASK)
    run_number = models.PositiveIntegerField(null=True)  # Of its message. All attempts of a run have one number.
    name = models.CharField(max_length=MAX_NAME)
    mime_type = models.CharField(max_length=100)  # Detected from the content, never taken from the client.
    size = models.PositiveIntegerField()
    width = models.PositiveIntegerField(null=True)  # Of an image.
    height = models.PositiveIntegerField(null=True)
    created_at = models.DateTimeField(default=timezone.now)
    attached_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ("attached_at", "created_at", "id")
        indexes = [models.Index(fields=["created_at"], condition=Q(task__isnull=True), name="unused_uploads")]

    def __str__(self) -> str:
        return self.name

    @property
    def is_image(self) -> bool:
        return self.mime_type in INLINE_MIME_TYPES


class AttachmentChunk(models.Model):
    """The content is in the database, so that every host and every backup has it. No query loads a whole file."""

    attachment = models.ForeignKey(Attachment, models.CASCADE, related_name="chunks", db_index=False)
    offset = models.PositiveIntegerField()
    content = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["attachment", "offset"], name="one_chunk_per_offset")]

    def __str__(self) -> str:
        return f"{self.attachment_id} at {self.offset}"


class AttachmentRequest(models.Model):
    """An agent's open call to attach a file. Only its runner can read that, and may be on another host."""

    task = models.ForeignKey(Task, models.CASCADE, related_name="+")
    run_id = models.UUIDField(db_index=True)
    path = models.TextField()
    is_answered = models.BooleanField(default=False)
    attachment_id = models.UUIDField(null=True)
    error = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.path
