"""Editing, moving, archiving and deleting tasks."""

from collections.abc import Sequence
from enum import StrEnum
from uuid import UUID

from kandev.core.errors import Conflict, Forbidden, ValidationFailed
from kandev.core.text import format_count
from tasks.actor import Actor
from tasks.lifecycle.commands import references
from tasks.lifecycle.commands.authorization import (
    lock_task_for_actor,
    require_not_withheld,
    require_running_turn,
    require_unarchived,
)
from tasks.lifecycle.commands.dependencies import replace_dependencies
from tasks.lifecycle.commands.repositories import set_repositories
from tasks.lifecycle.rules import gates, reviews, state_changes, subtrees, transitions
from tasks.lifecycle.store.attachments import replace_uploads
from tasks.lifecycle.store.loaders import get_descendant_ids, get_referenced_task, get_tasks, lock_tasks
from tasks.lifecycle.store.merge_queue import cancel_landing, get_blocking_children
from tasks.lifecycle.store.run_queue import get_running_turn, request_stop
from tasks.lifecycle.store.timeline import record_event
from tasks.models import EventKind, Plan, Run, State, Task
from tasks.models.change_tracking import is_different
from tasks.models.json_types import MoveHold
from tasks.schemas.requests import TaskPatch, list_attachment_ids
from tasks.unit_of_work import SubtreeAction, get_unit_of_work
from workflows.prompts import quote_text, render_prompt_template
from workflows.references import find_queue_run_references, require_unreferenced

_PLAIN_FIELDS = ("title", "description", "priority", "is_ephemeral", "autopilot", "metadata")


class Disposition(StrEnum):
    APPLIED = "applied"
    DEFERRED = "deferred"
    ALREADY_THERE = "already_there"


def update_task(task: Task | UUID, actor: Actor, patch: TaskPatch) -> Task:
    provided = patch.model_fields_set
    with lock_task_for_actor(task, actor, resets_limits="state" in provided) as task:
        values = {name: getattr(patch, name) for name in _PLAIN_FIELDS if name in provided}
        if changed_names := [name for name, value in values.items() if is_different(getattr(task, name), value)]:
            for name in changed_names:
                setattr(task, name, values[name])
            record_event(task, EventKind.EDITED, f"Changed its {', '.join(changed_names)}.", fields=changed_names)
        if "agent_profile_id" in provided:
            references.set_agent_profile(task, patch.agent_profile_id)
        if "repositories" in provided:
            set_repositories(task, patch.repositories)
        if "attachments" in provided and replace_uploads(task, actor, list_attachment_ids(patch.attachments)):
            record_event(task, EventKind.EDITED, "Changed its attachments.")
        if "parent_id" in provided:
            _set_parent(task, patch.parent_id)
        if "blocked_by" in provided:
            replace_dependencies(task, patch.blocked_by, "blocked_by")
        if patch.workflow_step_id or patch.workflow_id not in (None, task.workflow_id):
            move_task(task, actor, workflow_id=patch.workflow_id, step_id=patch.workflow_step_id)
        if "state" in provided:
            _set_state(task, actor, patch.state)
    return task


def set_state(task: Task | UUID, actor: Actor, state: State) -> Task:
    with lock_task_for_actor(task, actor) as task:
        _set_state(task, actor, state)
    return task


def set_states(task_ids: Sequence[UUID], actor: Actor, state: State) -> list[Task]:
    """Set the state of all of the tasks, or of none."""
    with lock_tasks(task_ids):
        return [set_state(task_id, actor, state) for task_id in task_ids]


def _set_state(task: Task, actor: Actor, state: State) -> None:
    if state == task.state:
        return
    if state == State.COMPLETED:
        require_not_withheld(task)
    if actor.is_agent and state == State.COMPLETED:
        require_running_turn(task, actor)
        gates.validate_agent_completion(task)
    if state == State.COMPLETED and (children := get_blocking_children(task)):
        raise Conflict(
            f'The work of its subtask "{children[0].title}" is not merged. '
            "Have the agent merge that branch, or cancel or archive the subtask to discard its work."
        )
    if actor.is_agent and state not in (State.FAILED, State.CANCELLED):
        gates.require_no_brake(task)
    _reject_reopening_by_own_agent(task, actor)
    was_terminal, task.state = task.is_terminal, state
    if not was_terminal and not task.is_terminal:  # `apply_save_effects` records finishing and reopening.
        state_changes.record_state_event(task)
    task.save()
    if not was_terminal:
        _cancel_turn_if_completed(task, actor)


def _reject_reopening_by_own_agent(task: Task, actor: Actor) -> None:
    """Failing a task withdraws its question, so an agent that could reopen it would bypass that question."""
    if actor.task_id == task.id and task.state in (State.FAILED, State.CANCELLED):
        raise Forbidden("You have given this task up. Only a person or its parent can reopen it. End your turn.")


