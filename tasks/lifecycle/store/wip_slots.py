"""Releasing WIP slots, and finding the tasks that could take one. `rules.wip_limits` assigns them."""

from typing import NamedTuple
from uuid import UUID

from django.db.models import Case, Exists, F, IntegerField, OuterRef, Q, QuerySet, UUIDField, When
from django.db.models.fields.json import KT
from django.db.models.functions import Cast, Coalesce
from django.db.models.lookups import Exact

from kandev.core.db.compiled_query import compiled_query, compiled_rows
from tasks.lifecycle.store.loaders import get_definition, get_step
from tasks.models import (
    OPEN,
    OPEN_CHILD,
    SIGNAL_KEY,
    Priority,
    Question,
    Run,
    Task,
    TaskSession,
    build_stable_tree_filter,
)
from tasks.unit_of_work import get_pending_work
from workflows.models import WorkflowStep

MAX_CANDIDATES = 50  # Per query.
MAX_SMALL_TREE_SIZE = 200
_WORKING_STATUSES = (Run.Status.READY, Run.Status.RUNNING)


class SlotHolder(NamedTuple):
    id: UUID
    slot_id: UUID
    depth: int
    has_children: bool
    has_queued_run: bool
    has_started_run: bool  # One that is ready, running or held.


@compiled_query
def select_workflow_ids(step_id: UUID) -> QuerySet[WorkflowStep, UUID]:
    return WorkflowStep.objects.filter(id=step_id).order_by().values_list("workflow", flat=True)


@compiled_rows(SlotHolder)
def select_holders(step_id: UUID) -> QuerySet[Task]:
    open_runs = Run.objects.filter(task=OuterRef("id"), ended_at__isnull=True)
    return Task.objects.filter(
        OPEN, workflow_step=step_id, has_pending_entry=False, awaits_predecessors=False
    ).annotate(
        slot_id=Coalesce("visit_row__wip_slot", "id"),
        has_children=Exists(Task.objects.filter(parent=OuterRef("id"))),
        has_queued_run=Exists(open_runs.filter(status=Run.Status.QUEUED)),
        has_started_run=Exists(open_runs.exclude(status__in=(Run.Status.QUEUED, Run.Status.PARKED))),
    )


@compiled_query
def select_working_task_ids(step_id: UUID) -> QuerySet[Run, UUID]:
    """The tasks whose turn or check on the step is ready or running."""
    runs = Run.objects.filter(
        Q(status=Run.Status.READY) | Q(visit=F("task__visit")),
        step_id=step_id,
        status__in=_WORKING_STATUSES,
        ended_at__isnull=True,
        kind__in=(Run.Kind.PROMPT, Run.Kind.CHECK),
    )
    return runs.order_by().values_list("task", flat=True)


@compiled_query
def select_finished_ids_with_queued_runs(step_id: UUID) -> QuerySet[Run, UUID]:
    """A finished task has no slot, but its turn counts as working. The oldest run is first."""
    runs = Run.objects.filter(
        step_id=step_id,
        status=Run.Status.QUEUED,
        ended_at__isnull=True,
        task__finished_at__isnull=False,
        task__archived_at__isnull=True,
    )
    return runs.order_by("created_at").values_list("task", flat=True)[:MAX_CANDIDATES]


@compiled_query
def select_tree_ids(root_id: UUID) -> QuerySet[Task, UUID]:
    """A result longer than `MAX_SMALL_TREE_SIZE` is incomplete."""
    return Task.objects.filter(root_id=root_id).values_list("id", flat=True)[: MAX_SMALL_TREE_SIZE + 1]


def release_wip_slot(task: Task) -> None:
    task.current_visit.wip_slot = None
    request_own_step_fill(task)


def request_own_step_fill(task: Task) -> None:
    if get_step(task).wip_limit:
        get_pending_work().step_ids_to_fill.add(task.workflow_step_id)


def request_slot_fill(idle_task: Task) -> None:
    """The task has become idle, so its slot may be lent, or another step may pull it."""
    for step in get_definition(idle_task).steps:
        if step.wip_limit and idle_task.workflow_step_id in (step.id, step.pull_from_step_id):
            get_pending_work().step_ids_to_fill.add(step.id)


