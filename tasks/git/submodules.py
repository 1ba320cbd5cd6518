"""Submodules. A task gets those that the user's checkout has initialized, cloned from there, not over the network."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from tasks.confinement import TaskPath
from tasks.git import transfer
from tasks.git.commands import GitError, parse_object_id, resolve_commit, resolve_object, run_git, try_git, write_refs
from tasks.git.repository_layout import read_layout
from tasks.git.user_config import remove_url_credentials
from tasks.sandbox import files
from tasks.worktree_spec import CheckoutSpec, get_trash_root


def _read_config(directory: Path, key_pattern: str, *options: str) -> list[list[str]]:
    """The key and the value of each entry that matches."""
    output = try_git(directory, "config", *options, "-z", "--get-regexp", key_pattern).stdout
    return [record.split("\n", 1) for record in output.split("\0") if "\n" in record]


def list_submodules(directory: Path) -> dict[str, str]:
    """The path of each submodule, by its name."""
    if not (directory / ".gitmodules").is_file():
        return {}
    entries = _read_config(directory, r"^submodule\..*\.path$", "--file", ".gitmodules")
    paths = {key.removeprefix("submodule.").removesuffix(".path"): path for key, path in entries}
    return {
        name: path
        for name, path in paths.items()
        if files.is_relative_path(path)
        and (directory / path).resolve() == directory.resolve() / path
        and _is_valid_name(name)
    }


def _is_valid_name(name: str) -> bool:
    """The name becomes a path under `modules` in the git directory."""
    return not {"", ".", ".."} & set(name.split("/"))


def is_populated(directory: Path) -> bool:
    return (directory / ".git").exists()


def iterate_populated_paths(directory: Path) -> Iterator[Path]:
    """The populated submodules at any depth, relative to `directory`."""
    for path in list_submodules(directory).values():
        if is_populated(directory / path):
            yield Path(path)
            yield from (path / nested_path for nested_path in iterate_populated_paths(directory / path))


def _find_submodule(parent: Path | None, path: str) -> Path | None:
    """A task can list any path in its .gitmodules, so `parent` must list it too."""
    return (
        parent / path if parent and is_populated(parent / path) and path in list_submodules(parent).values() else None
    )


def iterate_user_repositories(checkout: CheckoutSpec) -> Iterator[tuple[Path, Path]]:
    """Each populated submodule of the task, with the user's clone of it, or else with their repository itself."""
    paths = list(iterate_populated_paths(checkout.path))
    user_paths = set(iterate_populated_paths(checkout.repository)) if paths else set()
    for path in paths:
        yield checkout.path / path, checkout.repository / path if path in user_paths else checkout.repository


def initialize_submodules(directory: Path, source: Path | None) -> None:
    """Populate those that `source` has, and those that had been populated before the files were removed."""
    for name, path in list_submodules(directory).items():
        if not (commit := resolve_object(directory, f":{path}")):
            continue
        nested_source = _find_submodule(source, path)
        if not is_populated(directory / path):
            git_directory = directory / run_git(directory, "rev-parse", "--absolute-git-dir") / "modules" / name
            if not git_directory.is_dir():
                if not nested_source:
                    continue
                _clone_submodule(directory, name, nested_source, git_directory)
            _connect_submodule(directory / path, git_directory)
        _check_out_commit(directory / path, commit, [nested_source] if nested_source else [], "--force")
        initialize_submodules(directory / path, nested_source)


