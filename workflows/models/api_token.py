from django.conf import settings
from django.contrib.auth.models import User
from django.db import models

from kandev.core.tokens import USER_TOKEN_PREFIX, generate_token, hash_text
from kandev.core.types import MAX_NAME
from workflows.models.base import TimestampedModel


class ApiToken(TimestampedModel):
    """A user's bearer token for REST and MCP. Only its hash is stored."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="api_tokens")
    name = models.CharField(max_length=MAX_NAME, blank=True)
    hash = models.CharField(max_length=64, unique=True, editable=False)

    class Meta:
        ordering = ("created_at", "id")
        verbose_name = "API token"

    def __str__(self) -> str:
        return self.name or f"Token of {self.created_at:%Y-%m-%d}"

    @classmethod
    def issue_token(cls, user: User, name: str = "") -> tuple[ApiToken, str]:
        secret = generate_token(USER_TOKEN_PREFIX)
        return cls.objects.create(user=user, name=name, hash=hash_text(secret)), secret
