"""A task's own git directory, and what it takes from the user's repository: objects, config, hooks, keys and tags."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from tasks.confinement import is_sandboxed
from tasks.git.bases import HEADS
from tasks.git.commands import GitError, run_git, write_refs
from tasks.git.repository_layout import RepositoryLayout, read_layout
from tasks.git.user_config import ConfigEntry, format_config, remove_credentials
from tasks.sandbox import files
from tasks.sandbox.files import read_file, write_file
from tasks.worktree_spec import STAGING_SUFFIX, CheckoutSpec

# The include comes first, so that a setting made in the task's directory overrides an inherited one.
_OWN_CONFIG = "[include]\n\tpath = inherited.config\n[core]\n\tbare = false\n\tlogAllRefUpdates = true\n"
_OWN_CONFIG += "\tsplitIndex = false\n\tfsmonitor = false\n"
# These describe the user's repository itself, or name its branches and submodules.
_UNINHERITED_KEYS = (
    *("core.bare", "core.worktree", "core.repositoryformatversion", "core.logallrefupdates", "core.fsmonitor"),
    *("extensions.", "include.", "includeif.", "branch.", "submodule.", "maintenance.", "lfs.storage"),
)
# A global config can set these for the repository's path alone, with `includeIf`.
_PER_PATH_KEYS = ("user.", "author.", "committer.", "commit.", "gpg.", "hook.", "core.hookspath", "core.sshcommand")
_INHERITED_CONFIG_FILE = "inherited.config"
_ALTERNATES_FILE = "objects/info/alternates"
_SPARSE_PATTERNS_FILE = "info/sparse-checkout"
_COPIED_FILES = ("shallow", "info/attributes", _SPARSE_PATTERNS_FILE)
_COPIED_NAMES_FILE = "kandev-copied-files"
_KEY_DIRECTORIES = ("git-crypt", "crypt")  # Of git-crypt and transcrypt.
GENERATED_PATTERNS_FILE = "info/generated"
PUBLISHED_REF = "refs/kandev/published"  # Where we last saw or set the task's branch in the user's repository.


def has_current_settings(checkout: CheckoutSpec) -> bool:
    """False after the repository has moved, its config has changed, or the task has become sandboxed."""
    try:
        layout = read_layout(checkout.repository)
    except GitError:
        return False
    contents = (read_file(checkout.git_directory / name) for name in (_ALTERNATES_FILE, _INHERITED_CONFIG_FILE))
    return tuple(contents) == (layout.alternates, format_config(_list_inherited_config(checkout, layout)))


def create_git_directory(checkout: CheckoutSpec, commit: str) -> Path:
    """Create a git directory with the task's branch at `commit`. No sandbox has it until the caller renames it."""
    destination = Path(checkout.git_directory).with_suffix(STAGING_SUFFIX)
    shutil.rmtree(destination, ignore_errors=True)
    destination.mkdir(parents=True)
    object_format = "sha256" if len(commit) == 64 else "sha1"
    options = ("--quiet", "--bare", "--template=", f"--object-format={object_format}", "-b", checkout.branch)
    run_git(destination, "init", *options, GIT_DEFAULT_REF_FORMAT="files")
    with (destination / "config").open("a") as config:
        config.write(_OWN_CONFIG)
    inherit_settings(checkout, destination)
    _copy_tags(checkout.repository, destination, commit)
    write_refs(destination, {HEADS + checkout.branch: commit})
    return destination


def _copy_tags(repository: Path, git_directory: Path, commit: str) -> None:
    """Tags make `git describe` work. Only those on ancestors of `commit` are safe from the user's `git gc`."""
    options = ("--format=%(objecttype) %(objectname) %(refname)", f"--merged={commit}")
    tags = [line.split(" ") for line in run_git(repository, "for-each-ref", *options, "refs/tags").split("\n") if line]
    # No pin keeps the object of an annotated tag that the user deletes, so it is copied.
    if annotated_tags := "".join(f"{object_id}\n" for object_type, object_id, _ in tags if object_type == "tag"):
        pack_id = run_git(git_directory, "pack-objects", "--quiet", "objects/pack/pack", stdin=annotated_tags)
        (git_directory / f"objects/pack/pack-{pack_id}.keep").touch()
    write_file(
        git_directory / "packed-refs", os.fsencode("".join(f"{object_id} {ref}\n" for _, object_id, ref in tags))
    )


