"""Routes that create, update and control tasks."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Annotated, Literal
from uuid import UUID

from pydantic import Field

from kandev.core.api.routing import Routes
from kandev.core.db.transactions import read_snapshot
from kandev.core.errors import NotFound, ValidationFailed
from kandev.core.pagination import Page
from kandev.core.types import NonBlankText, RequestModel, ShortText, Text, Title
from tasks import lifecycle, permissions, services
from tasks.actor import Actor
from tasks.api.actions import IdempotencyHeaders, run_action
from tasks.authentication import TaskPrincipal
from tasks.models import Plan, State, Task
from tasks.schemas import responses
from tasks.schemas.requests import MAX_BULK, Attachments, NewTask, TaskPatch, list_attachment_ids
from tasks.services import branches

routes = Routes()


class CreatedTask(responses.Task):
    deduplicated: bool


class MovedTask(responses.Task):
    disposition: lifecycle.Disposition


class NewTasks(RequestModel):
    tasks: Annotated[list[NewTask], Field(max_length=MAX_BULK)]


class NewStates(RequestModel):
    ids: Annotated[list[UUID], Field(max_length=MAX_BULK)]
    state: State


class DeleteQuery(RequestModel):
    cascade: bool = False


class Move(RequestModel):
    workflow_id: UUID | None = None
    workflow_step_id: UUID | None = None
    prompt: Text = ""


class NewMessage(RequestModel):
    content: NonBlankText
    delivery_mode: Literal["queued", "interrupt"] = "queued"
    idempotency_key: ShortText = ""
    attachments: Attachments = Field(default_factory=list)


class Approval(RequestModel):
    visit: int | None = None
    expected_revision: ShortText = ""
    expected_plan_version: ShortText = ""


class Completion(RequestModel):
    summary: Text = ""


class NewPlan(RequestModel):
    content: NonBlankText
    title: Title = ""


def _serialize_task(principal: TaskPrincipal, task: Task) -> responses.Task:
    return responses.serialize_task(vars(task), is_staff=principal.is_staff)


def _serialize_created_tasks(principal: TaskPrincipal, results: list[lifecycle.CreateResult]) -> list[CreatedTask]:
    tasks = responses.serialize_tasks([vars(result.task) for result in results], is_staff=principal.is_staff)
    return [{**task, "deduplicated": result.deduplicated} for task, result in zip(tasks, results, strict=True)]


@routes.add("POST", "tasks", "create_task", status=201, is_duplicate=itemgetter("deduplicated"))
def create_task(principal: TaskPrincipal, body: NewTask) -> CreatedTask:
    """A repeated `external_id` returns the existing task, with status 200 and `deduplicated`, and has no effect."""
    return _serialize_created_tasks(principal, [services.create_task(principal, body)])[0]


@routes.add("GET", "tasks/{id}", "get_task")
def get_task(principal: TaskPrincipal, id: UUID) -> responses.Task:
    with read_snapshot():
        return _serialize_task(principal, permissions.get_task(principal, id))


@routes.add("PATCH", "tasks/{id}", "update_task")
def update_task(principal: TaskPrincipal, id: UUID, body: TaskPatch) -> responses.Task:
    return _serialize_task(principal, services.update_task(principal, id, body))


@routes.add("DELETE", "tasks/{id}", "delete_task", status=204)
def delete_task(principal: TaskPrincipal, id: UUID, query: DeleteQuery) -> None:
    """A task with subtasks requires `cascade`, which deletes them too."""
    services.delete_task(principal, id, cascade=query.cascade)


@routes.add("POST", "tasks/bulk", "create_tasks", status=201, items_key="tasks")
def create_tasks(principal: TaskPrincipal, body: NewTasks) -> Page[CreatedTask]:
    """Atomic. The response lists the tasks in request order."""
    return Page(_serialize_created_tasks(principal, services.create_tasks(principal, body.tasks)), len(body.tasks))


@routes.add("PATCH", "tasks/bulk", "set_states", items_key="tasks")
def set_states(principal: TaskPrincipal, body: NewStates) -> Page[responses.Task]:
    """Atomic. The response lists the tasks in request order."""
    tasks = services.set_states(principal, body.ids, body.state)
    return Page(responses.serialize_tasks([vars(task) for task in tasks], is_staff=principal.is_staff), len(body.ids))


@routes.add("POST", "tasks/{id}/move", "move_task")
def move_task(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders, body: Move) -> MovedTask:
    """Moves the task to a step, or to a workflow's start step. `prompt` is added to the agent's next prompt."""
    if not body.workflow_id and not body.workflow_step_id:
        raise ValidationFailed("workflow_step_id: required unless workflow_id is given.", "workflow_step_id")
    move = partial(lifecycle.move_task, workflow_id=body.workflow_id, step_id=body.workflow_step_id, prompt=body.prompt)
    task, disposition = run_action(principal, id, "move", headers.key, move)
    return {**_serialize_task(principal, task), "disposition": disposition}


def _run_command(
    principal: TaskPrincipal, task_id: UUID, action: str, key: str, command: Callable[[Task, Actor], object]
) -> responses.Task:
    task, _ = run_action(principal, task_id, action, key, command)
    return _serialize_task(principal, task)


@routes.add("POST", "tasks/{id}/archive", "archive_task")
def archive_task(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders) -> responses.Task:
    """Also archives the task's open descendants."""
    return _run_command(principal, id, "archive", headers.key, lifecycle.archive_task)


