"""The state of a checkout's HEAD, index and files, as git reports it."""

from dataclasses import dataclass, field
from pathlib import Path

from tasks.git.commands import format_paths, list_git_records, parse_object_id

# Git has no command that reports these. It tests for the same files itself.
_OPERATION_FILES = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
    "BISECT_LOG": "bisect",
}


@dataclass
class Status:
    head: str = ""  # Empty on an unborn branch.
    branch: str = ""  # Empty if HEAD is detached.
    changed_paths: list[str] = field(default_factory=list)  # Staged, unstaged, unmerged and untracked files.
    unmerged_paths: list[str] = field(default_factory=list)
    deleted_paths: set[str] = field(default_factory=set)  # The changed paths that are no longer files.
    dirty_submodules: list[str] = field(default_factory=list)
    nested_repositories: list[str] = field(default_factory=list)
    operation: str = ""

    @property
    def problem(self) -> str:
        """Why `git add --all && git commit` would record something other than the agent's work."""
        if self.operation:
            conflicts = f" These files have conflicts: {format_paths(self.unmerged_paths)}." * bool(self.unmerged_paths)
            return f"A git {self.operation} is unfinished. Finish or abort it.{conflicts}"
        if self.unmerged_paths:
            return f"These files have unresolved conflicts: {format_paths(self.unmerged_paths)}. Resolve and add them."
        if self.dirty_submodules:
            return (
                f"These submodules differ from their recorded commits: {format_paths(self.dirty_submodules)}. "
                "Commit in the submodule and then `git add` it, or discard that with `git submodule update`."
            )
        return describe_nested_repositories(self.nested_repositories) if self.nested_repositories else ""


def describe_nested_repositories(paths: list[str]) -> str:
    return (
        f"These directories have a .git of their own, so no commit can hold their files: {format_paths(paths)}. "
        "Remove that .git and add the files, ignore the directory, or make it a submodule."
    )


def find_operation(git_directory: Path) -> str:
    """The merge, rebase or similar command that has stopped halfway, if any."""
    return next((operation for name, operation in _OPERATION_FILES.items() if (git_directory / name).exists()), "")


def read_status(directory: Path, git_directory: Path, **variables: str) -> Status:
    status = Status(operation=find_operation(git_directory))
    options = ("--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=all", "-z")
    for record in list_git_records(directory, "status", *options, "--ignore-submodules=none", **variables):
        match record.split(" ", {"#": 2, "1": 8, "u": 10}.get(record[:1], 1)):
            case ["#", "branch.oid", commit] if commit != "(initial)":
                status.head = parse_object_id(commit)
            case ["#", "branch.head", branch] if branch != "(detached)":
                status.branch = branch
            case ["1", _, submodule_state, *_, path] if submodule_state not in ("N...", "S..."):
                status.dirty_submodules.append(path)
            case ["?", path] if path.endswith("/"):
                status.nested_repositories.append(path.removesuffix("/"))
            case ["1", _, _, _, _, "000000", _, _, path]:
                status.changed_paths.append(path)
                status.deleted_paths.add(path)
            case ["1" | "?" | "u" as kind, *_, path]:
                status.changed_paths.append(path)
                status.deleted_paths.discard(path)  # After `git rm --cached`, it is listed again as untracked.
                if kind == "u":
                    status.unmerged_paths.append(path)
    return status
