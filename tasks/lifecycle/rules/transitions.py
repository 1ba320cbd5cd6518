"""Firing a step's triggers, and moving a task: leaving one step, arriving at the next, and entering it.

A task arrives at once, but enters, which runs `on_enter`, only when its predecessors are done and it has a WIP slot.
"""

import logging
from collections.abc import Iterable
from dataclasses import replace
from uuid import UUID

from tasks.lifecycle.rules import limits, reviews
from tasks.lifecycle.store.completion_signal import pop_signal
from tasks.lifecycle.store.decisions import begin_review, get_tallies, render_decisions
from tasks.lifecycle.store.loaders import find_definition, find_task, get_definition, get_step
from tasks.lifecycle.store.merge_queue import get_blocking_children
from tasks.lifecycle.store.pending_triggers import pop_pending_trigger, request_trigger
from tasks.lifecycle.store.pull_requests import request_pull_requests
from tasks.lifecycle.store.questions import withdraw_questions
from tasks.lifecycle.store.run_queue import enqueue_workflow_prompt, get_running_run, request_stop, supersede_runs
from tasks.lifecycle.store.sessions import get_primary_session
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.wip_slots import release_wip_slot
from tasks.lifecycle.store.worktrees import get_revision, set_approved_revision
from tasks.models import EventKind, Run, State, Task
from tasks.models.json_types import MoveHold, PendingEntry, PendingMove
from tasks.unit_of_work import get_pending_work, mark_dirty
from workflows.engine import actions, policies
from workflows.engine.actions import Trigger
from workflows.engine.definitions import StepDefinition, WorkflowDefinition
from workflows.engine.guards import EMPTY_GUARD_CONTEXT, GuardContext
from workflows.engine.policies import PromptRequest
from workflows.engine.transitions import Decision, evaluate_trigger
from workflows.engine.triggers import TRIGGER_SPECS
from workflows.prompts import build_prompt_request

logger = logging.getLogger(__name__)


def fire_trigger(
    task: Task, trigger: Trigger, context: GuardContext = EMPTY_GUARD_CONTEXT, *, note: str = ""
) -> Decision:
    """Apply the engine's decision for `trigger`. If the task moves, `note` goes into its next prompt."""
    definition, reason = get_definition(task), TRIGGER_SPECS[trigger].reason
    step, tallies = get_step(task), get_tallies(task)
    decision = evaluate_trigger(definition, step, trigger, replace(context, tallies=tallies))
    if decision.follows_quorum:
        reason, note = "its participants have decided", f"{note}\n\n{render_decisions(task)}".strip()
        if any(tally.rejection_count for tally in tallies.values()):
            task.handoff = ""  # It was for the reviewers.
    _apply_settings(task, decision)
    if target := decision.target:
        move = build_move(definition, target, reason, note=note, ends_turn=trigger == Trigger.TURN_COMPLETE)
        if (decision.requires_approval or move["ends_turn"]) and (revision := get_revision(task)):
            move["revision"] = revision
        if decision.follows_quorum:
            move["follows_quorum"] = True
        if decision.requires_approval:
            task.current_visit.pending_move = {**move, "hold": MoveHold.APPROVAL}
            text = f'The move to "{target.name}" waits for a person\'s approval.'
            record_event(task, EventKind.APPROVAL_REQUESTED, text)
        else:
            apply_move(task, {**move, "on_enter": trigger != Trigger.TURN_START})
    elif decision.no_move_reason and context.checks != "failed" and not step.quorums:  # Else `waiting_on` says why.
        text = f"{reason.capitalize()}, but {policies.NO_MOVE_MESSAGES[decision.no_move_reason]}."
        task.current_visit.stop_reason = text
        record_event(task, EventKind.NO_MOVE, text, trigger=trigger)
    _enqueue_prompts(task, decision.actions)  # After the move, so that they merge with the new step's prompt.
    mark_dirty(task)
    return decision


def build_move(
    definition: WorkflowDefinition,
    target: StepDefinition,
    reason: str,
    *,
    note: str = "",
    ends_turn: bool = False,
    on_enter: bool = True,
) -> PendingMove:
    return PendingMove(
        workflow_id=str(definition.id),
        step_id=str(target.id),
        hold=MoveHold.TURN,
        reason=reason,
        ends_turn=ends_turn,
        on_enter=on_enter,
        note=note,
    )


