"""What the lifecycle tells the runner and git about a task's files, and what they report back."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self
from uuid import UUID

from django.conf import settings

from kandev.core.tokens import hash_text
from tasks.confinement import Confinement, TaskPath

BRANCH_PREFIX = "kandev/"
ATTACHMENT_DIRECTORY_NAME = "kandev-attachments"  # In a task's home directory. It has only copies.
CLONE_REMOTE = "origin"
STAGING_SUFFIX = ".new"  # Of a git directory that is being created.


def format_base(base_ref: str) -> str:
    return base_ref.removeprefix("refs/heads/").removeprefix("refs/tags/").removeprefix("refs/remotes/")


@dataclass(frozen=True)
class WorkError:
    """Why a task's work could not be committed."""

    message: str
    is_from_hook: bool = False


@dataclass(frozen=True, kw_only=True)
class BaseConflict:
    repository_id: UUID
    message: str
    subdirectory: str
    command: str  # For the agent only: in the user's checkout it could overwrite their files.


@dataclass(frozen=True, kw_only=True)
class GitCredential:
    origin: str  # The only scheme, host and port that it is sent to.
    username: str
    token: str = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class CheckoutState:
    """A task's work in one repository. The work is the change from `base_commit` to `head_commit`.

    `base_commit` is an ancestor of `head_commit`, unless the work was amended or restored after it had been merged.
    """

    base_ref: str = ""  # Fully qualified, or a commit hash if the base is no ref. Empty until it has been resolved.
    base_commit: str = ""
    is_base_fetched: bool = False  # `base_commit` came from the remote, so the local base branch may not have it.
    head_commit: str = ""
    landed_commit: str = ""  # The last `head_commit` that was merged into the base or into the parent.
    is_landing_undone: bool = False  # A capture has found that the user removed `landed_commit` from the base.
    is_on_base: bool = False  # The base contains `head_commit`.
    snapshot_commit: str = ""  # `head_commit`, or a child of it that has the uncommitted changes.
    tree: str = ""  # The tree of `snapshot_commit`.
    is_dirty: bool = False
    problem: str = ""  # Why the work cannot be committed or merged as it is.
    skipped_paths: tuple[str, ...] = ()  # Uncommitted files that are too large for a snapshot.

    @property
    def base_name(self) -> str:
        return format_base(self.base_ref)

    @property
    def has_work(self) -> bool:
        return self.is_dirty or self.head_commit not in ("", self.base_commit)

    @property
    def has_unmerged_work(self) -> bool:
        return self.is_dirty or (self.has_work and not self.is_on_base and self.head_commit != self.landed_commit)


@dataclass(frozen=True, kw_only=True)
class CheckoutSpec:
    """One repository in a task's directory: its settings, and the last known state of the work."""

    id: UUID
    repository_id: UUID
    repository_name: str
    repository: Path  # The user's repository, or our clone of `clone_url`.
    clone_url: str = ""
    subdirectory: str = ""  # Empty if the task has one repository.
    path: Path
    git_directory: Path
    branch: str
    base_candidates: tuple[str, ...] = ()  # The first of these that exists becomes the base.
    parent_git_directory: Path | None = None
    default_branch: str = ""
    remote: str = "origin"
    push_remote: str = ""  # The name or the URL of a fork.
    code_host_id: UUID | None = None
    # Takes a remote's URL. Only the runner sets it, and it blocks on the database.
    find_credential: Callable[[str], GitCredential | None] | None = field(default=None, compare=False, repr=False)
    fetch_before_start: bool = True
    merge_strategy: str = "merge"
    copy_files: tuple[str, ...] = ()
    setup_script: str = ""
    timeout: float = 1800
    state: CheckoutState = CheckoutState()
    pushed_commit: str = ""  # The remote's branch, as a run last saw or set it.
    notices: tuple[str, ...] = ()  # What git noticed since this was loaded, for the timeline.

    @property
    def has_git_directory(self) -> bool:
        """The directory itself is a mount point of the sandbox, so it exists before and after its content."""
        return (self.git_directory / "HEAD").exists()

    def with_state(self, **fields: Any) -> Self:
        return replace(self, state=replace(self.state, **fields))

    def with_notice(self, text: str) -> Self:
        return replace(self, notices=(*self.notices, text))

    def qualify_path(self, path: str) -> str:
        """`path` relative to the task's directory, not to this repository."""
        return f"{self.subdirectory}/{path}" if self.subdirectory else path


