"""Parsing the URL of a git remote, and matching it with the URL of a code host."""

import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from django.core.exceptions import ValidationError

_DEFAULT_PORTS = {"http": 80, "https": 443}
_SSH_SCHEMES = ("ssh", "git+ssh", "ssh+git")
_SCP_FORM = re.compile(r"(?:[^@/:]+@)?(\[[^\]/]+\]|[^@/:\[]+):(?!//|:)(.+)")
_SSH_SUBDOMAINS = ("ssh.", "altssh.")  # GitHub and GitLab serve SSH on port 443 under these.


@dataclass(frozen=True)
class RemoteUrl:
    scheme: str  # "ssh" for the scp form.
    hostname: str
    port: int | None  # None for the default port of HTTP or HTTPS.
    path: str  # Without surrounding slashes and `.git`.

    @property
    def is_http(self) -> bool:
        return self.scheme in _DEFAULT_PORTS

    @property
    def authority(self) -> str:
        hostname = f"[{self.hostname}]" if ":" in self.hostname else self.hostname
        return f"{hostname}:{self.port}" if self.port else hostname

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    def is_served_by(self, host: RemoteUrl) -> bool:
        """An SSH URL has neither the port nor the path prefix of its host's web pages."""
        if self.is_http:
            return self.authority == host.authority and (not host.path or self.path.startswith(f"{host.path}/"))
        return self.hostname in (host.hostname, *(prefix + host.hostname for prefix in _SSH_SUBDOMAINS))

    def get_repository_path(self, host: RemoteUrl) -> str:
        """`owner/name`, or `group/subgroup/name`."""
        return self.path.removeprefix(f"{host.path}/") if self.is_http else self.path


def parse_remote_url(text: str) -> RemoteUrl | None:
    """None for a local path, a remote's name, and any other text that names no host."""
    if match := _SCP_FORM.fullmatch(text):
        return RemoteUrl("ssh", match[1].strip("[]").lower(), None, _normalize_path(match[2]))
    try:
        parts = urlsplit(text)
        port = parts.port
    except ValueError:
        return None
    scheme = "ssh" if parts.scheme in _SSH_SCHEMES else parts.scheme
    if not parts.hostname or scheme not in (*_DEFAULT_PORTS, "ssh", "git"):
        return None
    port = None if port == _DEFAULT_PORTS.get(scheme) else port
    return RemoteUrl(scheme, parts.hostname, port, _normalize_path(unquote(parts.path)))


def _normalize_path(path: str) -> str:
    return path.strip("/").removesuffix(".git")


def is_remote_url(text: str) -> bool:
    """Whether git takes `text` as the location of a repository, and not as the name of a remote."""
    return text.startswith(("/", "file:///")) or parse_remote_url(text) is not None


def validate_remote_url(text: str) -> None:
    """The messages omit `text`, which may contain a credential."""
    url = parse_remote_url(text)
    is_option = text.startswith("-") or (url and url.hostname.startswith("-"))
    if not is_remote_url(text) or is_option or not text.isprintable() or (url and not url.path):
        raise ValidationError("Enter a git URL, such as https://github.com/org/name or git@github.com:org/name.git.")
    parts = urlsplit(text) if url and not _SCP_FORM.fullmatch(text) else None
    if url and parts and (parts.password is not None or parts.query or (url.is_http and parts.username)):
        raise ValidationError("Enter the URL without credentials. Store the token in a code host instead.")
