"""The wait reason of one task. The rules go from the most specific cause to the most general."""

from datetime import timedelta

from kandev.core.text import format_count, truncate_text
from tasks.models import TERMINAL_STATES, Question, Run, SessionState, State
from tasks.models.dependency import get_predecessor_failure
from tasks.models.json_types import MoveHold
from tasks.models.task import WITHHELD_STATUSES, AttemptStatus
from tasks.queries.pull_request_wait_rules import find_pull_request_reason
from tasks.queries.pull_requests import PullRequestCause
from tasks.queries.quorum_wait_rules import get_quorum_reason, has_undecided_user
from tasks.queries.run_wait_rules import get_ready_reason, get_running_reason
from tasks.queries.wait_context import SessionRow, TaskRow, WaitContext
from tasks.queries.wait_types import PullRequestWaitReason, WaitKind, WaitReason
from tasks.queries.wake_condition import MAX_WAKE_FAILURES
from workflows.engine.actions import Trigger
from workflows.engine.definitions import StepDefinition

ATTACHED_SESSION_TIMEOUT = timedelta(minutes=10)
_HELD_RUN_KINDS: dict[str, WaitKind] = {Run.Kind.PROMPT: "setup", Run.Kind.SETUP: "setup", Run.Kind.CHECK: "check"}


def derive_wait_reason(row: TaskRow, context: WaitContext) -> WaitReason:
    reason = _find_blocked_reason(row, context) or _find_queued_reason(row, context) or _get_idle_reason(row, context)
    if row["attempt_status"] not in WITHHELD_STATUSES or not _is_at_end_of_work(row, context, reason):
        return reason
    if row["attempt_status"] == AttemptStatus.DISCARDED:
        return WaitReason("attempt", "Another attempt was kept, so this one cannot complete. Archive it.", True)
    return WaitReason("attempt", "This attempt is finished. Compare the attempts, and keep one.", True)


def _is_at_end_of_work(row: TaskRow, context: WaitContext, reason: WaitReason) -> bool:
    """Whether only its merge or its completion remains."""
    visit, definition = context.get_visit(row), context.definitions[row["workflow_id"]]
    runs = context.runs.get(row["id"], ())
    if runs and all((run.kind, run.status) == (Run.Kind.PULL_REQUEST, Run.Status.QUEUED) for run in runs):
        return True
    if reason.kind == "approval":
        return visit.pending_move is not None and visit.pending_move["hold"] == MoveHold.TURN
    if reason.kind in ("review", "nothing", "start") and visit.merge_strategy is not None:
        return True
    if reason.kind == "signal":  # Archiving has cleared the signal of a discarded attempt.
        return bool(row["attempt_status"] == AttemptStatus.DISCARDED)
    later_steps = definition.steps[definition.step_indexes[row["workflow_step_id"]] + 1 :]
    is_last_review = reason.kind == "review" and not any(step.starts_agent for step in later_steps)
    return is_last_review or reason.kind == "ready_to_merge"


def _find_blocked_reason(row: TaskRow, context: WaitContext) -> WaitReason | None:
    if row["limit_kind"]:
        return WaitReason("brake", f"{row['limit_reason']} Start it again to continue.", True)
    if questions := context.questions.get(row["id"]):
        return _get_question_reason(row, context, min(questions, key=lambda question: not question.is_permission))
    for run in context.runs.get(row["id"], ()):
        if run.status == Run.Status.HELD and run.kind == Run.Kind.PULL_REQUEST:
            detail = f"Its pull request could not be opened or updated. {run.error}"
            return PullRequestWaitReason("pull_request", detail, True, cause=PullRequestCause.HELD_RUN)
        if run.status == Run.Status.HELD and run.kind == Run.Kind.PUSH:
            return WaitReason("push", f"Not pushed. {run.error}", True)
        if run.status == Run.Status.HELD:
            return WaitReason("setup" if run.needs_setup else _HELD_RUN_KINDS.get(run.kind, "merge"), run.error, True)
        if run.status == Run.Status.RUNNING:
            return get_running_reason(run, context)
    if row["state"] == State.FAILED:
        return WaitReason("failed", row["error"] or "The task has failed.", True)
    if row["awaits_predecessors"] and (reason := _find_predecessor_reason(row, context)):
        return reason
    if context.get_visit(row).pending_entry:
        step = context.definitions[row["workflow_id"]].get_step(row["workflow_step_id"])
        if not step.wip_limit:  # Its entry is in a deferred batch.
            return WaitReason("slot", f'It is about to enter "{step.name}".')
        return _get_slot_reason(row, context, [step], f'"{step.name}" is at its limit of {step.wip_limit}.')
    return None


