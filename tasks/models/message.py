import uuid

from django.db import models
from django.db.models import Q
from django.utils import timezone

from kandev.core.db.model_writer import CompiledModel
from tasks.models.session import REVIEW_MODE, TaskSession
from tasks.models.task import Task


class Message(CompiledModel):
    """One entry of a conversation. `seq` orders them."""

    class Role(models.TextChoices):
        PROMPT = "prompt"
        AGENT = "agent"
        THOUGHT = "thought"
        TOOL = "tool"  # `content` is its title, and `data` holds status, kind, input and output.
        NOTICE = "notice"
        PLAN = "plan"  # The agent's own task list. `data` holds its entries.
        ATTACHMENT = "attachment"  # `content` is its name, and `data` holds type, uri, mime_type, size and is_stored.

    seq = models.BigAutoField(primary_key=True)
    id = models.UUIDField(default=uuid.uuid4, unique=True, editable=False)
    task = models.ForeignKey(Task, models.CASCADE, related_name="messages")
    session = models.ForeignKey(TaskSession, models.CASCADE, related_name="messages")
    run_id = models.UUIDField(null=True)
    role = models.CharField(max_length=10, choices=Role)
    content = models.TextField()
    data = models.JSONField(default=dict, blank=True)
    attachment = models.BinaryField(null=True)  # Up to megabytes, so a query for several messages must omit it.
    created_at = models.DateTimeField(default=timezone.now)
    updated_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ("seq",)

    def __str__(self) -> str:
        return f"{self.role}: {self.content[:60]}"


FROM_REVIEWER = Q(session__mode=REVIEW_MODE)
AUTHOR_REPLY = Q(role=Message.Role.AGENT) & ~FROM_REVIEWER  # What the task's own agent has said.
