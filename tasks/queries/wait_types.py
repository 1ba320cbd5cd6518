"""The values that describe what a task waits for."""

from dataclasses import dataclass, fields
from datetime import datetime
from enum import StrEnum, auto
from typing import Literal
from uuid import UUID

from tasks.queries.pull_requests import PullRequestCause

WaitKind = Literal[
    "agent", "slot", "children", "predecessor", "signal", "check", "merge", "approval", "answer", "permission",
    "retry", "brake", "parked_messages", "start", "review", "stalled", "setup", "host", "attached_agent", "failed",
    "ready_to_merge", "attempt", "push", "reviewer", "decision", "pull_request", "heartbeat", "nothing",
]  # fmt: skip


@dataclass(frozen=True)
class WaitReason:
    kind: WaitKind
    detail: str
    needs_person: bool = False
    task_id: UUID | None = None  # The predecessor or descendant that blocks the task.
    question_id: UUID | None = None
    until: datetime | None = None

    def to_public(self) -> WaitReason:
        """Without the fields of a subclass, which select the board's actions and are not in the API."""
        if type(self) is WaitReason:
            return self
        return WaitReason(**{field.name: getattr(self, field.name) for field in fields(WaitReason)})


@dataclass(frozen=True, kw_only=True)
class PullRequestWaitReason(WaitReason):
    cause: PullRequestCause
    url: str = ""


class DecisionCause(StrEnum):
    USER_UNDECIDED = auto()
    NOT_STARTED = auto()  # `start_task` requests the missing reviews, or applies the reached quorum.
    UNREACHABLE = auto()


@dataclass(frozen=True, kw_only=True)
class DecisionWaitReason(WaitReason):
    cause: DecisionCause
