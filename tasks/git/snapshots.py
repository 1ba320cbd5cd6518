"""Snapshots of a checkout's files, made without changing its index or its branch, and restoring one."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tasks.git import submodules
from tasks.git.bases import HEADS
from tasks.git.commands import (
    GitError,
    create_internal_commit,
    format_paths,
    list_git_records,
    parse_object_id,
    read_refs,
    resolve_commit,
    resolve_tree,
    run_git,
    try_git,
    write_refs,
)
from tasks.git.status import Status
from tasks.sandbox import files
from tasks.worktree_spec import CheckoutSpec, get_trash_root

MAX_FILE_BYTES = 10 * 2**20  # A larger uncommitted file is left out: each version of it would be stored for good.
TEMPORARY_PREFIX = "kandev-temporary-"  # In the git directory, where the sandbox can see it.
CHECKPOINT_REFS = "refs/kandev/checkpoints/"


@contextmanager
def _copy_index(git_directory: Path) -> Iterator[str]:
    copy = git_directory / f"{TEMPORARY_PREFIX}{os.urandom(8).hex()}"
    try:
        files.copy_file(git_directory / "index", copy)  # Git needs the index's own mtime to be kept.
    except OSError as error:
        raise GitError(f"The index cannot be read: {error}") from None
    try:
        yield str(copy)
    finally:
        files.remove_file(copy)


def _is_large_file(path: Path) -> bool:
    with suppress(OSError):
        metadata = path.lstat()
        return stat.S_ISREG(metadata.st_mode) and metadata.st_size > MAX_FILE_BYTES
    return False


def write_tree(directory: Path, git_directory: Path, status: Status, **variables: str) -> tuple[str, list[str]]:
    """Return the tree of the files, and the paths that it leaves out for their size."""
    skipped_paths = [path for path in status.changed_paths if _is_large_file(directory / path)]
    paths = "".join(f"{path}\0" for path in set(status.changed_paths).difference(skipped_paths, status.deleted_paths))
    with _copy_index(git_directory) as index:
        variables["GIT_INDEX_FILE"] = index
        # `--remove` fails for a file that has become a directory, or whose directory has become a symbolic link.
        if removed_paths := "".join(f"{path}\0" for path in (*status.unmerged_paths, *status.deleted_paths)):
            run_git(directory, "update-index", "--force-remove", "-z", "--stdin", stdin=removed_paths, **variables)  # type: ignore[arg-type]
        run_git(directory, "update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=paths, **variables)  # type: ignore[arg-type]
        return parse_object_id(run_git(directory, "write-tree", **variables)), skipped_paths  # type: ignore[arg-type]


def take_snapshot(checkout: CheckoutSpec, status: Status, head: str) -> CheckoutSpec:
    """Record `head` and a commit of the files in the state, and keep both under a ref."""
    previous, skipped_paths = checkout.state, list[str]()
    # The task can make its own git directory report anything, so committed work has the tree that would land.
    if not status.changed_paths and (status.head == head or not previous.problem):
        tree, snapshot = resolve_tree(checkout.repository, head), head
    else:
        tree, skipped_paths = write_tree(checkout.path, checkout.git_directory, status)
        is_unchanged = (tree, head) == (previous.tree, previous.head_commit) and previous.snapshot_commit
        snapshot = (
            previous.snapshot_commit
            if is_unchanged
            else create_internal_commit(checkout.path, tree, head, "Checkpoint")
        )
    if snapshot != previous.snapshot_commit:
        write_refs(checkout.git_directory, {CHECKPOINT_REFS + snapshot: snapshot})
    return checkout.with_state(
        head_commit=head,
        snapshot_commit=snapshot,
        tree=tree,
        is_dirty=bool(status.changed_paths),
        skipped_paths=tuple(skipped_paths),
    )


def require_snapshot(checkout: CheckoutSpec, snapshot: str) -> None:
    if not checkout.has_git_directory or not resolve_commit(checkout.git_directory, snapshot):
        raise GitError(f"The files of that checkpoint are no longer in {checkout.git_directory}.")


def _trash_obstructing_files(checkout: CheckoutSpec, snapshot: str) -> CheckoutSpec:
    """A file that `snapshot` has may be ignored or large by now. No snapshot has its current content."""
    options = ("-r", "--name-only", "--no-renames", "--diff-filter=A", "-z")
    added_paths = list_git_records(checkout.path, "diff-tree", *options, checkout.state.snapshot_commit, snapshot)
    paths = list(filter(files.is_relative_path, added_paths))
    paths = [path for path in paths if (checkout.path / path).is_file() or (checkout.path / path).is_symlink()]
    paths = [
        path for path in paths if (checkout.path / path).parent.resolve() == (checkout.path.resolve() / path).parent
    ]
    if not paths:
        return checkout
    destination = get_trash_root() / f"{checkout.id.hex}-{os.urandom(4).hex()}"
    for path in paths:
        files.move_path(checkout.path / path, destination / path)
    return checkout.with_notice(
        f"The restore replaced files that no checkpoint has: {format_paths(paths)}. They are in {destination}."
    )


def restore_snapshot(checkout: CheckoutSpec, *, head: str, snapshot: str) -> CheckoutSpec:
    """Set the branch to `head` and the files to `snapshot`. The current files must have a snapshot of their own.

    Files that are in neither snapshot, which are the ignored and the large ones, stay as they are.
    """
    checkout, directory = _trash_obstructing_files(checkout, snapshot), checkout.path
    with _copy_index(checkout.git_directory) as index:
        run_git(directory, "read-tree", "--reset", checkout.state.snapshot_commit, GIT_INDEX_FILE=index)
        try_git(directory, "update-index", "-q", "--refresh", GIT_INDEX_FILE=index)
        run_git(directory, "read-tree", "-m", "-u", checkout.state.snapshot_commit, snapshot, GIT_INDEX_FILE=index)
    for command in (("rebase", "--quit"), ("am", "--quit"), ("cherry-pick", "--quit"), ("merge", "--quit")):
        try_git(directory, *command)
    for path in checkout.git_directory.glob("BISECT_*"):  # `git bisect reset` ignores `core.hooksPath` in git 2.39.
        path.unlink()
    write_refs(directory, dict.fromkeys(read_refs(directory, "refs/bisect/"), ""))
    run_git(directory, "symbolic-ref", "HEAD", HEADS + checkout.branch)
    run_git(directory, "reset", "--quiet", "--mixed", head, "--")
    submodules.update_submodules(directory, checkout.repository)
    return checkout
