"""A task's private home directory: links to what it may use of the real one, and a copy of the agent's sign-in."""

import os
import re
import threading
import tomllib
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

from tasks.confinement import Confinement
from tasks.sandbox import files
from tasks.sandbox.host_paths import is_within

MAX_CREDENTIAL_BYTES = 100_000
_TOKEN_KEY = re.compile(r"token$|^access$|refresh|expir", re.IGNORECASE)
_CACHE_NAMES = (".cache", ".npm", ".cargo/registry", ".cargo/git", ".m2/repository", ".gradle/caches", "go/pkg/mod")


@dataclass(frozen=True, kw_only=True)
class AgentFiles:
    """The source of each file, by its path relative to the home directory."""

    settings: Mapping[str, Path] = field(default_factory=dict)  # A directory is linked, and a file is copied.
    toml_defaults: Mapping[str, str] = field(default_factory=dict)  # By name in `settings`.
    credentials: Mapping[str, Path] = field(default_factory=dict)
    conversation: Mapping[str, Path] = field(default_factory=dict)  # Copied once, since the agent appends to its copy.

    def list_directories(self) -> dict[str, Path]:
        return {name: source for name, source in self.settings.items() if source.is_dir()}


def prepare_home(confinement: Confinement, visible_paths: Iterable[str], agent_files: AgentFiles) -> None:
    """Each of `visible_paths` that is in the real home directory keeps its path relative to `~`."""
    home, real_home = confinement.mark_path(confinement.home_directory), str(Path.home())
    files.create_directory(home / ".tmp")
    own_directories = [str(path) for path in (*confinement.roots, home, confinement.cache_directory) if path]
    paths = {path for path in visible_paths if is_within(path, real_home) and path not in (real_home, *own_directories)}
    links = {path.removeprefix(f"{real_home}/"): Path(path) for path in paths if Path(path).exists()}
    links |= agent_files.list_directories()
    if cache_directory := confinement.cache_directory:
        cache_directory.mkdir(parents=True, exist_ok=True)
        os.utime(cache_directory)  # An unused cache is purged by mtime.
        for name in _CACHE_NAMES:
            if not any(is_within(other, name) for other in links):
                links[name] = cache_directory / name.lstrip(".").replace("/", "-")
                with suppress(FileExistsError):
                    links[name].mkdir()
    for name, target in links.items():
        if not any(name.startswith(f"{other}/") for other in links):
            with suppress(OSError):  # The agent has put a file in its way.
                files.create_symlink(home / name, target)
    for name, source in agent_files.settings.items():
        default = agent_files.toml_defaults.get(name)
        if (source.is_file() or default) and not any(is_within(name, other) for other in links):
            with suppress(OSError):
                content = files.read_file(source)
                files.write_file(home / name, add_toml_default(content, default) if default else content, 0o600)
    for name, source in agent_files.conversation.items():
        with suppress(OSError):
            try:
                files.open_file(home / name).close()
            except FileNotFoundError:
                files.copy_file(source, home / name)


def add_toml_default(content: bytes, assignment: str) -> bytes:
    """`assignment` is `table.key = value`. If `content` sets that key, neither edit parses, so it is returned as is."""
    line = f"{assignment}\n".encode()
    table, _, line_in_table = line.partition(b".")
    header = re.compile(rb"^[ \t]*\[[ \t]*%b[ \t]*\].*\n?" % table, re.MULTILINE)
    for candidate in (line + content, header.sub(b"[%b]\n%b" % (table, line_in_table), content, count=1)):
        with suppress(ValueError):
            tomllib.loads(candidate.decode())
            return candidate
    return content


def _merge_tokens(old: Any, new: Any, key: str = "") -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: _merge_tokens(value, new.get(name), name) for name, value in old.items()}
    is_same_type = isinstance(old, str | int | float) and isinstance(new, str if isinstance(old, str) else int | float)
    return new if old and new and is_same_type and _TOKEN_KEY.search(key) else old


def _apply_token_refresh(old_content: bytes, new_content: bytes) -> bytes:
    """Only the tokens that the user has, and their expiry, change. A sign-out or a new entry stays in the sandbox."""
    try:
        old, new = orjson.loads(old_content), orjson.loads(new_content[:MAX_CREDENTIAL_BYTES])
    except orjson.JSONDecodeError:
        return old_content
    merged = _merge_tokens(old, new)
    return old_content if merged == old else orjson.dumps(merged)


class CredentialCopies:
    """The copies that running agents have of the user's sign-in.

    A provider may revoke a refresh token once it is used, so a refresh is written back, and reaches the other copies.
    A mount would not do: an agent replaces the file by renaming a new one over it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._user_counts: Counter[tuple[Path, Path]] = Counter()  # By copy and source.
        self._shared_contents: dict[Path, bytes] = {}  # By copy: what it and its source last had in common.

    def add_copies(self, sources: Mapping[Path, Path]) -> None:
        with self._lock:
            for copy in sources.keys() - self._shared_contents.keys():  # A crash may have left it.
                with suppress(OSError):
                    files.remove_file(copy)
            self._user_counts.update(sources.items())
        self.synchronize_copies()

    def remove_copies(self, sources: Mapping[Path, Path]) -> None:
        self.synchronize_copies()
        with self._lock:
            self._user_counts -= Counter(sources.items())
            for copy in sources.keys() - {copy for copy, _ in self._user_counts}:
                self._shared_contents.pop(copy, None)
                with suppress(OSError):
                    files.remove_file(copy)

    def synchronize_copies(self) -> None:
        with self._lock:
            for copy, source in self._user_counts:
                shared, content = self._shared_contents.get(copy, b""), files.read_file(copy)
                if content != shared == files.read_file(source) and shared:
                    with suppress(OSError):
                        files.write_file(source.resolve(), _apply_token_refresh(shared, content), 0o600)
            for copy, source in self._user_counts:
                if (content := files.read_file(source)) != self._shared_contents.get(copy, b""):
                    with suppress(OSError):
                        files.write_file(copy, content, 0o600)
                        self._shared_contents[copy] = content
