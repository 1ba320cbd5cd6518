"""The queries with which the reconciler finds work that no notification or job has triggered."""

from datetime import UTC, datetime
from uuid import UUID

from django.db.models import Q, QuerySet

from kandev.core.db.compiled_query import compiled_query
from tasks.models import TERMINAL_STATES, Heartbeat, Run, State, StepVisit, Task
from workflows.models import WorkflowStep


@compiled_query
def select_uncounted_task_ids() -> QuerySet[Task, UUID]:
    """The tasks that a `QuerySet.update()` has made terminal or reopened, without `save()`."""
    task_ids = Task.objects.values_list("id", flat=True)
    open_states = [state for state in State.values if state not in TERMINAL_STATES]
    # A range, unlike `IS NOT NULL`, uses both columns of the index.
    reopened_ids = task_ids.filter(state__in=open_states, finished_at__gt=datetime(2000, 1, 1, tzinfo=UTC))
    return task_ids.filter(state__in=TERMINAL_STATES, finished_at__isnull=True).union(reopened_ids, all=True)


@compiled_query
def select_task_ids_with_expired_lease(lease_cutoff: datetime, excluded_host: str) -> QuerySet[Run, UUID]:
    live_hosts = Heartbeat.objects.filter(seen_at__gt=lease_cutoff).values("host")
    runs = Run.objects.filter(~Q(host__in=live_hosts), ~Q(host=excluded_host), status=Run.Status.RUNNING)
    return runs.values_list("task", flat=True)


def filter_pending_entries(*, awaits_predecessors: bool) -> QuerySet[StepVisit]:
    """The visits of open tasks that have not entered their step."""
    return StepVisit.objects.filter(
        pending_entry__isnull=False,
        task__finished_at__isnull=True,
        task__archived_at__isnull=True,
        task__awaits_predecessors=awaits_predecessors,
    )


@compiled_query
def select_steps_to_fill() -> QuerySet[WorkflowStep, tuple[UUID, UUID]]:
    """Pairs of a step's and its workspace's id. An edit of the workflow may have raised a limit or added a pull."""
    queued_step_ids = filter_pending_entries(awaits_predecessors=False).values("task__workflow_step")
    may_admit = Q(id__in=queued_step_ids) | Q(wip_limit__gt=0, pull_from_step__isnull=False)
    return WorkflowStep.objects.filter(may_admit).order_by().values_list("id", "workflow__workspace")