def _clone_submodule(directory: Path, name: str, source: Path, git_directory: Path) -> None:
    """The clone is renamed to `git_directory` last, so that one which a crash interrupts is repeated."""
    url = try_git(source, "remote", "get-url", "origin").stdout.strip() or str(source)
    url = remove_url_credentials(url)
    get_trash_root().mkdir(exist_ok=True)
    with TemporaryDirectory(dir=get_trash_root()) as clone:
        # Through a hard link, the task could write to the user's objects.
        options = ("--quiet", "--no-checkout", "--no-hardlinks", "--dissociate", "--origin=origin")
        run_git(get_trash_root(), "-c", "protocol.file.allow=always", "clone", *options, "--", str(source), clone)
        run_git(Path(clone), "remote", "set-url", "origin", url)
        for key, value in _read_config(source, r"^user\."):
            run_git(Path(clone), "config", "--", key, value)
        run_git(directory, "config", f"submodule.{name}.url", url)
        run_git(directory, "config", f"submodule.{name}.active", "true")
        if (lfs_objects := read_layout(source).lfs_directory / "objects").is_dir():
            shutil.copytree(lfs_objects, Path(clone, ".git/lfs/objects"), dirs_exist_ok=True)
        files.move_path(Path(clone, ".git"), git_directory)


def _connect_submodule(directory: Path, git_directory: Path) -> None:
    files.write_file(directory / ".git", os.fsencode(f"gitdir: {os.path.relpath(git_directory, directory)}\n"))
    worktree = os.path.relpath(directory, git_directory)
    run_git(git_directory.parent, "config", "--file", str(git_directory / "config"), "core.worktree", worktree)


def reconnect_submodules(checkout: CheckoutSpec) -> None:
    """Repair the links between the submodules and their git directories after either has moved."""

    def reconnect(directory: Path, git_directory: Path) -> None:
        for name, path in list_submodules(directory).items():
            if (directory / path / ".git").is_file() and (git_directory / "modules" / name).is_dir():
                _connect_submodule(directory / path, git_directory / "modules" / name)
                reconnect(directory / path, git_directory / "modules" / name)

    reconnect(checkout.path, checkout.git_directory)


def update_submodules(directory: Path, *sources: Path) -> None:
    """Check out the commits that the index records. Otherwise the next `git add` would revert a merged bump."""
    for path in list_submodules(directory).values():
        if is_populated(directory / path) and (commit := resolve_object(directory, f":{path}")):
            nested_sources = list(filter(None, (_find_submodule(source, path) for source in sources)))
            if resolve_commit(directory / path, "HEAD") != commit:
                _check_out_commit(directory / path, commit, nested_sources)
            update_submodules(directory / path, *nested_sources)


def _check_out_commit(directory: Path, commit: str, sources: list[Path], *options: str) -> None:
    if not resolve_commit(directory, commit):
        source = next((path for path in sources if resolve_commit(path, commit)), None)
        # Only the user's clone has the network and the credentials.
        fetching_clone = next((path for path in sources if not isinstance(path, TaskPath)), directory)
        fetch_options = ("--quiet", "--no-recurse-submodules", "--no-write-fetch-head", "--no-auto-maintenance")
        if not source and try_git(fetching_clone, "fetch", *fetch_options, "origin", commit).returncode:
            raise GitError(f"The submodule {directory} has no commit {commit[:12]}, and its remote did not provide it.")
        transfer.copy_commits(directory, source or fetching_clone, [commit])
    run_git(directory, "checkout", "--quiet", "--detach", *options, commit, "--")


def publish_submodule_commits(checkout: CheckoutSpec, pin_prefix: str) -> None:
    """Copy and pin the commits that the agent made in submodules, which exist only in the task's clones.

    If the user has not initialized a submodule, their repository itself keeps the commits that no remote has.
    """
    for source, destination in iterate_user_repositories(checkout):
        commits = set(map(parse_object_id, run_git(source, "rev-list", "--no-walk", "--reflog", "--all").split()))
        if destination == checkout.repository:
            commits &= set(run_git(source, "rev-list", "--reflog", "--all", "--not", "--remotes").split())
        if missing_commits := commits.difference(transfer.filter_existing_commits(destination, commits)):
            transfer.copy_commits(destination, source, missing_commits)
            write_refs(destination, {f"{pin_prefix}/{commit}": commit for commit in missing_commits})
