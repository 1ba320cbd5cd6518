"""Pull requests. `open_pull_requests` and `has_code_host` run git: call them outside any transaction."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated
from uuid import UUID

from django.conf import settings
from pydantic import Field, StrictBool

from kandev.core.errors import ApplicationError, Conflict
from kandev.core.types import MAX_INTEGER, RequestModel, ShortText, Text
from tasks import lifecycle, permissions
from tasks.authentication import TaskPrincipal
from tasks.git import remotes
from tasks.git.commands import GitError
from tasks.integrations.code_hosts import get_code_host_class
from tasks.integrations.code_hosts.base import WebhookSignatureError
from tasks.lifecycle.dispatch.pull_request_snapshots import request_polls
from tasks.models import PullRequest, Run, Task
from tasks.services.branches import read_current_revision
from tasks.services.pushes import require_remote
from workflows.models import CodeHost, Repository
from workflows.permissions import get_visible

PullRequestNumber = Annotated[int, Field(ge=1, lt=MAX_INTEGER + 1)]


class NewPullRequest(RequestModel):
    title: ShortText = ""
    body: Text | None = None
    draft: StrictBool = False
    auto_fix_enabled: StrictBool = True
    auto_merge_enabled: StrictBool = False
    expected_revision: ShortText = ""


class PullRequestPatch(RequestModel):
    auto_fix_enabled: StrictBool | None = None
    auto_merge_enabled: StrictBool | None = None


class InvalidWebhookError(ApplicationError):
    status = 401


def open_pull_requests(principal: TaskPrincipal, task_id: UUID, request: NewPullRequest, *, key: str = "") -> Run:
    """Queue them for the files as they are now. A repeated idempotency `key` returns the first run."""
    task = permissions.get_task(principal, task_id)
    require_remote(task)
    _require_code_host()
    options = {name: getattr(request, name) for name in NewPullRequest.model_fields}
    options["current_revision"] = read_current_revision(task)
    with permissions.lock_task_for_update(principal, task_id) as task:
        command = partial(lifecycle.open_pull_requests, task, principal.actor, **options)
        return lifecycle.run_once(task, "open-pull-requests", key, command)


def link_pull_request(
    principal: TaskPrincipal, task_id: UUID, number: int, repository_id: UUID | None, *, key: str = ""
) -> Run:
    with permissions.lock_task_for_update(principal, task_id) as task:
        _require_code_host()
        command = partial(lifecycle.link_pull_request, task, principal.actor, number, repository_id)
        return lifecycle.run_once(task, "link-pull-request", key, command)


def has_code_host(task: Task) -> bool:
    """Whether a code host serves one of the task's repositories. True if only another runner host can tell."""
    if not (code_hosts := list(CodeHost.objects.only("url"))):
        return False
    is_on_other_host = task.worktree is not None and task.worktree.host not in ("", settings.KANDEV_HOST)
    return any(
        repository.code_host_id
        or (repository.local_path and is_on_other_host)
        or CodeHost.find_serving_host(code_hosts, _read_remote_url(repository))
        for repository in (link.repository for link in task.repository_links.select_related("repository"))
    )


def _read_remote_url(repository: Repository) -> str:
    if not repository.local_path:
        return repository.remote_url
    try:
        remote = remotes.find_remote(Path(repository.local_path), repository.remote)
    except GitError:
        return ""
    return remote.url if remote else ""


def _require_code_host() -> None:
    if not CodeHost.objects.exists():
        raise Conflict("No code host is connected. Staff add one under Code hosts in the admin.")


def update_pull_request(principal: TaskPrincipal, pull_request_id: UUID, patch: PullRequestPatch) -> PullRequest:
    task_id = get_visible(principal, PullRequest, pull_request_id).task_id
    with permissions.lock_task_for_update(principal, task_id) as task:
        return lifecycle.update_pull_request(task, principal.actor, pull_request_id, **vars(patch))


def unlink_pull_request(principal: TaskPrincipal, pull_request_id: UUID) -> None:
    task_id = get_visible(principal, PullRequest, pull_request_id).task_id
    with permissions.lock_task_for_update(principal, task_id) as task:
        lifecycle.unlink_pull_request(task, principal.actor, pull_request_id)


def receive_webhook(code_host_id: UUID, headers: Mapping[str, str], body: bytes) -> None:
    """An unknown id gives the same error as a wrong signature."""
    error = InvalidWebhookError(f"The webhook's signature is not valid. {WebhookSignatureError.remedy}")
    if not (code_host := CodeHost.objects.filter(id=code_host_id).first()):
        raise error
    try:
        hint = get_code_host_class(code_host.kind).parse_webhook(headers, body, code_host.webhook_secret)
    except WebhookSignatureError:
        raise error from None
    if hint:
        request_polls(code_host.id, hint)
