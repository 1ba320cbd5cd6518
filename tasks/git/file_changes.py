"""The files that differ in a comparison. Listing them reads no content, except to detect renames."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from tasks.git.commands import GitError, list_git_records, run_git, try_git
from tasks.git.comparisons import Comparison, create_temporary_directory

DIFF_OPTIONS = ("--no-color", "--no-ext-diff", "--no-textconv", "--find-renames", "--ignore-submodules=none")
SUBMODULE_MODE = "160000"
_CACHED_COMPARISON_COUNT = 16
_GENERATED_ATTRIBUTE = "linguist-generated"
_GENERATED_NAME = re.compile(
    r".*(\.(lock|lockb|lockfile|min\.(m?js|css)|(js|css)\.map|pb\.(go|cc|h))|_pb2(_grpc)?\.pyi?|[-.]lock\.(json|yaml|hcl))"
    r"|npm-shrinkwrap\.json|go(\.work)?\.sum|Package\.resolved|pylock\.(.+\.)?toml|\.pnp\.c?js"
)
_RAW_RECORD = re.compile(r":(\d{6}) (\d{6}) ([0-9a-f]+) ([0-9a-f]+) ([A-Z])\d*")
FileStatus = Literal["added", "deleted", "modified", "renamed"]
_STATUSES: dict[str, FileStatus] = {"A": "added", "D": "deleted", "R": "renamed"}


class FileChange(NamedTuple):
    """The paths are as git has them. A side on which the file does not exist has an empty mode and object."""

    path: str
    old_path: str
    status: FileStatus
    old_mode: str
    new_mode: str
    old_object: str
    new_object: str


class LineCounts(NamedTuple):
    additions: int
    deletions: int
    is_binary: bool


def _list_diff_records(comparison: Comparison, *options: str) -> list[str]:
    arguments = ("diff", *DIFF_OPTIONS, *options, "-z", comparison.old, comparison.new, "--")
    return list_git_records(comparison.directory, *arguments, **comparison.variables)


@lru_cache(_CACHED_COMPARISON_COUNT)
def list_file_changes(comparison: Comparison) -> tuple[FileChange, ...]:
    records, changes = iter(_list_diff_records(comparison, "--raw", "--no-abbrev")), []
    for record in records:
        if not (match := _RAW_RECORD.fullmatch(record)):
            raise GitError(f"git printed {record[:80]!a} in place of a changed file.")
        old_mode, new_mode, old_object, new_object, letter = match.groups()
        old_path = next(records)
        path = next(records) if letter == "R" else old_path
        if letter == "A":
            old_mode = old_object = ""
        elif letter == "D":
            new_mode = new_object = ""
        status = _STATUSES.get(letter, "modified")
        changes.append(FileChange(path, old_path, status, old_mode, new_mode, old_object, new_object))
    return tuple(changes)


@lru_cache(_CACHED_COMPARISON_COUNT)
def count_changed_lines(comparison: Comparison) -> tuple[LineCounts, ...]:
    """In the order of `list_file_changes`. Git compares the content of every file for this."""
    records, counts = iter(_list_diff_records(comparison, "--numstat")), []
    for record in records:
        additions, deletions, path = record.split("\t", 2)
        if not path:  # The two paths of a rename follow.
            next(records), next(records)
        counts.append(LineCounts(0, 0, True) if additions == "-" else LineCounts(int(additions), int(deletions), False))
    return tuple(counts)


@lru_cache(_CACHED_COMPARISON_COUNT)
def find_generated_paths(comparison: Comparison) -> frozenset[str]:
    """Lock files, minified files and the like, by name. `linguist-generated` overrides that in both directions."""
    paths = [change.path for change in list_file_changes(comparison)]
    attributes = _read_generated_attributes(comparison, paths) if paths else {}
    return frozenset(path for path in paths if attributes.get(path, _GENERATED_NAME.fullmatch(path.rpartition("/")[2])))


def _read_generated_attributes(comparison: Comparison, paths: list[str]) -> Mapping[str, bool]:
    """As the new side's `.gitattributes` files set it. `check-attr --source` would need git 2.40."""
    directory, variables = comparison.directory, dict(comparison.variables)
    search = ("grep", "--quiet", "-F", _GENERATED_ATTRIBUTE, comparison.new, "--", ":(glob)**/.gitattributes")
    if try_git(directory, *search, **variables).returncode:  # type: ignore[arg-type]
        return {}
    index_directory: AbstractContextManager[str | Path] = (
        TemporaryDirectory()
        if comparison.source == "repository"
        else create_temporary_directory(comparison.checkout.git_directory)
    )
    with index_directory as parent, suppress(GitError):  # A tree can have a path that an index cannot.
        variables |= {"GIT_INDEX_FILE": f"{parent}/index", "GIT_WORK_TREE": str(directory)}
        run_git(directory, "read-tree", comparison.new, **variables)  # type: ignore[arg-type]
        arguments = ("check-attr", "--cached", "--stdin", "-z", _GENERATED_ATTRIBUTE)
        records = list_git_records(directory, *arguments, stdin="\0".join(paths), **variables)
        values = zip(records[::3], records[2::3], strict=True)
        return {path: value in ("set", "true") for path, value in values if value != "unspecified"}
    return {}