def apply_move(task: Task, move: PendingMove) -> bool:
    """Move the task and return true, unless the target has been deleted or the move must wait."""
    visit = task.current_visit
    visit.pending_move = None
    definition, step_id = find_definition(UUID(move["workflow_id"])), UUID(move["step_id"])
    if not definition or step_id not in definition.step_indexes:
        visit.stop_reason = "The step that it was to move to has been deleted."
        record_event(task, EventKind.NO_MOVE, visit.stop_reason)
        return False
    target = definition.get_step(step_id)
    if task.is_open and definition.completes_task(target) and get_blocking_children(task):
        visit.pending_move = {**move, "hold": MoveHold.TURN}  # `advance_task` tries their merges again first.
        return False
    if task.is_withheld and task.is_open and definition.completes_task(target):
        visit.pending_move = {**move, "hold": MoveHold.TURN}  # `advance_task` applies it once the attempt is kept.
        return False
    if not limits.enforce_visit_limit(task, target):
        visit.pending_move = {**move, "hold": MoveHold.BRAKE}
        return False
    if move.get("follows_quorum"):  # `merge_to_base` then lands no other revision.
        set_approved_revision(task, get_revision(task))
    source_definition, source = get_definition(task), get_step(task)
    fired_triggers = _fire_remaining_triggers(task, move)
    _leave_step(task, move["note"])
    task.begin_visit(definition.id, target.id)
    text = f'Moved from "{source.name}" to "{target.name}": {move["reason"]}.'
    record_event(task, EventKind.MOVED, text, from_step_id=str(source.id), to_step_id=str(target.id), visit=task.visit)
    if (
        task.state == State.COMPLETED
        and source_definition.completes_task(source)
        and not definition.completes_task(target)
    ):
        task.state = State.TODO
    arrive_at_step(task, PendingEntry(on_enter=move["on_enter"], start=None))
    for trigger, decision in fired_triggers:
        # What occurred before the move starts no turn on a step where the workflow runs no agent.
        may_prompt = target.starts_agent or trigger == Trigger.APPROVAL_RESOLVED
        _enqueue_prompts(task, decision.actions, prompts_own_agent=task.is_open and may_prompt)
    return True


def _fire_remaining_triggers(task: Task, move: PendingMove) -> list[tuple[Trigger, Decision]]:
    """Fire the visit's pending triggers, whose moves `move` overrides. The caller queues their prompts."""
    if move.get("is_approved") and get_step(task).requires_approval:  # Else the user has only released a brake.
        request_trigger(task, Trigger.APPROVAL_RESOLVED)
    fired_triggers = []
    while task.current_visit.pending_triggers:
        trigger = pop_pending_trigger(task)
        _apply_settings(task, decision := evaluate_trigger(get_definition(task), get_step(task), trigger))
        fired_triggers.append((trigger, decision))
    return fired_triggers


def _leave_step(task: Task, note: str) -> None:
    _apply_settings(task, evaluate_trigger(get_definition(task), get_step(task), Trigger.EXIT))
    if signal := pop_signal(task):
        task.handoff = policies.build_handoff(signal["handoff"], signal["blockers"]) or task.handoff
    if note:
        task.notes.append(note)
    supersede_runs(task, lambda run: not run.survives_transition)
    if (run := get_running_run(task)) and run.kind == Run.Kind.CHECK:
        request_stop(task, Run.Stop.STOP)
    withdraw_questions(task, lambda question: not question.ends_with_turn)
    release_wip_slot(task)


def arrive_at_step(task: Task, entry: PendingEntry) -> None:
    """Count the visit, complete the task if the step does that, save it, and enter the step as soon as it may."""
    definition, step = get_definition(task), get_step(task)
    for counts in (task.visit_counts, task.unattended_visit_counts):
        counts[str(step.id)] = counts.get(str(step.id), 0) + 1
    was_terminal = task.is_terminal
    if definition.completes_task(step) and not was_terminal:
        task.state = State.COMPLETED
    if task.is_open and (task.awaits_predecessors or step.wip_limit):
        task.current_visit.pending_entry = entry
    task.save(force_insert=task._state.adding)
    if task.current_visit.pending_entry:
        request_entry(task)
    else:
        enter_step(task, {**entry, "start": False} if was_terminal else entry)
    mark_dirty(task)


