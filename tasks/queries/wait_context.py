"""The rows from which wait reasons are derived, loaded for many tasks at once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, Protocol
from uuid import UUID

from django.db.models import Count, Exists, F, OuterRef, QuerySet
from django.utils import timezone

from kandev.core.db.compiled_query import compiled_query, compiled_rows
from tasks.models import (
    ENDED_SESSION_STATES,
    HAS_ENTERED,
    OPEN,
    OPEN_CHILD,
    SIGNAL_KEY,
    USED_SLOT_COUNT,
    Checkout,
    Dependency,
    Heartbeat,
    PullRequest,
    Question,
    Run,
    StepDecision,
    StepVisit,
    Task,
    TaskSession,
    Worktree,
)
from tasks.models.heartbeat import get_lease_cutoff
from tasks.models.json_types import PendingEntry, PendingMove
from tasks.queries.decisions import get_seat_names, select_current_decisions
from tasks.queries.pull_requests import filter_current, select_pull_requests
from tasks.queries.wake_condition import select_wake_pending_ids
from workflows.engine.definitions import StepDefinition, WorkflowDefinition
from workflows.models import Workflow
from workflows.queries import get_workflow_definition

type TaskRow = Mapping[str, Any]  # At least a task's `WAIT_FIELDS`: from `values()`, or `vars(task)`.

WAIT_FIELDS = (
    *("id", "workflow_id", "workflow_step_id", "parent_id", "root_id", "title", "state", "archived_at", "visit"),
    *("visit_row_id", "run_count", "primary_session_id", "awaits_predecessors", "limit_kind", "limit_reason"),
    *("error", "wake_failures", "worktree_id", "shares_parent_worktree", "has_pull_requests", "attempt_status"),
)


class VisitRow(NamedTuple):
    task_id: UUID | None = None
    pending_entry: PendingEntry | None = None
    pending_move: PendingMove | None = None
    is_prompted: bool = False
    stop_reason: str = ""
    merge_strategy: str | None = None
    idle_since: datetime | None = None


class RunRow(NamedTuple):
    task_id: UUID
    kind: str
    status: str
    error: str
    host: str
    not_before: datetime
    stalled_at: datetime | None
    source_id: UUID | None
    author: str
    stop: str
    votes: bool | None  # Set for a review.
    total_delay_seconds: int | None  # Of all attempts, after rate limits and outages.
    needs_setup: int | None  # Set if the run waits for its files, its remote, its setup script or its agent.


class SessionRow(NamedTuple):
    task_id: UUID
    state: str
    is_attached: bool
    last_seen_at: datetime | None
    signal_visit: int | None


class PredecessorRow(NamedTuple):
    """The fields from `title` on are the predecessor's, and None if it was deleted."""

    task_id: UUID
    predecessor_id: UUID | None
    last_title: str
    last_state: str
    title: str | None
    state: str | None
    archived_at: datetime | None
    run_count: int | None
    parent_id: UUID | None
    pending_entry: PendingEntry | None


class WorktreeRow(NamedTuple):
    id: UUID
    revision: str
    merge_status: str
    awaits_landing: bool
    merge_error: str


class SlotUsage(NamedTuple):
    workflow_step_id: UUID
    used_slot_count: int
    running_holder_count: int  # Holders in whose tree a run is ready, running or held.
    childless_holder_count: int


@compiled_rows(VisitRow)
def _select_visits(visit_ids: list[UUID]) -> QuerySet[StepVisit]:
    return StepVisit.objects.filter(id__in=visit_ids)


@compiled_rows(WorktreeRow)
def _select_worktrees(worktree_ids: list[UUID]) -> QuerySet[Worktree]:
    return Worktree.objects.filter(id__in=worktree_ids)


@compiled_query
def _select_checkouts(worktree_ids: list[UUID]) -> QuerySet[Checkout]:
    return Checkout.objects.filter(worktree__in=worktree_ids)


@compiled_rows(RunRow)
def _select_open_runs(task_ids: list[UUID]) -> QuerySet[Run]:
    runs = Run.objects.filter(task__in=task_ids, ended_at__isnull=True)
    return runs.annotate(
        total_delay_seconds=F("payload__total_delay_seconds"),
        needs_setup=F("result__needs_setup"),
        votes=F("payload__votes"),
    )


@compiled_query
def _select_open_questions(task_ids: list[UUID]) -> QuerySet[Question]:
    return Question.objects.filter(task__in=task_ids, answered_at__isnull=True)


@compiled_rows(SessionRow)
def _select_sessions(session_ids: list[UUID]) -> QuerySet[TaskSession]:
    sessions = TaskSession.objects.filter(id__in=session_ids).order_by()
    return sessions.annotate(signal_visit=F(f"metadata__{SIGNAL_KEY}__visit"))


