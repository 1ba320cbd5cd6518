import uuid

from django.db import models
from django.db.models import Q
from django.utils import timezone

from kandev.core.db.model_writer import CompiledModel
from kandev.core.types import MAX_NAME
from tasks.models.session import TaskSession
from tasks.models.task import Task
from workflows.engine.policies import PromptCause


class Run(CompiledModel):
    """A prompt, a check or a file operation for a task, from its enqueueing to its end. Each attempt is a row."""

    class Kind(models.TextChoices):
        PROMPT = "prompt"
        MERGE = "merge"  # Another task's work into this one's.
        CHECK = "check"
        LAND = "land"  # This task's work into its base.
        UPDATE = "update"  # Its base into this task's work.
        RESTORE = "restore"
        SETUP = "setup"
        PULL_REQUEST = "pull_request"
        REVIEW = "review"  # A reviewer agent's turn. It is not in the task's queue, and several run at once.
        PUSH = "push"  # This task's branch to its remote.

    Cause = PromptCause

    class Status(models.TextChoices):
        QUEUED = "queued"
        READY = "ready"  # First in its task's queue and not blocked, so a runner may claim it.
        RUNNING = "running"
        HELD = "held"  # Blocks the queue until a user fixes what `error` describes.
        PARKED = "parked"  # Deferred by a cancel; sent with a user's next message.
        DONE = "done"
        FAILED = "failed"
        INTERRUPTED = "interrupted"
        CANCELLED = "cancelled"
        SUPERSEDED = "superseded"

    class Stop(models.TextChoices):
        CANCEL = "cancel"  # By a user. It may complete the step.
        INTERRUPT = "interrupt"
        STOP = "stop"

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    task = models.ForeignKey(Task, models.CASCADE, related_name="runs", db_index=False)
    session = models.ForeignKey(TaskSession, models.SET_NULL, null=True, blank=True, related_name="runs")
    number = models.PositiveIntegerField()
    attempt = models.PositiveIntegerField(default=1)
    failures = models.PositiveIntegerField(default=0)
    kind = models.CharField(max_length=20, choices=Kind, default=Kind.PROMPT)
    cause = models.CharField(
        max_length=20, choices=[(cause.value, cause.replace("_", " ").title()) for cause in Cause], blank=True
    )
    status = models.CharField(max_length=20, choices=Status, default=Status.QUEUED)
    visit = models.PositiveIntegerField()
    step_id = models.UUIDField()
    text = models.TextField(blank=True)
    author = models.CharField(max_length=MAX_NAME, blank=True)
    payload = models.JSONField(default=dict, blank=True)
    rank = models.PositiveSmallIntegerField(default=2)  # Its task's priority: lower goes first.
    source_id = models.UUIDField(null=True, blank=True)  # The task that a merge takes work from.
    host = models.CharField(
        max_length=100, blank=True
    )  # The host that runs it; before that, the one that must, if any.
    revision = models.CharField(max_length=64, blank=True)  # What it checked, landed or left.
    stop = models.CharField(max_length=10, choices=Stop, blank=True)
    error = models.TextField(blank=True)
    result = models.JSONField(default=dict, blank=True)
    tokens = models.PositiveBigIntegerField(default=0)
    cost = models.FloatField(default=0)
    created_at = models.DateTimeField(default=timezone.now)
    not_before = models.DateTimeField(default=timezone.now)
    started_at = models.DateTimeField(null=True, blank=True)
    stalled_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        ordering = ("number", "attempt")
        constraints = [
            models.UniqueConstraint(fields=["task", "number", "attempt"], name="one_row_per_attempt"),
            models.UniqueConstraint(
                fields=["task"], condition=Q(status="running") & ~Q(kind="review"), name="one_running_run_per_task"
            ),
        ]
        indexes = [
            models.Index(fields=["status", "rank", "created_at"], name="runs_in_line"),
            models.Index(fields=["task"], condition=Q(ended_at__isnull=True), name="open_runs"),
            models.Index(fields=["source_id"], condition=Q(ended_at__isnull=True), name="open_merges"),
            models.Index(fields=["step_id", "status"], condition=Q(ended_at__isnull=True), name="open_runs_of_step"),
        ]

    def __str__(self) -> str:
        return f"{self.cause or self.kind} #{self.number}"

    @property
    def kind_name(self) -> str:
        if self.kind == Run.Kind.REVIEW and self.author:
            return f"review by {self.author}"
        return "landing" if self.kind == Run.Kind.LAND else self.kind.replace("_", " ")

    @property
    def is_unstarted(self) -> bool:
        return self.status in (Run.Status.QUEUED, Run.Status.READY, Run.Status.HELD)

    @property
    def is_user_message(self) -> bool:
        """A message or an answer, from a user or an agent. These are never dropped."""
        return self.cause in (Run.Cause.MESSAGE, Run.Cause.ANSWER)

    @property
    def is_notification(self) -> bool:
        """Kandev tells the agent something that holds on any step."""
        return self.cause in (Run.Cause.NOTICE, Run.Cause.REWORK)

    @property
    def is_file_operation(self) -> bool:
        """These need no agent, go before the task's other runs, and are not stopped by a brake or a question."""
        return self.kind not in (Run.Kind.PROMPT, Run.Kind.CHECK, Run.Kind.REVIEW)

    @property
    def is_advisory(self) -> bool:
        return self.kind == Run.Kind.REVIEW and not self.payload["votes"]

    @property
    def survives_transition(self) -> bool:
        return self.is_user_message or self.is_notification or self.is_file_operation or self.is_advisory