@dataclass(frozen=True, kw_only=True)
class WorktreeSpec:
    """A task's working directory. Without `checkouts` it is a plain directory."""

    id: UUID | None = None  # None for an attached agent's directory, which we neither create nor remove.
    path: Path
    checkouts: tuple[CheckoutSpec, ...] = ()
    is_prepared: bool = True

    @property
    def revision(self) -> str:
        """Identifies the content of the files in all repositories. Empty if one has had no snapshot."""
        if not self.checkouts or not all(checkout.state.tree for checkout in self.checkouts):
            return ""
        contents = sorted(f"{checkout.repository_id}:{checkout.state.tree}" for checkout in self.checkouts)
        return hash_text(" ".join(contents))[:20]

    @property
    def problem(self) -> str:
        return "\n".join(
            f"{checkout.subdirectory}: {checkout.state.problem}".removeprefix(": ")
            for checkout in self.checkouts
            if checkout.state.problem
        )

    @property
    def confinement(self) -> Confinement:
        assert isinstance(self.path, TaskPath)
        return self.path.confinement

    def find_checkout(self, repository_id: UUID) -> CheckoutSpec | None:
        return next((checkout for checkout in self.checkouts if checkout.repository_id == repository_id), None)

    def relocate(self, directory: Path) -> WorktreeSpec:
        """The same repositories under `directory`, in a sandbox that has neither the task's files nor its home."""
        roots = (directory / "files", *(directory / checkout.id.hex for checkout in self.checkouts))
        confinement = replace(self.confinement, roots=roots, home_directory=directory / "home")
        path, *git_directories = map(confinement.mark_path, roots)
        checkouts = (
            replace(checkout, path=path / checkout.subdirectory, git_directory=git_directory)
            for checkout, git_directory in zip(self.checkouts, git_directories, strict=True)
        )
        return WorktreeSpec(path=path, checkouts=tuple(checkouts))

    def with_checkout(self, changed: CheckoutSpec) -> Self:
        return replace(self, checkouts=tuple(changed if old.id == changed.id else old for old in self.checkouts))


def get_worktree_root() -> Path:
    return Path(settings.DATA_DIR) / "worktrees"


def get_review_directory(session_id: UUID) -> Path:
    return get_worktree_root() / f"{session_id.hex}.review"


def list_review_directories() -> list[Path]:
    return list(get_worktree_root().glob("*.review"))


def get_git_directory(checkout_id: UUID) -> Path:
    """It is outside the working directory, so that commits and checkpoints survive the removal of the files."""
    return Path(settings.DATA_DIR) / "git" / checkout_id.hex


def is_task_directory(path: Path) -> bool:
    """Whether a task's code may have written to `path`."""
    roots = (f"{settings.DATA_DIR}/worktrees/", f"{settings.DATA_DIR}/git/")
    return str(path).startswith(roots) and path.suffix != STAGING_SUFFIX


def get_clone_root() -> Path:
    return Path(settings.DATA_DIR) / "clones"


def get_repository_path(repository_id: UUID, local_path: str) -> Path:
    """Without a `local_path` it is this host's clone, which the first run that needs it creates."""
    return Path(local_path) if local_path else get_clone_root() / repository_id.hex


def get_home_root() -> Path:
    return Path(settings.DATA_DIR) / "homes"


def get_cache_root() -> Path:
    return Path(settings.DATA_DIR) / "caches"


def get_trash_root() -> Path:
    return Path(settings.DATA_DIR) / "trash"
