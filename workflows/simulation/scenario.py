"""The input and the output of a simulation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal
from uuid import UUID

from workflows.engine.quorum import Verdict
from workflows.engine.triggers import Trigger

SimulatedEvent = Trigger | Literal["halt", "blockers", "failed_check", "failed_child", "failed_merge", "subtasks"]
ANY_STEP = ""


@dataclass(kw_only=True)
class Scenario:
    title: str = "Example task"
    description: str = "(the task's description)"
    saved_prompts: Mapping[str, str] = field(default_factory=dict)
    check_names: Sequence[str] = ("tests",)  # The repository's checks, to which `ALL_CHECKS` expands.
    # Each occurs once: on the step of that name, or on the first where it can. Everything else succeeds.
    outcomes: list[tuple[SimulatedEvent, str]] = field(default_factory=list)
    # One entry for each round of reviews: the verdicts of its voting seats, in order. Every other seat approves.
    decisions: list[Sequence[Verdict]] = field(default_factory=list)
    participant_names: Mapping[UUID | int, str] = field(default_factory=dict)  # By profile id or user id.


@dataclass(frozen=True)
class TraceLine:
    kind: Literal["step", "note", "prompt", "completed", "stopped"]
    text: str
