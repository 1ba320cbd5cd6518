"""Reading a user's repository before it is registered. Nothing in it is changed or executed."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from tasks.git.bases import HEADS, is_task_branch
from tasks.git.commands import list_git_records, resolve_commit, run_git, try_git

MAX_FILE_BYTES = 2**20
MAX_LISTED_BRANCHES = 500
_ORIGIN = "refs/remotes/origin/"


@dataclass(frozen=True)
class CommittedFiles:
    """The files of a commit. A task's checkout has only these, not the user's untracked or ignored files."""

    repository: Path
    commit: str

    @cached_property
    def _root_names(self) -> set[str]:
        return set(list_git_records(self.repository, "ls-tree", "--name-only", "-z", self.commit))

    def has_file(self, name: str) -> bool:
        """`name` is an entry of the root directory."""
        return name in self._root_names

    def read_text(self, path: str) -> str:
        """Without a byte order mark. Empty if `path` is no file, or is larger than `MAX_FILE_BYTES`."""
        if not self.has_file(path.partition("/")[0]):
            return ""
        object_name = f"{self.commit}:{path}"
        size = try_git(self.repository, "cat-file", "-s", object_name).stdout
        if not size or int(size) > MAX_FILE_BYTES:
            return ""
        return try_git(self.repository, "cat-file", "blob", object_name).stdout.removeprefix("\ufeff")


def find_default_branch(repository: Path) -> str:
    """The checked-out branch; for a detached HEAD or a task's branch, origin's default, main or master; else empty."""
    run_git(repository, "rev-parse", "--git-dir")
    head_ref = try_git(repository, "symbolic-ref", "--quiet", "HEAD").stdout.strip()
    if head_ref and not is_task_branch(head_ref):
        return head_ref.removeprefix(HEADS)
    origin_ref = try_git(repository, "symbolic-ref", "--quiet", f"{_ORIGIN}HEAD").stdout.strip()
    names = (origin_ref.removeprefix(_ORIGIN), "main", "master")
    return next((name for name in names if resolve_branch(repository, name)), "")


def resolve_branch(repository: Path, name: str) -> str:
    """The commit of the local branch `name`, else of origin's; empty if neither exists."""
    return resolve_commit(repository, HEADS + name) or resolve_commit(repository, _ORIGIN + name)


def may_resolve_base(repository: Path, name: str, remote: str) -> bool:
    """Without a fetch. A task's branch and a `REMOTE/BRANCH` name count, because they are resolved at the start."""
    prefixes = tuple(f"{remote_name}/" for remote_name in run_git(repository, "remote").split())
    if is_task_branch(HEADS + name) or name.startswith(prefixes):
        return True
    return bool(resolve_commit(repository, name) or resolve_commit(repository, f"{remote}/{name.removeprefix(HEADS)}"))


def list_branches(repository: Path) -> list[str]:
    """The local and remote-tracking branches with the newest commits, except those of tasks."""
    options = ("--sort=-committerdate", "--format=%(refname)")
    refs = run_git(repository, "for-each-ref", *options, HEADS, "refs/remotes/").split("\n")
    names = [ref.split("/", 2)[2] for ref in refs if ref and not is_task_branch(ref) and not ref.endswith("/HEAD")]
    return names[:MAX_LISTED_BRANCHES]


def list_ignored_env_files(repository: Path) -> list[str]:
    """`--directory` makes an ignored directory one entry, so `node_modules` and a virtualenv `.env/` are skipped."""
    if run_git(repository, "rev-parse", "--is-inside-work-tree") != "true":
        return []
    paths = list_git_records(repository, "ls-files", "--others", "--ignored", "--exclude-standard", "--directory", "-z")
    return [path for path in paths if PurePosixPath(path).name.startswith(".env") and (repository / path).is_file()]
