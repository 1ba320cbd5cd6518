"""After a change to a task: advance it if it may move, and mark the run that may start as ready."""

from uuid import UUID

from kandev.core.pubsub import Topic
from tasks.lifecycle.rules import (
    external_triggers,
    heartbeats,
    landing,
    merges,
    pull_requests,
    reviews,
    step_completion,
)
from tasks.lifecycle.store.loaders import get_step, get_tasks
from tasks.lifecycle.store.merge_queue import is_queue_free, refresh_merge_status
from tasks.lifecycle.store.pull_requests import PullRequestOperation
from tasks.lifecycle.store.questions import get_blocking_question
from tasks.lifecycle.store.run_queue import get_open_runs, has_active_runs, update_run
from tasks.lifecycle.store.sessions import get_attached_session, get_primary_session, revoke_session_token
from tasks.lifecycle.store.wip_slots import request_own_step_fill, request_slot_fill, select_working_task_ids
from tasks.lifecycle.store.worktrees import load_worktree
from tasks.models import Priority, Run, State, Task
from tasks.queries.wake_condition import is_wake_due
from tasks.unit_of_work import get_pending_work, get_unit_of_work, publish_on_commit


def schedule_tasks(task_ids: list[UUID]) -> None:
    for task in get_tasks(task_ids):
        reviews.discard_stale_reviews(task)
        external_triggers.fire_pending_triggers(task)
        step_completion.advance_task(task)
        external_triggers.fire_pending_triggers(task)  # That may have moved the task, or withdrawn its approved move.
        _advance_pull_requests(task)
        landing.start_due_landing(task)
        _mark_next_run_ready(task)
        reviews.update_review_runs(task)
        refresh_merge_status(task)
        if not has_active_runs(task):
            _handle_idle_task(task)
        heartbeats.update_idle_time(task)
        task.save()
        merges.unblock_merges_from(task)
        # The last child may have finished while this task was busy. Testing the step first saves most tasks a query.
        if get_step(task).waits_for_children and is_wake_due(task.id):
            get_pending_work().parent_ids_to_evaluate.add(task.id)


def _advance_pull_requests(task: Task) -> None:
    """A trigger that this requests may ask for the merge, or move the task to a step that does."""
    pull_requests.advance_pull_requests(task)
    if task.has_pull_requests and task.current_visit.pending_triggers:
        external_triggers.fire_pending_triggers(task)
        pull_requests.advance_pull_requests(task)


def get_next_run(task: Task) -> Run | None:
    """The one run that may start now."""
    runs = [run for run in get_open_runs(task) if not _awaits_attempt_decision(task, run)]
    first_run = min((run for run in runs if run.is_unstarted), key=_get_queue_order, default=None)
    if not first_run or first_run.status == Run.Status.HELD or any(run.status == Run.Status.RUNNING for run in runs):
        return None
    if first_run.is_file_operation and first_run.kind != Run.Kind.MERGE:  # A held prompt or check does not stop these.
        return first_run if first_run.kind != Run.Kind.LAND or is_queue_free(task, first_run) else None
    if any(run.status == Run.Status.HELD for run in runs):
        return None
    if first_run.kind == Run.Kind.MERGE:
        return first_run if merges.is_source_idle(first_run) else None
    awaits_entry = task.is_open and (task.current_visit.pending_entry or task.awaits_predecessors)
    if task.limit_kind or task.archived_at or awaits_entry or get_blocking_question(task):
        return None
    return None if _would_exceed_wip_limit(task, first_run) else first_run


def _awaits_attempt_decision(task: Task, run: Run) -> bool:
    """Anyone could merge two attempts' pull requests on their host."""
    is_opening = run.kind == Run.Kind.PULL_REQUEST and run.payload["operation"] == PullRequestOperation.OPEN
    return is_opening and task.is_withheld


def _would_exceed_wip_limit(task: Task, run: Run) -> bool:
    """Tasks can share a slot, and a limit can be lowered. Queued runs do not count, so this cannot deadlock."""
    wip_limit = get_step(task).wip_limit
    if not wip_limit or (run.kind == Run.Kind.PROMPT and get_attached_session(task)):
        return False
    return sum(task_id != task.id for task_id in select_working_task_ids(task.workflow_step_id)) >= wip_limit


def _get_queue_order(run: Run) -> tuple[bool, ...]:
    """File operations come first, then checks, answers, the step's prompt, interrupting messages, and the rest."""
    return (
        not run.is_file_operation,
        run.kind != Run.Kind.CHECK,
        run.cause != Run.Cause.ANSWER,
        run.cause != Run.Cause.ENTRY,
        not run.payload.get("interrupts"),
    )


def _mark_next_run_ready(task: Task) -> None:
    """`Topic.WORK` wakes the runners, which take a READY run with `dispatch.claims.claim_next_run`."""
    next_run = get_next_run(task)
    attached_session = get_attached_session(task) if next_run else None
    if next_run and next_run.kind == Run.Kind.PROMPT and attached_session:
        next_run = None  # An attached agent collects its own prompts.
    for run in get_open_runs(task):
        if run.status == Run.Status.READY and run is not next_run:
            update_run(run, status=Run.Status.QUEUED)
            request_own_step_fill(task)
    if not next_run and task.is_terminal:  # So that `wip_limits` finds a message that was queued on an earlier step.
        for run in get_open_runs(task):
            if run.status == Run.Status.QUEUED and run.is_user_message and run.step_id != task.workflow_step_id:
                update_run(run, step_id=task.workflow_step_id)
    if next_run:
        host = attached_session.host if attached_session and next_run.kind == Run.Kind.CHECK else task.host
        fields: dict[str, object] = {
            "status": Run.Status.READY,
            "rank": Priority.values.index(task.priority),
            "host": host,
        }
        if not next_run.is_file_operation:
            fields["step_id"] = task.workflow_step_id  # A message may have been queued on an earlier step.
        if any(getattr(next_run, name) != value for name, value in fields.items()):
            update_run(next_run, **fields)
            publish_on_commit(Topic.WORK)


def _handle_idle_task(task: Task) -> None:
    if task.id in get_unit_of_work().task_ids_with_ended_runs:
        if task.state == State.SCHEDULING:
            task.state = State.TODO
        elif task.state == State.IN_PROGRESS:
            task.state = State.REVIEW
    if task.is_open:
        request_slot_fill(task)
    elif (session := get_primary_session(task)) and session.token_hash:
        revoke_session_token(session)
    is_merged = task.state == State.COMPLETED and task.parent_id and task.merged_cycle == task.completion_cycle
    if task.worktree_id and (task.archived_at or (is_merged and load_worktree(task.worktree_id).is_prepared)):
        get_pending_work().worktree_ids_to_release.add(task.worktree_id)
