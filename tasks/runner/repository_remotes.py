"""Which code host a repository is on, and under which paths."""

import asyncio
from dataclasses import dataclass, field, replace
from functools import partial
from uuid import UUID

from kandev.core.db.encrypted_field import UnreadableSecretError
from kandev.core.thread_pool import runner_pool
from tasks.code_host_tokens import MissingTokenError, get_token
from tasks.git import remotes
from tasks.git.remotes import RemoteError
from tasks.runner.run_context import UserActionRequiredError, call_with_retry
from tasks.worktree_spec import GitCredential, WorktreeSpec, get_repository_path
from workflows.models import CodeHost, Repository
from workflows.remote_urls import parse_remote_url

# GitHub's app tokens and GitLab's OAuth tokens need these. Gitea takes any.
_GIT_USERNAMES: dict[str, str] = {CodeHost.Kind.GITHUB: "x-access-token"}
_DEFAULT_GIT_USERNAME = "oauth2"


@dataclass(frozen=True, kw_only=True)
class CodeHostConnection:
    id: UUID
    kind: str
    url: str
    token: str = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class RepositoryRemote:
    connection: CodeHostConnection | None = None  # None for a plain git remote. The paths are then empty.
    base_path: str = ""  # Of the repository that has the base branches: `owner/name`, or `group/subgroup/name`.
    push_path: str = ""  # Of the one that tasks' branches are pushed to. It differs from `base_path` for a fork.


async def get_repository_remote(repository_id: UUID) -> RepositoryRemote:
    """It needs no clone, and contacts no remote. Raises `UserActionRequiredError` if the code host has no token."""
    repository = await call_with_retry(Repository.objects.get, id=repository_id)
    code_hosts = await call_with_retry(_list_code_hosts, repository.code_host_id)
    try:
        return await asyncio.to_thread(resolve_repository_remote, repository, code_hosts)
    except (MissingTokenError, UnreadableSecretError) as error:
        raise UserActionRequiredError(error.message) from None


def _list_code_hosts(code_host_id: UUID | None) -> list[CodeHost]:
    return list(CodeHost.objects.filter(id=code_host_id) if code_host_id else CodeHost.objects.all())


def resolve_repository_remote(repository: Repository, code_hosts: list[CodeHost]) -> RepositoryRemote:
    """`code_hosts` is the one that `repository` names, or else all. It blocks on git."""
    path = get_repository_path(repository.id, repository.local_path)
    name = repository.remote if repository.local_path else repository.remote_url
    base_remote = remotes.find_remote(path, name)
    push_remote = remotes.find_remote(path, repository.push_remote or name, for_push=True)
    if not base_remote or not (base_url := parse_remote_url(base_remote.url)):
        return RepositoryRemote()
    code_host = code_hosts[0] if repository.code_host_id else CodeHost.find_serving_host(code_hosts, base_remote.url)
    if not code_host:
        return RepositoryRemote()
    push_url = parse_remote_url(push_remote.url) if push_remote else None
    token = get_token(code_host)
    return RepositoryRemote(
        connection=CodeHostConnection(id=code_host.id, kind=code_host.kind, url=code_host.url, token=token),
        base_path=base_url.get_repository_path(code_host.parsed_url),
        push_path=(push_url or base_url).get_repository_path(code_host.parsed_url),
    )


def attach_credentials(worktree: WorktreeSpec) -> WorktreeSpec:
    """The code hosts are read only when git contacts a remote, so most runs pay no query for them."""
    checkouts = tuple(
        replace(checkout, find_credential=partial(_find_credential, checkout.code_host_id))
        for checkout in worktree.checkouts
    )
    return replace(worktree, checkouts=checkouts)


def _find_credential(code_host_id: UUID | None, remote_url: str) -> GitCredential | None:
    """None leaves the authentication to the user's own SSH keys and credential helpers."""
    if not (url := parse_remote_url(remote_url)) or not url.is_http:
        return None
    code_host = CodeHost.find_serving_host(
        runner_pool.submit_function(_list_code_hosts, code_host_id).result(), remote_url
    )
    if not code_host or code_host.parsed_url.origin != url.origin:
        return None
    try:
        token = get_token(code_host)
    except MissingTokenError:
        return None
    except UnreadableSecretError as error:
        raise RemoteError(error.message) from None
    username = _GIT_USERNAMES.get(code_host.kind, _DEFAULT_GIT_USERNAME)
    return GitCredential(origin=url.origin, username=username, token=token)
