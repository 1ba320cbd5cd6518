"""Refusing an action on a task that has changed since the page showed it.

forms.js sends the `data-version` of the form's closest ancestor that has one. `board_view` has it checked, under the
lock, for every POST with a `task_id`.
"""

from collections.abc import Collection
from functools import partial
from typing import Any
from uuid import UUID

from django.http import HttpRequest

from kandev.core.text import truncate_text
from kandev.core.versions import (
    MAX_QUOTED_LENGTH,
    StaleVersion,
    encode_version,
    get_submitted_version,
    list_changed_names,
    list_version_names,
)
from tasks.authentication import TaskPrincipal
from tasks.models import State, Task
from tasks.queries.task_versions import get_progress_values

POSITION_NAMES = ("step", "outcome", "archived")
EDITABLE_FIELDS = ("title", "description", "priority", "agent_profile_id")
_OUTCOME_CHANGES: dict[str, str] = {
    State.COMPLETED: "it is completed",
    State.FAILED: "it has failed",
    State.CANCELLED: "it was cancelled",
}


def expect_task_version(
    request: HttpRequest, principal: TaskPrincipal, task_id: UUID, names: Collection[str] | None = None
) -> None:
    """Have the next lock of the task compare the submitted version: all its values, or only `names`."""
    if version := get_submitted_version(request):
        principal.task_preconditions[task_id] = partial(_require_version, version, names)


def get_editable_values(task: Task) -> dict[str, Any]:
    """The values that the edit dialog shows."""
    links = task.repository_links.order_by("repository_id").values_list("repository_id", "base_branch")
    return {name: getattr(task, name) for name in EDITABLE_FIELDS} | {"repositories": list(links)}


def _require_version(version: str, names: Collection[str] | None, task: Task) -> None:
    shown_names = list_version_names(version)
    is_edit = "title" in shown_names
    values = get_editable_values(task) if is_edit else get_progress_values([task.id])[task.id]
    changed_names = [name for name in list_changed_names(version, values) if names is None or name in names]
    if not changed_names:
        return
    raise StaleVersion(
        "The task was edited since you opened this form" if is_edit else "The task has moved on",
        [_describe_change(task, name) for name in changed_names],
        "Nothing was saved. Save again to replace that." if is_edit else "Nothing was done. Look again, then retry.",
        encode_version({name: values[name] for name in shown_names if name in values}),
    )


def _describe_change(task: Task, name: str) -> str:
    match name:
        case "step":
            return f'it was moved to "{task.workflow_step.name}"'
        case "outcome":
            return _OUTCOME_CHANGES.get(task.state, "it was reopened")
        case "archived":
            return "it was archived" if task.archived_at else "it was unarchived"
        case "turn":
            return "its agent has started another turn"
        case "brake":
            return "a brake has stopped it" if task.limit_kind else "its brake was released"
        case "plan":
            return "its plan has changed"
        case "agent_profile_id":
            return f'its agent is now "{task.agent_profile or "Default"}"'
        case "repositories":
            return "its repositories or their base branches have changed"
        case _:
            return f'its {name} is now "{truncate_text(getattr(task, name), MAX_QUOTED_LENGTH)}"'