def _get_question_reason(row: TaskRow, context: WaitContext, question: Question) -> WaitReason:
    text = truncate_text(str(question), 300)
    if question.is_permission:
        return WaitReason(
            "permission",
            f"The {'sandbox' if question.host else 'agent'} asks for permission: {text}",
            True,
            question_id=question.id,
        )
    if question.kind == Question.Kind.PARENT and row["parent_id"] in context.busy_parent_ids:
        return WaitReason("answer", f"It has asked its parent: {text}", False, question_id=question.id)
    return WaitReason("answer", f"The agent asks: {text}", True, question_id=question.id)


def _get_slot_reason(row: TaskRow, context: WaitContext, steps: list[StepDefinition], detail: str) -> WaitReason:
    """If another task waits for this one, the slots' holders may be waiting for it too, which is a deadlock."""
    definition = context.definitions[row["workflow_id"]]
    is_stalled = not any(context.will_free_slot(definition, step) for step in steps)
    if is_stalled and (row["parent_id"] or row["id"] in context.ids_with_dependents):
        return WaitReason("slot", f"{detail} Its slots are held by tasks that are not moving.", True)
    return WaitReason("slot", detail)


def _find_predecessor_reason(row: TaskRow, context: WaitContext) -> WaitReason | None:
    unmet = [other for other in context.predecessors[row["id"]] if (other.state or other.last_state) != State.COMPLETED]
    for predecessor in unmet:
        if failure := get_predecessor_failure(predecessor.state, predecessor.archived_at):
            title = predecessor.title or predecessor.last_title
            detail = f'"{title}" {failure.label}. Complete it, or remove the dependency.'
            needs_person = row["parent_id"] not in context.busy_parent_ids
            return WaitReason("predecessor", detail, needs_person, predecessor.predecessor_id)
    if not unmet:
        is_open = row["state"] not in TERMINAL_STATES and not row["archived_at"]
        return (
            WaitReason("predecessor", "Its predecessors are complete, and it is about to start.") if is_open else None
        )
    # An unstarted task is not in the inbox by itself, but here the parent's agent is waiting because of it.
    unstarted = (other for other in unmet if not (other.run_count or other.parent_id or other.pending_entry))
    if row["parent_id"] in context.parent_ids_with_sessions and (first := next(unstarted, None)):
        detail = f'It starts after "{first.title}", which nobody has started.'
        return WaitReason("predecessor", detail, True, first.predecessor_id)
    names = f'"{unmet[0].title}"' + (f" and {format_count(len(unmet) - 1, 'other task')}" if unmet[1:] else "")
    detail = f"It starts after {names}." if _starts_when_unblocked(row, context) else f"It waits for {names}."
    return WaitReason("predecessor", detail, task_id=unmet[0].predecessor_id)


def _starts_when_unblocked(row: TaskRow, context: WaitContext) -> bool:
    if any(run.kind == Run.Kind.PROMPT and run.status == Run.Status.QUEUED for run in context.runs.get(row["id"], ())):
        return True
    if not (entry := context.get_visit(row).pending_entry):
        return False
    step = context.definitions[row["workflow_id"]].get_step(row["workflow_step_id"])
    return entry["on_enter"] and step.starts_agent if entry["start"] is None else entry["start"]


def _find_queued_reason(row: TaskRow, context: WaitContext) -> WaitReason | None:
    """The task has unstarted runs, or a pending move."""
    runs = context.runs.get(row["id"], ())
    if ready_run := next((run for run in runs if run.status == Run.Status.READY), None):
        return get_ready_reason(ready_run, context)
    queued_runs = [run for run in runs if run.status == Run.Status.QUEUED]
    if merge := next((run for run in queued_runs if run.kind == Run.Kind.MERGE), None):
        return WaitReason("merge", "A merge waits for the other task's last turn to end.", task_id=merge.source_id)
    if any(run.kind == Run.Kind.LAND for run in queued_runs):
        return WaitReason("merge", "It is in the merge queue of its base branch.")
    if queued_runs:
        session = context.live_sessions.get(row["id"])
        step = context.definitions[row["workflow_id"]].get_step(row["workflow_step_id"])
        has_check = any(run.kind == Run.Kind.CHECK for run in queued_runs)
        if step.wip_limit and (has_check or not (session and session.is_attached)):
            limit = format_count(step.wip_limit, "working task")
            return WaitReason("slot", f'"{step.name}" is at its limit of {limit}. It continues when a turn there ends.')
        if session and session.is_attached and _is_disconnected(session, context):
            return WaitReason("attached_agent", "A prompt waits for an attached agent that has disconnected.", True)
        return WaitReason("agent", "A prompt waits for the agent's next tool call.")
    if move := context.get_visit(row).pending_move:
        step_names = {str(step.id): step.name for step in context.definitions[row["workflow_id"]].steps}
        target_name = step_names.get(move["step_id"], "another step")
        return WaitReason("approval", f'The move to "{target_name}" waits for approval.', True)
    if runs:
        detail = f"{format_count(len(runs), 'parked message')} will go with your next one."
        return WaitReason("parked_messages", detail, True)
    return None