@compiled_query
def _count_open_children(parent_ids: list[UUID]) -> QuerySet[Task, Any]:
    return Task.objects.filter(OPEN_CHILD, parent__in=parent_ids).values_list("parent").annotate(count=Count("*"))


@compiled_query
def _select_ids_with_children(task_ids: list[UUID]) -> QuerySet[Task, UUID]:
    has_children = Exists(Task.objects.filter(parent=OuterRef("id")))
    return Task.objects.filter(has_children, id__in=task_ids).values_list("id", flat=True)


@compiled_rows(PredecessorRow)
def _select_predecessors(task_ids: list[UUID]) -> QuerySet[Dependency]:
    columns = {name: F(f"predecessor__{name}") for name in ("title", "state", "archived_at", "run_count", "parent_id")}
    dependencies = Dependency.objects.filter(task__in=task_ids).order_by("id")
    return dependencies.annotate(**columns, pending_entry=F("predecessor__visit_row__pending_entry"))


@compiled_query
def _select_ids_with_sessions(task_ids: list[UUID]) -> QuerySet[Task, UUID]:
    return Task.objects.filter(OPEN, id__in=task_ids, primary_session__isnull=False).values_list("id", flat=True)


@compiled_query
def _select_busy_ids(task_ids: list[UUID]) -> QuerySet[Run, UUID]:
    """A task that waits for a slot or a predecessor is not busy: it may be waiting for the child that needs it."""
    runs = Run.objects.filter(task__in=task_ids, ended_at__isnull=True).exclude(status=Run.Status.PARKED).order_by()
    runs = runs.filter(task__awaits_predecessors=False, task__visit_row__pending_entry__isnull=True)
    return runs.values_list("task", flat=True)


@compiled_query
def _select_ids_with_dependents(task_ids: list[UUID]) -> QuerySet[Dependency, UUID]:
    return filter_waiting_dependencies().filter(predecessor__in=task_ids).values_list("predecessor", flat=True)


def filter_waiting_dependencies() -> QuerySet[Dependency]:
    return Dependency.objects.filter(Exists(Task.objects.filter(OPEN, id=OuterRef("task"), awaits_predecessors=True)))


@compiled_rows(SlotUsage)
def _select_slot_usage(step_ids: list[UUID]) -> QuerySet[Task, Any]:
    has_children = Exists(Task.objects.filter(OPEN_CHILD, parent=OuterRef("id")))
    statuses = (Run.Status.READY, Run.Status.RUNNING, Run.Status.HELD)  # A QUEUED run may never start.
    tree_runs = Run.objects.filter(task__root_id=OuterRef("root_id"), ended_at__isnull=True, status__in=statuses)
    holders = Task.objects.filter(OPEN, HAS_ENTERED, workflow_step__in=step_ids)
    return holders.values("workflow_step_id").annotate(
        used_slot_count=USED_SLOT_COUNT,
        running_holder_count=Count("id", filter=Exists(tree_runs)),
        childless_holder_count=Count("id", filter=~has_children),
    )


@compiled_query
def _select_revisions(workflow_ids: list[UUID]) -> QuerySet[Workflow, tuple[UUID, UUID]]:
    return Workflow.objects.filter(id__in=workflow_ids).order_by().values_list("id", "revision")


@compiled_query
def _select_live_hosts(lease_cutoff: datetime) -> QuerySet[Heartbeat, str]:
    return Heartbeat.objects.filter(seen_at__gt=lease_cutoff).values_list("host", flat=True)


class _BelongsToTask(Protocol):
    @property
    def task_id(self) -> UUID: ...


def _group_by_task[Row: _BelongsToTask](rows: Iterable[Row]) -> dict[UUID, list[Row]]:
    rows_by_task = defaultdict(list)
    for row in rows:
        rows_by_task[row.task_id].append(row)
    return rows_by_task


_DEFAULT_VISIT = VisitRow()