def _cancel_turn_if_completed(task: Task, actor: Actor) -> None:
    """An agent whose task someone else completes would go on changing its files."""
    if task.state == State.COMPLETED and actor.task_id != task.id and request_stop(task, Run.Stop.CANCEL):
        record_event(task, EventKind.CANCEL_REQUESTED, "The task was completed, so its turn is cancelled.")


def _set_parent(task: Task, parent_id: UUID | None) -> None:
    if parent_id == task.id:
        raise ValidationFailed("parent_id: a task cannot be its own parent.", "parent_id")
    if parent_id != task.parent_id and task.is_withheld:
        raise Conflict("parent_id: the attempts of a task have one parent. Keep one of them first.", "parent_id")
    if parent_id and parent_id != task.parent_id:
        references.validate_new_parent(get_referenced_task(parent_id, task.workspace_id, "parent_id"))
    task.parent_id = parent_id
    task.save()


def detach_task(task: Task | UUID, actor: Actor) -> Task:
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        _set_parent(task, None)
    return task


def move_task(
    task: Task | UUID, actor: Actor, *, step_id: UUID | None, workflow_id: UUID | None = None, prompt: str = ""
) -> Disposition:
    """Move the task at once. An agent's move of its own task is deferred until its turn ends.

    A failed or cancelled task is reopened first, and so is a completed one that moves to a step with an agent.
    """
    with lock_task_for_actor(task, actor) as task:
        require_unarchived(task)
        definition, target = references.resolve_step(task.workspace_id, workflow_id, step_id)
        if target.id == task.workflow_step_id:
            return Disposition.ALREADY_THERE
        if not target.allow_manual_move:
            raise Forbidden(f'Only the workflow moves tasks to "{target.name}".', "workflow_step_id")
        if definition.completes_task(target) and actor.task_id != task.id:  # Its own agent's move is held instead.
            require_not_withheld(task)
        if actor.is_agent:
            require_running_turn(task, actor)
            gates.validate_agent_move(task, definition, target)
            prompt = prompt and render_prompt_template("move_note", text=quote_text(prompt))
        _reject_reopening_by_own_agent(task, actor)
        restarts_work = target.starts_agent and not definition.completes_task(target)
        if task.is_terminal and (task.state != State.COMPLETED or restarts_work):
            task.state = State.TODO
            task.save()
        if not definition.completes_task(target):
            cancel_landing(task)
        move = transitions.build_move(definition, target, f"{actor.name} moved it", note=prompt)
        if actor.task_id == task.id and task.is_open and get_running_turn(task):
            task.current_visit.pending_move = {**move, "ends_turn": True}
            record_event(task, EventKind.MOVE_DEFERRED, f'Its agent moves it to "{target.name}" when this turn ends.')
            return Disposition.DEFERRED
        was_open, is_applied = task.is_open, transitions.apply_move(task, move)
        if was_open:
            _cancel_turn_if_completed(task, actor)
        return Disposition.APPLIED if is_applied else Disposition.DEFERRED


def archive_task(task: Task | UUID, actor: Actor) -> Task:
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        task.archived_at = task.archived_at or get_unit_of_work().archive_time
        task.save()
    return task


def unarchive_task(task: Task | UUID, actor: Actor) -> Task:
    """Unarchive the task, and the descendants that were archived together with it."""
    with lock_task_for_actor(task, actor) as task:
        if archived_at := task.archived_at:
            task.archived_at = None
            task.save()
            subtrees.request_change(task, SubtreeAction.UNARCHIVE, archived_at)
    return task


def delete_task(task: Task | UUID, actor: Actor, *, cascade: bool = False) -> None:
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        if (descendant_ids := get_descendant_ids(task)) and not cascade:
            subtasks = format_count(len(descendant_ids), "subtask")
            raise Conflict(f"The task has {subtasks}. Detach them, or delete with cascade.")
        referenced_ids = {reference.target_id for reference in find_queue_run_references(task.workspace_id)}
        require_unreferenced(get_tasks(referenced_ids & {task.id, *descendant_ids}))  # Without loading the subtree.
        subtrees.request_deletion(task, descendant_ids)


def save_plan(task: Task | UUID, actor: Actor, *, content: str, title: str = "") -> Plan:
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        values = {"content": content, **({"title": title} if title else {})}
        move = task.current_visit.pending_move
        is_changed = not Plan.objects.filter(task=task, content=content).exists()
        if is_changed and move and move.get("is_approved"):
            task.current_visit.pending_move = {**move, "hold": MoveHold.APPROVAL, "is_approved": False}
            record_event(task, EventKind.APPROVAL_WITHDRAWN, "Its plan has changed, so its move needs a new approval.")
        if is_changed:
            reviews.restart_reviews(task, "its plan has changed")
        plan, _ = Plan.objects.update_or_create(task=task, defaults=values)
        record_event(task, EventKind.PLAN_SAVED, "The plan was saved.")
    return plan
