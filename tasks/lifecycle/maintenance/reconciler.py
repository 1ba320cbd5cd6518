"""Derive overdue work from the rows. Notifications and jobs can be lost; these scans guarantee that it is done."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db import OperationalError
from django.db.models import Exists, OuterRef, Q
from django.dispatch import Signal
from django.utils import timezone

from kandev.core import pubsub
from kandev.core.errors import NotFound
from tasks.actor import SYSTEM_ACTOR
from tasks.lifecycle.commands.update import archive_task
from tasks.lifecycle.dispatch.run_outcome import RunOutcome, RunResult
from tasks.lifecycle.dispatch.run_results import apply_run_result
from tasks.lifecycle.rules import dependencies
from tasks.lifecycle.store import overdue_work
from tasks.lifecycle.store.loaders import has_open_descendants, lock_task
from tasks.lifecycle.store.run_queue import get_all_running_runs, get_open_runs, get_review_runs
from tasks.lifecycle.store.sessions import get_primary_session, revoke_session_token
from tasks.lifecycle.store.worktrees import enqueue_capture
from tasks.models import OPEN, Dependency, Heartbeat, Run, SessionState, Task, TaskSession, Worktree
from tasks.models.heartbeat import get_lease_cutoff
from tasks.queries.wake_condition import select_wakeable_parent_ids
from tasks.unit_of_work import begin_unit_of_work, mark_dirty
from workflows.engine.triggers import Trigger
from workflows.models import WorkflowStep

logger = logging.getLogger(__name__)
task_reconciled = Signal()  # A scan of many tasks takes long, so this shows that it is progressing.

_STATES_WITH_A_PROCESS = (SessionState.STARTING, SessionState.RUNNING, SessionState.WAITING_FOR_INPUT)


def reconcile_tasks(*, skip_local_runs: bool = False) -> None:
    """Set `skip_local_runs` if this process has a runner: a suspend expires its lease, but its runs continue."""
    _apply_to_each(overdue_work.select_uncounted_task_ids(), lambda task: task.save(update_fields=["state"]))
    excluded_host = settings.KANDEV_HOST if skip_local_runs else ""
    _apply_to_each(
        overdue_work.select_task_ids_with_expired_lease(get_lease_cutoff(), excluded_host), _reclaim_if_expired
    )
    _apply_to_each(select_wakeable_parent_ids(), mark_dirty)
    for step_id, workspace_id in overdue_work.select_steps_to_fill():
        with _log_errors(f"step={step_id}"), begin_unit_of_work(workspace_id) as unit:
            unit.pending.step_ids_to_fill.add(step_id)


def sweep_tasks() -> None:
    """The less frequent scan: auto-archiving, and tasks that a write outside the lifecycle may have stalled."""
    queued_runs = Run.objects.filter(status=Run.Status.QUEUED).order_by()
    _apply_to_each(queued_runs.values_list("task", flat=True).distinct(), mark_dirty)
    has_open_predecessor = Exists(Task.objects.filter(OPEN, id=OuterRef("predecessor")))
    open_dependencies = Dependency.objects.filter(has_open_predecessor, task=OuterRef("task"))
    unblocked_visits = overdue_work.filter_pending_entries(awaits_predecessors=True).exclude(Exists(open_dependencies))
    _apply_to_each(unblocked_visits.values_list("task", flat=True), dependencies.check_predecessors)
    steps = WorkflowStep.objects.filter(Q(auto_archive_after_hours__gt=0) | Q(events__has_key=Trigger.HEARTBEAT.value))
    if any(Trigger.HEARTBEAT in step.events for step in steps):  # Another process's notification may not have arrived.
        pubsub.notify_subscribers([pubsub.Topic.HEARTBEAT_STEPS])
    for step in (step for step in steps if step.auto_archive_after_hours):
        cutoff = timezone.now() - timedelta(hours=min(step.auto_archive_after_hours, 10**6))
        stale_tasks = step.tasks.filter(archived_at__isnull=True, entered_at__lt=cutoff, updated_at__lt=cutoff)
        _apply_to_each(stale_tasks.values_list("id", flat=True), _archive_if_idle)


def recover_host() -> None:
    """This host's runner is starting or stopping, so none of its runs or agent processes is alive."""
    runs = Run.objects.filter(status=Run.Status.RUNNING, host=settings.KANDEV_HOST)
    _apply_to_each(runs.values_list("task", flat=True), _reclaim_if_local)
    sessions = TaskSession.objects.filter(
        host=settings.KANDEV_HOST, state__in=_STATES_WITH_A_PROCESS, is_attached=False
    )
    _apply_to_each(sessions.values_list("task", flat=True), _revoke_token_if_local)


def convert_linked_worktrees() -> None:
    """Have the runner give a git directory to each worktree of release 0.1 on this host. Those have no revision."""
    worktrees = Worktree.objects.filter(host=settings.KANDEV_HOST, is_prepared=True, revision="").exclude(branch="")
    owners = Task.objects.filter(worktree__in=worktrees, archived_at__isnull=True, shares_parent_worktree=False)
    _apply_to_each(owners.values_list("id", flat=True), enqueue_capture)


def _archive_if_idle(task: Task) -> None:
    if not (get_open_runs(task) or get_review_runs(task) or has_open_descendants(task)):
        archive_task(task, SYSTEM_ACTOR)


def _reclaim_if_expired(task: Task) -> None:
    for run in get_all_running_runs(task):
        if not Heartbeat.objects.filter(host=run.host, seen_at__gt=get_lease_cutoff()).exists():
            error = f"The host {run.host} stopped answering."
            apply_run_result(task, run, RunResult(outcome=RunOutcome.LOST, error=error))


def _reclaim_if_local(task: Task) -> None:
    for run in get_all_running_runs(task):
        if run.host == settings.KANDEV_HOST:
            apply_run_result(task, run, RunResult(outcome=RunOutcome.LOST, error="The server stopped."))


def _revoke_token_if_local(task: Task) -> None:
    if (session := get_primary_session(task)) and session.host == settings.KANDEV_HOST and not session.is_attached:
        revoke_session_token(session)


def _apply_to_each(task_ids: Iterable[UUID], action: Callable[[Task], None]) -> None:
    for task_id in list(task_ids):
        with _log_errors(f"task={task_id}"), lock_task(task_id) as task:
            action(task)


@contextmanager
def _log_errors(subject: str) -> Iterator[None]:
    """Wrap the unit of work of one task or step, so that its error stops neither the scan nor the job worker."""
    try:
        yield
    except NotFound:
        pass
    except OperationalError:
        raise
    except Exception:
        logger.exception("%s Could not reconcile.", subject)
    else:
        task_reconciled.send(None)
