"""If our own code fails on one task, that task gets a brake and a user is asked. Other tasks are not affected."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

from django.db import InterfaceError, OperationalError

from kandev.core.errors import NotFound
from kandev.core.text import sanitize_output, truncate_text
from tasks.lifecycle.rules import limits
from tasks.lifecycle.store.loaders import lock_task
from tasks.lifecycle.store.questions import withdraw_questions
from tasks.lifecycle.store.run_queue import end_run, enqueue_retry, get_open_runs, get_review_runs, hold_run
from tasks.lifecycle.store.sessions import find_session, revoke_session_token
from tasks.models import LimitKind, Run, Task
from tasks.unit_of_work import PendingWork, get_unit_of_work

logger = logging.getLogger(__name__)


@contextmanager
def isolate_errors(task_id: UUID, *reraised_errors: type[Exception]) -> Iterator[None]:
    """Wrap a whole unit of work that the runner would otherwise retry for ever, or report as the agent's failure."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (InterfaceError, OperationalError, *reraised_errors)):  # The runner retries these two.
            raise
        logger.exception("task=%s Parked after an error.", task_id)
        with suppress(NotFound):
            park_task_after_error(task_id, error)


def park_task_after_error(task_id: UUID, error: Exception) -> None:
    with lock_task(task_id) as task:
        detail = truncate_text(sanitize_output(repr(error)), 300)
        _park_task(task, f"Kandev failed on it, and its log says why: {detail}.")
        get_unit_of_work().pending = PendingWork()  # The flush may be what failed.


def _park_task(task: Task, reason: str) -> None:
    for run in (*get_open_runs(task), *get_review_runs(task)):
        if run.status == Run.Status.READY:
            hold_run(task, run, reason)
        elif run.status == Run.Status.RUNNING:
            end_run(task, run, Run.Status.FAILED, error=reason)
            if not run.stop and (run.survives_transition or run.visit == task.visit):
                hold_run(task, enqueue_retry(task, run, payload={**run.payload, "repeated": True}), reason)
            if session := find_session(run.session_id):
                revoke_session_token(session)
    withdraw_questions(task, lambda question: question.is_permission)
    limits.apply_brake(task, LimitKind.INTERNAL_ERROR, reason)
    task.save()
