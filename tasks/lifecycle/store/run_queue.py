"""A task's queue of runs. `rules.scheduler` decides which of them may start."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.utils import timezone

from kandev.core.db.compiled_query import compiled_query
from kandev.core.pubsub import Topic
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.wip_slots import request_own_step_fill
from tasks.models import EventKind, Run, State, Task
from tasks.unit_of_work import get_pending_work, get_unit_of_work, mark_dirty, publish_on_commit
from workflows.engine.policies import PromptRequest
from workflows.prompts import MAX_RESULTS_LENGTH

_FIELDS_COPIED_TO_A_RETRY = (
    *("number", "kind", "cause", "visit", "step_id"),
    *("text", "author", "payload", "source_id", "revision", "created_at"),
)


@compiled_query
def _select_open_runs(task_id: UUID) -> QuerySet[Run]:
    return Run.objects.filter(task=task_id, ended_at__isnull=True).order_by()


@compiled_query
def select_task_ids_merging_from(source_id: UUID) -> QuerySet[Run, UUID]:
    return Run.objects.filter(source_id=source_id, ended_at__isnull=True).order_by().values_list("task", flat=True)


def _load_runs(task: Task) -> list[Run]:
    runs_by_task = get_unit_of_work().get_rows_by_owner(Run)
    if task.id not in runs_by_task:
        runs_by_task[task.id] = _select_open_runs(task.id) if task.run_count else []
    return runs_by_task[task.id]


def get_open_runs(task: Task) -> list[Run]:
    """The task's runs that have not ended, oldest first, without those of its reviewers."""
    runs = (run for run in _load_runs(task) if not run.ended_at and run.kind != Run.Kind.REVIEW)
    return sorted(runs, key=lambda run: run.number)


def get_review_runs(task: Task) -> list[Run]:
    return [run for run in _load_runs(task) if not run.ended_at and run.kind == Run.Kind.REVIEW]


def get_all_running_runs(task: Task) -> list[Run]:
    return [run for run in _load_runs(task) if run.status == Run.Status.RUNNING]


def get_unstarted_runs(task: Task) -> list[Run]:
    return [run for run in get_open_runs(task) if run.is_unstarted]


def get_running_run(task: Task) -> Run | None:
    return next((run for run in get_open_runs(task) if run.status == Run.Status.RUNNING), None)


def get_running_turn(task: Task) -> Run | None:
    run = get_running_run(task)
    return run if run and run.kind == Run.Kind.PROMPT else None


def has_active_runs(task: Task) -> bool:
    """Whether any run is running or will run without a user's action. Parked runs do not count."""
    return any(run.status != Run.Status.PARKED for run in get_open_runs(task))


def has_prompt_or_check(task: Task) -> bool:
    """Whether one of them is open, and has not been asked to stop."""
    return any(not run.is_file_operation and not run.stop for run in get_open_runs(task))


def enqueue_run(task: Task, **fields: Any) -> Run:
    _load_runs(task)  # Before `run_count` changes, which would cost a new task a query.
    task.run_count += 1
    if task.state in (State.CREATED, State.TODO) and fields.get("cause"):
        task.state = State.SCHEDULING
    return _insert_run(task, number=task.run_count, visit=task.visit, step_id=task.workflow_step_id, **fields)


def enqueue_unless_queued(task: Task, *, kind: Run.Kind, payload: dict[str, Any], author: str = "") -> Run:
    queued_run = next((run for run in get_unstarted_runs(task) if (run.kind, run.payload) == (kind, payload)), None)
    return queued_run or enqueue_run(task, kind=kind, payload=payload, author=author)


def enqueue_retry(
    task: Task, run: Run, *, has_failed: bool = False, not_before: datetime | None = None, **fields: Any
) -> Run:
    """Add the next attempt of a run that has just ended, at the same position in the queue."""
    fields |= {name: getattr(run, name) for name in _FIELDS_COPIED_TO_A_RETRY if name not in fields}
    earliest_time = timezone.now() + timedelta(seconds=run.payload.get("min_retry_seconds", 0))
    failures, not_before = run.failures + has_failed, max(not_before or earliest_time, earliest_time)
    return _insert_run(task, attempt=run.attempt + 1, failures=failures, not_before=not_before, **fields)