def _build_id_filter(step_id: UUID, task_ids: list[UUID]) -> Q:
    """The step is compared through an expression, or SQLite would scan the step's index, not look up `task_ids`."""
    return Q(Exact(Coalesce("workflow_step", "id", output_field=UUIDField()), step_id), id__in=task_ids)


def _filter_queued_ids(step_filter: Q) -> QuerySet[Task, UUID]:
    """The tasks that wait only for a slot on the step, in order of arrival."""
    tasks = Task.objects.filter(OPEN, step_filter, has_pending_entry=True, awaits_predecessors=False)
    # PostgreSQL takes the order from the index only if it includes the null columns.
    return tasks.order_by("archived_at", "finished_at", "entered_at", "id").values_list("id", flat=True)


@compiled_query
def select_queued_ids(step_id: UUID) -> QuerySet[Task, UUID]:
    return _filter_queued_ids(Q(workflow_step=step_id))[:MAX_CANDIDATES]


@compiled_query
def select_first_queued_id_in_tree(step_id: UUID, root_id: UUID, lender_depth: int) -> QuerySet[Task, UUID]:
    return _filter_queued_ids(Q(workflow_step=step_id)).filter(root_id=root_id, depth__gt=lender_depth)[:1]


@compiled_query
def select_first_queued_id(step_id: UUID, task_ids: list[UUID]) -> QuerySet[Task, UUID]:
    return _filter_queued_ids(_build_id_filter(step_id, task_ids))[:1]


@compiled_query
def select_pullable_ids(source_step_id: UUID, requires_signal: int, priority: str) -> QuerySet[Task, UUID]:
    """One priority per query, so that an index gives the order, and the step's other tasks are not read."""
    task_ids = _filter_pullable_ids(Q(workflow_step=source_step_id), requires_signal).filter(priority=priority)
    return task_ids.order_by("entered_at", "id")[:MAX_CANDIDATES]


@compiled_query
def select_pullable_ids_in_tree(
    source_step_id: UUID, requires_signal: int, priority: str, root_id: UUID, lender_depth: int
) -> QuerySet[Task, UUID]:
    task_ids = _filter_pullable_ids(Q(workflow_step=source_step_id), requires_signal)
    return task_ids.filter(priority=priority, root_id=root_id, depth__gt=lender_depth).order_by("entered_at", "id")[:1]


@compiled_query
def select_pullable_ids_among(source_step_id: UUID, requires_signal: int, task_ids: list[UUID]) -> QuerySet[Task, UUID]:
    return _filter_pullable_ids(_build_id_filter(source_step_id, task_ids), requires_signal)[:MAX_CANDIDATES]


def _filter_pullable_ids(step_filter: Q, requires_signal: int) -> QuerySet[Task, UUID]:
    """The idle tasks on a step, most urgent first. A pull bypasses no signal, question, pending move or brake."""
    sessions = TaskSession.objects.alias(signal_visit=Cast(KT(f"metadata__{SIGNAL_KEY}__visit"), IntegerField()))
    has_signal = Exists(sessions.filter(id=OuterRef("primary_session"), signal_visit=OuterRef("visit")))
    idle_tasks = Task.objects.filter(
        OPEN,
        step_filter,
        Q(Exact(requires_signal, 0)) | has_signal,
        ~Exists(Run.objects.filter(task=OuterRef("id"), ended_at__isnull=True)),
        ~Exists(Task.objects.filter(OPEN_CHILD, parent=OuterRef("id"))),
        ~Exists(Question.objects.filter(task=OuterRef("id"), answered_at__isnull=True)),
        ~Q(visit_row__is_turn_complete_due=True),
        build_stable_tree_filter("root_id"),
        visit_row__pending_move__isnull=True,
        awaits_predecessors=False,
        limit_kind="",
    )
    priority_rank = Case(*(When(priority=priority, then=rank) for rank, priority in enumerate(Priority)))
    return idle_tasks.order_by(priority_rank, "entered_at", "id").values_list("id", flat=True)
