"""Moving a branch of the user's repository without harming a checkout that uses it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from kandev.core.text import sanitize_text
from tasks.git.bases import HEADS
from tasks.git.commands import (
    GitError,
    find_common_directory,
    format_paths,
    list_git_records,
    resolve_commit,
    run_git,
    start_git,
    try_git,
)
from tasks.git.status import find_operation
from tasks.worktree_spec import format_base

# The files in which an unfinished rebase or bisect names the branches that it will move or return to.
_BRANCH_STATE_FILES = ("rebase-merge/head-name", "rebase-merge/update-refs", "rebase-apply/head-name", "BISECT_START")


class BranchMovedError(GitError):
    """The branch is no longer at the commit that the caller expected."""


@dataclass(frozen=True)
class BranchUser:
    path: Path
    operation: str  # The unfinished command, if any.


def find_branch_users(repository: Path, ref: str) -> list[BranchUser]:
    """The working trees that have the branch checked out, or are rebasing or bisecting it."""
    users = []
    for record in run_git(repository, "worktree", "list", "--porcelain", "-z").split("\0\0"):
        attributes = record.split("\0")
        path, is_checked_out = Path(attributes[0].removeprefix("worktree ")), f"branch {ref}" in attributes
        if "bare" in attributes or not record:
            continue
        if not (path / ".git").exists() and path == find_common_directory(repository):
            path = repository  # Git lists the git directory if that is outside the working tree, as in a submodule.
        if not (path / ".git").exists():
            continue
        if not (git_directory := try_git(path, "rev-parse", "--absolute-git-dir").stdout.removesuffix("\n")):
            continue
        if is_checked_out or _is_named_by_operation(Path(git_directory), ref):
            users.append(BranchUser(path, find_operation(Path(git_directory)) or ("" if is_checked_out else "rebase")))
    return users


def _is_named_by_operation(git_directory: Path, ref: str) -> bool:
    for name in _BRANCH_STATE_FILES:
        with suppress(OSError):
            if {ref, ref.removeprefix(HEADS)} & set(os.fsdecode((git_directory / name).read_bytes()).split()):
                return True
    return False


def validate_branch_move(repository: Path, ref: str, old_commit: str, new_commit: str) -> Path | None:
    """Raise `GitError` if moving the branch would disturb the user. Return the checkout that has it, if one does."""
    users = find_branch_users(repository, ref)
    if busy_user := next((user for user in users if user.operation), None):
        raise GitError(
            f'A git {busy_user.operation} of "{format_base(ref)}" is unfinished in {busy_user.path}. '
            "Finish or abort it, then merge again."
        )
    if len(users) > 1:
        raise GitError(f'"{format_base(ref)}" is checked out in {len(users)} working trees. Leave it in one at most.')
    if users and (paths := _list_endangered_paths(users[0].path, old_commit, new_commit)):
        raise GitError(
            f"Merging would overwrite your own files in {users[0].path}: {format_paths(paths)}. "
            "Commit, stash or move them, then merge again."
        )
    return users[0].path if users else None


def _list_endangered_paths(directory: Path, old_commit: str, new_commit: str) -> list[str]:
    """The edited, untracked and ignored files at the paths that differ between the commits."""
    changed_paths = set(
        list_git_records(directory, "diff-tree", "-r", "--name-only", "--no-renames", "-z", old_commit, new_commit)
    )
    options = ("--name-only", "--no-renames", "--ignore-submodules=all", "--no-ext-diff", "-z")
    # A file that has the new content already, after an interrupted move, loses nothing.
    edited_paths = set(list_git_records(directory, "diff", *options, old_commit, "--"))
    edited_paths &= set(list_git_records(directory, "diff", *options, new_commit, "--"))
    occupied_paths = {path for path in changed_paths if os.path.lexists(directory / path)}
    for parent in {parent for path in changed_paths for parent in Path(path).parents[:-1]}:
        if (directory / parent).is_symlink() or (directory / parent).is_file():
            occupied_paths.add(str(parent))
    untracked_paths: list[str] = []
    for start in range(0, len(paths := sorted(occupied_paths)), 1000):  # Command lines have a maximum length.
        arguments = ("--literal-pathspecs", "ls-files", "--others", "-z", "--", *paths[start : start + 1000])
        untracked_paths += list_git_records(directory, *arguments)
    return sorted({*(changed_paths & edited_paths), *untracked_paths})


def move_branch(repository: Path, ref: str, old_commit: str, new_commit: str, message: str) -> None:
    """Compare and swap `ref`, and update the checkout that has it. An empty `old_commit` creates the branch."""
    directory = validate_branch_move(repository, ref, old_commit, new_commit) if old_commit else None
    with _lock_ref(directory or repository, ref, old_commit, new_commit, message):
        # The user may have switched branches since. They cannot now: the lock on a checked-out branch covers HEAD.
        if old_commit and find_branch_users(repository, ref) != ([BranchUser(directory, "")] if directory else []):
            raise BranchMovedError(f"The checkouts of {format_base(ref)} changed while it was being moved.")
        if directory:
            try_git(directory, "update-index", "-q", "--refresh")
            run_git(directory, "read-tree", "-m", "-u", old_commit, new_commit)


@contextmanager
def _lock_ref(directory: Path, ref: str, old_commit: str, new_commit: str, message: str) -> Iterator[None]:
    """Hold a prepared ref transaction, and commit it if the block succeeds. If we die, git aborts it."""
    update = f"update {ref} {new_commit} {old_commit}" if old_commit else f"create {ref} {new_commit}"
    with start_git(directory, "update-ref", "-m", message, "--stdin") as process:
        assert process.stdin and process.stdout and process.stderr
        _write_commands(process.stdin, f"start\n{update}\nprepare\n")
        if [process.stdout.readline() for _ in range(2)] == [b"start: ok\n", b"prepare: ok\n"]:
            try:
                yield
            except BaseException:
                process.stdin.close()
                raise
            _write_commands(process.stdin, "commit\n")
        process.stdin.close()
        error = sanitize_text(os.fsdecode(process.stderr.read()).strip())
    if process.returncode:
        error_class = BranchMovedError if resolve_commit(directory, ref) != old_commit else GitError
        raise error_class(f"git could not move {format_base(ref)}: {error}")


def _write_commands(stdin: IO[bytes], commands: str) -> None:
    """Unbuffered, so that `close` has nothing to flush. If git has exited, its status and stderr give the cause."""
    with suppress(BrokenPipeError):
        os.write(stdin.fileno(), os.fsencode(commands))
