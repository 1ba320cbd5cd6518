"""The participants of a task's step with their decisions, and the state of each reviewer's session."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from tasks.models import Run, StepDecision, Task
from tasks.queries.decisions import get_seat_names
from tasks.queries.display_status import DisplayStatus, StatusVariant
from workflows.engine.quorum import Seat, Verdict
from workflows.queries import get_workflow_definition

MAX_EARLIER_DECISIONS = 30
_VERDICT_STATUSES: dict[str, tuple[str, StatusVariant]] = {
    Verdict.APPROVED: ("Approved", StatusVariant.DONE),
    Verdict.REJECTED: ("Rejected", StatusVariant.FAILED),
    Verdict.CHANGES_REQUESTED: ("Changes requested", StatusVariant.ATTENTION),
}


@dataclass(frozen=True)
class ReviewState:
    """A participant's review: its last run if it is an agent, and its decision if it has one."""

    name: str
    role: str = ""
    run: Run | None = None
    decision: StepDecision | None = None
    votes: bool = True

    @property
    def session_id(self) -> UUID | str | None:
        """A run that waits for its retry has the id only in its payload."""
        if self.decision:
            return self.decision.session_id
        return self.run.payload.get("session_id") if self.run else None

    @property
    def is_running(self) -> bool:
        return self.run is not None and self.run.status == Run.Status.RUNNING

    @property
    def status(self) -> DisplayStatus:
        if self.decision:
            label, variant = _VERDICT_STATUSES[self.decision.decision]
            return DisplayStatus(label, StatusVariant.IDLE if self.decision.voided_at else variant)
        if not (run := self.run):
            return DisplayStatus("Waiting" if self.votes else "No vote", StatusVariant.IDLE)
        if run.stop or run.status in (Run.Status.CANCELLED, Run.Status.SUPERSEDED):
            return DisplayStatus("Stopped", StatusVariant.IDLE)
        if run.status in (Run.Status.HELD, Run.Status.FAILED):
            return DisplayStatus("Failed", StatusVariant.FAILED, run.error)
        if run.status == Run.Status.RUNNING:
            return DisplayStatus("Reviewing", StatusVariant.WORKING)
        if run.status == Run.Status.DONE and run.is_advisory:
            return DisplayStatus("Reviewed", StatusVariant.DONE)
        return DisplayStatus("Waiting", StatusVariant.IDLE, run.error)


def _filter_review_runs(task_id: UUID) -> QuerySet[Run]:
    return Run.objects.filter(task=task_id, kind=Run.Kind.REVIEW).defer("text", "result")


def build_participants_context(task: Task) -> dict[str, Any]:
    """It runs no query for a workflow that has no participant."""
    definition = get_workflow_definition(task.workflow_id, task.workflow.revision)
    if not any(step.seats for step in definition.steps):
        return {}
    step, decisions = definition.get_step(task.workflow_step_id), list(task.decisions.reverse())
    seat_keys = {seat.key for seat in step.seats}
    current = {
        row.seat: row for row in decisions if row.visit == task.visit and not row.voided_at and row.seat in seat_keys
    }
    runs = {run.payload["seat"]: run for run in _filter_review_runs(task.id).filter(visit=task.visit)}
    names = get_seat_names(step.seats)

    def build_state(seat: Seat) -> ReviewState:
        run = runs.get(seat.key)
        name = run.author if run and run.author else names[seat.key]
        return ReviewState(name, seat.role, run, current.get(seat.key), votes=seat in step.voting_seats)

    earlier = [
        ReviewState(row.participant_name, row.role, decision=row)
        for row in decisions
        if row is not current.get(row.seat)
    ]
    return {
        "participants": list(map(build_state, step.seats)),
        "earlier_decisions": earlier[:MAX_EARLIER_DECISIONS],
        "earlier_decision_count": len(earlier),
    }


def get_session_reviews(task_id: UUID, session_ids: Sequence[UUID]) -> dict[UUID, ReviewState]:
    """By session id, for those of `session_ids` that are reviews of the task."""
    if not session_ids:
        return {}
    runs = _filter_review_runs(task_id).filter(payload__session_id__in=list(map(str, session_ids)))
    decisions = {row.session_id: row for row in StepDecision.objects.filter(task=task_id, session_id__in=session_ids)}
    last_runs = {UUID(run.payload["session_id"]): run for run in runs}
    return {
        session_id: ReviewState(run.author, run=run, decision=decisions.get(session_id), votes=not run.is_advisory)
        for session_id, run in last_runs.items()
    }
