"""The scan for tasks whose `on_heartbeat` is due."""

from datetime import datetime, timedelta

from django.db.models import Exists, Min, OuterRef, Q, QuerySet
from django.utils import timezone

from tasks.lifecycle.dispatch.error_isolation import isolate_errors
from tasks.lifecycle.maintenance.reconciler import task_reconciled
from tasks.lifecycle.rules.heartbeats import request_heartbeat_if_due
from tasks.lifecycle.store.loaders import get_tasks
from tasks.models import HAS_ENTERED, OPEN, Run, Task
from tasks.unit_of_work import begin_unit_of_work
from workflows.engine.triggers import Trigger
from workflows.models import WorkflowStep


def fire_due_heartbeats() -> datetime | None:
    """Return the earliest time at which another can be due, or None if no step has a heartbeat."""
    due_times = []
    for step in WorkflowStep.objects.filter(events__has_key=Trigger.HEARTBEAT.value):
        if not (cadence := timedelta(seconds=step.build_definition().heartbeat_seconds)):
            continue
        now, tasks = timezone.now(), _filter_idle_tasks(step)
        # A task that was idle before its step had a heartbeat has no `idle_since` yet.
        due_tasks = tasks.filter(Q(visit_row__idle_since__lte=now - cadence) | Q(visit_row__idle_since=None))
        for task_id, workspace_id in list(due_tasks.values_list("id", "workspace")):
            with isolate_errors(task_id), begin_unit_of_work(workspace_id):
                for task in get_tasks([task_id]):
                    if not task.has_changing_tree:
                        request_heartbeat_if_due(task)
            task_reconciled.send(None)
        earliest_time = tasks.aggregate(time=Min("visit_row__idle_since"))["time"]
        due_times.append(min(earliest_time or now, now) + cadence)
    return min(due_times, default=None)


def _filter_idle_tasks(step: WorkflowStep) -> QuerySet[Task]:
    """A superset, selected without a lock. `rules.heartbeats` decides."""
    has_open_run = Exists(Run.objects.filter(task=OuterRef("id"), ended_at=None))
    tasks = step.tasks.filter(OPEN, HAS_ENTERED, ~has_open_run, limit_kind="", awaits_predecessors=False)
    return tasks.filter(visit_row__pending_move__isnull=True)
