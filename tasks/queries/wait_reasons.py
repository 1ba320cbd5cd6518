"""What each task waits for (`waiting_on`), derived from the rows in a fixed number of queries."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any
from uuid import UUID

from django.db.models import OuterRef, Q, QuerySet, Subquery

from kandev.core.db.compiled_query import compiled_query
from tasks.models import OPEN_CHILD, TERMINAL_STATES, State, Task
from tasks.queries.wait_context import WAIT_FIELDS, TaskRow, WaitContext
from tasks.queries.wait_rules import derive_wait_reason
from tasks.queries.wait_types import WaitReason

MAX_DESCENDANT_ROWS = 2000
_get_activity = itemgetter(
    "run_count", "primary_session_id", "awaits_predecessors", "visit_row_id", "limit_kind", "archived_at"
)


def select_task_rows(tasks: QuerySet[Task], names: Sequence[str]) -> QuerySet[Task, TaskRow]:
    rows: QuerySet[Task, Any] = tasks.values(*names)
    return rows


@compiled_query
def _select_active_descendants(root_ids: list[UUID]) -> QuerySet[Task, TaskRow]:
    is_active = Q(run_count__gt=0) | Q(awaits_predecessors=True)
    descendants = Task.objects.filter(OPEN_CHILD, is_active, root_id__in=root_ids, depth__gt=0)
    return select_task_rows(descendants, WAIT_FIELDS)[:MAX_DESCENDANT_ROWS]


@compiled_query
def _select_one_child_per_parent(parent_ids: list[UUID]) -> QuerySet[Task, TaskRow]:
    child_id = Subquery(Task.objects.filter(OPEN_CHILD, parent=OuterRef("id")).values("id")[:1])
    child_ids = Task.objects.filter(id__in=parent_ids).values(child_id=child_id)
    return select_task_rows(Task.objects.filter(id__in=child_ids), WAIT_FIELDS)


def get_wait_reasons(rows: Sequence[TaskRow]) -> dict[UUID, WaitReason]:
    """The reasons of the open tasks among `rows`, and of the completed ones whose work has not landed.

    A parent's reason names the descendant that blocks it.
    """
    completed = WaitContext([row for row in rows if row["state"] == State.COMPLETED and row["worktree_id"]])
    rows = [row for row in rows if row["state"] not in TERMINAL_STATES and not row["archived_at"]]
    rows += filter(completed.find_worktree_to_land, completed.rows)
    reasons = derive_wait_reasons(rows)
    if parents := [row for row in rows if reasons[row["id"]].kind == "children"]:
        _name_blocking_descendants(parents, reasons)
    return reasons


def derive_wait_reasons(rows: Sequence[TaskRow]) -> dict[UUID, WaitReason]:
    """This includes finished tasks, which may still need a user: one that failed, or whose last merge is held."""
    context, reasons = WaitContext(rows), {}
    # Most tasks on a large board have had no activity. Those with the same step and parent have the same reason.
    shared_reasons: dict[tuple[UUID, UUID | None], WaitReason] = {}
    for row in rows:
        if any(_get_activity(row)) or row["state"] in TERMINAL_STATES or row["id"] in context.ids_with_children:
            reasons[row["id"]] = derive_wait_reason(row, context)
        else:
            key = (row["workflow_step_id"], row["parent_id"])
            reason = shared_reasons.get(key) or shared_reasons.setdefault(key, derive_wait_reason(row, context))
            # A `slot` reason depends on the task's own dependents.
            reasons[row["id"]] = derive_wait_reason(row, context) if reason.kind == "slot" else reason
    return reasons


def _name_blocking_descendants(parents: Sequence[TaskRow], reasons: dict[UUID, WaitReason]) -> None:
    """Extend each parent's reason with that of one descendant, preferring one that needs a user."""
    active_rows = _select_active_descendants(list({parent["root_id"] for parent in parents}))
    child_rows = _select_one_child_per_parent([parent["id"] for parent in parents])
    descendants = {row["id"]: row for row in (*active_rows, *child_rows)}
    descendant_reasons = derive_wait_reasons(list(descendants.values()))
    remaining_ids = {parent["id"] for parent in parents}
    inner_node_ids = {row["parent_id"] for row in descendants.values()}
    for row in sorted(descendants.values(), key=lambda row: not descendant_reasons[row["id"]].needs_person):
        reason, ancestor_id = descendant_reasons[row["id"]], row["parent_id"]
        if reason.kind == "children" and row["id"] in inner_node_ids:
            continue
        while ancestor_id:
            if ancestor_id in remaining_ids:
                remaining_ids.remove(ancestor_id)
                detail = f'{reasons[ancestor_id].detail} "{row["title"]}": {reason.detail}'
                reasons[ancestor_id] = WaitReason("children", detail, task_id=row["id"])
            ancestor_id = descendants[ancestor_id]["parent_id"] if ancestor_id in descendants else None
