"""The two sides of a diff in each repository, and the directory in which git can read both."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from tasks.confinement import is_sandboxed
from tasks.git import bases, snapshots
from tasks.git.commands import GitError, resolve_commit, resolve_object, resolve_tree, run_git
from tasks.git.git_directory import link_objects
from tasks.git.status import read_status
from tasks.git.working_tree import has_files
from tasks.sandbox.files import write_file
from tasks.worktree_spec import CheckoutSpec, WorktreeSpec

MAX_RETAINED_TREES = 4  # For each checkout.
_RETAINED_PREFIX = f"{snapshots.TEMPORARY_PREFIX}tree-"
# `uncommitted` is a tree that no snapshot has, whose new objects are in a directory of their own.
type ObjectSource = Literal["repository", "task", "uncommitted"]


@dataclass(frozen=True)
class Comparison:
    """Equal comparisons have the same diff, so one is a cache key."""

    checkout: CheckoutSpec = field(compare=False)
    directory: Path
    old: str
    new: str
    variables: Mapping[str, str] = field(default=frozendict(), compare=False)

    @property
    def source(self) -> ObjectSource:
        if self.variables:
            return "uncommitted"
        return "repository" if self.directory == self.checkout.repository else "task"


@dataclass(frozen=True)
class DiffRange:
    comparisons: list[Comparison]
    revision: str  # Of the new side.
    skipped_paths: list[str]

    @property
    def base(self) -> str:
        return ", ".join(dict.fromkeys(comparison.checkout.state.base_name for comparison in self.comparisons))


@contextmanager
def create_temporary_directory(git_directory: Path) -> Iterator[Path]:
    """`TemporaryDirectory` would change permissions through links that an agent puts there."""
    directory = git_directory / f"{snapshots.TEMPORARY_PREFIX}{os.urandom(8).hex()}"
    directory.mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def _redirect_object_writes(checkout: CheckoutSpec) -> Iterator[dict[str, str]]:
    """Yield the environment variables with which git and LFS write new objects to a temporary directory."""
    with create_temporary_directory(checkout.git_directory) as directory:
        write_file(directory / "objects/info/alternates", os.fsencode(checkout.git_directory / "objects"))
        index = 0 if is_sandboxed(directory) else int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        yield {
            "GIT_OBJECT_DIRECTORY": f"{directory}/objects",
            "GIT_CONFIG_COUNT": str(index + 1),
            f"GIT_CONFIG_KEY_{index}": "lfs.storage",
            f"GIT_CONFIG_VALUE_{index}": f"{directory}/lfs",
        }


@contextmanager
def compare_current_files(worktree: WorktreeSpec) -> Iterator[DiffRange]:
    """All the task's work, committed or not. Nothing is stored, unless the block calls `retain_objects`."""
    with ExitStack() as stack:
        comparisons = [stack.enter_context(compare_checkout_files(checkout)) for checkout in worktree.checkouts]
        worktree = replace(worktree, checkouts=tuple(comparison.checkout for comparison in comparisons))
        skipped_paths = [
            checkout.qualify_path(path) for checkout in worktree.checkouts for path in checkout.state.skipped_paths
        ]
        yield DiffRange(comparisons, worktree.revision, skipped_paths)


@contextmanager
def compare_checkout_files(checkout: CheckoutSpec) -> Iterator[Comparison]:
    state, directory = checkout.state, find_object_source(checkout)
    if not has_files(checkout):
        head = state.snapshot_commit if directory == checkout.git_directory else ""
        head = (
            head or resolve_commit(directory, bases.HEADS + checkout.branch) or state.head_commit or state.base_commit
        )
        if not head:
            raise GitError("The task has no branch yet. It gets one when its agent starts.")
        checkout = checkout.with_state(tree=resolve_tree(directory, head))
        yield _prefer_repository(Comparison(checkout, directory, state.base_commit or head, checkout.state.tree))
        return
    with _redirect_object_writes(checkout) as variables:
        status = read_status(checkout.path, checkout.git_directory, **variables)
        tree, skipped_paths = snapshots.write_tree(checkout.path, checkout.git_directory, status, **variables)
        base_commit, head = state.base_commit, status.head
        if status.branch == checkout.branch and head not in ("", state.head_commit) and tree != state.tree:
            base_commit = bases.advance_base_commit(
                checkout, directory, head, resolve_commit(directory, state.base_ref)
            )
        checkout = checkout.with_state(
            tree=tree, skipped_paths=tuple(skipped_paths), is_dirty=bool(status.changed_paths)
        )
        has_snapshot = tree == state.tree and state.snapshot_commit
        yield _prefer_repository(
            Comparison(checkout, checkout.path, base_commit, tree, frozendict() if has_snapshot else variables)
        )


