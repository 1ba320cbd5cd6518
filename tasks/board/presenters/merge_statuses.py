"""Whether the work of each task on a page is merged."""

from collections.abc import Iterable
from uuid import UUID

from tasks.models import MergeStatus, Task, Worktree
from tasks.queries.display_status import DisplayStatus, get_merge_display_status
from tasks.queries.wait_context import TaskRow


def get_merge_statuses(rows: Iterable[TaskRow]) -> dict[UUID, DisplayStatus | None]:
    """By task id, for the tasks that have a worktree of their own. It runs one query at most."""
    task_ids = {
        row["worktree_id"]: row["id"] for row in rows if row["worktree_id"] and not row["shares_parent_worktree"]
    }
    statuses = Worktree.objects.filter(id__in=task_ids).values_list("id", "merge_status")
    return {task_ids[worktree_id]: get_merge_display_status(status) for worktree_id, status in statuses}


def has_unqueued_work(task: Task) -> bool:
    """Whether the task has work that only a landing merges, and no landing is queued or due."""
    if not task.worktree_id or task.shares_parent_worktree:
        return False
    worktrees = Worktree.objects.filter(id=task.worktree_id, awaits_landing=True)
    return worktrees.exclude(merge_status=MergeStatus.QUEUED).exists() and task.current_visit.merge_strategy is None
