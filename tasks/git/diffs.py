"""A whole diff, as REST returns it. Reading one stores nothing."""

from dataclasses import dataclass, field
from uuid import UUID

from kandev.core.text import sanitize_text
from tasks.git.comparisons import Comparison, DiffRange, compare_current_files
from tasks.git.file_changes import (
    DIFF_OPTIONS,
    FileChange,
    FileStatus,
    LineCounts,
    count_changed_lines,
    find_generated_paths,
    list_file_changes,
)
from tasks.git.file_patches import read_output
from tasks.git.process import READ_TIMEOUT_SECONDS, limit_timeouts
from tasks.git.status import read_status
from tasks.git.working_tree import has_files
from tasks.worktree_spec import WorktreeSpec

MAX_PATCH_BYTES = 1_000_000


@dataclass(frozen=True)
class ChangedFile:
    path: str
    status: FileStatus
    additions: int
    deletions: int
    is_binary: bool
    old_path: str | None
    repository_id: UUID
    old_mode: str | None
    new_mode: str | None
    is_generated: bool


@dataclass(frozen=True)
class Diff:
    """`files` and the totals are always complete. `patch` is that of `path` if one is given, and may be truncated."""

    base: str = ""
    branch: str = ""
    patch: str = ""
    truncated: bool = False
    revision: str = ""
    files: list[ChangedFile] = field(default_factory=list)
    additions: int = 0
    deletions: int = 0
    skipped_paths: list[str] = field(default_factory=list)


@limit_timeouts(READ_TIMEOUT_SECONDS)
def read_current_revision(worktree: WorktreeSpec) -> str:
    """The revision of the files as they are now, which a user may have edited since the last checkpoint."""
    with compare_current_files(worktree) as diff_range:
        return diff_range.revision


def build_diff(diff_range: DiffRange, path: str = "") -> Diff:
    files, patch = list[ChangedFile](), b""
    for comparison in diff_range.comparisons:
        changes, selected_paths = list_file_changes(comparison), list[str]()
        for change, counts in zip(changes, count_changed_lines(comparison), strict=True):
            files.append(file := _describe_file(comparison, change, counts))
            if file.path == path:
                selected_paths += {change.old_path, change.path}
        if changes and (selected_paths or not path) and len(patch) <= MAX_PATCH_BYTES:
            patch += _read_patch(comparison, selected_paths, MAX_PATCH_BYTES + 1 - len(patch))
    return Diff(
        base=diff_range.base,
        branch=next((comparison.checkout.branch for comparison in diff_range.comparisons), ""),
        patch=sanitize_text(patch[:MAX_PATCH_BYTES].decode(errors="replace")),
        truncated=len(patch) > MAX_PATCH_BYTES,
        revision=diff_range.revision,
        files=files,
        additions=sum(file.additions for file in files),
        deletions=sum(file.deletions for file in files),
        skipped_paths=[sanitize_text(skipped_path) for skipped_path in diff_range.skipped_paths],
    )


def _describe_file(comparison: Comparison, change: FileChange, counts: LineCounts) -> ChangedFile:
    checkout = comparison.checkout
    return ChangedFile(
        path=sanitize_text(checkout.qualify_path(change.path)),
        status=change.status,
        **counts._asdict(),
        old_path=sanitize_text(checkout.qualify_path(change.old_path)) if change.status == "renamed" else None,
        repository_id=checkout.repository_id,
        old_mode=change.old_mode or None,
        new_mode=change.new_mode or None,
        is_generated=change.path in find_generated_paths(comparison),
    )


def _read_patch(comparison: Comparison, paths: list[str], max_bytes: int) -> bytes:
    prefix = comparison.checkout.qualify_path("")
    options = (*DIFF_OPTIONS, "--submodule=short", f"--src-prefix=a/{prefix}", f"--dst-prefix=b/{prefix}")
    arguments = ("--literal-pathspecs", "diff", *options, comparison.old, comparison.new, "--", *paths)
    return read_output(comparison, arguments, max_bytes)


@limit_timeouts(READ_TIMEOUT_SECONDS)
def list_uncommitted_paths(worktree: WorktreeSpec) -> list[str]:
    return [
        sanitize_text(checkout.qualify_path(path))
        for checkout in worktree.checkouts
        if has_files(checkout)
        for path in read_status(checkout.path, checkout.git_directory).changed_paths
    ]
