"""Creating the files of a checkout, and repairing them after a move, a restore or a deletion."""

import os
import shutil
from pathlib import Path

from tasks.confinement import is_sandboxed
from tasks.git import linked_worktrees, submodules, transfer
from tasks.git.bases import HEADS, find_task_head, get_pin
from tasks.git.commands import (
    GitError,
    format_paths,
    prestart_sandbox,
    resolve_commit,
    resolve_tree,
    run_git,
    try_git,
    write_refs,
)
from tasks.git.git_directory import PUBLISHED_REF, create_git_directory, inherit_settings
from tasks.sandbox import files
from tasks.sandbox.command_server import get_command_server_pool
from tasks.worktree_spec import CheckoutSpec, WorktreeSpec, get_trash_root, get_worktree_root

SETUP_MARKER_FILE = "kandev-setup"


def require_managed_path(worktree: WorktreeSpec) -> None:
    """An agent can replace a directory with a symbolic link, through which we would write or delete elsewhere."""
    paths = (worktree.path, *(checkout.path for checkout in worktree.checkouts))
    if any(path.is_symlink() for path in paths) or worktree.path.resolve().parent != get_worktree_root().resolve():
        raise GitError(f"{worktree.path} is or holds a symbolic link in place of a directory of ours. Remove the link.")


def _build_git_file(checkout: CheckoutSpec, directory: Path) -> bytes:
    """The path is relative, so that the data directory can move."""
    return os.fsencode(f"gitdir: {os.path.relpath(checkout.git_directory, directory)}\n")


def _is_linked(checkout: CheckoutSpec, directory: Path) -> bool:
    return not directory.is_symlink() and files.read_file(directory / ".git") == _build_git_file(checkout, directory)


def has_files(checkout: CheckoutSpec) -> bool:
    return _is_linked(checkout, checkout.path) and (checkout.git_directory / "index").exists()


def create_directory(worktree: WorktreeSpec) -> None:
    """Create the task's directory, with the ignored files that were kept at its removal."""
    require_managed_path(worktree)
    kept_directory = get_trash_root() / worktree.path.name
    if not worktree.path.exists() and kept_directory.is_dir():
        for checkout in worktree.checkouts:
            _discard_index(checkout)
        worktree.path.parent.mkdir(exist_ok=True)
        kept_directory.rename(worktree.path)
    for checkout in worktree.checkouts:
        _move_into_subdirectory(worktree, checkout)
    worktree.path.mkdir(parents=True, exist_ok=True)


def _move_into_subdirectory(worktree: WorktreeSpec, checkout: CheckoutSpec) -> None:
    """When a task gets a second repository, its first one moves from the root of its directory."""
    temporary_path = worktree.path.with_name(f"{worktree.path.name}.{checkout.id.hex}")
    if checkout.subdirectory and _is_linked(checkout, worktree.path):
        (checkout.git_directory / SETUP_MARKER_FILE).unlink(missing_ok=True)  # What it built may hold the old path.
        worktree.path.rename(temporary_path)
    if temporary_path.exists():
        worktree.path.mkdir(exist_ok=True)
        temporary_path.rename(checkout.path)


def create_files(checkout: CheckoutSpec) -> CheckoutSpec:
    """Check out the task's branch, unless its files are there. Every step can be repeated after a crash."""
    if not checkout.has_git_directory:
        if any(checkout.git_directory.glob("*")):  # What an agent or a crash has left of it.
            _move_to_trash(checkout, checkout.git_directory)
        checkout.git_directory.mkdir(parents=True, exist_ok=True)
        prestart_sandbox(checkout.path)
        checkout = _create_git_directory(checkout)
    inherit_settings(checkout, checkout.git_directory)
    if not _is_linked(checkout, checkout.path):
        _link_directory(checkout)
    linked_worktrees.unregister_worktree(checkout)
    if not (checkout.git_directory / "index").exists():
        (checkout.git_directory / "index.lock").unlink(missing_ok=True)  # Left by a checkout that was killed.
        _check_out_head(checkout, checkout.state.head_commit or checkout.state.base_commit)
        if (checkout.path / ".gitmodules").is_file():
            inherit_settings(checkout, checkout.git_directory)
            submodules.initialize_submodules(checkout.path, checkout.repository)
    return checkout


def _check_out_head(checkout: CheckoutSpec, commit: str) -> None:
    try:
        run_git(checkout.path, "reset", "--hard", "--quiet")
    except GitError:
        if not transfer.download_missing_objects(checkout, commit):
            raise
        run_git(checkout.path, "reset", "--hard", "--quiet")


