"""Which files a sandbox can read and write, resolved against this host's symbolic links."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from django.conf import settings

from tasks.confinement import Confinement
from tasks.sandbox import host_paths
from tasks.sandbox.environment import list_variable_paths
from tasks.sandbox.host_paths import is_system_path, is_within


class Access(Enum):
    NONE = auto()
    READ = auto()
    WRITE = auto()


@dataclass(frozen=True, kw_only=True)
class FilePolicy:
    """A path has the access of its nearest listed ancestor, or none. Paths may be missing, and may contain links."""

    readable: tuple[str, ...]
    writable: tuple[str, ...]
    hidden: tuple[str, ...]


@dataclass(frozen=True)
class ResolvedPolicy:
    rules: dict[str, Access]  # By real path, ancestors first. Each differs from the access that it would inherit.
    links: dict[str, str]  # The symbolic links that lead to those paths, and that no rule makes visible.


def expand_home(paths: Iterable[str]) -> list[str]:
    return [os.path.expanduser(path) for path in paths]  # noqa: PTH111


def build_file_policy(
    confinement: Confinement, environment: Mapping[str, str], readable: Iterable[str], writable: Iterable[str] = ()
) -> FilePolicy:
    """`readable` and `writable` are what this kind of process needs beyond the others of its task."""
    private_paths = map(str, (Path.home(), *confinement.repositories))  # Only those under /opt or /usr need a rule.
    return FilePolicy(
        readable=(
            *host_paths.SYSTEM_PATHS,
            *host_paths.list_interpreter_paths(),
            *host_paths.list_toolchain_paths(environment["PATH"]),
            *list_variable_paths(environment),
            *expand_home(confinement.settings.readable_paths),
            *readable,
        ),
        writable=(*map(str, confinement.roots), *expand_home(confinement.settings.writable_paths), *writable),
        hidden=(
            *host_paths.list_secret_paths(str(settings.DATA_DIR)),
            *(path for path in private_paths if path == str(Path.home()) or is_system_path(path)),
        ),
    )


def _trace_path(path: str) -> tuple[str, dict[str, str]]:
    """The real path, and the target of each link on the way. The path is empty if it does not exist."""
    real_path, links, names = "", dict[str, str](), path.split("/")[::-1]
    hop_count = 0
    while names:
        if (name := names.pop()) in ("", ".", ".."):
            real_path = real_path.rpartition("/")[0] if name == ".." else real_path
            continue
        try:
            target = os.readlink(location := f"{real_path}/{name}")  # noqa: PTH115
        except FileNotFoundError, NotADirectoryError, PermissionError:
            return "", {}
        except OSError:  # It is not a link.
            real_path = location
        else:
            if (hop_count := hop_count + 1) > host_paths.MAX_SYMLINK_HOPS:
                return "", {}
            links[location], real_path = target, "" if target.startswith("/") else real_path
            names += target.split("/")[::-1]
    return real_path, links


def _get_inherited_access(rules: Mapping[str, Access], path: str) -> Access:
    while path := path.rpartition("/")[0]:
        if path in rules:
            return rules[path]
    return Access.NONE


def resolve_policy(policy: FilePolicy) -> ResolvedPolicy:
    groups = ((Access.NONE, policy.hidden), (Access.READ, policy.readable), (Access.WRITE, policy.writable))
    traces = [(access, *_trace_path(path)) for access, paths in groups for path in dict.fromkeys(paths)]
    requested = {real_path: access for access, real_path, _ in traces if real_path}
    allowed, links = dict[str, Access](), dict[str, str]()
    for access, real_path, path_links in traces:
        # An agent may have written a link that is in a writable directory.
        is_redirected = any(_get_inherited_access(requested, link) is Access.WRITE for link in path_links)
        if real_path and not is_redirected and not real_path.startswith(("/dev/", "/proc/")):  # It has its own.
            allowed[real_path] = access
            links |= path_links if access is not Access.NONE else {}
    data_directory, rules = str(settings.DATA_DIR), dict[str, Access]()
    secret_paths = host_paths.list_secret_paths(data_directory)
    for path in sorted(allowed, key=lambda path: path.split("/")):
        access = Access.NONE if path == data_directory else allowed[path]
        inherited = _get_inherited_access(rules, path)
        is_redundant = inherited is Access.WRITE and not any(is_within(path, secret) for secret in secret_paths)
        if access is not inherited and not is_redundant:
            rules[path] = access
    return ResolvedPolicy(
        rules, {link: target for link, target in links.items() if _get_inherited_access(rules, link) is Access.NONE}
    )


def list_writable_directories(confinement: Confinement, path: Path) -> list[Path]:
    """The ancestors of `path` that the task can write and cannot replace. Without a sandbox: only its own."""
    own_directories = (*confinement.roots, confinement.home_directory)
    if directories := [directory for directory in own_directories if directory in path.parents]:
        return directories
    if not confinement.settings.enabled:
        return []
    rules = resolve_policy(build_file_policy(confinement, {"PATH": os.environ.get("PATH", "")}, ())).rules
    nearest = next((parent for parent in (path, *path.parents) if str(parent) in rules), path)
    return [nearest] if nearest != path and rules[str(nearest)] is Access.WRITE else []
