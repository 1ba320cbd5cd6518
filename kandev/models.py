from django.db import models
from django.utils import timezone


class Submission(models.Model):
    """A form submission that wrote to the database. See `kandev.idempotency`."""

    id = models.CharField(max_length=64, primary_key=True)  # A keyed hash of the request.
    request_id = models.UUIDField()  # Of the one request, among duplicates, whose writes were committed.
    encrypted_response = models.BinaryField(null=True)  # Null until that request has ended.
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    def __str__(self) -> str:
        return self.id
