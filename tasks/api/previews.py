"""Routes for a task's preview, which runs a repository's `dev_script`."""

from functools import partial
from typing import TypedDict
from uuid import UUID

from kandev.core.api.routing import Routes
from kandev.core.serialization import select_fields
from kandev.core.types import RequestModel
from tasks import lifecycle, permissions
from tasks.api.actions import IdempotencyHeaders, run_action
from tasks.authentication import TaskPrincipal
from tasks.models import PreviewStatus
from tasks.queries.previews import get_preview_state

routes = Routes()


class PreviewOptions(RequestModel):
    repository_id: UUID | None = None


class Preview(TypedDict):
    """`url` is for a browser that is signed in to the board. `revision` is that of the files which are served."""

    status: PreviewStatus
    detail: str
    url: str | None
    repository_id: UUID | None
    revision: str
    log: str


def _serialize_preview(task_id: UUID) -> Preview:
    return select_fields(Preview, vars(get_preview_state(task_id)))


@routes.add("GET", "tasks/{id}/preview", "get_preview")
def get_preview(principal: TaskPrincipal, id: UUID) -> Preview:
    """Returns the status of the task's dev server, its link while it runs, and the end of its log."""
    return _serialize_preview(permissions.get_task(principal, id).id)


@routes.add("POST", "tasks/{id}/start-preview", "start_preview", status=202)
def start_preview(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders, body: PreviewOptions) -> Preview:
    """Runs the `dev_script` of `repository_id`, or else of the task's first repository that has one."""
    command = partial(lifecycle.start_preview, repository_id=body.repository_id)
    run_action(principal, id, "start-preview", headers.key, command)
    return _serialize_preview(id)


@routes.add("POST", "tasks/{id}/stop-preview", "stop_preview")
def stop_preview(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders) -> Preview:
    """Stops the task's dev server, if it runs."""
    run_action(principal, id, "stop-preview", headers.key, lifecycle.stop_preview)
    return _serialize_preview(id)
