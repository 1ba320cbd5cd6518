"""The wait reason of a task whose step waits for its participants' decisions."""

from tasks.models import Run
from tasks.queries.run_wait_rules import get_ready_reason, get_running_reason
from tasks.queries.wait_context import RunRow, TaskRow, WaitContext
from tasks.queries.wait_types import DecisionCause, DecisionWaitReason, WaitReason
from workflows.engine.definitions import StepDefinition
from workflows.engine.quorum import count_decisions
from workflows.engine.transitions import find_quorum_move


def get_quorum_reason(row: TaskRow, context: WaitContext, step: StepDefinition) -> WaitReason:
    runs = sorted(context.voting_runs.get(row["id"], ()), key=lambda run: run.status != Run.Status.HELD)
    reasons = [_get_reviewer_reason(run, context) for run in runs]
    if reason := next((reason for reason in reasons if reason.needs_person), None):
        return reason
    verdicts = {decision.seat: decision.decision for decision in context.decisions.get(row["id"], ())}
    undecided_seats = [seat for seat in step.voting_seats if seat.key not in verdicts]
    user_names = [context.seat_names[seat.key] for seat in undecided_seats if not seat.is_agent]
    agent_names = [context.seat_names[seat.key] for seat in undecided_seats if seat.is_agent]
    if user_names:
        detail = f"It waits for the decision of {', '.join(user_names)}."
        return DecisionWaitReason("decision", detail, True, cause=DecisionCause.USER_UNDECIDED)
    if names := [run.author for run in runs if run.status == Run.Status.RUNNING]:
        return WaitReason("reviewer", f"It is being reviewed by {', '.join(sorted(names))}.")
    if reasons:
        return reasons[0]
    cause = DecisionCause.UNREACHABLE
    if agent_names:
        cause = DecisionCause.NOT_STARTED
        detail = f"It waits for the decision of {', '.join(agent_names)}. Start the task to request that review."
    elif missing_roles := {quorum.role for quorum in step.quorums} - {seat.role for seat in step.voting_seats}:
        detail = f'"{step.name}" waits for a quorum, but has no {min(missing_roles)}. Add one, or move the task.'
    elif find_quorum_move(step, count_decisions(step.voting_seats, verdicts)):
        cause = DecisionCause.NOT_STARTED
        detail = f"{context.get_visit(row).stop_reason} Its quorum is reached, but it has not moved. Start or move it."
    else:
        detail = "Every participant has decided, but no move's quorum is reached. Move it, or write to its agent."
    return DecisionWaitReason("decision", detail.strip(), True, cause=cause)


def has_undecided_user(row: TaskRow, context: WaitContext, step: StepDefinition) -> bool:
    if not (seat_keys := {seat.key for seat in step.voting_seats if not seat.is_agent}):
        return False
    return not seat_keys <= {decision.seat for decision in context.decisions.get(row["id"], ())}


def _get_reviewer_reason(run: RunRow, context: WaitContext) -> WaitReason:
    if run.status == Run.Status.HELD:
        return WaitReason("reviewer", run.error, True)
    return get_running_reason(run, context) if run.status == Run.Status.RUNNING else get_ready_reason(run, context)
