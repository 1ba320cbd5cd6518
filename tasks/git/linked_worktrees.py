"""Converting a `git worktree` that release 0.1 created into a checkout with a git directory of its own."""

import os
import shutil
from pathlib import Path

from tasks.git.commands import resolve_commit, write_refs
from tasks.git.repository_layout import read_layout
from tasks.sandbox.files import read_file
from tasks.worktree_spec import CheckoutSpec

_ORIGIN_FILE = "kandev-linked-worktree"
_LINK_FILES = ("commondir", "gitdir", "locked", "config.worktree")


def is_linked_worktree(checkout: CheckoutSpec) -> bool:
    return (checkout.path / ".git").is_file() and not checkout.has_git_directory


def _find_worktree_record(checkout: CheckoutSpec, name_file: Path) -> Path | None:
    """An agent can write `name_file`, so the record must name the checkout in turn.

    Only names are compared: the repository and the data directory may have moved since git wrote these files.
    """
    name = Path(os.fsdecode(read_file(name_file).strip())).name
    record = read_layout(checkout.repository).common_directory / "worktrees" / name
    owner = Path(os.fsdecode(read_file(record / "gitdir").strip())).parent
    task_directory = checkout.path.parent if checkout.subdirectory else checkout.path
    return record if name not in ("", "..") and task_directory.name in owner.parts[-2:] else None


def copy_worktree_state(checkout: CheckoutSpec, destination: Path) -> None:
    """Copy the worktree's HEAD, index, submodules and any unfinished merge or rebase to a new git directory."""
    if not is_linked_worktree(checkout):
        return
    source = _find_worktree_record(checkout, checkout.path / ".git")
    if not source or not (source / "index").is_file():
        return
    shutil.copytree(source, destination, ignore=shutil.ignore_patterns(*_LINK_FILES), dirs_exist_ok=True, symlinks=True)
    ref = (source / "HEAD").read_text().strip().removeprefix("ref: ")
    if ref.startswith("refs/") and (commit := resolve_commit(checkout.repository, ref)):
        write_refs(destination, {ref: commit})
    (destination / _ORIGIN_FILE).write_bytes(os.fsencode(source.name))


def unregister_worktree(checkout: CheckoutSpec) -> None:
    """Remove the converted worktree's record from the user's repository, which frees its branch for `git switch`."""
    origin_file = checkout.git_directory / _ORIGIN_FILE
    if origin_file.exists():
        if record := _find_worktree_record(checkout, origin_file):
            shutil.rmtree(record, ignore_errors=True)
        origin_file.unlink()
