"""What the task actions have in common: each takes an `Idempotency-Key` header."""

from collections.abc import Callable
from uuid import UUID

from pydantic import Field

from kandev.core.types import RequestModel, ShortText
from tasks import lifecycle, permissions
from tasks.actor import Actor
from tasks.authentication import TaskPrincipal
from tasks.models import Task


class IdempotencyHeaders(RequestModel):
    key: ShortText = Field("", alias="Idempotency-Key")


def run_action[Result](
    principal: TaskPrincipal, task_id: UUID, action: str, key: str, command: Callable[[Task, Actor], Result]
) -> tuple[Task, Result]:
    """Call `command` on the locked task, unless `action` has succeeded with `key`. Return the task and the result."""
    with permissions.lock_task_for_update(principal, task_id) as task:
        result = lifecycle.run_once(task, action, key, lambda: command(task, principal.actor))
    return task, result
