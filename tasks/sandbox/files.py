"""File operations that follow no symbolic link below the root of a `TaskPath`, even while its agent is running."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tasks.confinement import TaskPath

MAX_READ_BYTES = 64 * 2**20
_DIRECTORY_FLAGS = os.O_RDONLY | os.O_DIRECTORY


def is_relative_path(path: str | Path) -> bool:
    """Whether `path` names something below the directory that it is joined to."""
    parts = Path(path).parts
    return bool(parts) and not Path(path).is_absolute() and ".." not in parts


def _split_path(path: Path) -> tuple[Path, tuple[str, ...]]:
    """The directory that the task cannot replace, and the names from there to the parent of `path`."""
    if not isinstance(path, TaskPath):
        return path.parent, ()
    for root in (*path.confinement.roots, path.confinement.home_directory):
        if path.parts[: len(root.parts)] == root.parts and ".." not in (names := path.parts[len(root.parts) :]):
            return (root, names[:-1]) if names else (root.parent, ())
    raise PermissionError(errno.EACCES, "The path is outside the task's directories", str(path))


@contextmanager
def open_parent(path: Path, *, creates: bool = False) -> Iterator[int]:
    """Yield a descriptor of the parent directory. If `creates`, a missing directory or a link becomes a directory."""
    root, names = _split_path(path)
    if creates:
        root.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(root, _DIRECTORY_FLAGS)
    try:
        for name in names:
            if creates:
                _ensure_directory(name, descriptor)
            parent, descriptor = descriptor, os.open(name, _DIRECTORY_FLAGS | os.O_NOFOLLOW, dir_fd=descriptor)
            os.close(parent)
        yield descriptor
    finally:
        os.close(descriptor)


def _ensure_directory(name: str, parent: int) -> None:
    with suppress(FileNotFoundError):
        if stat.S_ISLNK(os.lstat(name, dir_fd=parent).st_mode):
            os.unlink(name, dir_fd=parent)
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=parent)


def create_directory(path: Path) -> None:
    with open_parent(path, creates=True) as parent:
        _ensure_directory(path.name, parent)


def open_file(path: Path) -> BinaryIO:
    """Open a regular file for reading. Anything else, such as a link or a pipe, raises `OSError`."""
    with open_parent(path) as parent:
        return open_entry(path.name, parent, follows_link=not isinstance(path, TaskPath))


def open_entry(name: str, parent: int, *, follows_link: bool = False) -> BinaryIO:
    descriptor = os.open(name, os.O_RDONLY | os.O_NONBLOCK | (0 if follows_link else os.O_NOFOLLOW), dir_fd=parent)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "It is not a regular file", name)
    return os.fdopen(descriptor, "rb")


def read_file(path: Path) -> bytes:
    """Empty if `path` is not a regular file of at most `MAX_READ_BYTES`."""
    with suppress(OSError), open_file(path) as file:
        if (size := os.fstat(file.fileno()).st_size) <= MAX_READ_BYTES:
            return file.read(size)
    return b""


@contextmanager
def replace_file(path: Path, mode: int = 0o644) -> Iterator[BinaryIO]:
    """Yield a new file, which replaces `path` atomically: an agent's git may be reading it."""
    temporary_name = f".kandev-{os.urandom(8).hex()}"
    with open_parent(path, creates=True) as parent:
        descriptor = os.open(temporary_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                yield file
            os.rename(temporary_name, path.name, src_dir_fd=parent, dst_dir_fd=parent)
        except BaseException:
            os.unlink(temporary_name, dir_fd=parent)
            raise


def write_file(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Replace the file, unless it has this content and the same permission to execute."""
    with suppress(OSError), open_file(path) as file:
        if not (os.fstat(file.fileno()).st_mode ^ mode) & stat.S_IXUSR and file.read(len(content) + 1) == content:
            return
    with replace_file(path, mode) as file:
        file.write(content)


def copy_file(source: Path, destination: Path) -> None:
    with open_file(source) as file:
        write_copy(file, destination)


def write_copy(file: BinaryIO, destination: Path) -> None:
    """The copy has the permissions and the modification time of `file`."""
    metadata = os.fstat(file.fileno())
    with replace_file(destination, metadata.st_mode & 0o777) as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        os.utime(copy.fileno(), ns=(metadata.st_atime_ns, metadata.st_mtime_ns))


def remove_file(path: Path) -> None:
    """Do nothing if `path` is missing, or is reached through a link."""
    with suppress(FileNotFoundError, NotADirectoryError), open_parent(path) as parent:
        os.unlink(path.name, dir_fd=parent)


def create_symlink(path: Path, target: str | Path) -> None:
    """Replace a file or a link. A directory stays."""
    with open_parent(path, creates=True) as parent:
        with suppress(OSError):
            if os.readlink(path.name, dir_fd=parent) == str(target):
                return

        with suppress(OSError):
            os.unlink(path.name, dir_fd=parent)
        with suppress(FileExistsError):
            os.symlink(target, path.name, dir_fd=parent)


def move_path(source: Path, destination: Path) -> None:
    with open_parent(source) as source_parent, open_parent(destination, creates=True) as destination_parent:
        os.rename(source.name, destination.name, src_dir_fd=source_parent, dst_dir_fd=destination_parent)