@dataclass
class WaitContext:
    """Each query runs once for all `rows`, and only if one of them needs it."""

    rows: Sequence[TaskRow]
    now: datetime = field(default_factory=timezone.now)

    def _run_query[Row](self, query: Callable[[list[UUID]], list[Row]], column: str, if_set: str = "") -> list[Row]:
        """Pass `query` the values of `column` in the rows where `if_set`, or else `column` itself, is true."""
        ids = list({row[column] for row in self.rows if row[if_set or column]})
        return query(ids) if ids else []

    def get_visit(self, row: TaskRow) -> VisitRow:
        return self._visits.get(row["id"], _DEFAULT_VISIT) if row["visit_row_id"] else _DEFAULT_VISIT

    @cached_property
    def _visits(self) -> dict[UUID | None, VisitRow]:
        return {visit.task_id: visit for visit in self._run_query(_select_visits, "visit_row_id")}

    def find_worktree_to_land(self, row: TaskRow) -> WorktreeRow | None:
        """The task's own worktree, if it has work that only a landing can take."""
        worktree = (
            None if row["shares_parent_worktree"] or row["archived_at"] else self.worktrees.get(row["worktree_id"])
        )
        return worktree if worktree and worktree.awaits_landing else None

    @cached_property
    def worktrees(self) -> dict[UUID, WorktreeRow]:
        return {worktree.id: worktree for worktree in self._run_query(_select_worktrees, "worktree_id")}

    @cached_property
    def definitions(self) -> dict[UUID, WorkflowDefinition]:
        revisions = self._run_query(_select_revisions, "workflow_id")
        return {workflow_id: get_workflow_definition(workflow_id, revision) for workflow_id, revision in revisions}

    @cached_property
    def _open_runs(self) -> list[RunRow]:
        return self._run_query(_select_open_runs, "id", if_set="run_count")

    @cached_property
    def runs(self) -> dict[UUID, list[RunRow]]:
        return _group_by_task(run for run in self._open_runs if run.kind != Run.Kind.REVIEW)

    @cached_property
    def voting_runs(self) -> dict[UUID, list[RunRow]]:
        return _group_by_task(run for run in self._open_runs if run.votes and not run.stop)

    @cached_property
    def pull_requests(self) -> dict[UUID, list[PullRequest]]:
        rows = _group_by_task(self._run_query(select_pull_requests, "id", if_set="has_pull_requests"))
        return {task_id: filter_current(pull_requests) for task_id, pull_requests in rows.items()}

    @cached_property
    def checkouts(self) -> dict[tuple[UUID, UUID], Checkout]:
        """Those of the tasks that have pull requests, by the ids of the worktree and the repository."""
        rows = self._run_query(_select_checkouts, "worktree_id", if_set="has_pull_requests")
        return {(checkout.worktree_id, checkout.repository_id): checkout for checkout in rows}

    @cached_property
    def decisions(self) -> dict[UUID, list[StepDecision]]:
        return _group_by_task(self._run_query(select_current_decisions, "id", if_set="visit_row_id"))

    @cached_property
    def seat_names(self) -> dict[str, str]:
        steps = (step for definition in self.definitions.values() for step in definition.steps)
        return get_seat_names([seat for step in steps for seat in step.voting_seats])

    @cached_property
    def questions(self) -> dict[UUID, list[Question]]:
        task_ids = [row["id"] for row in self.rows if row["primary_session_id"] or row["worktree_id"]]
        return _group_by_task(_select_open_questions(task_ids) if task_ids else ())

    @cached_property
    def live_sessions(self) -> dict[UUID, SessionRow]:
        sessions = self._run_query(_select_sessions, "primary_session_id")
        return {session.task_id: session for session in sessions if session.state not in ENDED_SESSION_STATES}

    @cached_property
    def ids_with_children(self) -> set[UUID]:
        return set(self._run_query(_select_ids_with_children, "id"))

    @cached_property
    def open_child_counts(self) -> dict[UUID, int]:
        return dict(_count_open_children(list(self.ids_with_children))) if self.ids_with_children else {}

    @cached_property
    def wake_pending_ids(self) -> set[UUID]:
        return set(select_wake_pending_ids(list(self.ids_with_children))) if self.ids_with_children else set()

    @cached_property
    def predecessors(self) -> dict[UUID, list[PredecessorRow]]:
        return _group_by_task(self._run_query(_select_predecessors, "id", if_set="awaits_predecessors"))

    @cached_property
    def busy_parent_ids(self) -> set[UUID]:
        return set(self._run_query(_select_busy_ids, "parent_id"))

    @cached_property
    def parent_ids_with_sessions(self) -> set[UUID]:
        return set(self._run_query(_select_ids_with_sessions, "parent_id"))

    @cached_property
    def ids_with_dependents(self) -> set[UUID]:
        return set(self._run_query(_select_ids_with_dependents, "id"))

    @cached_property
    def live_hosts(self) -> set[str]:
        return set(_select_live_hosts(get_lease_cutoff()))

    @cached_property
    def _slot_usage(self) -> dict[UUID, SlotUsage]:
        step_ids = [step.id for definition in self.definitions.values() for step in definition.steps if step.wip_limit]
        return {usage.workflow_step_id: usage for usage in _select_slot_usage(step_ids)}

    def will_free_slot(self, definition: WorkflowDefinition, step: StepDefinition) -> bool:
        """Whether a slot is free, or a holder is progressing or will reach the inbox.

        It is false if every holder waits for idle subtasks, or for a pull by a step that will free no slot either.
        """
        usage = self._slot_usage.get(step.id)
        if not usage or usage.used_slot_count < step.wip_limit or usage.running_holder_count:
            return True
        targets = definition.get_pull_targets(step)
        may_be_pulled = not targets or any(self.will_free_slot(definition, target) for target in targets)
        return bool(usage.childless_holder_count) and may_be_pulled
