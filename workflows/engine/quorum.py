"""A step's participants, and the thresholds that their decisions must reach."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Literal, Self
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field, StrictBool, field_validator, model_validator

_NAMED_THRESHOLDS = ("all_approve", "all_decide", "any_reject", "majority_approve")
COUNT_PREFIX = "n_approve:"
_THRESHOLD_PATTERN = f"^({'|'.join(_NAMED_THRESHOLDS)}|{COUNT_PREFIX}[1-9][0-9]?)$"

Role = Literal["reviewer", "approver", "watcher", "collaborator"]


class Verdict(StrEnum):
    APPROVED = "approved"
    REJECTED = "rejected"
    CHANGES_REQUESTED = "changes_requested"  # It counts as a rejection.


class Participant(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    role: Role
    agent_profile_id: UUID | None = None
    user_id: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    decision_required: StrictBool = True

    @model_validator(mode="after")
    def _require_one_identity(self) -> Self:
        if (self.agent_profile_id is None) == (self.user_id is None):
            raise ValueError("a participant needs either agent_profile_id or user_id")
        return self


def find_duplicate_index(participants: Iterable[Participant]) -> int | None:
    """The index of the first participant that has the role and the identity of an earlier one."""
    keys = [(participant.role, participant.agent_profile_id, participant.user_id) for participant in participants]
    return next((index for index, key in enumerate(keys) if key in keys[:index]), None)


@dataclass(frozen=True)
class Seat:
    """A participant, or with neither id the seat that `ensure_participant_seat` fills with the default profile."""

    role: Role
    agent_profile_id: UUID | None = None
    user_id: int | None = None
    decision_required: bool = True

    @property
    def key(self) -> str:
        """Identifies the seat within its step, also after the step's other participants have been edited."""
        return f"{self.role}:{self.agent_profile_id or self.user_id or 'default'}"

    @property
    def is_agent(self) -> bool:
        return self.user_id is None


@dataclass(frozen=True)
class Tally:
    """The decisions of one role's required seats."""

    seat_count: int = 0
    approval_count: int = 0
    rejection_count: int = 0


def count_decisions(seats: Iterable[Seat], verdicts: Mapping[str, str]) -> dict[str, Tally]:
    """`verdicts` has the current decision by seat key. Return the tally by role."""
    verdicts_by_role: dict[str, list[str | None]] = {}
    for seat in seats:
        verdicts_by_role.setdefault(seat.role, []).append(verdicts.get(seat.key))
    tallies = {}
    for role, values in verdicts_by_role.items():
        approval_count = values.count(Verdict.APPROVED)
        tallies[role] = Tally(len(values), approval_count, len(values) - values.count(None) - approval_count)
    return tallies


class Quorum(BaseModel):
    """The guard `wait_for_quorum`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    role: Role
    threshold: Annotated[str, Field(json_schema_extra={"pattern": _THRESHOLD_PATTERN})]

    @field_validator("threshold")
    @classmethod
    def _validate_threshold(cls, value: str) -> str:
        count = value.removeprefix(COUNT_PREFIX) if value.startswith(COUNT_PREFIX) else ""
        if value not in _NAMED_THRESHOLDS and count not in map(str, range(1, 100)):
            raise ValueError(f"use {', '.join(_NAMED_THRESHOLDS)} or {COUNT_PREFIX}N, with N from 1 to 99")
        return value

    @property
    def needs_approvals(self) -> bool:
        return self.threshold not in ("all_decide", "any_reject")

    def is_reached(self, tally: Tally) -> bool:
        """A role without a required seat reaches no threshold, so an empty step never approves anything."""
        match self.threshold:
            case "all_approve":
                return 0 < tally.seat_count == tally.approval_count
            case "all_decide":
                return 0 < tally.seat_count == tally.approval_count + tally.rejection_count
            case "any_reject":
                return tally.rejection_count > 0
            case "majority_approve":
                return 2 * tally.approval_count > tally.seat_count
        return tally.approval_count >= int(self.threshold.removeprefix(COUNT_PREFIX))
