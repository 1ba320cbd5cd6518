"""Clients for the APIs of code hosts. A host's module and its library are imported on first use."""

import pkgutil
from collections.abc import Callable
from enum import StrEnum
from typing import cast

from tasks.integrations.code_hosts.base import CodeHost


class CodeHostKind(StrEnum):
    GITHUB = "github"
    GITLAB = "gitlab"
    GITEA = "gitea"


_CLASS_PATHS = {
    CodeHostKind.GITHUB: "github:GitHubHost",
    CodeHostKind.GITLAB: "gitlab:GitLabHost",
    CodeHostKind.GITEA: "gitea:GiteaHost",
}


def get_code_host_class(kind: str) -> type[CodeHost]:
    return cast(type[CodeHost], pkgutil.resolve_name(f"{__name__}.{_CLASS_PATHS[CodeHostKind(kind)]}"))


def create_code_host(kind: str, url: str, token: str) -> CodeHost:
    """`url` is the host's web address, such as `https://github.com`. This sends no request."""
    host_class: Callable[..., CodeHost] = get_code_host_class(kind)
    return host_class(url.rstrip("/"), token)
