"""Our bare clone of a repository that has no `local_path`. It takes the place of the user's repository.

Its branches mirror the remote's, except those of tasks. So a base moves only by a fetch, or by a push that succeeded.
"""

import fcntl
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import UUID

from tasks.git import remotes
from tasks.git.commands import GitError, read_refs, run_git, try_git, write_refs
from tasks.git.remotes import PushRejectedError, Remote, RemoteError
from tasks.worktree_spec import BRANCH_PREFIX, CLONE_REMOTE, STAGING_SUFFIX, CheckoutSpec, format_base, get_clone_root

_HEADS = "refs/heads/"
_TRACKING_REFS = f"refs/remotes/{CLONE_REMOTE}/"
_BRANCH_REFSPEC = f"+{_HEADS}*:{_TRACKING_REFS}*"
_CLONE_NAME = re.compile(r"[0-9a-f]{32}")
_REMOTE_HEAD = re.compile(r"^ref: (refs/heads/\S+)\tHEAD$", re.MULTILINE)


@contextmanager
def lock_clone(path: Path) -> Iterator[None]:
    """Without it, a slow fetch could move a base back to before a landing, and a backup could miss a new pack."""
    path.parent.mkdir(exist_ok=True)
    with path.with_suffix(".lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def list_clones() -> dict[UUID, Path]:
    """This host's clones, by the id of their repository."""
    return {UUID(path.name): path for path in get_clone_root().glob("*") if _CLONE_NAME.fullmatch(path.name)}


def is_clone_missing(checkout: CheckoutSpec) -> bool:
    return bool(checkout.clone_url) and not checkout.repository.is_dir()


def update_clone(checkout: CheckoutSpec) -> None:
    """Create the clone or fetch it, if `checkout` has one. Raises `RemoteError`."""
    if not checkout.clone_url:
        return
    path, remote = checkout.repository, _get_remote(checkout)
    with lock_clone(path):
        if not path.is_dir():
            _create_clone(checkout, remote)
        for lock_file in (*path.glob("config.lock"), *path.glob(f"{_TRACKING_REFS}**/*.lock")):
            lock_file.unlink()  # Left by a fetch that was killed.
        if run_git(path, "config", f"remote.{CLONE_REMOTE}.url") != checkout.clone_url:
            run_git(path, "config", f"remote.{CLONE_REMOTE}.url", checkout.clone_url)
        refspecs = (_BRANCH_REFSPEC, "+refs/tags/*:refs/tags/*")
        remotes.run_remote_git(checkout, remote, "fetch", *remotes.FETCH_OPTIONS, "--prune", CLONE_REMOTE, *refspecs)
        _mirror_branches(path)
        if not checkout.default_branch:
            _mirror_head(checkout, remote)
        try_git(path, "-c", "gc.auto=6700", "-c", "gc.autoDetach=false", "gc", "--auto", "--quiet")


def _get_remote(checkout: CheckoutSpec) -> Remote:
    remote = remotes.find_base_remote(checkout)
    assert remote
    return remote


def _create_clone(checkout: CheckoutSpec, remote: Remote) -> None:
    """It is renamed last, so that one which a crash interrupts is repeated."""
    staging_path = checkout.repository.with_suffix(STAGING_SUFFIX)
    shutil.rmtree(staging_path, ignore_errors=True)
    options = ("--quiet", "--bare", "--single-branch", "--no-local", "--template=", f"--origin={CLONE_REMOTE}")
    arguments = ("clone", *options, "--", remote.name, str(staging_path))
    remotes.run_remote_git(checkout, remote, *arguments, directory=staging_path.parent)
    run_git(staging_path, "config", f"remote.{CLONE_REMOTE}.fetch", _BRANCH_REFSPEC)
    (staging_path / "lfs/objects").mkdir(parents=True)  # A sandbox can read only a path that exists when it starts.
    staging_path.rename(checkout.repository)


def _mirror_branches(path: Path) -> None:
    def read_branches(prefix: str) -> dict[str, str]:
        branches = {ref.removeprefix(prefix): commit for ref, commit in read_refs(path, prefix).items()}
        return {
            _HEADS + name: commit
            for name, commit in branches.items()
            if name != "HEAD" and not f"{name}/".startswith(BRANCH_PREFIX)
        }

    local_refs, remote_refs = read_branches(_HEADS), read_branches(_TRACKING_REFS)
    write_refs(path, dict.fromkeys(local_refs.keys() - remote_refs.keys(), ""))  # First: `a` may have become `a/b`.
    write_refs(path, dict(remote_refs.items() - local_refs.items()))


def _mirror_head(checkout: CheckoutSpec, remote: Remote) -> None:
    output = remotes.run_remote_git(checkout, remote, "ls-remote", "--symref", CLONE_REMOTE, "HEAD")
    if match := _REMOTE_HEAD.search(output):
        run_git(checkout.repository, "symbolic-ref", "HEAD", match[1])


def push_base(checkout: CheckoutSpec, old_commit: str, new_commit: str) -> None:
    """Compare and swap the base on the remote, and then in the clone. Raises `RemoteMovedError`."""
    ref, name = checkout.state.base_ref, format_base(checkout.state.base_ref)
    with lock_clone(checkout.repository):
        try:
            remotes.push_commit(checkout, _get_remote(checkout), ref, old_commit, new_commit)
        except PushRejectedError as error:
            output = error.message.partition("\n")[2]
            raise GitError(f'The remote protects "{name}". Open a pull request instead.\n{output}') from None
        except RemoteError as error:
            if checkout.push_remote and not isinstance(error, remotes.RemoteUnavailableError):
                raise GitError(f"From a fork, open a pull request instead. {error.message}") from None
            raise
        write_refs(checkout.repository, {ref: new_commit, _TRACKING_REFS + name: new_commit})
