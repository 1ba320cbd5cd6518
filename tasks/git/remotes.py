"""The git commands that contact a remote. They run in the user's repository or our clone, and never prompt.

A code host's token is only in the environment of these commands, which run no hook. A credential helper that is scoped
to the code host's origin reads it, so neither a redirect nor an LFS URL takes it to another server.
"""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from kandev.core.masking import mask_secrets
from kandev.core.text import sanitize_text
from tasks.git.commands import GitError, run_git, try_git
from tasks.git.process import TIMEOUT_SECONDS, limit_timeouts
from tasks.git.repository_layout import read_layout
from tasks.git.user_config import remove_url_credentials
from tasks.worktree_spec import CheckoutSpec, GitCredential
from workflows.remote_urls import is_remote_url

FETCH_OPTIONS = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-maintenance", "--no-recurse-submodules")
_PUSH_OPTIONS = ("--porcelain", "--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no")
_CONFIG = ("credential.interactive=false", "http.lowSpeedLimit=1", "http.lowSpeedTime=120")
# `LC_ALL` keeps the messages in the language of the patterns below.
_VARIABLES = {"GIT_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "never", "LC_ALL": "C"}
_CREDENTIAL_HELPER = (
    '!f() { if [ "$1" = get ]; then '
    'printf "username=%s\\npassword=%s\\n" "$KANDEV_GIT_USERNAME" "$KANDEV_GIT_TOKEN"; fi; }; f'
)
_LEASE_FAILURE = re.compile(r"^!\t.*\((stale info|failed to update ref|cannot lock ref|incorrect old value)", re.M)
_REJECTION = re.compile(r"^!\t.*\[remote rejected\]", re.M)
_ACCESS_FAILURE = re.compile(
    r"authentication (failed|required)|could not read (username|password)|permission( to .*)? denied|access denied"
    r"|returned error: 40[134]|host key verification failed|repository.* not found|not appear to be a git repository"
    r"|repository .* does not exist|authorization error|credentials for .* not found|unable to get password",
    re.I,
)
_TRANSIENT_FAILURE = re.compile(
    r"could not resolve|(failed|unable) to connect|connection (refused|reset|closed)|timed out|timeout|is unreachable"
    r"|no route to host|(returned error:|HTTP) (408|429|5\d\d)|early EOF|hung up|unexpected disconnect|empty reply"
    r"|too slow|(recv|send) failure|server error|temporar|no such host|terminated",
    re.I,
)


class RemoteError(GitError):
    """Unless it is of a subclass, a retry fails in the same way. The message ends with the remedy."""


class RemoteUnavailableError(RemoteError):
    """A retry may succeed. A push that raises this may have taken effect."""


class RemoteMovedError(RemoteUnavailableError):
    """The remote's branch is not at the commit that the push expected."""


class PushRejectedError(RemoteError):
    """By a rule or a hook of the remote."""


class MissingBranchError(RemoteError):
    pass


@dataclass(frozen=True)
class Remote:
    name: str  # What git is given: the name of a remote, or a URL.
    url: str  # After `insteadOf`.

    def __str__(self) -> str:
        return remove_url_credentials(self.url if self.name == self.url else self.name)


def find_remote(repository: Path, name: str, *, for_push: bool = False) -> Remote | None:
    """`name` is a URL, or the name of a remote. None if `repository` has no such remote."""
    if is_remote_url(name):
        return Remote(name, run_git(repository if repository.is_dir() else Path("/"), "ls-remote", "--get-url", name))
    url = try_git(repository, "remote", "get-url", *(["--push"] if for_push else []), "--", name).stdout.strip()
    return Remote(name, url) if url else None


def find_base_remote(checkout: CheckoutSpec) -> Remote | None:
    return find_remote(checkout.repository, checkout.clone_url or checkout.remote)


def find_push_remote(checkout: CheckoutSpec) -> Remote | None:
    name = checkout.push_remote or checkout.clone_url or checkout.remote
    return find_remote(checkout.repository, name, for_push=True)


def has_push_remote(checkout: CheckoutSpec) -> bool:
    """It starts no process while the repository's config is unchanged."""
    name = checkout.push_remote or checkout.clone_url or checkout.remote
    return is_remote_url(name) or any(
        row.key == f"remote.{name}.url" for row in read_layout(checkout.repository).config
    )


def run_remote_git(
    checkout: CheckoutSpec, remote: Remote, *arguments: str, directory: Path | None = None, timeout: float = 0
) -> str:
    """Run a command that contacts `remote`, and return its stdout. Raises `RemoteError`."""
    config, variables = list(_CONFIG), dict(_VARIABLES)
    if credential := checkout.find_credential(remote.url) if checkout.find_credential else None:
        key = f"credential.{credential.origin}.helper"
        config += [f"{key}=", f"{key}={_CREDENTIAL_HELPER}"]  # The empty value drops helpers that would store it.
        variables |= {"KANDEV_GIT_USERNAME": credential.username, "KANDEV_GIT_TOKEN": credential.token}
    options = [argument for entry in config for argument in ("-c", entry)]
    timeout = timeout or max(checkout.timeout, TIMEOUT_SECONDS)
    try:
        with limit_timeouts(timeout):
            result = try_git(directory or checkout.repository, *options, *arguments, timeout=timeout, **variables)
    except GitError as error:
        raise RemoteUnavailableError(f"{remote} did not answer. {error.message}") from None
    if result.returncode:
        raise _classify_failure(remote, credential, result)
    return result.stdout


def _classify_failure(
    remote: Remote, credential: GitCredential | None, result: subprocess.CompletedProcess[str]
) -> RemoteError:
    rejections = [line.rpartition("\t")[2] for line in result.stdout.split("\n") if line.startswith("!\t")]
    lines = (" ".join(line.split()) for line in (*result.stderr.split("\n"), *rejections))
    output = sanitize_text(mask_secrets("\n".join(filter(None, lines)))[-1000:])
    if _LEASE_FAILURE.search(result.stdout):
        return RemoteMovedError(f"The branch on {remote} changed during the push.\n{output}")
    if _REJECTION.search(result.stdout):
        remedy = "Allow the push in its branch protection or push rules, then try again."
        return PushRejectedError(f"{remote} rejected the push. {remedy}\n{output}")
    if "couldn't find remote ref" in output:
        return MissingBranchError(f"{remote} does not have the branch.\n{output}")
    if _ACCESS_FAILURE.search(output):
        remedy = (
            f"Replace the token of the code host {credential.origin} if it has expired or lacks access"
            if credential
            else "Add a code host with a token for an HTTPS URL, or give the server's user credentials that git can "
            "use without a prompt"
        )
        return RemoteError(f"{remote} denied access, or has no such repository. {remedy}, then try again.\n{output}")
    if _TRANSIENT_FAILURE.search(output):
        return RemoteUnavailableError(f"{remote} is unreachable. If this persists, check its URL and status.\n{output}")
    return RemoteError(f"git failed on {remote}. Fix the cause, then try again.\n{output}")


def fetch_branch(checkout: CheckoutSpec, remote: Remote, branch: str, local_ref: str, timeout: float = 0) -> None:
    """Raises `MissingBranchError` if `remote` has no `branch`."""
    arguments = ("fetch", *FETCH_OPTIONS, "--refmap=", "--", remote.name, f"+refs/heads/{branch}:{local_ref}")
    run_remote_git(checkout, remote, *arguments, timeout=timeout)


def push_commit(checkout: CheckoutSpec, remote: Remote, ref: str, old_commit: str, new_commit: str) -> None:
    """Compare and swap `ref` on `remote`. An empty `old_commit` creates it. Raises `RemoteMovedError`."""
    if any((read_layout(checkout.repository).lfs_directory / "objects").glob("??")):  # LFS's own hook does not run.
        run_remote_git(checkout, remote, "lfs", "push", remote.name, new_commit)
    lease = f"--force-with-lease={ref}:{old_commit}"
    run_remote_git(checkout, remote, "push", *_PUSH_OPTIONS, lease, "--", remote.name, f"{new_commit}:{ref}")


def download_lfs_objects(checkout: CheckoutSpec, remote: Remote, commit: str) -> None:
    run_remote_git(checkout, remote, "lfs", "fetch", remote.name, commit)
