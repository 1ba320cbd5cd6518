import uuid

from django.db import models
from django.utils import timezone

from kandev.core.db.model_writer import CompiledModel
from kandev.core.types import MAX_NAME
from tasks.models.task import Task
from workflows.models import AgentProfile

SIGNAL_KEY = "pending_step_completion_signal"
REVIEW_MODE = "review"


class SessionState(models.TextChoices):
    CREATED = "CREATED"
    STARTING = "STARTING"
    RUNNING = "RUNNING"
    WAITING_FOR_INPUT = "WAITING_FOR_INPUT"
    IDLE = "IDLE"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"


ENDED_SESSION_STATES = ("COMPLETED", "FAILED", "CANCELLED")


class TaskSession(CompiledModel):
    """One conversation with one agent on one task."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    task = models.ForeignKey(Task, models.CASCADE, related_name="sessions")
    agent_profile = models.ForeignKey(AgentProfile, models.SET_NULL, null=True, blank=True, related_name="+")
    is_attached = models.BooleanField(default=False)  # The user's own agent, which we do not launch.
    mode = models.CharField(max_length=10, default="task")  # Its MCP mode: task, office or review.
    autopilot = models.BooleanField(default=False)  # It asks its parent, not a user. Fixed while it is connected.
    state = models.CharField(max_length=20, choices=SessionState, default=SessionState.CREATED)
    metadata = models.JSONField(default=dict, blank=True)
    # Each process gets a new token. Clearing or replacing it also tells the runner to end that process.
    token_hash = models.CharField(max_length=64, null=True, blank=True, unique=True, editable=False)
    host = models.CharField(max_length=100, blank=True)
    acp_session_id = models.TextField(blank=True)
    agent_name = models.CharField(max_length=MAX_NAME, blank=True)
    agent_version = models.CharField(max_length=MAX_NAME, blank=True)
    has_listed_tools = models.BooleanField(default=False)
    last_step_id = models.UUIDField(null=True, blank=True)  # The step of its last turn on the open task.
    last_visit = models.PositiveIntegerField(default=0)
    last_seen_at = models.DateTimeField(null=True, blank=True)  # An attached agent's last tool call.
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ("created_at", "id")
        verbose_name = "session"
        indexes = [models.Index(fields=["host", "state"], name="sessions_of_host")]

    def __str__(self) -> str:
        return f"{self.agent_name or 'Session'} {str(self.id)[:8]}"

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED_SESSION_STATES
