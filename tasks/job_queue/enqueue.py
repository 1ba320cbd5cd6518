"""Scheduling the jobs of `tasks.jobs`."""

from uuid import UUID

from django_q.tasks import async_task

from tasks.job_queue.broker import get_broker

# Queued jobs store this path, so it must stay importable in every release.
EVALUATE_PARENT_JOB = "tasks.jobs.evaluate_parent"


def enqueue_parent_evaluations(parent_ids: list[UUID]) -> None:
    """Each job runs in this thread, right after the commit."""
    for parent_id in parent_ids:
        async_task(EVALUATE_PARENT_JOB, str(parent_id), broker=get_broker())
