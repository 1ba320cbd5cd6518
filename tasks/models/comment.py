import uuid

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone

from kandev.core.types import MAX_NAME, MAX_TITLE
from tasks.actor import Actor
from tasks.models.review import Review
from tasks.models.session import TaskSession
from tasks.models.task import Task
from workflows.models import AgentProfile

MAX_COMMENTS_PER_TASK = 2_000
PUBLISHED = Q(published_at__isnull=False)


class Comment(models.Model):
    """A comment on a task, on its plan or on a file. The first comment of a thread has its anchor and its resolution.

    The anchor is never updated: `tasks.services.comment_anchors` derives the current position from it.
    """

    class AuthorKind(models.TextChoices):
        USER = "person"
        AGENT = "agent"
        SYSTEM = "system"
        EXTERNAL = "external"  # An account on a code host, which `author_name` names.

    class Target(models.TextChoices):
        TASK = "task"
        FILE = "file"
        PLAN = "plan"

    class Side(models.TextChoices):
        NEW = "new"
        OLD = "old"  # The lines are those of the diff's base, such as deleted ones.

    class Severity(models.TextChoices):
        BLOCKER = "blocker"
        MAJOR = "major"
        MINOR = "minor"
        NIT = "nit"

    seq = models.BigAutoField(primary_key=True)
    id = models.UUIDField(default=uuid.uuid4, unique=True, editable=False)
    task = models.ForeignKey(Task, models.CASCADE, related_name="comments")
    parent = models.ForeignKey("self", models.CASCADE, to_field="id", null=True, blank=True, related_name="replies")
    review = models.ForeignKey(Review, models.SET_NULL, null=True, blank=True, related_name="comments")
    external_id = models.CharField(max_length=MAX_NAME, blank=True)

    author_kind = models.CharField(max_length=10, choices=AuthorKind)
    author_name = models.CharField(max_length=MAX_NAME)  # For display only.
    author_user = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+")
    author_session = models.ForeignKey(TaskSession, models.SET_NULL, null=True, blank=True, related_name="+")
    author_profile = models.ForeignKey(AgentProfile, models.SET_NULL, null=True, blank=True, related_name="+")

    body = models.TextField(blank=True)
    severity = models.CharField(max_length=10, choices=Severity, blank=True)
    category = models.CharField(max_length=MAX_NAME, blank=True)
    title = models.CharField(max_length=MAX_TITLE, blank=True)
    suggestion = models.TextField(blank=True)

    # The anchor
    target = models.CharField(max_length=10, choices=Target, default=Target.TASK)
    revision = models.CharField(max_length=64, blank=True)  # For a plan, its version.
    repository_id = models.UUIDField(null=True, blank=True)
    path = models.TextField(blank=True)  # Relative to the repository.
    side = models.CharField(max_length=3, choices=Side, default=Side.NEW)
    line = models.PositiveIntegerField(null=True, blank=True)  # Null for a whole file or plan.
    line_end = models.PositiveIntegerField(null=True, blank=True)
    excerpt = models.JSONField(default=dict, blank=True)  # The fields of an `Excerpt`. Empty if it was not readable.

    created_at = models.DateTimeField(default=timezone.now)
    published_at = models.DateTimeField(null=True, blank=True)  # Null for a draft, which only its author can read.
    edited_at = models.DateTimeField(null=True, blank=True)
    received_at = models.DateTimeField(null=True, blank=True)  # By the task's own agent.
    resolved_at = models.DateTimeField(null=True, blank=True)
    resolved_by = models.CharField(max_length=MAX_NAME, blank=True)

    class Meta:
        ordering = ("seq",)
        constraints = [
            models.UniqueConstraint(
                fields=["task", "external_id"], condition=~Q(external_id=""), name="one_comment_per_external_id"
            )
        ]

    def __str__(self) -> str:
        return f"{self.author_name}: {(self.title or self.body)[:60]}"

    @property
    def is_draft(self) -> bool:
        return self.published_at is None

    @property
    def code(self) -> str:
        return "\n".join(self.excerpt.get("lines", ()))

    def is_written_by(self, actor: Actor) -> bool:
        if actor.session_id:
            return self.author_session_id == actor.session_id
        return actor.user is not None and (self.author_user_id, self.author_kind) == (actor.user.pk, actor.kind.value)


def build_visible_comment_filter(actor: Actor) -> Q:
    """The published comments, and a user's own drafts."""
    return PUBLISHED | Q(author_user=actor.user) if actor.is_user else PUBLISHED
