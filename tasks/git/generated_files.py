"""The files that `copy_files`, the setup script and the checks create. They are never committed."""

import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path

from kandev.core.tokens import hash_text
from tasks.git.commands import list_git_records
from tasks.git.git_directory import GENERATED_PATTERNS_FILE, read_paths, write_exclude_file, write_paths
from tasks.git.working_tree import SETUP_MARKER_FILE
from tasks.sandbox.files import copy_file, read_file, remove_file, write_file
from tasks.worktree_spec import CheckoutSpec

MAX_EXCLUDED_FILES = 200  # A new directory with more, such as `node_modules`, is excluded as a whole.
MAX_DEPTH = 200
_GENERATED_PATHS_FILE = "kandev-generated-paths"
_SETUP_PATHS_FILE = "kandev-setup-paths"  # Its mtime is when the last setup ended.
_EARLIER_PATHS_FILE = "kandev-earlier-paths"  # It exists while a script runs, and after a crash in one.
_CACHE_NAMES = ("__pycache__", ".cache", ".vite")  # Merely using installed packages writes these.


def _build_setup_marker(checkout: CheckoutSpec) -> bytes:
    return hash_text(repr((checkout.setup_script, checkout.copy_files))).encode()


def is_setup_current(checkout: CheckoutSpec) -> bool:
    """Whether the setup has succeeded in these files, with the current `setup_script` and `copy_files`."""
    return read_file(checkout.git_directory / SETUP_MARKER_FILE) == _build_setup_marker(checkout)


def mark_setup_done(checkout: CheckoutSpec) -> None:
    write_file(checkout.git_directory / SETUP_MARKER_FILE, _build_setup_marker(checkout))


def mark_setup_due(checkout: CheckoutSpec) -> None:
    (checkout.git_directory / SETUP_MARKER_FILE).unlink(missing_ok=True)


def _list_untracked_paths(checkout: CheckoutSpec) -> set[str]:
    """Ignored paths too. A directory without tracked files is one entry, so `node_modules` is not traversed."""
    records = list_git_records(checkout.path, "ls-files", "--others", "--directory", "--no-empty-directory", "-z")
    return {record.removesuffix("/") for record in records}


def _list_unignored_files(checkout: CheckoutSpec) -> set[str]:
    records = list_git_records(checkout.path, "ls-files", "--others", "--exclude-standard", "-z")
    return {record.removesuffix("/") for record in records}


def copy_ignored_files(checkout: CheckoutSpec) -> None:
    """Copy the ignored files of the user's checkout that match `copy_files`. No existing file is replaced."""
    if not checkout.copy_files or not (checkout.repository / ".git").exists():
        return
    pathspecs = (
        f":(glob){pattern.removesuffix('/')}{suffix}" for pattern in checkout.copy_files for suffix in ("", "/**")
    )
    options = ("--others", "--ignored", "--exclude-standard", "-z")
    for path in list_git_records(checkout.repository, "ls-files", *options, "--", *pathspecs):
        source, destination = checkout.repository / path, checkout.path / path
        root, parent = checkout.path.resolve(), destination.parent.resolve()
        if parent.is_relative_to(root) and source.is_file() and not os.path.lexists(destination):
            copy_file(source, checkout.path / parent.relative_to(root) / destination.name)


def begin_generation(checkout: CheckoutSpec) -> None:
    """Record the untracked paths, before a script runs that may create more."""
    write_paths(
        checkout.git_directory / _EARLIER_PATHS_FILE, _list_untracked_paths(checkout) | _list_unignored_files(checkout)
    )


def is_generating(checkout: CheckoutSpec) -> bool:
    return (checkout.git_directory / _EARLIER_PATHS_FILE).exists()


def end_generation(checkout: CheckoutSpec) -> None:
    """Make git ignore each untracked path that has appeared since `begin_generation`, if that was called."""
    if not is_generating(checkout):
        return
    earlier_paths_file = checkout.git_directory / _EARLIER_PATHS_FILE
    earlier_paths = read_paths(earlier_paths_file)
    new_paths = _list_untracked_paths(checkout).difference(earlier_paths)
    new_files = _list_unignored_files(checkout).difference(earlier_paths)
    if excluded_paths := _select_excluded_paths(checkout, new_paths, new_files):
        paths = sorted(excluded_paths.union(read_paths(checkout.git_directory / _GENERATED_PATHS_FILE)))
        write_paths(checkout.git_directory / _GENERATED_PATHS_FILE, paths)
        write_file(checkout.git_directory / GENERATED_PATTERNS_FILE, os.fsencode("".join(_build_patterns(paths))))
        write_exclude_file(checkout.git_directory, checkout.repository)
    if not is_setup_current(checkout):  # Otherwise the script was a check.
        remove_file(checkout.git_directory / _SETUP_PATHS_FILE)  # So that it gets a new mtime.
        write_paths(checkout.git_directory / _SETUP_PATHS_FILE, sorted(new_paths))
    earlier_paths_file.unlink()


def _select_excluded_paths(checkout: CheckoutSpec, new_paths: set[str], new_files: set[str]) -> set[str]:
    """Excluding a whole directory would hide the files that the agent adds to it, so only a large one is."""
    excluded_paths = set(new_files)
    for path in new_paths:
        if not (checkout.path / path).is_dir(follow_symlinks=False):
            excluded_paths.add(path)
        elif len(files := {file for file in new_files if file.startswith(f"{path}/")}) > MAX_EXCLUDED_FILES:
            excluded_paths = excluded_paths - files | {path}
    return excluded_paths


def _build_patterns(paths: Iterable[str]) -> Iterable[str]:
    """A pattern without a trailing slash also matches a symbolic link to a directory."""
    return ("/" + re.sub(r"[\n\r]", "?", re.sub(r"([\\*?\[ ])", r"\\\1", path)) + "\n" for path in paths)


def list_reproducible_paths(checkout: CheckoutSpec) -> list[Path]:
    """The paths that the last setup created, and in which nothing has been written since."""
    paths_file = checkout.git_directory / _SETUP_PATHS_FILE
    paths = map(Path, read_paths(paths_file))
    return [path for path in paths if not _is_modified_after(checkout.path / path, paths_file.stat().st_mtime)]


def _is_modified_after(path: Path, timestamp: float, depth: int = 0) -> bool:
    """Caches are disregarded. A path that cannot be read counts as modified."""
    try:
        metadata = path.lstat()
        children = list(path.iterdir()) if stat.S_ISDIR(metadata.st_mode) else []
    except OSError:
        return True
    other_children = [child for child in children if child.name not in _CACHE_NAMES]
    if depth > MAX_DEPTH:
        return True
    if metadata.st_mtime > timestamp and other_children == children:  # Creating a cache changes its parent's mtime.
        return True
    return any(_is_modified_after(child, timestamp, depth + 1) for child in other_children)
