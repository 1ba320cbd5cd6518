"""Firing the triggers whose cause can occur at any time in a visit, such as a comment.

`request_trigger` stores one with its cause. The flush fires it in the first transaction that finds the task unblocked,
before it acts on a completed turn. If the task leaves its step first, `transitions.apply_move` fires it without moves.
"""

from tasks.lifecycle.rules import limits, step_completion, transitions
from tasks.lifecycle.store.completion_signal import clear_signal
from tasks.lifecycle.store.loaders import get_step
from tasks.lifecycle.store.pending_triggers import pop_pending_trigger, request_trigger
from tasks.lifecycle.store.run_queue import get_review_runs, get_unstarted_runs
from tasks.models import Run, Task
from tasks.models.json_types import MoveHold
from workflows.engine.triggers import BUDGET_ALERT_PERCENTAGES, Trigger
from workflows.prompts import render_prompt_template


def fire_pending_triggers(task: Task) -> None:
    if not task.is_open:
        task.current_visit.pending_triggers = []
        return
    _request_budget_alert(task)
    while task.current_visit.pending_triggers and _can_fire(task):
        step, trigger = get_step(task), pop_pending_trigger(task)
        decision = transitions.fire_trigger(task, trigger)
        # The agent reads the prompt before the step completes, as with a message. A budget alert must not cost a turn.
        if step.prompts_own_agent(trigger) and trigger != Trigger.BUDGET_ALERT and not decision.target:
            clear_signal(task, "the agent has a prompt to read first")


def _can_fire(task: Task) -> bool:
    """An approved move goes first. So do running votes, which a turn would void, unless a turn is queued anyway.

    A completed turn does not wait for the votes, and `apply_check_results` needs the triggers to fire before it.
    """
    visit = task.current_visit
    is_voting = any(run.status == Run.Status.RUNNING and not run.is_advisory for run in get_review_runs(task))
    if is_voting and not (get_unstarted_runs(task) or visit.is_turn_complete_due):
        return False
    move = visit.pending_move
    has_approved_move = move and move["hold"] == MoveHold.TURN and move.get("is_approved")
    return not (has_approved_move or visit.pending_entry or step_completion.is_blocked(task))


def _request_budget_alert(task: Task) -> None:
    """Of several thresholds that were passed at once, only the highest fires. A renewed budget starts again at 0."""
    if not get_step(task).get_actions(Trigger.BUDGET_ALERT):
        return
    used_percentage = limits.get_budget_percentage(task) or 0
    threshold = max((value for value in BUDGET_ALERT_PERCENTAGES if value <= used_percentage), default=0)
    if threshold and threshold != task.budget_alert_percentage:
        request_trigger(task, Trigger.BUDGET_ALERT, render_prompt_template("budget_alert", percentage=threshold))
    task.budget_alert_percentage = threshold
