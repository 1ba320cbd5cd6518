"""Tools that signal step completion, and that update, move, stop and delete tasks."""

from typing import Annotated
from uuid import UUID

from pydantic import Field

from kandev.core.errors import ValidationFailed
from kandev.core.types import Text, Title
from mcp_gateway import serializers
from mcp_gateway.argument_types import OwnTaskId, TaskId
from mcp_gateway.authentication import NO_TASK_MESSAGE, McpPrincipal
from mcp_gateway.registry import Effect, Mode, Result, register_tool
from tasks import lifecycle, permissions, services
from tasks.models import State, Task
from tasks.schemas import responses
from tasks.schemas.requests import TaskPatch


@register_tool("step_complete_kandev", Mode.TASK, effect=Effect.ADDS)
def step_complete(
    principal: McpPrincipal,
    *,
    summary: Annotated[str, Field(description="What you did, with any pull request links. A parent reads this.")],
    handoff: Annotated[str, Field(description="What the next step's agent needs to know.")] = "",
    blockers: Annotated[str, Field(description="Problems that remain. Omit if there are none.")] = "",
) -> Result:
    """Signal that your task's current workflow step is complete. Call it last, once every requirement of the step is
    met, then end your turn. A step that requires this signal never moves on without it. Do not call it while you wait
    for an answer. It is safe to call again after a dropped connection."""
    task_id = principal.own_task_id
    return dict(lifecycle.signal_step(task_id, principal.actor, summary=summary, handoff=handoff, blockers=blockers))


@register_tool("update_task_kandev", Mode.TASK, effect=Effect.OVERWRITES)
def update_task(
    principal: McpPrincipal,
    *,
    task_id: TaskId,
    title: Title | None = None,
    description: Text | None = None,
    state: State | None = None,
) -> Result:
    """Change the title, description or state of your task ("self"), a subtask or a task that you created. Set FAILED
    if the work cannot be done. To finish a step, use step_complete_kandev instead."""
    arguments = {"title": title, "description": description, "state": state}
    # Models send "" for a field that they do not mean to change.
    if not (changes := {name: value for name, value in arguments.items() if value}):
        raise ValidationFailed("Pass a title, a description or a state to change.")
    return serializers.serialize_task(vars(services.update_task(principal, task_id, TaskPatch.model_validate(changes))))


@register_tool("set_task_title_kandev", Mode.TASK, effect=Effect.OVERWRITES)
def set_task_title(principal: McpPrincipal, *, title: Title) -> Result:
    """Rename your task, in a few words that say what the work is. Its branch keeps its name."""
    task = services.update_task(principal, principal.own_task_id, TaskPatch(title=title))
    return serializers.serialize_task(vars(task))


@register_tool("update_task_state_kandev", Mode.CONFIG, Mode.EXTERNAL, effect=Effect.OVERWRITES)
def update_task_state(principal: McpPrincipal, *, task_id: TaskId, state: State) -> Result:
    """Set a task's state. COMPLETED, FAILED and CANCELLED finish it, which may wake its parent. COMPLETED is rejected
    while an approval, a required check or an open question is pending."""
    return serializers.serialize_task(vars(services.update_task(principal, task_id, TaskPatch(state=state))))


@register_tool("move_task_kandev", Mode.TASK, Mode.CONFIG, Mode.EXTERNAL, effect=Effect.OVERWRITES)
def move_task(
    principal: McpPrincipal,
    *,
    task_id: TaskId,
    workflow_id: UUID,
    workflow_step_id: UUID,
    prompt: Annotated[Text, Field(description="A note for the agent of that step.")] = "",
) -> Result:
    """Move a task to another step, for instance back for rework. A move of your own task waits until your turn ends.
    No move skips an approval, a required check or an open question."""
    with permissions.lock_task_for_update(principal, task_id) as task:
        disposition = lifecycle.move_task(
            task, principal.actor, workflow_id=workflow_id, step_id=workflow_step_id, prompt=prompt
        )
    result = {"disposition": disposition, "task": serializers.serialize_task(vars(task))}
    if disposition == lifecycle.Disposition.DEFERRED:
        result["note"] = (
            f"The move is deferred until a person releases the task. {task.limit_reason}"
            if task.limit_kind
            else "The move is deferred until your turn ends. End your turn now."
        )
    return result


@register_tool("stop_task_kandev", Mode.TASK, effect=Effect.OVERWRITES)
def stop_task(principal: McpPrincipal, *, task_id: TaskId) -> Result:
    """Cancel a descendant task. Its agent stops, and it ends CANCELLED along with its open subtasks. To redirect
    it instead, use message_task_kandev."""
    if not principal.actor.task_id:
        raise ValidationFailed(NO_TASK_MESSAGE)
    return serializers.serialize_task(vars(services.stop_task(principal, task_id)))


@register_tool("archive_task_kandev", Mode.TASK, Mode.CONFIG, Mode.EXTERNAL, effect=Effect.OVERWRITES)
def archive_task(principal: McpPrincipal, *, task_id: TaskId) -> Result:
    """Archive a task and its open subtasks, and stop their agents. A person can restore them."""
    with permissions.lock_task_for_update(principal, task_id) as task:
        lifecycle.archive_task(task, principal.actor)
    return serializers.serialize_task(vars(task))


@register_tool("delete_task_kandev", Mode.TASK, Mode.CONFIG, Mode.EXTERNAL, effect=Effect.OVERWRITES)
def delete_task(
    principal: McpPrincipal,
    *,
    task_id: TaskId,
    cascade: Annotated[bool, Field(description="Its subtasks too.")] = False,
) -> Result:
    """Permanently delete a task and its history. Prefer archive_task_kandev."""
    services.delete_task(principal, task_id, cascade=cascade)
    return {"deleted": task_id}


@register_tool("add_task_dependency_kandev", Mode.TASK, Mode.EXTERNAL, effect=Effect.ADDS)
def add_task_dependency(principal: McpPrincipal, *, depends_on_task_id: TaskId, task_id: OwnTaskId = None) -> Result:
    """Make a task wait until another is COMPLETED. For a new task, use blocked_by in create_task_kandev."""
    with permissions.lock_task_for_update(principal, principal.resolve_task_id(task_id)) as task:
        lifecycle.add_dependency(task, principal.actor, depends_on_task_id)
    return _serialize_with_predecessors(task)


@register_tool("remove_task_dependency_kandev", Mode.TASK, Mode.EXTERNAL, effect=Effect.OVERWRITES)
def remove_task_dependency(principal: McpPrincipal, *, depends_on_task_id: TaskId, task_id: OwnTaskId = None) -> Result:
    """Stop a task waiting for another, for instance one that failed. With none left to wait for, it proceeds."""
    with permissions.lock_task_for_update(principal, principal.resolve_task_id(task_id)) as task:
        lifecycle.remove_dependency(task, principal.actor, depends_on_task_id)
    return _serialize_with_predecessors(task)


def _serialize_with_predecessors(task: Task) -> Result:
    response = responses.serialize_task(vars(task))
    return {**serializers.compact_task(response, response["waiting_on"]), "blocked_by": response["blocked_by"]}
