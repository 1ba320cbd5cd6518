"""The django-q jobs, which `tasks.job_queue.enqueue` schedules. They use only the database, and are idempotent."""

import logging
from uuid import UUID

from tasks.lifecycle.rules import child_completion

logger = logging.getLogger(__name__)


def evaluate_parent(parent_id: object = None) -> None:
    try:
        task_id = UUID(str(parent_id))
    except ValueError:
        logger.warning("Dropped a child-state event that names no parent: %r", parent_id)
        return
    child_completion.wake_parent_if_due(task_id)
