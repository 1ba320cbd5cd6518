"""The values of a task on which a user's decision depends. Messages, usage and queued runs are not among them."""

from collections.abc import Collection
from typing import Any
from uuid import UUID

from django.db.models import OuterRef, Subquery

from kandev.core.versions import encode_version
from tasks.models import TERMINAL_STATES, Run, Task
from tasks.queries.wait_context import TaskRow


def get_position_values(row: TaskRow) -> dict[str, Any]:
    """The values that a card shows. An open task changes its state with every turn, so all open states are equal."""
    return {
        "step": row["visit"],
        "outcome": row["state"] if row["state"] in TERMINAL_STATES else "",
        "archived": row["archived_at"] is not None,
    }


def get_progress_values(task_ids: Collection[UUID]) -> dict[UUID, dict[str, Any]]:
    """The values that the inbox and the task page show."""
    turns = Run.objects.filter(task=OuterRef("id"), kind=Run.Kind.PROMPT, started_at__isnull=False)
    rows = Task.objects.filter(id__in=task_ids).values(
        *("id", "visit", "state", "archived_at", "limit_kind", "plan__content"),
        turn_number=Subquery(turns.order_by("-number").values("number")[:1]),
    )
    return {
        row["id"]: get_position_values(row)
        | {"turn": row["turn_number"], "brake": row["limit_kind"], "plan": row["plan__content"]}
        for row in rows
    }


def get_task_versions(task_ids: Collection[UUID]) -> dict[UUID, str]:
    return {task_id: encode_version(values) for task_id, values in get_progress_values(task_ids).items()}
