"""The lint rules for a step's participants and quorums."""

from collections import Counter
from collections.abc import Iterator

from kandev.core.text import format_count
from workflows.engine.actions import Trigger
from workflows.engine.definitions import StepDefinition, WorkflowDefinition
from workflows.engine.guards import Guard
from workflows.engine.quorum import Tally
from workflows.engine.transitions import find_quorum_move
from workflows.lint.findings import Finding, build_warning


def check_reviews(definition: WorkflowDefinition, step: StepDefinition) -> Iterator[Finding]:
    yield from _check_requests(step)
    if step.quorums:
        yield from _check_thresholds(step)
        yield from _check_move_order(definition, step)


def _check_requests(step: StepDefinition) -> Iterator[Finding]:
    asked_seats = {seat for action in step.review_requests for seat in step.get_asked_seats(action)}
    for role in dict.fromkeys(seat.role for seat in step.seats if seat.is_agent and seat not in asked_seats):
        message = (
            f"No action asks an agent with the role {role} to review. "
            "Add queue_run_for_each_participant with that role to on_enter."
        )
        yield build_warning("seat-never-asked", message, step.name)
    # `_check_thresholds` reports an empty role that a quorum counts.
    known_roles = {seat.role for seat in step.seats} | {quorum.role for quorum in step.quorums}
    for action in step.review_requests:
        if action.target_role and action.target_role not in known_roles:
            message = (
                f"An action asks each {action.target_role} to review, but the step has none. "
                "Add a participant, or ensure_participant_seat."
            )
            yield build_warning("request-without-seat", message, step.name)


def _check_thresholds(step: StepDefinition) -> Iterator[Finding]:
    seat_counts = Counter(seat.role for seat in step.voting_seats)
    deciding_quorums = [move.quorum for move in step.get_moves(Trigger.TURN_COMPLETE)]
    for quorum in dict.fromkeys(step.quorums):
        if not (seat_count := seat_counts[quorum.role]):
            message = (
                f"wait_for_quorum counts the role {quorum.role}, but no participant with that role has "
                "decision_required. Add one, or ensure_participant_seat."
            )
            yield build_warning("quorum-without-seat", message, step.name)
        elif not quorum.needs_approvals:
            continue
        elif not quorum.is_reached(Tally(seat_count, seat_count)):
            message = (
                f"The threshold {quorum.threshold} is never reached with {format_count(seat_count, quorum.role)}. "
                "Lower it, or add participants."
            )
            yield build_warning("quorum-unreachable", message, step.name)
        elif quorum in deciding_quorums and not find_quorum_move(step, {quorum.role: Tally(seat_count, 0, seat_count)}):
            message = (
                f"No move follows a rejection by a participant with the role {quorum.role}, so the task waits for a "
                "user. Add a move with the threshold any_reject or all_decide."
            )
            yield build_warning("rejection-without-move", message, step.name)


def _check_move_order(definition: WorkflowDefinition, step: StepDefinition) -> Iterator[Finding]:
    moves = list(step.get_moves(Trigger.TURN_COMPLETE))
    for index, move in enumerate(moves):
        guard, target = move.guard or Guard(), definition.get_move_target(step, move)
        later_quorums = [later_move.quorum for later_move in moves[index + 1 :] if later_move.quorum]
        if quorum := move.quorum:
            is_unconditional = quorum.threshold == "all_decide" and guard == Guard(wait_for_quorum=quorum)
            if is_unconditional and any(
                (later.role, later.threshold) == (quorum.role, "all_approve") for later in later_quorums
            ):
                message = "The move with all_approve can never fire, because all_decide precedes it. Swap the two."
                yield build_warning("guard-never-holds", message, step.name)
            continue
        is_forward = target and definition.step_indexes[target.id] > definition.step_indexes[step.id]
        follows_failure = guard.blockers or guard.checks == "failed"
        if (is_forward and not follows_failure and not move.requires_approval) or (later_quorums and guard == Guard()):
            message = (
                f"Move {index + 1} of on_turn_complete has no wait_for_quorum, so it ignores the participants' "
                "decisions. Add that guard, or remove the move."
            )
            yield build_warning("move-skips-quorum", message, step.name)
