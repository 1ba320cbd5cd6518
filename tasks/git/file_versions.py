"""Reading single files of one revision of a task, and of its base."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from uuid import UUID

from tasks.git.commands import start_git
from tasks.git.comparisons import Comparison, compare_current_files, compare_snapshots
from tasks.git.process import READ_TIMEOUT_SECONDS, OutputTooLongError, finish_git
from tasks.models.json_types import CheckpointCommits
from tasks.sandbox.files import is_relative_path
from tasks.worktree_spec import WorktreeSpec

MAX_FILE_BYTES = 16 * 2**20
MAX_SEARCHED_PATHS = 200


class FileReader:
    """The files of one repository. Paths are relative to it."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison

    def _read_output(self, *arguments: str) -> str | None:
        """None if git fails, or prints more than `MAX_FILE_BYTES`."""
        process = start_git(self._comparison.directory, *arguments, **self._comparison.variables)
        try:
            result = finish_git(process, arguments, timeout=READ_TIMEOUT_SECONDS, max_bytes=MAX_FILE_BYTES)
        except OutputTooLongError:
            return None
        return None if result.returncode else result.stdout

    @cached_property
    def _new_files(self) -> dict[str, str]:
        """The added and the renamed files: each one's path, and its path in the base or an empty string."""
        options = ("--no-ext-diff", "--find-renames", "--name-status", "--diff-filter=AR", "-z")
        output = self._read_output("diff", *options, self._comparison.old, self._comparison.new, "--") or ""
        records, old_paths = iter(output.split("\0")[:-1]), {}
        for status in records:
            old_path = next(records, "") if status.startswith("R") else ""
            old_paths[next(records, "")] = old_path
        return old_paths

    def read_file(self, path: str, *, from_base: bool = False) -> str | None:
        """None if there is no such file, or it is too large. `path` is the new path of a renamed file."""
        if not is_relative_path(path):
            return None
        tree, path = (
            (self._comparison.old, self._new_files.get(path) or path) if from_base else (self._comparison.new, path)
        )
        return self._read_output("cat-file", "blob", f"{tree}:{path}")

    def has_path(self, path: str) -> bool:
        """Whether the revision or its base has `path`, of any size and type."""
        trees = (self._comparison.new, self._comparison.old) if is_relative_path(path) else ()
        return any(self._read_output("rev-parse", "--verify", "--quiet", f"{tree}:{path}") for tree in trees)

    def find_renamed_path(self, base_path: str) -> str:
        """The new path of a file of the base; empty if it was not renamed."""
        return next((path for path, old_path in self._new_files.items() if old_path == base_path), "")

    def search_new_files(self, text: str) -> list[str]:
        """The added and renamed files that contain `text`, which is one line."""
        if not (paths := list(self._new_files)[:MAX_SEARCHED_PATHS]):
            return []
        tree, options = self._comparison.new, ("--no-color", "-I", "-l", "-z", "-F")
        output = self._read_output("--literal-pathspecs", "grep", *options, "-e", text, tree, "--", *paths) or ""
        return [record.removeprefix(f"{tree}:") for record in output.split("\0")[:-1]]


@dataclass(frozen=True)
class RevisionFiles:
    revision: str
    readers: Mapping[UUID, FileReader]  # By repository id.


@contextmanager
def open_current_files(worktree: WorktreeSpec) -> Iterator[RevisionFiles]:
    """The files as they are now, committed or not."""
    with compare_current_files(worktree) as diff_range:
        yield _build_revision_files(diff_range.revision, diff_range.comparisons)


def get_checkpoint_files(
    worktree: WorktreeSpec, revision: str, commits: Mapping[str, CheckpointCommits]
) -> RevisionFiles:
    """`commits` are those of a checkpoint, by checkout id."""
    comparisons = [
        compare_snapshots(checkout, entry["base"], entry["snapshot"])
        for checkout in worktree.checkouts
        if (entry := commits.get(str(checkout.id)))
    ]
    return _build_revision_files(revision, comparisons)


def _build_revision_files(revision: str, comparisons: list[Comparison]) -> RevisionFiles:
    return RevisionFiles(revision, {item.checkout.repository_id: FileReader(item) for item in comparisons})