def _move_to_trash(checkout: CheckoutSpec, git_directory: Path) -> None:
    files.move_path(git_directory, get_trash_root() / f"{checkout.id.hex}-{os.urandom(4).hex()}.git")


def _create_git_directory(checkout: CheckoutSpec) -> CheckoutSpec:
    """After a restore from a backup the git directory is missing, and the user's repository has the commits."""
    state, repository = checkout.state, checkout.repository
    known_head = find_task_head(checkout, checkout.branch) or (
        state.head_commit and resolve_commit(repository, state.head_commit)
    )
    head = known_head or state.base_commit
    temporary_directory = create_git_directory(checkout, head)
    pins = {get_pin(checkout.branch, "head"): head, get_pin(checkout.branch, "base"): state.base_commit}
    write_refs(repository, pins if known_head else {**pins, HEADS + checkout.branch: head})
    base_refs = {state.base_ref: state.base_commit} if state.base_ref.startswith(HEADS) else {}
    write_refs(temporary_directory, {PUBLISHED_REF: head, **base_refs})
    is_new = not known_head and not checkout.path.joinpath(".git").exists()
    linked_worktrees.copy_worktree_state(checkout, temporary_directory)
    for path in sorted(temporary_directory.iterdir(), key=lambda path: path.name == "HEAD"):
        path.rename(checkout.git_directory / path.name)
    temporary_directory.rmdir()
    if is_new and not state.tree:
        return checkout.with_state(head_commit=head, snapshot_commit=head, tree=resolve_tree(repository, head))
    return checkout.with_state(snapshot_commit="", head_commit=state.head_commit or ("" if known_head else head))


def _link_directory(checkout: CheckoutSpec) -> None:
    git_path = checkout.path / ".git"
    if git_path.is_dir() and not git_path.is_symlink():  # The agent has replaced our link with a repository.
        _move_to_trash(checkout, git_path)
    if not checkout.path.is_dir() or not any(checkout.path.iterdir()):
        _discard_index(checkout)
    elif not (checkout.git_directory / "index").exists() and checkout.state.tree and git_path.is_file():
        run_git(checkout.git_directory, "read-tree", "HEAD")  # Keep the files of a directory restored by itself.
    files.write_file(git_path, _build_git_file(checkout, checkout.path))
    submodules.reconnect_submodules(checkout)


def _discard_index(checkout: CheckoutSpec) -> None:
    """Make `create_files` check everything out, and the setup script run again."""
    for name in ("index", SETUP_MARKER_FILE):
        (checkout.git_directory / name).unlink(missing_ok=True)


def move_head(checkout: CheckoutSpec, commit: str, *submodule_sources: Path) -> None:
    """Move the task's branch and files to `commit`. Uncommitted and ignored files are never overwritten."""
    # A checkout that fails halfway would leave files in the way of another.
    if is_sandboxed(checkout.path) or checkout.clone_url:
        transfer.download_missing_objects(checkout, commit)
    result = try_git(checkout.path, "checkout", "--quiet", "--no-overwrite-ignore", "-B", checkout.branch, commit, "--")
    if result.returncode:
        paths = [line.strip() for line in result.stderr.split("\n") if line.startswith("\t")]
        if not paths:
            raise GitError(f"git checkout failed: {format_paths([result.stderr.strip()[-1000:]])}")
        raise GitError(f"That would overwrite uncommitted or ignored files in {checkout.path}: {format_paths(paths)}.")
    submodules.update_submodules(checkout.path, checkout.repository, *submodule_sources)


def create_temporary_checkout(checkout: CheckoutSpec, commit: str) -> None:
    """Check out `commit` at `checkout.path`, with a new git directory, and change nothing in the user's repository."""
    create_git_directory(checkout, commit).rename(checkout.git_directory)
    files.write_file(checkout.path / ".git", _build_git_file(checkout, checkout.path))
    _check_out_head(checkout, commit)
    inherit_settings(checkout, checkout.git_directory)
    submodules.initialize_submodules(checkout.path, checkout.repository)


def delete_directory(path: Path) -> None:
    """Tools such as Go's module cache create directories without write permission."""
    if path.is_symlink() or path.is_file():
        path.unlink()
    elif path.exists():
        get_command_server_pool().close_servers(path)
        for directory, subdirectory_names, _ in path.walk():
            for name in subdirectory_names:
                (directory / name).chmod(0o700)
        shutil.rmtree(path)