def _is_disconnected(session: SessionRow, context: WaitContext) -> bool:
    is_recent = session.last_seen_at and session.last_seen_at >= context.now - ATTACHED_SESSION_TIMEOUT
    return session.state == SessionState.IDLE or not is_recent


def _get_idle_reason(row: TaskRow, context: WaitContext) -> WaitReason:
    if worktree := context.find_worktree_to_land(row):
        if row["state"] == State.COMPLETED and (reason := find_pull_request_reason(row, context)):
            return reason
        if worktree.merge_error and row["state"] == State.COMPLETED:
            return WaitReason("ready_to_merge", f"Not merged. {worktree.merge_error}", True)
        if row["state"] == State.COMPLETED:
            return WaitReason("ready_to_merge", "Its work is finished, and is not merged into its base branch.", True)
    if row["state"] in TERMINAL_STATES or row["archived_at"]:
        return WaitReason("nothing", "It is finished.")
    definition, visit = context.definitions[row["workflow_id"]], context.get_visit(row)
    step, session = definition.get_step(row["workflow_step_id"]), context.live_sessions.get(row["id"])
    lacks_signal = definition.requires_signal(step) and not (session and session.signal_visit == row["visit"])
    awaits_signal = visit.is_prompted and lacks_signal
    if row["id"] in context.voting_runs:  # They delay a wake, so they precede the reasons about subtasks.
        reason = get_quorum_reason(row, context, step)
        if reason.needs_person or not awaits_signal:
            return reason
    if (child_count := context.open_child_counts.get(row["id"])) and (step.waits_for_children or not awaits_signal):
        if not (row["run_count"] or session):
            return WaitReason("children", f"It is not started, and has {format_count(child_count, 'open subtask')}.")
        return WaitReason("children", f"It waits for {format_count(child_count, 'subtask')}.")
    if step.waits_for_children and row["id"] in context.wake_pending_ids:
        if row["wake_failures"] >= MAX_WAKE_FAILURES:
            return WaitReason("nothing", visit.stop_reason, True)
        if not session:
            return WaitReason("start", "Its subtasks have finished, but it has no agent to wake. Start it.", True)
        return WaitReason("children", "Its subtasks have finished, and it is being woken.")
    is_connected = session and session.is_attached and not _is_disconnected(session, context)
    if is_connected and visit.is_prompted and not visit.stop_reason:
        return WaitReason("agent", "The attached agent is working.")
    has_heartbeat_work = step.prompts_own_agent(Trigger.HEARTBEAT) or any(step.get_moves(Trigger.HEARTBEAT))
    if has_heartbeat_work and visit.idle_since and not visit.stop_reason and not has_undecided_user(row, context, step):
        due_time = visit.idle_since + timedelta(seconds=step.heartbeat_seconds)
        return WaitReason("heartbeat", f"Its next heartbeat is at {due_time:%Y-%m-%d %H:%M:%S} UTC.", until=due_time)
    if awaits_signal:
        detail = visit.stop_reason or "The agent ended its turn without signalling that the step is done."
        return WaitReason("signal", detail, True)
    if step.quorums:
        return get_quorum_reason(row, context, step)
    if visit.stop_reason:
        return WaitReason("nothing", visit.stop_reason, True)
    if reason := find_pull_request_reason(row, context):
        return reason
    if worktree and worktree.merge_error:
        return WaitReason("merge", f"Not merged. {worktree.merge_error}", True)
    if step.waits_for_children and row["run_count"]:
        return WaitReason("nothing", f'"{step.name}" waits for subtasks, but none is open or unreported.', True)
    if not lacks_signal and (targets := definition.get_pull_targets(step)):
        return _get_slot_reason(row, context, targets, f'"{targets[0].name}" pulls it when it has a free slot.')
    if visit.is_prompted or (row["run_count"] and not step.starts_agent):
        if definition.completes_task(step):
            remedy = "move it to another step and back" if step.allow_manual_move else "set its state to COMPLETED"
            detail = f'"{step.name}" completes a task only as it enters. To complete this one, {remedy}.'
            return WaitReason("review", detail, True)
        if step is definition.steps[-1] and not any(step.get_moves(Trigger.TURN_COMPLETE, Trigger.TURN_START)):
            return WaitReason("review", f'"{step.name}" is the last step, but completes no task.', True)
        return WaitReason("review", f'It is on "{step.name}" until a person moves it or writes to its agent.', True)
    return WaitReason(
        "start", "It waits for a person to start it.", row["parent_id"] in context.parent_ids_with_sessions
    )
