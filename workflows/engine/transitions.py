"""Evaluate a step's trigger. The task lifecycle and the simulator both use these functions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

from workflows.engine.actions import Action, Move, SetWorkflowData, Trigger
from workflows.engine.definitions import StepDefinition, WorkflowDefinition
from workflows.engine.guards import EMPTY_GUARD_CONTEXT, Guard, GuardContext, evaluate_guard
from workflows.engine.quorum import Tally


class NoMoveReason(StrEnum):
    NO_GUARD_MATCHED = auto()
    NO_TARGET = auto()  # The selected move points before the first step, after the last, or at its own step.


@dataclass(frozen=True, kw_only=True)
class Decision:
    actions: tuple[Action, ...]  # Excludes moves and `set_workflow_data`.
    data: dict[str, Any]
    target: StepDefinition | None
    requires_approval: bool
    follows_quorum: bool
    no_move_reason: NoMoveReason | None  # None if `target` is set, or if the trigger has no moves.


def evaluate_trigger(
    definition: WorkflowDefinition, step: StepDefinition, trigger: Trigger, context: GuardContext = EMPTY_GUARD_CONTEXT
) -> Decision:
    """Select every action that is not a move, and the first move whose guard matches `context`."""
    actions = step.get_actions(trigger)
    moves = list(step.get_moves(trigger))
    move = next((move for move in moves if evaluate_guard(move.guard or Guard(), context)), None)
    target = definition.get_move_target(step, move) if move else None
    no_move_reason = NoMoveReason.NO_TARGET if move else NoMoveReason.NO_GUARD_MATCHED
    return Decision(
        actions=tuple(action for action in actions if not isinstance(action, Move | SetWorkflowData)),
        data={action.key: action.value for action in actions if isinstance(action, SetWorkflowData)},
        target=target,
        requires_approval=bool(move and target and move.requires_approval),
        follows_quorum=bool(move and target and move.quorum),
        no_move_reason=no_move_reason if moves and not target else None,
    )


def find_quorum_move(step: StepDefinition, tallies: Mapping[str, Tally]) -> Move | None:
    """The first move of `on_turn_complete` whose quorum is reached, whatever its other conditions are."""
    for move in step.get_moves(Trigger.TURN_COMPLETE):
        if move.quorum and move.quorum.is_reached(tallies.get(move.quorum.role, Tally())):
            return move
    return None


def find_skipped_gate(
    definition: WorkflowDefinition, step: StepDefinition, target: StepDefinition | None, *, has_checks: bool = True
) -> StepDefinition | None:
    """Return the first step whose gate a move from `step` to `target` would skip.

    `target=None` means that the task completes or leaves the workflow.
    """
    gated_moves = (
        move for move in step.get_moves() if move.requires_approval or (move.quorum and move.quorum.needs_approvals)
    )
    if target and any(definition.get_move_target(step, move) == target for move in gated_moves):
        return step
    target_index = definition.step_indexes[target.id] if target else None
    skipped_steps = definition.steps[definition.step_indexes[step.id] : target_index]
    if gated_step := _find_gated_step(skipped_steps, has_checks):
        return gated_step
    if target and not skipped_steps:
        return None
    # Positions are not enough: a rework step can be positioned after a gated step and move back to it.
    reachable_steps = [step]
    for source in reachable_steps:
        for move in () if source.is_gated(has_checks=has_checks) else source.get_moves():
            if (successor := definition.get_move_target(source, move)) and successor not in reachable_steps:
                reachable_steps.append(successor)
    return (
        None if (target or definition.steps[-1]) in reachable_steps else _find_gated_step(reachable_steps, has_checks)
    )


def _find_gated_step(steps: Iterable[StepDefinition], has_checks: bool) -> StepDefinition | None:
    return next((step for step in steps if step.is_gated(has_checks=has_checks)), None)
