"""A runner's report is accepted only while its run is RUNNING, so a superseded runner changes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

from kandev.core.errors import Conflict, NotFound
from tasks.lifecycle.dispatch.error_isolation import isolate_errors
from tasks.lifecycle.store.loaders import lock_task
from tasks.lifecycle.store.run_queue import get_all_running_runs
from tasks.models import Run, Task


class StaleRunError(Conflict):
    """The run is no longer RUNNING, or its task was deleted."""


@contextmanager
def lock_running_run(task_id: UUID, run_id: UUID) -> Iterator[tuple[Task, Run]]:
    try:
        with lock_task(task_id) as task:
            if not (run := next((run for run in get_all_running_runs(task) if run.id == run_id), None)):
                raise StaleRunError(f"The run {run_id} is no longer running.")
            yield task, run
    except NotFound:
        raise StaleRunError(f"The task {task_id} was deleted.") from None


@contextmanager
def lock_ending_run(task_id: UUID, run_id: UUID) -> Iterator[tuple[Task, Run]]:
    """For a run's last report. If our code fails on it, the task gets a brake."""
    with isolate_errors(task_id, StaleRunError), lock_running_run(task_id, run_id) as task_and_run:
        yield task_and_run
