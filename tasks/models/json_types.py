"""The types of the JSON values that tasks, visits, sessions and runs store."""

from enum import StrEnum
from typing import Literal, NotRequired, TypedDict


class CompletionSignal(TypedDict):
    step_id: str
    visit: int
    run_id: str | None
    source: Literal["agent", "person"]
    summary: str
    handoff: str
    blockers: str
    signaled_at: str


class PendingEntry(TypedDict):
    """How a task will enter its step, stored while it waits for predecessors or for a WIP slot."""

    on_enter: bool
    start: bool | None  # True starts an agent, false starts none, and null leaves that to the step.


class PendingTrigger(TypedDict):
    trigger: str
    note: str  # For the next prompt.


class MoveHold(StrEnum):
    """What a pending move waits for."""

    TURN = "turn"
    APPROVAL = "approval"
    BRAKE = "brake"


class PendingMove(TypedDict):
    workflow_id: str
    step_id: str
    hold: MoveHold
    reason: str  # For the timeline.
    ends_turn: bool  # The move results from a completed turn, so a further turn withdraws it.
    on_enter: bool
    note: str  # For the next prompt.
    revision: NotRequired[str]  # The revision that its checks and its approval are about.
    is_approved: NotRequired[bool]
    follows_quorum: NotRequired[bool]


class ReviewRequest(TypedDict):
    """The payload of a review run."""

    seat: str
    profile_id: str  # Empty: the default profile.
    votes: bool  # False if the review is advisory.


class CheckResult(TypedDict):
    name: str
    passed: bool
    output: str


class MergeRequest(TypedDict):
    strategy: str
    step_id: str  # The task's step when the user asked.
    requested_by: str
    is_reworked: bool


class CheckpointCommits(TypedDict):
    base: str
    head: str
    snapshot: str