def _prefer_repository(comparison: Comparison) -> Comparison:
    """Committed work is read where it lands from. In its own git directory, a task could alter what a hash shows."""
    repository = comparison.checkout.repository
    if comparison.old == comparison.checkout.state.base_commit and resolve_object(
        repository, f"{comparison.new}^{{tree}}"
    ):
        return Comparison(comparison.checkout, repository, comparison.old, comparison.new)
    return comparison


def find_object_source(checkout: CheckoutSpec) -> Path:
    if not checkout.has_git_directory:
        return checkout.repository
    link_objects(checkout.git_directory, checkout.repository)  # The repository may have moved.
    return checkout.git_directory


def compare_snapshots(checkout: CheckoutSpec, old: str, new: str) -> Comparison:
    directory = find_object_source(checkout)
    snapshots.require_snapshot(checkout, new)
    return Comparison(checkout, directory, old, new)


def replace_old_side(comparison: Comparison, snapshot: str) -> Comparison:
    """Compare the same new side with `snapshot`, which the user's repository has only if it was committed work."""
    if comparison.source == "repository" and resolve_commit(comparison.directory, snapshot):
        return replace(comparison, old=snapshot)
    snapshots.require_snapshot(comparison.checkout, snapshot)
    return replace(comparison, directory=comparison.checkout.git_directory, old=snapshot)


def has_changes(comparison: Comparison) -> bool:
    trees = (f"{side}^{{tree}}" for side in (comparison.old, comparison.new))
    return len(set(run_git(comparison.directory, "rev-parse", *trees, **comparison.variables).split())) > 1  # type: ignore[arg-type]


def retain_objects(comparison: Comparison) -> None:
    """Keep the objects of uncommitted files for `restore_comparison`, so that later edits do not alter an open diff."""
    if comparison.source != "uncommitted":
        return
    git_directory = comparison.checkout.git_directory
    directory = git_directory / f"{_RETAINED_PREFIX}{comparison.new}"
    with suppress(OSError):  # An earlier request has retained the same tree.
        Path(comparison.variables["GIT_OBJECT_DIRECTORY"]).parent.rename(directory)
    with suppress(OSError):  # A concurrent request has removed one of the directories.
        os.utime(directory, follow_symlinks=False)
        directories = sorted(git_directory.glob(f"{_RETAINED_PREFIX}*"), key=lambda path: path.lstat().st_mtime_ns)
        for old_directory in directories[:-MAX_RETAINED_TREES]:
            shutil.rmtree(old_directory, ignore_errors=True)


def restore_comparison(checkout: CheckoutSpec, source: ObjectSource, old: str, new: str) -> Comparison:
    """The comparison that an earlier request made, whatever the files are now."""
    if source == "repository":
        return Comparison(checkout, checkout.repository, old, new)
    retained_directory = checkout.git_directory / f"{_RETAINED_PREFIX}{new}"
    if source == "uncommitted" and retained_directory.is_dir(follow_symlinks=False):
        variables = {"GIT_OBJECT_DIRECTORY": f"{retained_directory}/objects"}
        return Comparison(checkout, checkout.git_directory, old, new, variables)
    if source == "uncommitted" or not checkout.has_git_directory:
        raise GitError("The files of this diff are no longer stored. Reload the page.")
    return Comparison(checkout, checkout.git_directory, old, new)
