"""When a parent is woken. The job, the scheduler, the reconciler and the wait reasons all use these filters.

A wake is *pending* once the children have finished, and *due* once the parent is also idle.
"""

from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery
from django.db.models.lookups import IsNull

from kandev.core.db.compiled_query import compiled_query
from tasks.models import ENDED_SESSION_STATES, HAS_ENTERED, OPEN, OPEN_CHILD, UNREPORTED_CHILD, Question, Run, Task
from workflows.engine.actions import Trigger
from workflows.models import WorkflowStep

MAX_WAKE_FAILURES = 3
_HAS_LIVE_SESSION = Q(primary_session__isnull=False) & ~Q(primary_session__state__in=ENDED_SESSION_STATES)


def build_wake_pending_filter() -> Q:
    """The task is open, its step has `on_children_completed` actions, no child is open, and one is unreported.

    On any other step the children stay unreported, so the wake follows when the task enters a step that handles it.
    """
    handling_steps = WorkflowStep.objects.filter(**{f"events__{Trigger.CHILDREN_COMPLETED}__0__has_key": "type"})
    has_unreported_child = Q(IsNull(_select_first_child_id(UNREPORTED_CHILD), False))
    has_no_open_child = Q(IsNull(_select_first_child_id(OPEN_CHILD), True))
    return OPEN & Q(workflow_step__in=handling_steps) & has_unreported_child & has_no_open_child


def _select_first_child_id(condition: Q) -> Subquery:
    # Not `Exists`: inside an OR, PostgreSQL would first collect the matching children of every task.
    return Subquery(Task.objects.filter(condition, parent=OuterRef("id")).values("id")[:1])


def _build_idle_filter() -> Q:
    """Nothing is in progress, so that a parent which is still creating children is not woken by the first to finish."""
    runs = Run.objects.filter(task=OuterRef("id"), ended_at__isnull=True).exclude(status=Run.Status.PARKED)
    runs = runs.exclude(kind=Run.Kind.REVIEW, payload__votes=False)
    # The wake may move the task, so it waits for a turn that has begun and for prompts about the current step.
    precedes_wake = (
        Q(status=Run.Status.RUNNING)
        | Q(attempt__gt=1)
        | Q(cause__in=(Run.Cause.ENTRY, Run.Cause.NOTICE, Run.Cause.REWORK))
    )
    is_attached = _HAS_LIVE_SESSION & Q(primary_session__is_attached=True)  # Its prompts wait until it calls a tool.
    questions = Question.objects.filter(task=OuterRef("id"), answered_at__isnull=True)
    return Q(
        HAS_ENTERED,
        ~Q(visit_row__is_turn_complete_due=True),
        ~Exists(runs.exclude(kind=Run.Kind.PROMPT)),
        is_attached | ~Exists(runs.filter(precedes_wake)),
        ~Exists(questions.exclude(kind=Question.Kind.PERMISSION)),
        visit_row__pending_move__isnull=True,
        limit_kind="",
    )


def _filter_due_parents() -> QuerySet[Task]:
    return Task.objects.filter(build_wake_pending_filter(), _build_idle_filter(), wake_failures__lt=MAX_WAKE_FAILURES)


@compiled_query
def select_wake_pending_ids(task_ids: list[UUID]) -> QuerySet[Task, UUID]:
    return Task.objects.filter(build_wake_pending_filter(), id__in=task_ids).values_list("id", flat=True)


@compiled_query
def _select_wake_due_id(task_id: UUID) -> QuerySet[Task, UUID]:
    return _filter_due_parents().filter(id=task_id).values_list("id", flat=True)


@compiled_query
def select_wakeable_parent_ids() -> QuerySet[Task, UUID]:
    """The parents whose wake is due and that have a session to wake. For the others the wake is only ever skipped."""
    return _filter_due_parents().filter(_HAS_LIVE_SESSION).values_list("id", flat=True)


def is_wake_pending(task_id: UUID) -> bool:
    return bool(select_wake_pending_ids([task_id]))


def is_wake_due(task_id: UUID) -> bool:
    """This reads the database, so save the task first."""
    return bool(_select_wake_due_id(task_id))
