"""Copying the tasks' git directories, files, homes, trash and clones into a backup, while agents change them."""

import errno
import logging
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tasks.git import clones
from tasks.git.generated_files import MAX_DEPTH, list_reproducible_paths
from tasks.git.snapshots import TEMPORARY_PREFIX
from tasks.git.working_tree import SETUP_MARKER_FILE
from tasks.sandbox.files import open_entry, write_copy
from tasks.worktree_spec import (
    ATTACHMENT_DIRECTORY_NAME,
    WorktreeSpec,
    get_home_root,
    get_trash_root,
    get_worktree_root,
    list_review_directories,
)
from workflows.agent_presets import PRESETS

logger = logging.getLogger(__name__)


def copy_task_files(worktrees: Iterable[WorktreeSpec], output_directory: Path) -> None:
    """What the setup created in `worktrees` is omitted: it is large and may hold absolute paths. The setup reruns."""
    worktree_root, omitted_paths = get_worktree_root(), {output_directory.absolute()}
    for worktree in worktrees:
        for checkout in worktree.checkouts:
            omitted_paths.update(checkout.path / path for path in list_reproducible_paths(checkout))
    git_root = worktree_root.with_name("git")
    _copy_directory(git_root, output_directory, lambda path: path.suffix == ".lock" or path.name == SETUP_MARKER_FILE)
    omitted_paths.update(worktree_root.glob("*.landing"), worktree_root.glob("*.preview"), list_review_directories())
    omitted_paths.update(get_home_root().glob(f"*/{ATTACHMENT_DIRECTORY_NAME}"))
    sign_in_names = [name for preset in PRESETS.values() for name in preset.sandbox.credentials]
    omitted_paths.update(path for name in sign_in_names for path in get_home_root().glob(f"*/{name}"))
    for root in (worktree_root, get_trash_root(), get_home_root()):
        _copy_directory(root, output_directory, omitted_paths.__contains__)
    for clone in clones.list_clones().values():  # Last, because the git directories borrow their objects.
        (output_directory / clone.parent.name).mkdir(exist_ok=True)
        with clones.lock_clone(clone):
            _copy_directory(clone, output_directory / clone.parent.name, lambda path: path.suffix == ".lock")
    # If a task's files were removed meanwhile, their copy is partial. Without an index, they are checked out again.
    for index in output_directory.glob("git/*/index"):
        if not (git_root / index.parent.name / index.name).exists():
            index.unlink()


def _copy_directory(
    source: Path, destination_parent: Path, is_omitted: Callable[[Path], bool], parent: int | None = None
) -> None:
    """Sockets, pipes and files that disappear are skipped. `objects` is last, so each copied ref has its objects.

    Each entry is opened through its directory's descriptor, since an agent could replace a directory with a link.
    """
    destination = destination_parent / source.name
    with _skip_if_unreadable(source), ExitStack() as stack:
        flags = os.O_RDONLY | os.O_DIRECTORY | (0 if parent is None else os.O_NOFOLLOW)
        stack.callback(os.close, directory := os.open(source if parent is None else source.name, flags, dir_fd=parent))
        if len(source.parts) > MAX_DEPTH:
            raise OSError(errno.ENAMETOOLONG, "It is nested too deeply")
        destination.mkdir()
        for name in sorted(os.listdir(directory), key=lambda name: (name == "objects", name)):  # noqa: PTH208
            if is_omitted(source / name) or name.startswith(TEMPORARY_PREFIX):
                continue
            with _skip_if_unreadable(source / name):
                metadata = os.lstat(name, dir_fd=directory)
                if stat.S_ISDIR(metadata.st_mode):
                    _copy_directory(source / name, destination, is_omitted, directory)
                elif stat.S_ISLNK(metadata.st_mode):
                    (destination / name).symlink_to(os.readlink(name, dir_fd=directory))
                elif stat.S_ISREG(metadata.st_mode):
                    with open_entry(name, directory) as file:
                        write_copy(file, destination / name)
        metadata = os.fstat(directory)
        destination.chmod(stat.S_IMODE(metadata.st_mode))
        os.utime(destination, ns=(metadata.st_atime_ns, metadata.st_mtime_ns))  # The trash is purged by mtime.


@contextmanager
def _skip_if_unreadable(path: Path) -> Iterator[None]:
    """One task's file must not fail the backup of all others."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG or (error.errno == errno.EACCES and error.filename == path.name):
            logger.warning("The backup omits %s: %s", path, error.strerror)
        elif error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL):
            raise
