from django.conf import settings
from django.db import models

from kandev.core.types import MAX_NAME
from workflows.models.base import TimestampedModel

DEFAULT_INVITATION_DAYS = 7
MAX_INVITATION_DAYS = 30
_ROLE_HELP_TEXT = "A member works on tasks. An admin also edits the workspace's workflows, settings and members."


class Role(models.TextChoices):
    MEMBER = "member"
    ADMIN = "admin"


class Membership(TimestampedModel):
    """A user's role in a workspace. Change it through `workflows.services.members`, which keeps one admin."""

    workspace = models.ForeignKey("Workspace", models.CASCADE, related_name="memberships")
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="memberships")
    role = models.CharField(max_length=10, choices=Role, default=Role.MEMBER, help_text=_ROLE_HELP_TEXT)

    class Meta:
        ordering = ("created_at", "id")
        verbose_name = "member"
        constraints = [models.UniqueConstraint(fields=("user", "workspace"), name="unique_membership")]

    def __str__(self) -> str:
        return f"{self.user} in {self.workspace}"


class Invitation(TimestampedModel):
    """A single-use link that grants `role` in `workspace`. Only the hash of its secret is stored."""

    workspace = models.ForeignKey("Workspace", models.CASCADE, related_name="invitations")
    role = models.CharField(max_length=10, choices=Role, default=Role.MEMBER, help_text=_ROLE_HELP_TEXT)
    name = models.CharField(max_length=MAX_NAME, blank=True, help_text="A label, such as the recipient's name.")
    hash = models.CharField(max_length=64, unique=True, editable=False)
    created_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    expires_at = models.DateTimeField()
    revoked_at = models.DateTimeField(null=True)
    accepted_at = models.DateTimeField(null=True)
    accepted_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")

    class Meta:
        ordering = ("created_at", "id")

    def __str__(self) -> str:
        return self.name or f"Invitation of {self.created_at:%Y-%m-%d}"
