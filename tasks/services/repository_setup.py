"""Proposing and checking a repository's settings. Each function blocks on git: call none inside a transaction."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from django.dispatch import receiver

from kandev.core.errors import ValidationFailed
from kandev.core.text import sanitize_text
from kandev.core.types import MAX_NAME
from tasks.git import inspection
from tasks.git.commands import GitError, resolve_commit, run_git
from tasks.models import Checkout
from tasks.toolchains import Toolchain, detect_toolchain
from tasks.worktree_spec import get_repository_path
from workflows.models import Repository
from workflows.models.base import validate_record
from workflows.permissions import Principal, require_editor
from workflows.signals import checkout_changing

MAX_COPY_FILES = 20


@dataclass(frozen=True)
class SetupProposal:
    default_branch: str
    setup_script: str
    test_command: str
    copy_files: list[str]


def propose_setup(principal: Principal, repository: Repository) -> SetupProposal:
    """`repository` is unsaved, and stays so."""
    path = _validate_repository(principal, repository)
    if not repository.local_path:  # Its files are unknown until a run has cloned it.
        return SetupProposal("", "", "", [])
    try:
        branch = inspection.find_default_branch(path)
        commit = inspection.resolve_branch(path, branch)
        toolchain = detect_toolchain(inspection.CommittedFiles(path, commit)) if commit else Toolchain()
        env_paths = inspection.list_ignored_env_files(path)
    except GitError as error:
        raise _build_checkout_error(path, error) from None
    globs = [re.sub(r"([\\*?\[])", r"\\\1", env_path) for env_path in env_paths if env_path.isprintable()]
    copy_files = [glob for glob in globs if len(glob) <= MAX_NAME][:MAX_COPY_FILES]
    return SetupProposal(sanitize_text(branch), toolchain.setup_script, toolchain.test_command, copy_files)


@receiver(checkout_changing)
def require_default_branch(repository: Repository, **_: Any) -> None:
    """As for a task's base, a branch that only the remote has, a tag or a commit is valid too."""
    _require_same_storage(repository)
    if not repository.local_path:  # Its first run clones it, and reports a missing branch.
        return
    path, branch = Path(repository.local_path), repository.default_branch
    try:
        run_git(path, "rev-parse", "--git-dir")
        exists = not branch or resolve_commit(path, branch) or resolve_commit(path, f"{repository.remote}/{branch}")
    except GitError as error:
        raise _build_checkout_error(path, error) from None
    if not exists:
        message = f'{path} has no commit on the branch "{branch}". Create or fetch it, or enter another branch.'
        raise ValidationFailed(message, "default_branch")


def _require_same_storage(repository: Repository) -> None:
    """Tasks borrow their objects from the user's checkout or from our clone, and the other one does not have them."""
    checkouts = Checkout.objects.filter(repository=repository.id, state__base_commit__isnull=False)
    stored_path = checkouts.values_list("repository__local_path", flat=True).first()
    if stored_path is not None and bool(stored_path) != bool(repository.local_path):
        location = stored_path or "the clone of its remote_url"
        raise ValidationFailed(f"Its tasks have commits in {location}. Add another repository instead.", "local_path")


def _build_checkout_error(path: Path, error: GitError) -> ValidationFailed:
    return ValidationFailed(f"{path} is not a usable git checkout. {error.full_message}", "local_path")


def list_base_branches(repository: Repository) -> list[str]:
    """Suggestions for a base branch. There are none if this host cannot read the repository."""
    try:
        path = get_repository_path(repository.id, repository.local_path)
        return list(map(sanitize_text, inspection.list_branches(path)))
    except GitError:
        return []


def _validate_repository(principal: Principal, repository: Repository) -> Path:
    """Only a principal who may add repositories may learn what a path on this host contains."""
    require_editor(principal, Repository)
    validate_record(repository)
    return Path(repository.local_path)
