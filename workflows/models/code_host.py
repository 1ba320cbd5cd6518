import re
from collections.abc import Container, Iterable
from typing import Self

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.core.validators import RegexValidator
from django.db import models

from kandev.core.db.encrypted_field import EncryptedField
from kandev.core.errors import ValidationFailed
from kandev.core.types import MAX_NAME
from workflows.models.base import TimestampedModel
from workflows.remote_urls import RemoteUrl, parse_remote_url

MAX_URL_LENGTH = 500
MAX_SECRET_LENGTH = 4000
SECRET_FIELDS = ("token", "webhook_secret")
_URL_MESSAGE = "Enter the address of the host's web pages, such as https://github.com or https://example.com/gitea."
# Django's URLValidator rejects a host name without a domain, such as that of a container.
_validate_url = RegexValidator(r"\Ahttps?://[A-Za-z0-9.:_\[\]-]+(/[A-Za-z0-9._~-]+)*/?\Z", _URL_MESSAGE)
# A line break would add a line to git's credential protocol, or a header to a request.
SECRET_PATTERN = re.compile(r"\A[!-~]+\Z")
validate_secret = RegexValidator(SECRET_PATTERN, "Use only printable ASCII characters, without spaces.")


class CodeHost(TimestampedModel):
    """A GitHub, GitLab or Gitea server, and the credentials with which the repositories of all workspaces use it."""

    class Kind(models.TextChoices):
        GITHUB = "github", "GitHub"
        GITLAB = "gitlab", "GitLab"
        GITEA = "gitea", "Gitea"

    name = models.CharField(max_length=MAX_NAME, blank=True, help_text="Tells several accounts on one host apart.")
    kind = models.CharField(max_length=10, choices=Kind)
    url = models.CharField(
        "URL",
        max_length=MAX_URL_LENGTH,
        validators=[_validate_url],
        help_text="The address of its web pages, such as https://github.com or https://example.com/gitea.",
    )
    token = EncryptedField(default="", validators=[validate_secret])  # If empty, the sign-in of gh or glab is used.
    webhook_secret = EncryptedField(default="", validators=[validate_secret])

    class Meta:
        ordering = ("created_at", "id")

    def __str__(self) -> str:
        return self.name or self.url

    @property
    def parsed_url(self) -> RemoteUrl:
        url = parse_remote_url(self.url)
        assert url
        return url

    def clean(self) -> None:
        self.url = self.url.removesuffix("/")
        if self.url and not parse_remote_url(self.url):
            raise ValidationError({"url": _URL_MESSAGE})
        if self.kind == CodeHost.Kind.GITEA and not vars(self)["token"]:  # `token` is no field of the admin's form.
            raise ValidationError({NON_FIELD_ERRORS: "Gitea needs a token. Create one under Settings, Applications."})

    def require_token_for_url(self, url: str, entered_fields: Container[str]) -> None:
        """Raise ValidationFailed if changing `self.url` to `url` would send the stored token to another server."""
        new_url = parse_remote_url(url)
        is_moved = new_url and vars(self)["token"] and new_url.origin != self.parsed_url.origin
        if is_moved and "token" not in entered_fields:
            raise ValidationFailed(f"The stored token is for {self.url}. Enter a token with the new url.", "url")

    @classmethod
    def find_serving_host(cls, code_hosts: Iterable[Self], remote_url: str) -> Self | None:
        """The one of `code_hosts` with the longest path prefix of `remote_url`. Of equals, the first."""
        url = parse_remote_url(remote_url)
        matches = [code_host for code_host in code_hosts if url and url.is_served_by(code_host.parsed_url)]
        return max(matches, key=lambda code_host: len(code_host.parsed_url.path), default=None)
