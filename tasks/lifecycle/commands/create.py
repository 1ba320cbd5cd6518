"""Creating tasks."""

from collections.abc import Sequence
from typing import NamedTuple

from kandev.core.errors import ApplicationError, Conflict, ValidationFailed
from tasks.actor import Actor
from tasks.lifecycle.commands import references
from tasks.lifecycle.commands.authorization import lock_task_for_actor, set_actor
from tasks.lifecycle.commands.dependencies import replace_dependencies
from tasks.lifecycle.commands.repositories import validate_repositories
from tasks.lifecycle.rules import gates, limits, subtrees, transitions
from tasks.lifecycle.store.attachments import link_uploads
from tasks.lifecycle.store.loaders import get_definition, get_referenced_task, get_task
from tasks.lifecycle.store.repositories import get_repository_links, set_repository_links
from tasks.lifecycle.store.run_queue import enqueue_run
from tasks.lifecycle.store.sessions import get_primary_session
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.workspaces import select_task_ids_by_external_id
from tasks.models import EventKind, LimitKind, Run, State, Task
from tasks.models.json_types import PendingEntry
from tasks.schemas.requests import MAX_BULK_LINKS, NewTask, RepositoryChoice, list_attachment_ids
from tasks.unit_of_work import begin_unit_of_work
from workflows.prompts import render_prompt_template

_COPIED_FIELDS = {"title", "description", "state", "priority", "is_ephemeral", "autopilot", "metadata"}


class CreateResult(NamedTuple):
    task: Task
    deduplicated: bool


class _TaskLimitReached(Conflict):
    pass


def create_task(actor: Actor, request: NewTask) -> CreateResult:
    """`request.workspace_id` must be set, to a workspace that the actor may use: see `resolve_workspace_id`.

    Call this outside any unit of work, so that the brake for too many tasks is committed although the request fails.
    """
    try:
        with begin_unit_of_work(request.workspace_id):
            return _create_task(actor, request)
    except _TaskLimitReached:
        if actor.task_id:
            with lock_task_for_actor(actor.task_id, actor) as creator:
                if not creator.limit_kind:
                    limits.apply_brake(creator, LimitKind.TASKS, _describe_task_limit())
                    enqueue_run(creator, cause=Run.Cause.NOTICE, text=render_prompt_template("task_limit_released"))
        raise


def create_tasks(actor: Actor, requests: Sequence[NewTask]) -> list[CreateResult]:
    """Create all of the tasks, or none."""
    if sum(len(request.blocked_by) for request in requests) > MAX_BULK_LINKS:
        message = f"tasks: one call names {MAX_BULK_LINKS:,} predecessors at most. Send it in parts."
        raise ValidationFailed(message, "tasks")
    with begin_unit_of_work() as unit:
        for workspace_id in sorted({request.workspace_id for request in requests if request.workspace_id}):
            unit.lock_workspace(workspace_id)
        results = []
        for index, request in enumerate(requests):
            try:
                results.append(_create_task(actor, request))
            except ApplicationError as error:
                raise error.with_prefix(f"tasks.{index}") from None
    return results


def _create_task(actor: Actor, request: NewTask) -> CreateResult:
    if not (workspace_id := request.workspace_id):
        raise ValidationFailed("workspace_id: say which workspace the task belongs to.", "workspace_id")
    set_actor(actor)
    if request.external_id and (existing_ids := select_task_ids_by_external_id(workspace_id, request.external_id)):
        return CreateResult(get_task(existing_ids[0]), deduplicated=True)
    parent = get_referenced_task(request.parent_id, workspace_id, "parent_id") if request.parent_id else None
    workflow_id = request.workflow_id
    if parent and not workflow_id and not request.workflow_step_id:
        workflow_id = get_definition(parent).subtask_workflow_id or parent.workflow_id
    definition, step = references.resolve_step(workspace_id, workflow_id, request.workflow_step_id)
    task = Task(
        workspace_id=workspace_id,
        workflow_id=definition.id,
        workflow_step_id=step.id,
        external_id=request.external_id or "",
        created_by_id=actor.user.pk if actor.user else None,
        creator_task_id=actor.task_id,
        awaits_predecessors=bool(request.blocked_by),
        **{name: getattr(request, name) for name in _COPIED_FIELDS},
    )
    if parent:
        _inherit_from_parent(task, parent, shares_worktree=request.workspace_mode == "inherit_parent")
    elif request.workspace_mode == "inherit_parent":
        raise ValidationFailed("workspace_mode: inherit_parent needs a parent_id.", "workspace_mode")
    if request.agent_profile_id:
        references.set_agent_profile(task, request.agent_profile_id)
    _link_repositories(task, parent, request.repositories)
    if actor.is_agent:
        gates.validate_agent_placement(task, definition, None if request.state == State.COMPLETED else step)
        _count_agent_created_task(task, actor, parent)
    text = f'Created on "{step.name}"' + (f' as a subtask of "{parent.title}".' if parent else ".")
    record_event(task, EventKind.CREATED, text)
    transitions.arrive_at_step(task, PendingEntry(on_enter=True, start=request.start_agent))
    if request.attachments:
        link_uploads(task, actor, list_attachment_ids(request.attachments))
    if request.blocked_by:
        replace_dependencies(task, request.blocked_by, "blocked_by")
    return CreateResult(task, deduplicated=False)


def _inherit_from_parent(task: Task, parent: Task, *, shares_worktree: bool) -> None:
    references.validate_new_parent(parent)
    if parent.depth >= subtrees.MAX_DEPTH:
        message = f"parent_id: a tree of tasks is {subtrees.MAX_DEPTH} levels deep at most."
        raise ValidationFailed(message, "parent_id")
    task.parent, task.host, task.shares_parent_worktree = parent, parent.host, shares_worktree
    task.may_have_attachments = parent.may_have_attachments
    session = None if parent.agent_profile_id else get_primary_session(parent)
    task.agent_profile_id = session.agent_profile_id if session else parent.agent_profile_id


def _link_repositories(task: Task, parent: Task | None, choices: Sequence[RepositoryChoice]) -> None:
    """A subtask has its parent's repositories, unless it names its own."""
    inherited = [(link.repository_id, "") for link in get_repository_links(parent)] if parent else []
    requested = [(choice.repository_id, choice.base_branch) for choice in choices]
    if requested:
        validate_repositories(task.workspace_id, choices)
        if task.shares_parent_worktree and set(requested) != set(inherited):
            raise ValidationFailed("repositories: the task shares its parent's files, so it has those.", "repositories")
    set_repository_links(task, requested or inherited)


def _count_agent_created_task(task: Task, actor: Actor, parent: Task | None) -> None:
    if parent and parent.depth >= limits.MAX_AGENT_DEPTH:
        raise Conflict(f"Agents nest subtasks {limits.MAX_AGENT_DEPTH} deep at most. Do this work in your own task.")
    if not (creator := get_task(actor.task_id) if actor.task_id else parent):
        return
    origin = limits.get_origin_task(creator)
    if origin.unattended_task_count >= limits.MAX_TASKS:
        raise _TaskLimitReached(f"{_describe_task_limit()} End your turn: a person decides whether to continue.")
    origin.unattended_task_count += 1
    origin.save()
    task.origin_id = origin.id


def _describe_task_limit() -> str:
    return f"Agents have created {limits.MAX_TASKS} tasks under one root with no person acting."
