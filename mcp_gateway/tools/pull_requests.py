"""Tools for a task's pull requests, which the tools' names call change requests."""

from typing import Annotated, Literal

from django.db.models import Q
from pydantic import Field

from kandev.core.errors import NotFound, ValidationFailed
from kandev.core.types import NonBlankText
from mcp_gateway import serializers
from mcp_gateway.argument_types import OptionalId, OwnTaskId, TaskId
from mcp_gateway.authentication import McpPrincipal
from mcp_gateway.registry import Effect, Mode, Result, register_tool
from tasks import lifecycle, permissions
from tasks.models import PullRequest
from tasks.schemas.pull_requests import serialize_pull_request
from tasks.services import pull_requests
from tasks.services.pull_requests import PullRequestNumber, PullRequestPatch
from workflows.models import CodeHost
from workflows.permissions import filter_visible

_MODES = (Mode.TASK, Mode.EXTERNAL)
LINK_NOTE = "It is read from its host after the task's current turn. A failure is in the task's timeline."


def _serialize(pull_request: PullRequest) -> Result:
    """Only the checks that have not passed: a repository may have hundreds."""
    checks = [check for check in pull_request.checks if check["status"] in ("pending", "failed")]
    values = serializers.compact_fields({**serialize_pull_request(vars(pull_request)), "checks": checks[:50]})
    return {**values, "provider": pull_request.code_host.kind if pull_request.code_host else ""}


@register_tool("get_task_change_requests_kandev", *_MODES, effect=Effect.READS, needs_code_host=True)
def get_task_change_requests(principal: McpPrincipal, *, task_id: OwnTaskId = None) -> Result:
    """List a task's pull requests, with their state, reviews, and failed or pending checks."""
    task = permissions.get_task(principal, principal.resolve_task_id(task_id))
    return {"change_requests": list(map(_serialize, task.pull_requests.select_related("code_host")))}


@register_tool("manage_task_change_request_kandev", *_MODES, effect=Effect.OVERWRITES, needs_code_host=True)
def manage_task_change_request(
    principal: McpPrincipal,
    *,
    operation: Literal["link", "unlink", "replace"],
    task_id: TaskId,
    provider: Literal["github", "gitlab", "gitea"],
    repository_id: OptionalId,
    number: PullRequestNumber,
) -> Result:
    """Link an existing pull request to a task, unlink it, or replace the repository's linked ones with it."""
    with permissions.lock_task_for_update(principal, task_id) as task:
        if not CodeHost.objects.filter(kind=provider).exists():
            raise ValidationFailed(f"provider: no {provider} code host is connected.", "provider")
        rows = task.pull_requests.filter(**({"repository_id": repository_id} if repository_id else {}))
        if operation == "unlink":
            if not (matches := list(rows.filter(number=number))):
                raise NotFound(f"The task has no pull request {number}.", "number")
            if len(matches) > 1:
                raise ValidationFailed("repository_id: several repositories have that number.", "repository_id")
            lifecycle.unlink_pull_request(task, principal.actor, matches[0].id)
            return {"task_id": task.id, "unlinked": number}
        run = pull_requests.link_pull_request(principal, task.id, number, repository_id)
        replaced = rows.filter(repository_id=run.payload["repository_id"]).exclude(number=number)
        for pull_request in replaced if operation == "replace" else ():
            lifecycle.unlink_pull_request(task, principal.actor, pull_request.id)
    return {"task_id": task.id, "run_id": run.id, "note": LINK_NOTE}


@register_tool("update_task_change_request_automation_kandev", *_MODES, effect=Effect.OVERWRITES, needs_code_host=True)
def update_task_change_request_automation(
    principal: McpPrincipal,
    *,
    target: Annotated[TaskId, Field(description="A pull request's id, or a task's for all of its open ones.")],
    patch: PullRequestPatch,
) -> Result:
    """Turn auto-fix on or off, or auto-merge off. Only a person can turn auto-merge on."""
    named = filter_visible(principal, PullRequest).filter(id=target).first()
    is_targeted = Q(id=target) if named else Q(state=PullRequest.State.OPEN, relation=PullRequest.Relation.OWN)
    with permissions.lock_task_for_update(principal, named.task_id if named else target) as task:
        row_ids = task.pull_requests.filter(is_targeted).values_list("id", flat=True)
        rows = [lifecycle.update_pull_request(task, principal.actor, row_id, **vars(patch)) for row_id in row_ids]
    return {"change_requests": list(map(_serialize, rows))}


@register_tool("report_change_request_auto_fix_outcome_kandev", Mode.TASK, effect=Effect.ADDS, needs_code_host=True)
def report_change_request_auto_fix_outcome(
    principal: McpPrincipal, *, outcome: Literal["action_taken", "non_actionable", "blocked"], summary: NonBlankText
) -> Result:
    """Say what you did about your pull request's feedback. `blocked` parks the task until a person acts."""
    with permissions.lock_task_for_update(principal, principal.own_task_id) as task:
        lifecycle.report_fix_outcome(task, principal.actor, outcome, summary)
    return {"task_id": task.id, "outcome": outcome}
