"""Where a user's repository keeps what its tasks use, and so what git needs to read in their sandboxes."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings

from kandev.core.tokens import hash_text
from tasks.confinement import Confinement
from tasks.git import user_config
from tasks.git.process import GitError, run_host_git
from tasks.git.user_config import ConfigEntry
from tasks.sandbox.file_cache import cache_until_changed
from tasks.sandbox.files import create_symlink, read_file

MAX_ALTERNATE_DEPTH = 5  # Git's own limit.


@dataclass(frozen=True, kw_only=True)
class RepositoryLayout:
    common_directory: Path
    own_directory: Path  # Differs from `common_directory` in a linked worktree.
    lfs_directory: Path
    alternates: bytes  # The content of a task's `objects/info/alternates`.
    config: tuple[ConfigEntry, ...]
    readable_paths: tuple[str, ...]


@cache_until_changed
def read_layout(repository: Path) -> tuple[RepositoryLayout, list[Path]]:
    output = run_host_git(repository, "rev-parse", "--path-format=absolute", "--git-common-dir", "--git-dir")
    common_directory, own_directory = map(Path, output.split("\n"))
    entries, watched_paths = user_config.read_config(repository)
    values = {entry.key: entry.value for entry in entries}
    lfs_directory = common_directory / values.get("lfs.storage", "lfs")
    hooks_directory = repository / os.path.expanduser(values.get("core.hookspath") or common_directory / "hooks")  # noqa: PTH111
    hook_paths = _list_hook_paths(repository, common_directory, hooks_directory)
    lfs_adapters = [] if lfs_directory == common_directory / "lfs" else [_create_lfs_adapter(lfs_directory)]
    alternates = (os.fsencode(directory / "objects") + b"\n" for directory in (common_directory, *lfs_adapters))
    readable_paths = (
        *lfs_adapters,
        *_list_object_directories(common_directory / "objects"),
        lfs_directory / "objects",
        *(_find_hook_root(repository.resolve(), path) for path in hook_paths),
        *user_config.list_named_paths(entries),
    )
    layout = RepositoryLayout(
        common_directory=common_directory,
        own_directory=own_directory,
        lfs_directory=lfs_directory,
        alternates=b"".join(alternates),
        config=tuple(entries),
        readable_paths=tuple(map(str, readable_paths)),
    )
    watched_paths += (hooks_directory, common_directory / "objects/info/alternates", own_directory / "config.worktree")
    return layout, watched_paths + [path for path in (repository / ".git",) if not path.is_dir()]


def _create_lfs_adapter(lfs_directory: Path) -> Path:
    """LFS borrows from `lfs/objects` beside each alternate, so a custom `lfs.storage` gets an empty one."""
    directory = Path(settings.DATA_DIR) / "sandbox" / f"lfs-{hash_text(repr(lfs_directory))[:16]}"
    (directory / "objects").mkdir(parents=True, exist_ok=True)
    create_symlink(directory / "lfs", lfs_directory)
    return directory


def _list_object_directories(directory: Path, depth: int = 0) -> Iterator[Path]:
    yield directory
    for line in os.fsdecode(read_file(directory / "info/alternates")).splitlines():
        if line and not line.startswith("#") and depth < MAX_ALTERNATE_DEPTH:
            yield from _list_object_directories(directory / line, depth + 1)


def _list_hook_paths(repository: Path, common_directory: Path, hooks_directory: Path) -> list[Path]:
    """A link in the working tree may be a task's commit, so none is followed."""
    paths = [hooks_directory] if hooks_directory != common_directory / "hooks" else []
    if hooks_directory.is_relative_to(repository) and not hooks_directory.is_relative_to(common_directory):
        is_linked = hooks_directory.resolve() != Path(
            os.path.normpath(repository.resolve() / hooks_directory.relative_to(repository))
        )
        return [] if is_linked else paths
    return paths + [path.resolve() for path in hooks_directory.glob("*") if path.is_symlink()]


def _find_hook_root(repository: Path, path: Path) -> Path:
    """Git skips a hook that it cannot see. One in the checkout, such as husky's, also runs the files near it."""
    if path.resolve().is_relative_to(repository) and (parts := path.resolve().relative_to(repository).parts):
        return path if parts[0] == ".git" else repository / parts[0]
    return path


def get_git_access(confinement: Confinement) -> tuple[list[str], dict[str, str]]:
    """The readable paths and the environment variables that git needs in the sandbox."""
    paths = list(user_config.get_sandbox_config_paths())
    for repository in confinement.repositories:
        with suppress(GitError):  # It has moved. The first command that needs it says so.
            paths += read_layout(repository).readable_paths
    return paths, {"GIT_CONFIG_SYSTEM": paths[0]}
