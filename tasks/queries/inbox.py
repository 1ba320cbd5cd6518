"""The inbox: the tasks whose wait reason needs a user."""

from collections.abc import Collection
from uuid import UUID

from django.db.models import OuterRef, Q, QuerySet, Subquery

from kandev.core.db.compiled_query import compiled_query
from kandev.core.db.transactions import read_snapshot
from tasks.models import AWAITS_ENTRY, OPEN, Run, State, Task, Worktree
from tasks.queries.wait_context import WAIT_FIELDS, TaskRow, filter_waiting_dependencies
from tasks.queries.wait_reasons import derive_wait_reasons, select_task_rows
from tasks.queries.wait_types import WaitReason
from tasks.queries.wake_condition import build_wake_pending_filter
from workflows.models import WorkflowStep

_INBOX_FIELDS = (*WAIT_FIELDS, "workspace_id", "updated_at")


@compiled_query
def _select_open_candidates(workspace_ids: list[UUID]) -> QuerySet[Task, TaskRow]:
    """The open tasks that can need a user. This leaves out unstarted tasks for which nothing waits."""
    has_activity = Q(run_count__gt=0) | Q(primary_session__isnull=False) | Q(visit__gt=1)
    has_relatives = Q(parent__isnull=False) | Q(awaits_predecessors=True) | build_wake_pending_filter()
    has_stopped = Q(visit_row__pending_move__isnull=False) | Q(visit_row__stop_reason__gt="")
    has_stopped |= Q(visit_row__reviewed_revision__isnull=False)
    pull_source_ids = WorkflowStep.objects.filter(pull_from_step__isnull=False).values("pull_from_step")
    blocks_a_dependent = (AWAITS_ENTRY | Q(workflow_step__in=pull_source_ids)) & Q(dependency_id__isnull=False)
    # Not `Exists`: inside an OR, PostgreSQL would first collect the matching rows of every task.
    dependency_id = Subquery(filter_waiting_dependencies().filter(predecessor=OuterRef("id")).values("id")[:1])
    tasks = Task.objects.alias(dependency_id=dependency_id).filter(OPEN, workspace__in=workspace_ids)
    return select_task_rows(
        tasks.filter(has_activity | has_relatives | has_stopped | blocks_a_dependent), _INBOX_FIELDS
    )


@compiled_query
def _select_finished_candidates() -> QuerySet[Task, TaskRow]:
    """The finished or archived tasks that have an open run or unmerged work, or have failed with no parent to wake."""
    runs = Run.objects.filter(status__in=(Run.Status.RUNNING, Run.Status.HELD, Run.Status.QUEUED, Run.Status.READY))
    failed_roots = Task.objects.filter(state=State.FAILED, parent__isnull=True, archived_at__isnull=True)
    worktree_ids = Worktree.objects.filter(awaits_landing=True).values("id")
    unmerged = Task.objects.filter(worktree__in=worktree_ids, archived_at__isnull=True)
    task_ids = runs.order_by().values("task").union(failed_roots.values("id"), unmerged.values("id"))
    return select_task_rows(Task.objects.filter(~OPEN, id__in=task_ids), _INBOX_FIELDS)


def list_inbox_items(workspace_ids: Collection[UUID]) -> list[tuple[TaskRow, WaitReason]]:
    """Least recently updated first. Each row has `WAIT_FIELDS`, `workspace_id` and `updated_at`."""
    workspace_ids = set(workspace_ids)
    with read_snapshot():
        candidates = (*_select_open_candidates(list(workspace_ids)), *_select_finished_candidates())
        rows = [row for row in candidates if row["workspace_id"] in workspace_ids]
        reasons = derive_wait_reasons(rows)
    items = [(row, reasons[row["id"]]) for row in rows if reasons[row["id"]].needs_person]
    return sorted(items, key=lambda item: item[0]["updated_at"])
