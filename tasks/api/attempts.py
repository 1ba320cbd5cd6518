"""Routes for running one task with several agents."""

from functools import partial
from typing import TypedDict
from uuid import UUID

from kandev.core.api.routing import Routes
from tasks import lifecycle, permissions
from tasks.api.actions import IdempotencyHeaders, run_action
from tasks.authentication import TaskPrincipal
from tasks.models import AttemptStatus, State
from tasks.queries.attempts import AttemptCheck, AttemptFigures, list_attempts
from tasks.schemas import responses
from tasks.schemas.requests import AttemptProfiles
from tasks.services.attempts import read_changes

routes = Routes()


class AttemptDiff(TypedDict):
    file_count: int
    additions: int
    deletions: int


class Attempt(TypedDict):
    """`diff` is null while this host has no branch of it. `tokens` and `cost` include its subtasks."""

    task_id: UUID
    status: AttemptStatus
    state: State
    agent_profile_id: UUID | None
    agent_name: str
    summary: str
    diff: AttemptDiff | None
    checks: list[AttemptCheck]
    tokens: int
    cost: float
    turn_count: int
    agent_seconds: int


class Attempts(TypedDict):
    attempts: list[Attempt]


def _serialize_attempt(principal: TaskPrincipal, figures: AttemptFigures) -> Attempt:
    task, changes = figures.task, read_changes(principal, figures.task.id)
    diff = AttemptDiff(file_count=len(changes.files), additions=changes.additions, deletions=changes.deletions)
    return Attempt(
        task_id=task.id,
        status=AttemptStatus(task.attempt_status),
        state=State(task.state),
        agent_profile_id=task.agent_profile_id,
        agent_name=figures.agent_name,
        summary=figures.summary,
        diff=None if changes.error else diff,
        checks=figures.checks,
        tokens=figures.tokens,
        cost=figures.cost,
        turn_count=figures.turn_count,
        agent_seconds=figures.agent_seconds,
    )


@routes.add("GET", "tasks/{id}/attempts", "list_attempts")
def get_attempts(principal: TaskPrincipal, id: UUID) -> Attempts:
    """Compares the attempts of which the task is one, oldest first. The list is empty for any other task."""
    attempts = list_attempts(permissions.get_task(principal, id).id)
    return {"attempts": [_serialize_attempt(principal, figures) for figures in attempts]}


@routes.add("POST", "tasks/{id}/duplicate", "duplicate_task", status=201)
def duplicate_task(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders, body: AttemptProfiles) -> Attempts:
    """Starts an attempt with each agent, from one base commit. A task that is not started becomes the first."""
    command = partial(lifecycle.duplicate_task, profile_ids=body.agent_profile_ids)
    run_action(principal, id, "duplicate", headers.key, command)
    return get_attempts(principal, id)


@routes.add("POST", "tasks/{id}/keep", "keep_attempt")
def keep_attempt(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders) -> responses.Task:
    """Archives the other attempts, and lets this one complete and land. Returns 409 if another was kept."""
    task, _ = run_action(principal, id, "keep", headers.key, lifecycle.keep_attempt)
    return responses.serialize_task(vars(task), is_staff=principal.is_staff)
