from django.conf import settings
from django.core.validators import MinValueValidator, RegexValidator
from django.db import models

from kandev.core.db.encrypted_field import EncryptedField
from kandev.core.types import MAX_NAME
from workflows.models.base import TimestampedModel, validate_json_field
from workflows.sandbox_settings import PublicHostList

# Django's URLValidator rejects a host name without a domain, such as that of a container.
validate_webhook_url = RegexValidator(
    r"^https?://[A-Za-z0-9.:_\[\]-]{1,260}([/?][!-~]{0,2000})?\Z", "Enter a URL such as https://chat.example/hooks/abc."
)


class Workspace(TimestampedModel):
    name = models.CharField(max_length=MAX_NAME)
    members = models.ManyToManyField(settings.AUTH_USER_MODEL, through="Membership", related_name="workspaces")
    default_agent_profile = models.ForeignKey("AgentProfile", models.SET_NULL, null=True, blank=True, related_name="+")
    token_budget = models.PositiveBigIntegerField(
        null=True, blank=True, help_text="Tokens that one tree of tasks may use before it waits for a person."
    )
    cost_budget = models.FloatField(
        null=True,
        blank=True,
        validators=[MinValueValidator(0)],
        help_text="US dollars that one tree of tasks may cost before it waits for a person.",
    )
    webhook_url = EncryptedField(default="", validators=[validate_webhook_url])
    allowed_hosts = models.JSONField(
        default=list, blank=True, help_text="Public hosts that its tasks' sandboxes reach without asking."
    )

    class Meta:
        ordering = ("created_at", "id")

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        self.allowed_hosts = validate_json_field("allowed_hosts", self.allowed_hosts or [], PublicHostList)
