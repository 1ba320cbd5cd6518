"""Routes for a task's files: its diff and checkpoints, and merging, updating and restoring them."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, TypedDict
from uuid import UUID

from pydantic import Field

from kandev.core.api.routing import Routes
from kandev.core.pagination import Page, PageQuery
from kandev.core.serialization import select_fields
from kandev.core.types import RequestModel, ShortText, Text
from tasks import lifecycle, permissions
from tasks.actor import Actor
from tasks.api.actions import IdempotencyHeaders, run_action
from tasks.authentication import TaskPrincipal
from tasks.models import Run, Task
from tasks.schemas import responses
from tasks.services import branches, pushes
from workflows.engine.actions import MergeStrategy

MAX_PATH_LENGTH = 4096

routes = Routes()


class MergeOptions(RequestModel):
    expected_revision: ShortText = ""
    strategy: MergeStrategy | None = None
    force: bool = False


class PushOptions(RequestModel):
    expected_revision: ShortText = ""


class DiffQuery(RequestModel):
    path: Annotated[Text, Field(max_length=MAX_PATH_LENGTH)] = ""
    checkpoint_id: UUID | None = None
    since_review: bool = False


class Diff(TypedDict):
    """`files` and the totals are always complete. `patch` is that of `path` if one is given, and may be truncated."""

    base: str
    branch: str
    patch: str
    truncated: bool
    revision: str
    files: list[branches.ChangedFile]
    additions: int
    deletions: int
    skipped_paths: list[str]


class RestoreOptions(RequestModel):
    checkpoint_id: UUID


@routes.add("POST", "tasks/{id}/merge", "merge_task", status=202)
def merge_task(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders, body: MergeOptions) -> responses.Run:
    """Queues the task's landing on its base branch, or returns 409 with the reason. `force` skips the checks."""
    run = branches.merge_task(
        principal,
        id,
        expected_revision=body.expected_revision,
        strategy=body.strategy or "",
        force=body.force,
        key=headers.key,
    )
    return responses.serialize_run(vars(run))


@routes.add("POST", "tasks/{id}/push", "push_task", status=202)
def push_task(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders, body: PushOptions) -> responses.Run:
    """Queues a push of the task's branch to the remote of each repository that has work, or returns 409."""
    run = pushes.push_task(principal, id, expected_revision=body.expected_revision, key=headers.key)
    return responses.serialize_run(vars(run))


def _enqueue_run(
    principal: TaskPrincipal, task_id: UUID, action: str, key: str, command: Callable[[Task, Actor], Run]
) -> responses.Run:
    _, run = run_action(principal, task_id, action, key, command)
    return responses.serialize_run(vars(run))


@routes.add("POST", "tasks/{id}/update-from-base", "update_from_base", status=202)
def update_from_base(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders) -> responses.Run:
    """Merges the base branch into the task's branch. A conflict goes to the task's agent."""
    return _enqueue_run(principal, id, "update-from-base", headers.key, lifecycle.update_from_base)


@routes.add("POST", "tasks/{id}/rerun-setup", "rerun_setup", status=202)
def rerun_setup(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders) -> responses.Run:
    """Runs the setup script of each of the task's repositories again."""
    return _enqueue_run(principal, id, "rerun-setup", headers.key, lifecycle.rerun_setup)


@routes.add("POST", "tasks/{id}/restore", "restore_checkpoint", status=202)
def restore_checkpoint(
    principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders, body: RestoreOptions
) -> responses.Run:
    """Restores the branch and the files of a checkpoint. The current ones get a checkpoint first."""
    restore = partial(lifecycle.restore_checkpoint, checkpoint_id=body.checkpoint_id)
    return _enqueue_run(principal, id, "restore", headers.key, restore)


@routes.add("GET", "tasks/{id}/checkpoints", "list_checkpoints", items_key="checkpoints")
def list_checkpoints(principal: TaskPrincipal, id: UUID, query: PageQuery) -> Page[responses.Checkpoint]:
    """Lists the snapshots of the task's files, oldest first."""
    return query.serialize_page(permissions.get_task(principal, id).checkpoints.all(), responses.serialize_checkpoint)


@routes.add("GET", "tasks/{id}/diff", "get_diff")
def get_diff(principal: TaskPrincipal, id: UUID, query: DiffQuery) -> Diff:
    """Returns the task's changes to its base, committed or not; or, with `checkpoint_id`, those of one turn.

    `since_review` selects the changes since your last review, or returns 409 if you have submitted none.
    """
    diff = branches.get_diff(
        principal, id, path=query.path, checkpoint_id=query.checkpoint_id, since_review=query.since_review
    )
    return select_fields(Diff, vars(diff))
