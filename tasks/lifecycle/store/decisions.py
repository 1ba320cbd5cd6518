"""Recording and voiding the decisions of a step's participants."""

from typing import Any

from django.utils import timezone

from kandev.core.text import truncate_text
from tasks.lifecycle.store.loaders import get_step
from tasks.lifecycle.store.run_queue import get_review_runs
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import get_revision
from tasks.models import EventKind, Run, StepDecision, Task
from tasks.queries.decisions import select_current_decisions
from workflows.engine.quorum import Seat, Tally, Verdict, count_decisions
from workflows.prompts import MAX_SUMMARY_LENGTH, quote_text, render_prompt_template

_VERDICT_TEXTS = {
    Verdict.APPROVED: "approved the work",
    Verdict.REJECTED: "rejected the work",
    Verdict.CHANGES_REQUESTED: "requested changes",
}


def get_current_decisions(task: Task) -> list[StepDecision]:
    """A trigger can fire before the flush has voided those of an earlier revision, so they are left out here."""
    if task.current_visit.reviewed_revision is None:
        return []
    revision = get_revision(task)
    decisions = select_current_decisions([task.id])
    return [decision for decision in decisions if (decision.visit, decision.revision) == (task.visit, revision)]


def _get_final_decisions(task: Task) -> list[StepDecision]:
    """A reviewer whose turn is running may still publish findings, or decide again."""
    session_ids = {run.session_id for run in get_review_runs(task) if run.status == Run.Status.RUNNING and not run.stop}
    return [decision for decision in get_current_decisions(task) if decision.session_id not in session_ids]


def get_tallies(task: Task) -> dict[str, Tally]:
    if not (seats := get_step(task).voting_seats):
        return {}
    return count_decisions(seats, {decision.seat: decision.decision for decision in _get_final_decisions(task)})


def get_undecided_seats(task: Task) -> list[Seat]:
    decided_keys = {decision.seat for decision in _get_final_decisions(task)}
    return [seat for seat in get_step(task).voting_seats if seat.key not in decided_keys]


def render_decisions(task: Task) -> str:
    """What the task's own agent is told about the decisions that ended its step. A user's reason is in its notes."""
    entries = [
        (decision, "" if decision.user_id else quote_text(truncate_text(decision.reason, MAX_SUMMARY_LENGTH)))
        for decision in _get_final_decisions(task)
    ]
    return render_prompt_template("decisions", step=get_step(task), entries=entries)


def begin_review(task: Task) -> None:
    if task.current_visit.reviewed_revision is None:
        task.current_visit.reviewed_revision = get_revision(task)


def insert_decision(task: Task, seat: Seat, name: str, verdict: Verdict, reason: str, **fields: Any) -> StepDecision:
    """It replaces the seat's earlier decision."""
    begin_review(task)
    _void_rows(task, seat=seat.key)
    decision = StepDecision.objects.create(
        task_id=task.id,
        visit=task.visit,
        step_id=task.workflow_step_id,
        seat=seat.key,
        role=seat.role,
        participant_name=name,
        decision=verdict,
        reason=reason,
        revision=get_revision(task),
        **fields,
    )
    text = f"{name} {_VERDICT_TEXTS[verdict]} as {seat.role}. {reason}".strip()
    record_event(task, EventKind.DECIDED, text, id=str(decision.id), decision=verdict, revision=decision.revision)
    return decision


def void_decisions(task: Task, cause: str) -> None:
    if task.current_visit.reviewed_revision is not None and _void_rows(task):
        record_event(task, EventKind.DECISIONS_VOIDED, f"The decisions no longer count: {cause}.")
        if (move := task.current_visit.pending_move) and move.get("follows_quorum"):
            task.current_visit.pending_move = None


def _void_rows(task: Task, **filters: Any) -> int:
    rows = StepDecision.objects.filter(task=task.id, visit=task.visit, voided_at__isnull=True, **filters)
    return rows.update(voided_at=timezone.now())
