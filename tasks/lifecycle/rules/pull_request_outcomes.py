"""What follows when a task's pull request is merged or closed."""

from tasks.lifecycle.rules import external_triggers, limits, rework, transitions
from tasks.lifecycle.store.children import has_open_children
from tasks.lifecycle.store.completion_signal import clear_signal
from tasks.lifecycle.store.loaders import get_definition, get_step
from tasks.lifecycle.store.pending_triggers import request_trigger
from tasks.lifecycle.store.pull_requests import (
    PullRequestOperation,
    enqueue_operation,
    get_current_pull_requests,
    get_pull_request_runs,
    load_pull_requests,
)
from tasks.lifecycle.store.questions import withdraw_questions
from tasks.lifecycle.store.run_queue import has_active_runs, supersede_runs
from tasks.models import LimitKind, PullRequest, State, Task
from tasks.queries.pull_requests import has_reached_step
from workflows.engine.triggers import Trigger

FINISHED_KEY = "finished"  # In `handled_keys`, once a FINISH run has recorded the merge.
_OPEN_STATE_TRIGGERS = (Trigger.PR_CHECKS_FAILED, Trigger.PR_CHANGES_REQUESTED, Trigger.PR_READY)


def request_finish(task: Task) -> None:
    """Queue a FINISH run for each merge that has had none."""
    queued_ids = {run.payload["pull_request_id"] for run in get_pull_request_runs(task, PullRequestOperation.FINISH)}
    for row in load_pull_requests(task):
        is_unfinished = row.state == PullRequest.State.MERGED and FINISHED_KEY not in row.handled_keys
        if is_unfinished and row.affects_task and str(row.id) not in queued_ids:
            enqueue_operation(task, PullRequestOperation.FINISH, pull_request_id=str(row.id))


def resume_finish(task: Task) -> None:
    """Stopping or archiving a task cancels its FINISH run, and a merged pull request is not polled again."""
    if rework.can_rework(task) and not task.limit_kind:
        request_finish(task)


def handle_closed(task: Task, pull_request: PullRequest) -> None:
    _return_to_handling_step(task, pull_request, Trigger.PR_CLOSED)
    request_trigger(task, Trigger.PR_CLOSED)
    is_in_rework = task.is_open and not has_reached_step(pull_request, get_definition(task), task.workflow_step_id)
    if is_in_rework and not get_step(task).get_actions(Trigger.PR_CLOSED) and not task.limit_kind:
        # Otherwise it would return to the step that opens one, and replace what a user has just closed.
        limits.apply_brake(task, LimitKind.FIX_ROUNDS, f"Its pull request {pull_request} was closed without a merge.")


def handle_merged(task: Task, pull_request: PullRequest | None) -> None:
    """Once all are merged, fire `on_pr_merged`, and complete the task unless the step's own actions take over."""
    if not task.is_open or any(row.state != PullRequest.State.MERGED for row in get_current_pull_requests(task)):
        return
    if get_pull_request_runs(task, PullRequestOperation.FINISH):  # That of another repository calls this again.
        return
    if pull_request:
        _withdraw_rework(task)
        _return_to_handling_step(task, pull_request, Trigger.PR_MERGED)
    request_trigger(task, Trigger.PR_MERGED)
    step = get_step(task)
    if not any(step.get_moves(Trigger.PR_MERGED)) and not step.prompts_own_agent(Trigger.PR_MERGED):
        external_triggers.fire_pending_triggers(task)  # A completed task would drop them.
        _complete_task(task)


def _withdraw_rework(task: Task) -> None:
    """A user has accepted the work, so nothing that was meant to improve it is still needed."""
    visit = task.current_visit
    supersede_runs(task, lambda run: not run.is_file_operation and not run.is_user_message)
    withdraw_questions(task)
    clear_signal(task, "its pull request is merged")
    visit.pending_move = None
    visit.pending_triggers = [entry for entry in visit.pending_triggers if entry["trigger"] not in _OPEN_STATE_TRIGGERS]
    limits.reset_limits(task)


def _complete_task(task: Task) -> None:
    definition = get_definition(task)
    if has_open_children(task.id) or has_active_runs(task):
        task.current_visit.stop_reason = (
            "Its pull request was merged while it had an open subtask or a further prompt. Complete it, or continue."
        )
    elif definition.completes_task(final_step := definition.steps[-1]) and get_step(task) is not final_step:
        transitions.apply_move(task, transitions.build_move(definition, final_step, "its pull request is merged"))
    elif not task.is_withheld:
        task.state = State.COMPLETED


def _return_to_handling_step(task: Task, pull_request: PullRequest, trigger: Trigger) -> None:
    """A task that was sent back for a fix is on another step than the one whose actions are meant for `trigger`."""
    definition = get_definition(task)
    if task.is_open and not get_step(task).get_actions(trigger) and pull_request.step_id in definition.step_indexes:
        step = definition.get_step(pull_request.step_id)
        if step.get_actions(trigger) and not has_reached_step(pull_request, definition, task.workflow_step_id):
            reason = f"its pull request is {pull_request.state}"
            transitions.apply_move(task, transitions.build_move(definition, step, reason, on_enter=False))
