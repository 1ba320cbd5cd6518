"""The schema of a move's `if` guard, and its evaluation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, ConfigDict, StrictBool

from workflows.engine.quorum import Quorum, Tally


class Guard(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    children: Literal["all_succeeded", "any_failed"] | None = None
    checks: Literal["passed", "failed"] | None = None
    blockers: StrictBool | None = None
    wait_for_quorum: Quorum | None = None


@dataclass(frozen=True, kw_only=True)
class GuardContext:
    """The values that guards compare with. A condition on a None value (no child results, no check run) is false."""

    children: Literal["all_succeeded", "any_failed"] | None = None
    checks: Literal["passed", "failed"] | None = None
    blockers: bool = False
    tallies: Mapping[str, Tally] = field(default_factory=dict)  # By role.


EMPTY_GUARD_CONTEXT = GuardContext()


def evaluate_guard(guard: Guard, context: GuardContext) -> bool:
    """Return whether every condition of `guard` matches `context`."""
    if context.checks == "failed" and guard.checks != "failed":
        return False  # After failed checks, only a move guarded by `checks: failed` may run.
    return (
        guard.children in (None, context.children)
        and guard.checks in (None, context.checks)
        and guard.blockers in (None, context.blockers)
        and (not (quorum := guard.wait_for_quorum) or quorum.is_reached(context.tallies.get(quorum.role, Tally())))
    )