def request_entry(task: Task) -> None:
    """Let a waiting task whose predecessors are done enter its step, or compete for a slot if it has a WIP limit."""
    entry = task.current_visit.pending_entry
    if not entry or task.awaits_predecessors:
        return
    if get_step(task).wip_limit:
        get_pending_work().step_ids_to_fill.add(task.workflow_step_id)
    else:
        enter_step(task, entry)


def enter_step(task: Task, entry: PendingEntry) -> None:
    task.current_visit.pending_entry = None
    if get_step(task).quorums:
        begin_review(task)
    if entry["on_enter"]:
        decision = evaluate_trigger(get_definition(task), get_step(task), Trigger.ENTER)
        _apply_settings(task, decision)
        _enqueue_prompts(task, decision.actions, prompts_own_agent=entry["start"] is not False)
    if entry["start"]:
        start_agent(task)
    mark_dirty(task)


def start_agent(task: Task) -> None:
    """Prompt the agent on request. On a step that starts none itself, that fires `on_turn_start`, like a message."""
    if not get_step(task).starts_agent:
        fire_trigger(task, Trigger.TURN_START)
    enqueue_workflow_prompt(task, PromptRequest(Run.Cause.ENTRY))


def reopen_task(task: Task, reason: str) -> None:
    """Return a finished task to the step where its agent last worked, so that rework ends in a new completion."""
    definition, step, session = get_definition(task), get_step(task), get_primary_session(task)
    target = policies.select_rework_step(definition, step, session.last_step_id if session else None)
    task.state = State.TODO
    task.save()
    if target is not step:
        apply_move(task, build_move(definition, target, reason, on_enter=False))


def _apply_settings(task: Task, decision: Decision) -> None:
    task.workflow_data.update(decision.data)
    for action in decision.actions:
        match action:
            case actions.ResetAgentContext():
                task.reset_context = True
            case actions.EnablePlanMode():
                task.plan_mode = True
            case actions.DisablePlanMode():
                task.plan_mode = False
            case actions.SetSessionMode(mode=mode):
                task.current_visit.session_mode = mode
            case actions.ConfigureSession():
                step_id = str(task.workflow_step_id)
                task.configuring_step_ids = [
                    *(other for other in task.configuring_step_ids if other != step_id),
                    step_id,
                ]
            case actions.CreatePullRequest():
                request_pull_requests(task, action)
            case actions.MergePullRequest():
                task.current_visit.merges_pull_requests = True
            case actions.MergeToBase(strategy=strategy):
                task.current_visit.merge_strategy = strategy or ""  # See `landing.start_due_landing`.


def _enqueue_prompts(task: Task, trigger_actions: Iterable[actions.Action], *, prompts_own_agent: bool = True) -> None:
    for action in trigger_actions:
        match action:
            case actions.QueueRun(task_id=UUID() as other_id) if other_id != task.id:
                _prompt_other_task(task, other_id, action)
            case _ if prompts_own_agent:
                _enqueue_prompt(task, action)


def _enqueue_prompt(task: Task, action: actions.Action) -> None:
    match action:
        case actions.AutoStartAgent() | actions.QueueRun(is_for_own_agent=True):
            enqueue_workflow_prompt(task, build_prompt_request(action))
        case _:
            reviews.apply_review_action(task, action)


def _prompt_other_task(task: Task, other_id: UUID, action: actions.QueueRun) -> None:
    other = find_task(other_id)
    if other and other.workspace_id == task.workspace_id and other.is_open:
        _enqueue_prompt(other, action)
    else:
        logger.error("task=%s queue_run did nothing: there is no open task %s.", task.id, other_id)
        text = f"queue_run did nothing: this workspace has no open task {other_id}."
        record_event(task, EventKind.ACTION_FAILED, text)
