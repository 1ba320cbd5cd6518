"""Waking a parent: firing `on_children_completed`. `tasks.queries.wake_condition` defines when that is due.

1. A child is saved in a terminal state, and `tasks.signals.handle_task_saved` schedules `tasks.jobs.evaluate_parent`.
2. After the commit, that job calls `wake_parent_if_due`, which stores the children's summaries and fires the trigger.
3. The step's actions queue a prompt (`transitions.fire_trigger`), which `scheduler.schedule_tasks` marks as ready.
4. A runner claims it (`dispatch.claims`), and `prompt_builder.build_prompt` puts the summaries in its text.

If the parent is busy in step 2, the scheduler schedules the job again once it is idle. With a repository that is the
usual path: `merges.deliver_completed_work` has queued a merge on the parent, and `file_reports.finish_merge` ends it.
The reconciler schedules a job that was lost.
"""

import hashlib
import logging
from uuid import UUID

from django.db import DatabaseError, OperationalError, transaction

from kandev.core.errors import NotFound
from kandev.core.text import format_count
from tasks.lifecycle.rules import subtrees, transitions
from tasks.lifecycle.rules.child_summaries import build_child_summaries
from tasks.lifecycle.store.children import ChildState, has_open_children, mark_children_reported, select_child_states
from tasks.lifecycle.store.idempotency import insert_idempotency_key
from tasks.lifecycle.store.loaders import lock_task
from tasks.lifecycle.store.sessions import get_live_session
from tasks.lifecycle.store.timeline import record_event
from tasks.models import TERMINAL_STATES, EventKind, State, Task
from tasks.queries.wake_condition import MAX_WAKE_FAILURES, is_wake_due
from workflows.engine.actions import Trigger
from workflows.engine.guards import GuardContext

logger = logging.getLogger(__name__)


def wake_parent_if_due(parent_id: UUID) -> None:
    """Idempotent, and safe to call concurrently."""
    try:
        with transaction.atomic():  # A savepoint, so that a failed lookup does not abort the job's transaction.
            if has_open_children(parent_id):
                return  # The usual case, decided without the workspace's lock.
    except DatabaseError:
        logger.warning("task=%s Could not look up the children; no trigger fires now.", parent_id, exc_info=True)
        return
    try:
        with lock_task(parent_id) as parent:
            if is_wake_due(parent.id) and not subtrees.find_unfinished_action(parent):
                _wake_parent(parent)
    except NotFound:
        return
    except OperationalError:  # No action has failed. The job is kept, and runs again.
        raise
    except Exception as error:
        logger.exception("task=%s An on_children_completed action failed.", parent_id)
        _record_wake_failure(parent_id, error)


def _wake_parent(parent: Task) -> None:
    children = select_child_states(parent.id)
    if any(child.state not in TERMINAL_STATES for child in children):
        return  # A `QuerySet.update()` has reopened one, and the reconciler has not saved it yet.
    operation_id = _build_operation_id(parent, children)
    if not get_live_session(parent):
        if insert_idempotency_key(parent, f"skipped:{operation_id}"):
            logger.info("task=%s on_children_completed skipped: the parent has no active session.", parent.id)
            text = "Its subtasks have finished, but it has no agent session to wake."
            record_event(parent, EventKind.WAKE_SKIPPED, text)
        return
    mark_children_reported(parent.id)
    if not insert_idempotency_key(parent, operation_id):
        return
    parent.child_summaries = summaries = build_child_summaries(parent, children)
    parent.wake_failures, parent.current_visit.stop_reason = 0, ""
    unreported_children = [child for child in children if child.reported_cycle < child.completion_cycle]
    failure_count = sum(child.state != State.COMPLETED for child in unreported_children)
    text = f"Woken: {format_count(len(unreported_children), 'subtask')} finished"
    text += f", {failure_count} without success." if failure_count else "."
    record_event(parent, EventKind.CHILDREN_COMPLETED, text, operation_id=operation_id, child_summaries=summaries)
    context = GuardContext(children="any_failed" if failure_count else "all_succeeded")
    transitions.fire_trigger(parent, Trigger.CHILDREN_COMPLETED, context)


def _build_operation_id(parent: Task, children: list[ChildState]) -> str:
    """It includes each child's completion cycle, so a child that reopens and finishes again gives a new id."""
    cycles = ",".join(sorted(f"{child.id}:{child.completion_cycle}" for child in children))
    return f"children_completed:{parent.id}:{hashlib.sha256(cycles.encode()).hexdigest()}"


def _record_wake_failure(parent_id: UUID, error: Exception) -> None:
    """The reconciler retries the wake until `MAX_WAKE_FAILURES`, and then the task waits for a user."""
    with lock_task(parent_id) as parent:
        parent.wake_failures += 1
        text = f"Waking it failed ({parent.wake_failures} of {MAX_WAKE_FAILURES} tries): {error}"
        parent.current_visit.stop_reason = text
        record_event(parent, EventKind.ACTION_FAILED, text)
        parent.save()