def _insert_run(task: Task, **fields: Any) -> Run:
    runs, run = _load_runs(task), Run(task_id=task.id, **fields)
    run.save(force_insert=True)
    runs.append(run)
    mark_dirty(task)
    return run


def enqueue_workflow_prompt(task: Task, request: PromptRequest) -> None:
    """Queue a prompt that the workflow requests, or merge it into the one that is queued already."""
    causes = (Run.Cause.ENTRY, Run.Cause.QUEUED)
    if message := next((run for run in get_unstarted_runs(task) if run.payload.get("absorbs_prompts")), None):
        if request.cause == Run.Cause.ENTRY:
            update_run(message, payload={**message.payload, "includes_step_prompt": True})
        if request.text and request.text not in task.notes:
            task.notes.append(request.text)
            mark_dirty(task)
    elif queued_run := next((run for run in get_unstarted_runs(task) if run.cause in causes), None):
        merged = PromptRequest(Run.Cause(queued_run.cause), queued_run.text).merge(request)
        update_run(queued_run, cause=merged.cause, text=merged.text)
    else:
        enqueue_run(task, cause=request.cause, text=request.text)


def enqueue_notice(task: Task, text: str) -> None:
    """Append to the last queued notice if it fits: one failure can block hundreds of subtasks, and turns cost money."""
    notices = [run for run in get_unstarted_runs(task) if run.cause == Run.Cause.NOTICE]
    if notices and len(combined_text := f"{notices[-1].text}\n\n{text}") <= MAX_RESULTS_LENGTH:
        update_run(notices[-1], text=combined_text)
    else:
        enqueue_run(task, cause=Run.Cause.NOTICE, text=text)


def update_run(run: Run, **fields: Any) -> None:
    for name, value in fields.items():
        setattr(run, name, value)
    run.save(update_fields=fields)


def end_run(task: Task, run: Run, status: Run.Status, **fields: Any) -> None:
    update_run(run, status=status, ended_at=timezone.now(), **fields)
    get_unit_of_work().task_ids_with_ended_runs.add(task.id)
    _leave_queue(task, run)


def hold_run(task: Task, run: Run, reason: str) -> None:
    """Block the task's queue until a user has fixed what `reason` describes and starts the task again."""
    update_run(run, status=Run.Status.HELD, error=reason)
    record_event(task, EventKind.RUN_HELD, reason, run_id=str(run.id))
    _leave_queue(task, run)


def _leave_queue(task: Task, run: Run) -> None:
    mark_dirty(task)
    request_own_step_fill(task)  # Another task may wait for this one to stop working.
    if run.kind == Run.Kind.LAND:
        get_pending_work().workspace_ids_with_ended_landings.add(task.workspace_id)


def requeue_runs(task: Task, *statuses: Run.Status) -> bool:
    """Queue the runs that have one of `statuses` again. Return whether there were any."""
    runs = [run for run in get_open_runs(task) if run.status in statuses]
    for run in runs:
        update_run(run, status=Run.Status.QUEUED, error="")
    return bool(runs)


def supersede_runs(task: Task, predicate: Callable[[Run], bool]) -> None:
    for run in filter(predicate, get_unstarted_runs(task)):
        end_run(task, run, Run.Status.SUPERSEDED)


def clear_queue(task: Task) -> None:
    """Park the queued messages and notices, and cancel the other queued runs. Merges into the task stay."""
    task.current_visit.pending_triggers = []  # They would start the agent again.
    for run in get_unstarted_runs(task):
        if run.is_user_message or run.is_notification:
            update_run(run, status=Run.Status.PARKED)
        elif run.kind != Run.Kind.MERGE:
            end_run(task, run, Run.Status.CANCELLED)


def request_stop(task: Task, stop: Run.Stop) -> bool:
    """Ask the runner to end the running turn, or with `Stop.STOP` any run that can stop. Return whether it was."""
    run = get_running_run(task)
    if (
        not run
        or run.kind in (Run.Kind.MERGE, Run.Kind.RESTORE)
        or (run.kind != Run.Kind.PROMPT and stop != Run.Stop.STOP)
    ):
        return False
    if run.stop != Run.Stop.STOP:
        update_run(run, stop=stop)
    publish_on_commit(Topic.CONTROL)
    return True