def inherit_settings(checkout: CheckoutSpec, git_directory: Path) -> None:
    """Copy the current settings of the user's repository, and follow it if it has moved."""
    layout = read_layout(checkout.repository)
    link_objects(git_directory, checkout.repository)
    write_file(git_directory / _INHERITED_CONFIG_FILE, format_config(_list_inherited_config(checkout, layout)))
    _copy_files(layout.common_directory, layout.own_directory, git_directory)
    for name in _KEY_DIRECTORIES:
        for key_file in filter(Path.is_file, layout.common_directory.glob(f"{name}/**/*")):
            _copy_file(key_file.resolve(), git_directory / key_file.relative_to(layout.common_directory))
    write_exclude_file(git_directory, checkout.repository)


def link_objects(git_directory: Path, repository: Path) -> None:
    write_file(git_directory / _ALTERNATES_FILE, read_layout(repository).alternates)


def write_exclude_file(git_directory: Path, repository: Path) -> None:
    path = git_directory / "info/exclude"
    sources = (read_layout(repository).common_directory / "info/exclude", git_directory / GENERATED_PATTERNS_FILE, path)
    lines = [line for source in sources for line in read_file(source).split(b"\n")]
    write_file(path, b"".join(line + b"\n" for line in dict.fromkeys(lines) if line))


def write_paths(path: Path, paths: Iterable[str]) -> None:
    write_file(path, os.fsencode("".join(f"{entry}\0" for entry in paths)))


def read_paths(path: Path) -> list[str]:
    """An agent can edit the file, so only relative paths without `..` are returned."""
    return list(filter(files.is_relative_path, os.fsdecode(read_file(path)).split("\0")[:-1]))


def _list_inherited_config(checkout: CheckoutSpec, layout: RepositoryLayout) -> list[ConfigEntry]:
    entries = []
    for scope, key, value in layout.config:
        is_local = scope in ("local", "worktree") and not key.startswith(_UNINHERITED_KEYS)
        if not is_local and not (scope == "global" and key.startswith(_PER_PATH_KEYS)):
            continue
        if key == "core.hookspath" and not value.startswith("~") and not (checkout.path / value).is_dir():
            value = str(checkout.repository / value)  # An ignored hooks directory, such as husky's, is only there.
        entries.append(ConfigEntry(scope, key, value))
    return remove_credentials(entries) if is_sandboxed(checkout.path) else entries


def _copy_files(common_directory: Path, own_directory: Path, git_directory: Path) -> None:
    """Copy the hooks and `_COPIED_FILES`, and delete each earlier copy whose source is gone.

    `core.hooksPath` would do for the hooks, but `pre-commit install` in a setup script refuses to run if that is set.
    """
    sources = {f"hooks/{path.name}": path for path in common_directory.glob("hooks/*") if path.suffix != ".sample"}
    for directory in (common_directory, own_directory):
        sources |= {name: directory / name for name in _COPIED_FILES if (directory / name).is_file()}
    if not (git_directory / "hooks").is_dir():
        files.create_directory(git_directory / "hooks")
    for name in read_paths(git_directory / _COPIED_NAMES_FILE):
        if name not in sources and (name in _COPIED_FILES or Path(name).parent == Path("hooks")):
            files.remove_file(git_directory / name)
    write_paths(git_directory / _COPIED_NAMES_FILE, sorted(sources))
    for name, source in sources.items():
        if name != _SPARSE_PATTERNS_FILE or not (git_directory / name).exists():  # The agent may have added patterns.
            _copy_file(source, git_directory / name)


def _copy_file(source: Path, destination: Path) -> None:
    """A hook that is a symbolic link may find other files from its real path, so it stays a link."""
    if source.is_file() and not source.is_symlink():
        write_file(destination, source.read_bytes(), source.stat().st_mode & 0o777)
    elif source.is_dir() and not source.is_symlink():
        for child in source.iterdir():
            _copy_file(child, destination / child.name)
    else:
        files.create_symlink(destination, source.resolve())
