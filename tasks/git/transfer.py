"""Copying commits and LFS objects between repositories.

`git fetch` would run both sides in one place. Here each runs on its own side of the sandbox, and passes a pack.
"""

import hashlib
import struct
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from tasks.confinement import TaskPath
from tasks.git import remotes
from tasks.git.commands import read_refs, run_git, start_git_with_files, try_git
from tasks.git.process import finish_git, require_success
from tasks.git.repository_layout import read_layout
from tasks.sandbox import files
from tasks.worktree_spec import CheckoutSpec

MAX_LOOSE_OBJECTS = 100  # As git's `transfer.unpackLimit`.
_PACK_HEADER = struct.Struct(">4sII")


def filter_existing_commits(directory: Path, commits: Collection[str]) -> list[str]:
    names = "".join(f"{commit}^{{commit}}\n" for commit in commits)
    lines = run_git(directory, "cat-file", "--batch-check=%(objectname)", stdin=names).split("\n") if commits else []
    return [commit for commit, line in zip(commits, lines, strict=False) if " " not in line]


def copy_commits(destination: Path, source: Path, commits: Collection[str]) -> None:
    known_commits = filter_existing_commits(source, set(read_refs(destination).values()))
    _copy_pack(destination, source, commits, known_commits)


def copy_own_commit(repository: Path, git_directory: Path, commit: str, known_commits: Collection[str]) -> None:
    """`git_directory` borrows the objects of `repository`, which has `known_commits`."""
    _copy_pack(repository, git_directory, [commit], known_commits, "--local")


def _copy_pack(
    destination: Path, source: Path, commits: Collection[str], known_commits: Collection[str], *options: str
) -> None:
    revisions = "".join(f"{name}\n" for name in (*commits, *(f"^{commit}" for commit in known_commits)))
    with TemporaryFile(buffering=0) as pack:
        arguments: tuple[str, ...] = ("pack-objects", "--quiet", "--revs", "--stdout", "--delta-base-offset", *options)
        require_success(finish_git(start_git_with_files(source, arguments, stdout=pack), arguments, revisions))
        pack.seek(0)
        _, _, object_count = _PACK_HEADER.unpack(pack.read(_PACK_HEADER.size).ljust(_PACK_HEADER.size))
        pack.seek(0)
        arguments = ("unpack-objects", "-q") if object_count < MAX_LOOSE_OBJECTS else ("index-pack", "--stdin")
        if not isinstance(destination, TaskPath):  # It refuses missing objects, and paths such as `.git/hooks`.
            arguments += ("--strict",)
        require_success(finish_git(start_git_with_files(destination, arguments, stdin=pack), arguments))


def copy_lfs_objects(directory: Path, repository: Path) -> None:
    """From the git directory of `directory`, which is a task's, to the user's `repository`."""
    for source in directory.glob("lfs/objects/??/??/*"):
        destination = read_layout(repository).lfs_directory / source.relative_to(directory / "lfs").as_posix()
        if destination.exists():
            continue
        try:
            file = files.open_file(source)
        except OSError:  # It is a link, or is reached through one.
            continue
        with file, suppress(ValueError), files.replace_file(destination) as copy:
            digest = hashlib.sha256()
            while chunk := file.read(2**20):
                digest.update(chunk)
                copy.write(chunk)
            if digest.hexdigest() != source.name:
                raise ValueError(source.name)  # This discards the copy.


def download_missing_objects(checkout: CheckoutSpec, commit: str) -> bool:
    """Have the user's repository download the files of `commit`, and return whether it may have lacked any.

    A sandbox has neither the network nor the credentials with which LFS and a partial clone do that on demand.
    """
    repository, layout = checkout.repository, read_layout(checkout.repository)
    is_partial = any(entry.key.endswith((".promisor", ".partialclone")) for entry in layout.config)
    if is_partial:  # A diff with the empty tree reads every file, and fetches them in one batch.
        empty_tree = run_git(repository, "hash-object", "-t", "tree", "--stdin")
        try_git(repository, "diff", "--shortstat", "--no-ext-diff", "--no-textconv", empty_tree, commit, "--")
    if (uses_lfs := layout.lfs_directory.is_dir()) and (remote := remotes.find_base_remote(checkout)):
        with suppress(remotes.RemoteError):  # The checkout fails if it needs one of them.
            remotes.download_lfs_objects(checkout, remote, commit)
    return is_partial or uses_lfs
