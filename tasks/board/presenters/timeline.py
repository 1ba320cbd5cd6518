"""The template context of a task's timeline: one page of events, with labels for their kinds and actors."""

from collections.abc import Mapping, Sequence
from typing import Any
from uuid import UUID

from tasks.actor import ActorKind
from tasks.board.presenters.task_tree import TaskNode
from tasks.models import EventKind, Task, TaskEvent

PAGE_SIZE = 100
# The text of these events may be git's, a code host's or a reviewer's, which does not say what was being done.
_KIND_LABELS: dict[str, str] = {
    **dict.fromkeys((EventKind.WORK_COMMITTED, EventKind.COMMIT_FAILED), "Commit"),
    **dict.fromkeys((EventKind.MERGED, EventKind.MERGE_QUEUED, EventKind.MERGE_FAILED, EventKind.LANDED), "Merge"),
    EventKind.MERGE_CONFLICT: "Conflict",
    EventKind.UPDATED_FROM_BASE: "Update",
    **dict.fromkeys((EventKind.PUSHED, EventKind.PUSH_FAILED), "Push"),
    EventKind.RESTORED: "Restore",
    EventKind.SETUP_FINISHED: "Setup",
    EventKind.GIT_NOTICE: "Git",
    EventKind.CLEANUP_SKIPPED: "Cleanup",
    **dict.fromkeys((EventKind.REVIEW_STARTED, EventKind.REVIEW_ENDED, EventKind.REVIEW_SUBMITTED), "Review"),
    **dict.fromkeys((EventKind.DECIDED, EventKind.DECISIONS_VOIDED), "Decision"),
    **dict.fromkeys((EventKind.PULL_REQUEST_OPENED, EventKind.PULL_REQUEST_CHANGED), "Pull request"),
    **dict.fromkeys((EventKind.PULL_REQUEST_FEEDBACK, EventKind.PULL_REQUEST_FAILED), "Pull request"),
}


def build_timeline_context(task: Task, tree: Sequence[TaskNode], before_id: int) -> dict[str, Any]:
    """The events before `before_id`, newest first. A `before_id` of 0 selects the newest page."""
    events = task.events.filter(id__lt=before_id) if before_id else task.events.all()
    candidates = list(events.order_by("-id")[: PAGE_SIZE + 1])
    page = candidates[:PAGE_SIZE]
    task_titles = {node.task["id"]: node.task["title"] for node in tree}
    return {
        "events": [(event, _KIND_LABELS.get(event.kind, ""), _get_actor_label(event, task_titles)) for event in page],
        "older_before_id": page[-1].id if len(candidates) > len(page) else 0,
        "has_newer_events": bool(before_id),
    }


def _get_actor_label(event: TaskEvent, task_titles: Mapping[UUID, str]) -> str:
    if event.actor_kind == ActorKind.SYSTEM:
        return ""
    if event.data.get("is_by_reviewer"):
        return f"{event.actor}, as a reviewer"
    if event.actor_task_id == event.task_id:
        return "its agent"
    if event.actor_task_id and event.actor_task_id in task_titles:
        return f'agent of "{task_titles[event.actor_task_id]}"'
    return event.actor
