"""Removing a task's files, and later its git directory, without losing work."""

import os
import subprocess
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from tasks.git import bases, clones, generated_files, publishing, submodules, user_checkouts
from tasks.git.bases import HEADS, get_pin
from tasks.git.commands import (
    GitError,
    is_ancestor,
    list_git_records,
    parse_object_id,
    read_refs,
    resolve_commit,
    run_git,
    try_git,
    write_refs,
)
from tasks.git.git_directory import link_objects
from tasks.git.working_tree import SETUP_MARKER_FILE, delete_directory, has_files, require_managed_path
from tasks.sandbox.command_server import get_command_server_pool
from tasks.sandbox.files import is_relative_path
from tasks.worktree_spec import CheckoutSpec, WorktreeSpec, get_cache_root, get_trash_root

TRASH_RETENTION = timedelta(days=7)
CACHE_RETENTION = timedelta(days=30)


def remove_files(worktree: WorktreeSpec) -> None:
    """Remove a directory whose work is committed. What git does not hold and setup did not create goes to the trash."""
    require_managed_path(worktree)
    if not worktree.path.exists():
        return
    if not worktree.checkouts:
        if any(worktree.path.iterdir()):
            raise GitError(f"no branch holds the files in {worktree.path}.")
        worktree.path.rmdir()
        return
    for checkout in filter(has_files, worktree.checkouts):
        submodules.publish_submodule_commits(checkout, get_pin(checkout.branch, "kept"))
    disposable_paths = [
        Path(checkout.subdirectory, path)
        for checkout in worktree.checkouts
        for path in _list_disposable_paths(checkout)
    ]
    kept_directory = _move_to_trash(worktree.path, worktree.path.name)
    for path in filter(is_relative_path, disposable_paths):
        if (kept_directory / path).parent.resolve().is_relative_to(kept_directory.resolve()):
            delete_directory(kept_directory / path)
    for directory, _, _ in kept_directory.walk(top_down=False):
        with suppress(OSError):  # It is not empty.
            directory.rmdir()
    for checkout in worktree.checkouts:
        for name in ("index", SETUP_MARKER_FILE):
            (checkout.git_directory / name).unlink(missing_ok=True)


def _list_disposable_paths(checkout: CheckoutSpec) -> list[Path]:
    if not has_files(checkout):
        return []
    paths = []
    for directory in (Path(), *submodules.iterate_populated_paths(checkout.path)):
        # Git does not look at a file that is marked assume-unchanged or skip-worktree, so only `H` is surely saved.
        records = list_git_records(checkout.path / directory, "ls-files", "-v", "-z")
        paths += [directory / record[2:] for record in records if record[:1] == "H"] + [directory / ".git"]
    paths = [path for path in paths if (checkout.path / path).is_symlink() or (checkout.path / path).is_file()]
    return paths + generated_files.list_reproducible_paths(checkout)


def _move_to_trash(path: Path, name: str) -> Path:
    get_command_server_pool().close_servers(path)
    destination = get_trash_root() / name
    destination.parent.mkdir(exist_ok=True)
    if destination.exists():
        destination.rename(destination.with_name(f"{name}-{os.urandom(4).hex()}"))
    path.rename(destination)
    os.utime(destination)
    return destination


def delete_branch_if_merged(checkout: CheckoutSpec) -> None:
    """The pin on the head stays, so the commits survive even if the base is rewritten later."""
    repository, ref, head = checkout.repository, HEADS + checkout.branch, checkout.state.head_commit
    _, base_tip = bases.find_base_tip(checkout)
    is_merged = head and base_tip and is_ancestor(repository, head, base_tip)
    is_pinned = resolve_commit(repository, get_pin(checkout.branch, "head")) == head
    if is_merged and is_pinned and not user_checkouts.find_branch_users(repository, ref):
        try_git(repository, "update-ref", "-d", ref, head)


def retire_git_directory(checkout: CheckoutSpec) -> None:
    """Trash the git directory of a deleted task. Its other branches and its stashes get pins in the repository."""
    git_directory = checkout.git_directory
    if not checkout.has_git_directory:
        if git_directory.exists():
            _move_to_trash(git_directory, f"{git_directory.name}.git")
        return
    link_objects(git_directory, checkout.repository)  # The repository may have moved.
    stashes = try_git(git_directory, "rev-list", "--walk-reflogs", "refs/stash", "--").stdout.split()
    for commit in {*read_refs(git_directory, HEADS).values(), *map(parse_object_id, stashes)}:
        publishing.transfer_commit(checkout, commit)
        if run_git(checkout.repository, "rev-list", "--max-count=1", commit, "--not", "--glob=refs/"):
            write_refs(checkout.repository, {get_pin(checkout.branch, f"kept/{commit}"): commit})
    pins = (get_pin(checkout.branch, name) for name in ("base", "old-base", "landed", "remote"))
    write_refs(checkout.repository, dict.fromkeys(read_refs(checkout.repository, *pins), ""))
    _move_to_trash(git_directory, f"{git_directory.name}.git")


def retire_clone(path: Path) -> None:
    """Trash the clone of a deleted repository."""
    with clones.lock_clone(path):
        _move_to_trash(path, f"clone-{path.name}.git")
    path.with_suffix(".lock").unlink()


def purge_trash() -> None:
    """Also the package caches that no task has used for `CACHE_RETENTION`."""
    for root, retention in ((get_trash_root(), TRASH_RETENTION), (get_cache_root(), CACHE_RETENTION)):
        for path in root.glob("*"):
            if time.time() - path.lstat().st_mtime > retention.total_seconds():
                delete_directory(path)


def measure_disk_usage(*paths: Path) -> int:
    """In bytes."""
    existing_paths = [path for path in paths if path.exists()]
    if not existing_paths:
        return 0
    output = subprocess.run(["du", "-skc", "--", *existing_paths], capture_output=True, check=False).stdout
    return int(output.splitlines()[-1].split()[0]) * 1024
