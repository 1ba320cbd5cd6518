"""What follows a participant's decision: the step's moves are evaluated again, as after a completed turn."""

from tasks.lifecycle.rules import reviews
from tasks.lifecycle.store.completion_signal import get_signal
from tasks.lifecycle.store.decisions import get_tallies, get_undecided_seats
from tasks.lifecycle.store.loaders import get_definition, get_step
from tasks.lifecycle.store.run_queue import get_open_runs, get_review_runs, update_run
from tasks.lifecycle.store.timeline import record_event
from tasks.models import EventKind, Run, Task
from workflows.engine.transitions import find_quorum_move


def evaluate_quorum(task: Task) -> None:
    """Make `on_turn_complete` due if a quorum is reached. The merges, checks and approval of the step still apply."""
    step, visit = get_step(task), task.current_visit
    if not task.is_open or not step.voting_seats or visit.pending_entry:
        return
    definition, move = get_definition(task), find_quorum_move(step, get_tallies(task))
    if (pending_move := visit.pending_move) and pending_move.get("follows_quorum"):
        target = definition.get_move_target(step, move) if move else None
        if target and str(target.id) == pending_move["step_id"]:
            return
        visit.pending_move = None
        record_event(task, EventKind.APPROVAL_WITHDRAWN, "A decision has changed, so its move is decided anew.")
    has_prompt = any(run.kind == Run.Kind.PROMPT and run.status != Run.Status.PARKED for run in get_open_runs(task))
    awaits_signal = visit.is_prompted and definition.requires_signal(step) and not get_signal(task)
    if move and not has_prompt and not awaits_signal:  # Else the turn's end evaluates it.
        visit.is_turn_complete_due, visit.stop_reason = True, ""


def resume_reviews(task: Task) -> bool:
    """A user has started the task. Return whether that concerns its reviewers, and so not its own agent."""
    step, has_held_run = get_step(task), False
    for run in get_review_runs(task):
        if run.is_unstarted:
            has_held_run |= run.status == Run.Status.HELD
            update_run(run, status=Run.Status.QUEUED, error="", not_before=run.created_at)
    if not step.voting_seats or task.current_visit.pending_entry or not task.is_open:
        return has_held_run
    if step.starts_agent and not (get_signal(task) or has_held_run):
        return False
    undecided_seats = [seat for seat in get_undecided_seats(task) if seat.is_agent]
    reviews.request_reviews(task, undecided_seats)
    evaluate_quorum(task)
    if is_resumed := bool(undecided_seats) or task.current_visit.is_turn_complete_due:
        task.current_visit.stop_reason = ""
    return is_resumed
