"""The tool that creates a task. Its result tells a parent's agent whether and when it will be woken."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Literal
from uuid import UUID

from pydantic import Field

from kandev.core.errors import ValidationFailed
from kandev.core.text import format_count
from kandev.core.types import RequestModel, ShortText, Text, Title
from mcp_gateway import serializers
from mcp_gateway.argument_types import OptionalId, OptionalTaskId
from mcp_gateway.authentication import McpPrincipal
from mcp_gateway.registry import Effect, Mode, Result, ToolResult, register_tool
from tasks import permissions, services
from tasks.models import Task
from tasks.queries.related_tasks import ParentRow, select_parent
from tasks.schemas.requests import MAX_REPOSITORIES, BranchName, NewTask, Predecessors, RepositoryChoice
from tasks.services import branches
from workflows.engine.policies import should_wait_on_step
from workflows.queries import get_workflow_definition

MAX_LISTED_FILES = 10
FINISHED_DUPLICATE_NOTE = (
    "That external_id names a task that is finished or archived. Nothing was started, so no wake follows. "
    "To try again, create a task with another external_id."
)


class RepositoryArgument(RequestModel):
    repository_id: UUID
    base_branch: BranchName = ""


@register_tool("create_task_kandev", Mode.TASK, Mode.EXTERNAL, effect=Effect.ADDS)
def create_task(
    principal: McpPrincipal,
    *,
    title: Title,
    prompt: Annotated[Text, Field(description="All that its agent is told: it cannot see your conversation.")] = "",
    description: Annotated[Text, Field(description="An alias of prompt.")] = "",
    parent_id: Annotated[OptionalTaskId, Field(description='"self" makes a subtask of your task.')] = None,
    workspace_id: OptionalId = None,
    workflow_id: OptionalId = None,
    workflow_step_id: OptionalId = None,
    agent_profile_id: OptionalId = None,
    start_agent: bool = True,
    workspace_mode: Annotated[
        Literal["new_workspace", "inherit_parent"],
        Field(description="A git worktree of its own, or the parent's worktree."),
    ] = "new_workspace",
    repository_id: OptionalId = None,
    base_branch: ShortText = "",
    repositories: Annotated[
        Sequence[RepositoryArgument],
        Field(max_length=MAX_REPOSITORIES, description="Instead of repository_id."),
    ] = (),
    external_id: Annotated[ShortText, Field(description="Your own key. Repeating it returns the first task.")] = "",
    blocked_by: Annotated[Predecessors | None, Field(description="Ids of tasks that must complete first.")] = None,
    start_when_unblocked: Annotated[bool | None, Field(description="Default: as start_agent.")] = None,
    autopilot: Annotated[bool, Field(description="Its agent asks the parent's agent, not a person.")] = False,
) -> ToolResult:
    """Create a task, which another agent works on. A subtask takes its repositories and agent from its parent, and in
    a worktree of its own sees only what the parent has committed. To delegate, create all the subtasks and then end
    your turn. Never poll or sleep: on a step that waits for subtasks, you are woken once with their results when all
    have finished. The result says whether your workflow has such a step."""
    if prompt and description and prompt != description:
        raise ValidationFailed("description: this is an alias of prompt. Pass only one of them.", "description")
    if repositories and (repository_id or base_branch):
        raise ValidationFailed("repositories: pass either this, or repository_id and base_branch.", "repositories")
    choices = [RepositoryChoice(**vars(argument)) for argument in repositories]
    should_start = start_when_unblocked if blocked_by and start_when_unblocked is not None else start_agent
    if principal.actor.session_id and not workspace_id:
        [workspace_id] = principal.workspace_ids  # Saves a query for the parent's workspace.
    new_task = NewTask(
        title=title,
        description=prompt or description,
        parent_id=parent_id,
        workspace_id=workspace_id,
        workflow_id=workflow_id,
        workflow_step_id=workflow_step_id,
        agent_profile_id=agent_profile_id,
        start_agent=should_start,
        workspace_mode=workspace_mode,
        repositories=choices or _build_repository_choices(principal, repository_id, base_branch, parent_id),
        external_id=external_id or None,
        blocked_by=blocked_by or [],
        autopilot=autopilot,
    )
    task, deduplicated = services.create_task(principal, new_task)
    result = serializers.compact_task(vars(task), None) | ({"deduplicated": True} if deduplicated else {})
    if deduplicated and not task.is_open:
        return result | {"note": FINISHED_DUPLICATE_NOTE}
    if not task.parent_id or not (parent_rows := select_parent(task.parent_id)):  # One row per repository.
        return result
    if task.parent_id == principal.actor.task_id:
        result["note"] = _build_delegation_note(parent_rows[0], is_launched=bool(principal.actor.token_hash))
    if should_start and not deduplicated and any(_branches_from_parent(task, new_task, row) for row in parent_rows):
        list_paths = branches.defer_list_uncommitted_paths(principal, task.parent_id)
        return partial(_add_uncommitted_warning, result, list_paths)
    return result


def _branches_from_parent(task: Task, new_task: NewTask, parent: ParentRow) -> bool:
    """Whether `task` gets a separate checkout of `parent.repository_id`, in which the parent has one."""
    if not parent.repository_id or not parent.worktree_id or task.shares_parent_worktree:
        return False
    repository_ids = {choice.repository_id for choice in new_task.repositories}
    return not repository_ids or parent.repository_id in repository_ids


def _build_repository_choices(
    principal: McpPrincipal, repository_id: UUID | None, base_branch: str, parent_id: UUID | None
) -> list[RepositoryChoice]:
    if base_branch and not repository_id:
        links = list(permissions.get_task(principal, parent_id).repository_links.all()) if parent_id else []
        if len(links) != 1:
            raise ValidationFailed("base_branch: pass the repository_id that the branch belongs to.", "base_branch")
        repository_id = links[0].repository_id
    return [RepositoryChoice(repository_id=repository_id, base_branch=base_branch)] if repository_id else []


def _build_delegation_note(parent: ParentRow, *, is_launched: bool) -> str:
    definition = get_workflow_definition(parent.workflow_id, parent.workflow_revision)
    step = definition.get_step(parent.workflow_step_id)
    delivery = "you are woken with their results" if is_launched else "their results come with your next tool result"
    if should_wait_on_step(definition, step):
        signal_clause = " without signalling" if definition.requires_signal(step) else ""
        return (
            f"Create any other subtasks, then end your turn{signal_clause}. Do not poll: when all finish, {delivery}."
        )
    finish_instruction = (
        "call step_complete_kandev and end your turn" if definition.requires_signal(step) else "end your turn"
    )
    if step_names := " or ".join(f'"{other.name}"' for other in definition.steps if other.waits_for_children):
        return (
            f"Create any other subtasks and finish this step's work, then {finish_instruction}. Do not poll: "
            f"when all have finished and your task is on {step_names}, {delivery}."
        )
    return (
        "No step of your workflow waits for subtasks, so you will not be told when they finish. "
        f"Do not poll: finish your own work, then {finish_instruction}."
    )


def _add_uncommitted_warning(result: Result, list_paths: Callable[[], list[str]]) -> Result:
    if paths := list_paths():
        result["uncommitted_files"] = paths[:MAX_LISTED_FILES]
        result["warning"] = (
            f"The parent has {format_count(len(paths), 'uncommitted file')}, which this subtask does not get: "
            "its worktree starts from a commit. Commit before creating a subtask that needs them, or use "
            "workspace_mode inherit_parent."
        )
    return result