@routes.add("POST", "tasks/{id}/unarchive", "unarchive_task")
def unarchive_task(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders) -> responses.Task:
    """Also restores the descendants that were archived with the task."""
    return _run_command(principal, id, "unarchive", headers.key, lifecycle.unarchive_task)


@routes.add("POST", "tasks/{id}/detach", "detach_task")
def detach_task(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders) -> responses.Task:
    """Removes the task from its parent."""
    return _run_command(principal, id, "detach", headers.key, lifecycle.detach_task)


@routes.add("POST", "tasks/{id}/start", "start_task")
def start_task(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders) -> responses.Task:
    """Starts the task's agent, releases a brake, or reopens a finished task."""
    return _run_command(principal, id, "start", headers.key, lifecycle.start_task)


@routes.add("POST", "tasks/{id}/cancel", "cancel_turn")
def cancel_turn(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders) -> responses.Task:
    """Cancels the agent's turn. To cancel the task, set its state."""
    return _run_command(principal, id, "cancel", headers.key, lifecycle.cancel_turn)


@routes.add("POST", "tasks/{id}/stop", "stop_agent")
def stop_agent(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders) -> responses.Task:
    """Ends the turn, the process and the session. The task stays open."""
    return _run_command(principal, id, "stop", headers.key, lifecycle.stop_agent)


@routes.add("POST", "tasks/{id}/approve", "approve_move")
def approve_move(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders, body: Approval) -> responses.Task:
    """Approves the pending move. `visit`, `expected_revision` and `expected_plan_version`, if set, must be current."""
    task = branches.approve_move(principal, id, **body.model_dump(), key=headers.key)
    return _serialize_task(principal, task)


@routes.add("POST", "tasks/{id}/complete-step", "complete_step")
def complete_step(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders, body: Completion) -> responses.Task:
    """Sends the completion signal on the agent's behalf. Required checks and approval still apply."""
    complete = partial(lifecycle.complete_step_manually, summary=body.summary)
    return _run_command(principal, id, "complete-step", headers.key, complete)


@routes.add("POST", "tasks/{id}/messages", "send_message", status=202)
def send_message(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders, body: NewMessage) -> responses.Run:
    """Queues a message as a separate turn. A repeated idempotency key returns the original run, and has no effect."""
    if len(keys := {headers.key, body.idempotency_key} - {""}) > 1:
        raise ValidationFailed(
            "idempotency_key: differs from the Idempotency-Key header. Send only one.", "idempotency_key"
        )
    interrupt = body.delivery_mode == "interrupt"
    with permissions.lock_task_for_message(principal, id) as task:
        run = lifecycle.send_message(
            task,
            principal.actor,
            body.content,
            key="".join(keys),
            interrupt=interrupt,
            attachment_ids=list_attachment_ids(body.attachments),
        )
    return responses.serialize_run(vars(run))


@routes.add("GET", "tasks/{id}/plan", "get_plan")
def get_plan(principal: TaskPrincipal, id: UUID) -> responses.Plan:
    for row in Plan.objects.filter(task=permissions.get_task(principal, id)).values():
        return responses.serialize_plan(row)
    raise NotFound("The task has no plan yet.")


@routes.add("PUT", "tasks/{id}/plan", "save_plan")
def save_plan(principal: TaskPrincipal, id: UUID, body: NewPlan) -> responses.Plan:
    with permissions.lock_task_for_update(principal, id) as task:
        plan = lifecycle.save_plan(task, principal.actor, content=body.content, title=body.title)
    return responses.serialize_plan(vars(plan))
