"""The `sandbox` field of an agent profile and of a repository."""

import ipaddress
import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field, StringConstraints

from kandev.core.types import MAX_ITEMS, NO_NUL, RequestModel

SANDBOX_LIST_FIELDS = ("readable_paths", "writable_paths", "allowed_hosts")
MAX_PORT = 65535
_HOST_PATTERN = re.compile(r"(?P<name>(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\])(:(?P<port>[0-9]{1,5}))?")


def split_host(host: str) -> tuple[str, int | None]:
    """The lowercase name, without the brackets of an IPv6 address, and the port if `host` has one."""
    match = _HOST_PATTERN.fullmatch(host.lower())
    if not match or len(match["name"]) > 253 or not 0 < int(match["port"] or 1) <= MAX_PORT:
        raise ValueError(f"{host!r} must be name, *.name or name:port, with no scheme or path")
    return match["name"].strip("[]"), int(match["port"]) if match["port"] else None


def format_host(name: str, port: int | None) -> str:
    return (f"[{name}]" if ":" in name else name) + (f":{port}" if port else "")


def matches_host(patterns: Iterable[str], name: str, port: int | None = None) -> bool:
    """A pattern without a port matches every port. `*.name` matches the subdomains of `name`, and not `name`."""
    return any(
        pattern_port in (None, port) and (name == pattern or (pattern[0] == "*" and name.endswith(pattern[1:])))
        for pattern, pattern_port in map(split_host, patterns)
    )


def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def _validate_host(host: str) -> str:
    name, port = split_host(host.strip())
    if is_loopback(name) and (port or 0) < 1024:
        raise ValueError(f"{host!r} needs a port above 1023, as in localhost:5432, which the sandbox then binds")
    return format_host(name, port)


def _reject_port(host: str) -> str:
    if split_host(host)[1]:
        raise ValueError(f"{host!r} must have no port. A private service belongs in a repository's sandbox")
    return host


def _validate_path(path: str) -> str:
    parts = PurePosixPath(path).parts
    if len(parts) < 2 or parts[0] not in ("/", "~") or ".." in parts:
        raise ValueError(f"{path!r} must be a path below / or ~, with no '..' in it")
    return str(PurePosixPath(path))


Host = Annotated[str, AfterValidator(_validate_host)]
HostList = Annotated[tuple[Host, ...], Field(max_length=MAX_ITEMS)]
PublicHostList = Annotated[list[Annotated[Host, AfterValidator(_reject_port)]], Field(max_length=MAX_ITEMS)]
_Path = Annotated[str, StringConstraints(max_length=1000, pattern=NO_NUL), AfterValidator(_validate_path)]


class SandboxSettings(RequestModel):
    """A task's processes get the union of the lists. Only the profile's `enabled` counts."""

    model_config = ConfigDict(frozen=True)

    enabled: bool = True
    readable_paths: Annotated[tuple[_Path, ...], Field(max_length=MAX_ITEMS)] = ()
    writable_paths: Annotated[tuple[_Path, ...], Field(max_length=MAX_ITEMS)] = ()
    allowed_hosts: HostList = ()

    @classmethod
    def combine(cls, profile: dict[str, Any], *repositories: dict[str, Any]) -> SandboxSettings:
        """The arguments are stored values, which were validated when they were saved."""
        lists = {
            name: tuple(dict.fromkeys(entry for stored in (profile, *repositories) for entry in stored.get(name, ())))
            for name in SANDBOX_LIST_FIELDS
        }
        return cls.model_construct(enabled=profile.get("enabled") is not False, **lists)  # type: ignore[arg-type]

    def with_readable_path(self, path: str) -> SandboxSettings:
        return self.model_copy(update={"readable_paths": (*self.readable_paths, path)})


def get_default_sandbox() -> dict[str, Any]:
    return {"enabled": True, "readable_paths": [], "writable_paths": [], "allowed_hosts": []}
