"""Which work is still to be merged, and the queue of landings for each base branch."""

from typing import Any
from uuid import UUID

from django.db.models import F, QuerySet

from kandev.core.db.compiled_query import compiled_query
from tasks.lifecycle.store.loaders import get_parent, get_tasks
from tasks.lifecycle.store.repositories import get_repository_ids
from tasks.lifecycle.store.run_queue import end_run, get_open_runs, request_stop
from tasks.lifecycle.store.sessions import get_attached_session
from tasks.lifecycle.store.worktrees import get_checkouts, get_git_worktree, update_row
from tasks.models import ACTIVE_CHILD, Checkout, MergeStatus, Run, State, Task
from tasks.queries.worktrees import get_checkout_state
from tasks.unit_of_work import get_pending_work


@compiled_query
def _select_active_landings(workspace_id: UUID) -> QuerySet[Run, tuple[UUID, dict[str, Any]]]:
    runs = Run.objects.filter(status__in=(Run.Status.READY, Run.Status.RUNNING), kind=Run.Kind.LAND)
    return runs.filter(task__workspace=workspace_id).order_by().values_list("task", "payload")


@compiled_query
def _select_queued_landing_task_ids(workspace_id: UUID) -> QuerySet[Run, UUID]:
    runs = Run.objects.filter(status=Run.Status.QUEUED, kind=Run.Kind.LAND, task__workspace=workspace_id)
    return runs.order_by("created_at").values_list("task", flat=True)


@compiled_query
def _select_unmerged_child_ids(parent_id: UUID) -> QuerySet[Task, UUID]:
    children = Task.objects.filter(ACTIVE_CHILD, parent=parent_id, state=State.COMPLETED, shares_parent_worktree=False)
    children = children.filter(merged_cycle__lt=F("completion_cycle"), worktree__branch__gt="")
    return children.order_by("finished_at").values_list("id", flat=True)


def get_repository_ids_for_parent(task: Task) -> set[UUID]:
    """The repositories in which the task's work goes to its parent. In the others it lands on its own base."""
    parent = None if task.is_ephemeral else get_parent(task)
    if not parent or get_attached_session(parent):  # Nothing is merged into the user's own working directory.
        return set()
    return get_repository_ids(parent) & get_repository_ids(task)


def get_unmerged_children(parent: Task) -> list[Task]:
    """The completed children whose work the parent must take before it completes."""
    children = get_tasks(_select_unmerged_child_ids(parent.id)) if parent.worktree_id else []
    return [child for child in children if get_repository_ids_for_parent(child)]


def get_conflicting_children(parent: Task) -> list[Task]:
    return [child for child in get_unmerged_children(parent) if child.merge_conflicts]


def get_blocking_children(parent: Task) -> list[Task]:
    """The unmerged children that conflict, or whose merge is not queued because a restore or a stop has undone it."""
    queued_ids = {run.source_id for run in get_open_runs(parent)}
    return [child for child in get_unmerged_children(parent) if child.merge_conflicts or child.id not in queued_ids]


def get_landing_run(task: Task) -> Run | None:
    return next((run for run in get_open_runs(task) if run.kind == Run.Kind.LAND), None)


def withdraw_merge_requests(task: Task) -> None:
    """Forget the landings that would be queued once the task is idle."""
    task.current_visit.merge_strategy, task.current_visit.merges_pull_requests = None, False
    withdraw_user_request(task)


def withdraw_user_request(task: Task) -> None:
    if not task.shares_parent_worktree and (worktree := get_git_worktree(task)):
        update_row(worktree, merge_request=None)


def cancel_landing(task: Task) -> None:
    withdraw_merge_requests(task)
    if (run := get_landing_run(task)) and run.is_unstarted:
        end_run(task, run, Run.Status.CANCELLED)
    elif run:
        request_stop(task, Run.Stop.STOP)


def is_queue_free(task: Task, run: Run) -> bool:
    """Whether no other landing on one of this run's base branches is ready or running."""
    return not any(
        task_id != task.id and set(payload["queues"]) & set(run.payload["queues"])
        for task_id, payload in _select_active_landings(task.workspace_id)
    )


def advance_landing_queues(workspace_ids: list[UUID]) -> None:
    """Reschedule the queued landings, oldest first. The first one of each free queue becomes ready."""
    for workspace_id in workspace_ids:
        get_pending_work().task_ids_to_schedule.add_all(_select_queued_landing_task_ids(workspace_id))


def refresh_merge_status(task: Task) -> None:
    """Derive the merge status of the task's worktree, and of each checkout, from their states."""
    if task.shares_parent_worktree or not (worktree := get_git_worktree(task)):
        return
    checkouts, is_queued = get_checkouts(worktree), get_landing_run(task) is not None
    for checkout in checkouts:
        update_row(checkout, merge_status=_derive_merge_status(checkout, is_queued))
    statuses = {checkout.merge_status for checkout in checkouts}
    unmerged_ids = {checkout.repository_id for checkout in checkouts if get_checkout_state(checkout).has_unmerged_work}
    status = next((status for status in MergeStatus if status in statuses), MergeStatus.EMPTY)
    update_row(
        worktree,
        merge_status=MergeStatus.QUEUED if is_queued else status,
        awaits_landing=bool(
            unmerged_ids and not task.is_ephemeral and unmerged_ids - get_repository_ids_for_parent(task)
        ),
        merge_error=worktree.merge_error if unmerged_ids else "",
    )


def _derive_merge_status(checkout: Checkout, is_queued: bool) -> str:
    state = get_checkout_state(checkout)
    if state.has_unmerged_work:
        return MergeStatus.QUEUED if is_queued else checkout.merge_failure or MergeStatus.UNMERGED
    return MergeStatus.MERGED if state.has_work or state.landed_commit else MergeStatus.EMPTY
