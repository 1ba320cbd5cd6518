"""The short status of a task that the board and the chat webhook display."""

from dataclasses import dataclass
from enum import StrEnum

from tasks.models import MergeStatus, State
from tasks.queries.wait_context import TaskRow
from tasks.queries.wait_types import WaitKind, WaitReason


class StatusVariant(StrEnum):
    """Each value is also the CSS class that colours the status."""

    ATTENTION = "attention"
    WORKING = "working"
    WAITING = "waiting"
    DONE = "done"
    FAILED = "failed"
    IDLE = "idle"


@dataclass(frozen=True)
class DisplayStatus:
    label: str
    variant: StatusVariant
    detail: str = ""
    inbox_kind: WaitKind | None = None  # The wait kind, if the task needs a person.


_INBOX_LABELS: dict[WaitKind, str] = {
    "answer": "Question",
    "permission": "Permission",
    "approval": "Approval",
    "signal": "No signal",
    "stalled": "Stalled",
    "retry": "Delayed",
    "brake": "Brake",
    "failed": "Failed",
    "review": "Review",
    "decision": "Decision",
    "pull_request": "Pull request",
    "reviewer": "Review held",
    "setup": "Set-up",
    "check": "Check held",
    "merge": "Merge failed",
    "push": "Push failed",
    "ready_to_merge": "Ready to merge",
    "attempt": "Compare",
    "predecessor": "Blocked",
    "parked_messages": "Parked",
    "attached_agent": "Agent left",
    "host": "No runner",
    "start": "Not started",
}
_WAIT_STATUSES: dict[WaitKind, tuple[str, StatusVariant]] = {
    "agent": ("Working", StatusVariant.WORKING),
    "reviewer": ("In review", StatusVariant.WORKING),
    "pull_request": ("Pull request", StatusVariant.WAITING),
    "check": ("Checking", StatusVariant.WORKING),
    "merge": ("Merging", StatusVariant.WORKING),
    "push": ("Pushing", StatusVariant.WORKING),
    "setup": ("Setting up", StatusVariant.WORKING),
    "slot": ("Queued", StatusVariant.WAITING),
    "retry": ("Retrying", StatusVariant.WAITING),
    "predecessor": ("Blocked", StatusVariant.WAITING),
    "start": ("Not started", StatusVariant.IDLE),
}
_TERMINAL_STATUSES: dict[str, tuple[str, StatusVariant]] = {
    State.COMPLETED: ("Completed", StatusVariant.DONE),
    State.FAILED: ("Failed", StatusVariant.FAILED),
    State.CANCELLED: ("Cancelled", StatusVariant.IDLE),
}
_MERGE_STATUSES: dict[str, DisplayStatus] = {
    MergeStatus.MERGED: DisplayStatus("Merged", StatusVariant.DONE),
    MergeStatus.UNMERGED: DisplayStatus("Not merged", StatusVariant.IDLE),
    MergeStatus.QUEUED: DisplayStatus("Queued to merge", StatusVariant.WORKING),
    MergeStatus.CONFLICT: DisplayStatus("Not merged: conflict", StatusVariant.FAILED),
    MergeStatus.CHECKS_FAILED: DisplayStatus("Not merged: checks failed", StatusVariant.FAILED),
}


def get_merge_display_status(merge_status: str) -> DisplayStatus | None:
    """None if there is no work to merge."""
    return _MERGE_STATUSES.get(merge_status)


def get_display_status(task: TaskRow, reason: WaitReason | None) -> DisplayStatus:
    if task["archived_at"]:
        return DisplayStatus("Archived", StatusVariant.IDLE)
    if reason and reason.needs_person:
        variant = StatusVariant.FAILED if reason.kind == "failed" else StatusVariant.ATTENTION
        return DisplayStatus(_INBOX_LABELS.get(reason.kind, "Stuck"), variant, reason.detail, reason.kind)
    if reason:
        return DisplayStatus(*_WAIT_STATUSES.get(reason.kind, ("Waiting", StatusVariant.WAITING)), reason.detail)
    error = "" if task["state"] == State.COMPLETED else task["error"]  # A task completed after failing keeps `error`.
    return DisplayStatus(*_TERMINAL_STATUSES.get(task["state"], ("Open", StatusVariant.IDLE)), error)
