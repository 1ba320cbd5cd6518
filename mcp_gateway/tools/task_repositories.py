"""Tools that add a repository to a task, and that change a base branch."""

from typing import Annotated
from uuid import UUID

from pydantic import Field

from kandev.core.errors import ValidationFailed
from mcp_gateway import serializers
from mcp_gateway.argument_types import OptionalId, OwnTaskId
from mcp_gateway.authentication import McpPrincipal
from mcp_gateway.registry import Effect, Mode, Result, register_tool
from tasks import lifecycle, permissions
from tasks.models import Task
from tasks.queries.tasks import select_repository_links
from tasks.schemas import responses
from tasks.schemas.requests import BranchName, RepositoryChoice
from tasks.services.base_branches import validate_changed_bases

ADDED_REPOSITORY_NOTE = (
    "End your turn now, without signalling. The repository is checked out between turns, and your next prompt gives "
    "its path. Each repository then has a subdirectory of your working directory."
)


@register_tool("add_branch_to_task_kandev", Mode.TASK, effect=Effect.ADDS)
def add_branch_to_task(
    principal: McpPrincipal,
    *,
    repository_id: Annotated[UUID, Field(description="From list_repositories_kandev.")],
    base_branch: Annotated[BranchName, Field(description="Default: the repository's default branch.")] = "",
    task_id: OwnTaskId = None,
) -> Result:
    """Give a task a branch in one more repository. Its files appear after the task's current turn has ended."""
    choice = RepositoryChoice(repository_id=repository_id, base_branch=base_branch)
    validate_changed_bases(principal, principal.resolve_task_id(task_id), [choice])
    with permissions.lock_task_for_update(principal, principal.resolve_task_id(task_id)) as task:
        lifecycle.set_task_repository(task, principal.actor, choice, is_new=True)
    is_own_launched_task = task.id == principal.actor.task_id and principal.actor.token_hash
    return _serialize_repositories(task) | ({"note": ADDED_REPOSITORY_NOTE} if is_own_launched_task else {})


@register_tool("update_repository_base_branch_kandev", Mode.TASK, effect=Effect.OVERWRITES)
def update_repository_base_branch(
    principal: McpPrincipal,
    *,
    base_branch: Annotated[BranchName, Field(min_length=1)],
    repository_id: Annotated[OptionalId, Field(description="Required if the task has several.")] = None,
    task_id: OwnTaskId = None,
) -> Result:
    """Change the branch that a task's work will be merged into. Its files and commits stay as they are."""
    task = permissions.get_task(principal, principal.resolve_task_id(task_id))
    choice = RepositoryChoice(repository_id=repository_id or _get_sole_repository_id(task), base_branch=base_branch)
    validate_changed_bases(principal, task.id, [choice])
    with permissions.lock_task_for_update(principal, task.id) as task:
        lifecycle.set_task_repository(task, principal.actor, choice, is_new=False)
    return _serialize_repositories(task)


def _get_sole_repository_id(task: Task) -> UUID:
    repository_ids = [link.repository_id for link in select_repository_links([task.id])]
    if not repository_ids:
        raise ValidationFailed("The task has no repository. add_branch_to_task_kandev adds one.")
    if len(repository_ids) > 1:
        message = f"repository_id: required, because the task has several: {', '.join(map(str, repository_ids))}."
        raise ValidationFailed(message, "repository_id")
    return repository_ids[0]


def _serialize_repositories(task: Task) -> Result:
    repositories = responses.serialize_task(vars(task))["repositories"]
    return {"task_id": task.id, "repositories": [serializers.compact_fields(row) for row in repositories]}
