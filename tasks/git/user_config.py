"""The user's git config, and the part of it that a sandbox gets: none of their credentials, and no signing."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from django.conf import settings

from kandev.core.tokens import hash_text
from tasks.git.process import run_host_git
from tasks.sandbox.file_cache import cache_until_changed
from tasks.sandbox.files import write_file

# Any tool may keep a token in the global config, so only these sections of it are copied.
_GLOBAL_SECTIONS = (
    *("user", "author", "committer", "core", "init", "index", "feature", "filter", "lfs", "diff", "merge", "apply"),
    *("commit", "pull", "rebase", "rerere", "status", "hook", "safe", "protocol", "i18n", "url"),
)
_WITHHELD_KEY = re.compile(r"(credential|http|sendemail|imap)\.|.*(token|gpgsign)$|(url|lfs)\.https?://[^/]*@")
_URL_CREDENTIALS = re.compile(r"^(https?://)[^/]*@")
_PATH_KEYS = ("core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template")


class ConfigEntry(NamedTuple):
    scope: str
    key: str
    value: str


def read_config(directory: Path) -> tuple[list[ConfigEntry], list[Path]]:
    """The entries that apply in `directory`, and the files whose change could change them."""
    output = run_host_git(directory, "config", "--list", "--show-scope", "--show-origin", "-z")
    entries, paths = [], [Path.home() / ".gitconfig", get_xdg_directory() / "config", Path("/etc/gitconfig")]
    for scope, origin, record in zip(*[iter(output.split("\0")[:-1])] * 3, strict=True):
        key, has_value, value = record.partition("\n")
        if origin.startswith("file:"):
            entries.append(ConfigEntry(scope, key, value if has_value else "true"))
            paths.append(directory / origin.removeprefix("file:"))
            if key.startswith("include"):  # The file may be missing or empty now.
                paths.append(paths[-1].parent / os.path.expanduser(value))  # noqa: PTH111
    return entries, paths


def get_xdg_directory() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")


def remove_url_credentials(text: str) -> str:
    return _URL_CREDENTIALS.sub(r"\1", text)


def remove_credentials(entries: Iterable[ConfigEntry]) -> list[ConfigEntry]:
    return [
        entry._replace(value=remove_url_credentials(entry.value))
        for entry in entries
        if not _WITHHELD_KEY.match(entry.key)
    ]


def list_named_paths(entries: Iterable[ConfigEntry]) -> list[str]:
    """Without its ignore file, git would commit what the user ignores everywhere, such as `.env`."""
    paths = (os.path.expanduser(entry.value) for entry in entries if entry.key in _PATH_KEYS)  # noqa: PTH111
    return [path for path in paths if path.startswith("/")]


def format_config(entries: Iterable[ConfigEntry]) -> bytes:
    lines = []
    for _, key, value in entries:
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        header = f"{section} {_quote(subsection)}" if subsection else section
        lines.append(f"[{header}]\n\t{name} = {_quote(value)}\n")
    return os.fsencode("".join(lines))


def _quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


@cache_until_changed
def write_sandbox_config(data_directory: Path) -> tuple[tuple[str, ...], list[Path]]:
    """Return the file that a sandbox has as its system config, followed by the files that this names."""
    entries, watched_paths = read_config(Path("/"))
    defaults = [
        ConfigEntry("global", f"core.{key}", str(get_xdg_directory() / name))
        for key, name in (("excludesfile", "ignore"), ("attributesfile", "attributes"))
        if (get_xdg_directory() / name).is_file()
    ]
    entries = remove_credentials(entry for entry in entries if entry.key.partition(".")[0] in _GLOBAL_SECTIONS)
    content = format_config([*defaults, *entries])
    path = data_directory / "sandbox" / f"{hash_text(repr(content))[:16]}.gitconfig"  # A mounted file never changes.
    write_file(path, content)
    return (str(path), *list_named_paths([*defaults, *entries])), [*watched_paths, get_xdg_directory(), path]


def get_sandbox_config_paths() -> tuple[str, ...]:
    return write_sandbox_config(Path(settings.DATA_DIR))
