"""Continuing the cascades that `rules.flush` has deferred, with one batch per transaction.

The thread that began a cascade continues it up to `MAX_INLINE_TASKS`, so most requests return with all their effects
applied. The job worker does the rest, and whatever a crash has left.
"""

import logging
import time
from contextlib import suppress
from uuid import UUID

from django.conf import settings
from django.db import InterfaceError, OperationalError

from kandev.core import pubsub
from kandev.core.errors import NotFound
from kandev.core.fault_injection import reach_fault_point
from tasks.lifecycle.dispatch.error_isolation import park_task_after_error
from tasks.lifecycle.store import deferred_batches, history
from tasks.models import DeferredBatch
from tasks.unit_of_work import SubtreeAction, UnitOfWork, begin_unit_of_work, publish_on_commit

logger = logging.getLogger(__name__)
MAX_INLINE_TASKS = 400
MAX_PAUSE_SECONDS = 0.1


def continue_cascade(cascade_id: UUID) -> None:
    task_count = 0
    while task_count < MAX_INLINE_TASKS:
        if not (batches := deferred_batches.select_oldest_batch_of_cascade(cascade_id)):
            return
        _process_batch(batch := batches[0])
        # The ids of the other kinds may be steps, or the first link of a chain.
        task_count += len(batch.target_ids) if batch.subtree_root_id else settings.KANDEV_BATCH_SIZE
    pubsub.publish([pubsub.Topic.CASCADES])


def process_oldest_batch() -> bool:
    """Return false if no batch is deferred."""
    if batches := deferred_batches.select_oldest_batch():
        _process_batch(batches[0])
    return bool(batches)


def _process_batch(batch: DeferredBatch) -> None:
    """The batch's effects, the deletion of its row and the insertion of further batches commit together."""
    reach_fault_point("before_batch")
    start_cpu_time = time.thread_time()
    try:
        with begin_unit_of_work() as unit:
            if not _reduce_history(unit, batch) and deferred_batches.take_batch(unit, batch):
                deferred_batches.add_to_pending_work(unit, batch)
                if batch.subtree_root_id:
                    publish_on_commit(pubsub.Topic.WORK)  # The tree's runs can be claimed after its last batch.
    except InterfaceError, OperationalError:
        raise
    except Exception as error:
        logger.exception("The batch %s of %d ids failed.", batch, len(batch.target_ids))
        _isolate_failure(batch, error)
    # Neither SQLite's busy handler nor the GIL is fair, so leave them to other writers for as long as they were held.
    time.sleep(min(time.thread_time() - start_cpu_time, MAX_PAUSE_SECONDS))


def _reduce_history(unit: UnitOfWork, batch: DeferredBatch) -> bool:
    """Return whether history was deleted. The batch's row then stays, so children are still deleted before parents."""
    if batch.kind != SubtreeAction.DELETE:
        return False
    deferred_batches.lock_workspaces(unit, batch)
    return history.delete_history_batch(list(map(UUID, batch.target_ids)))


def _isolate_failure(batch: DeferredBatch, error: Exception) -> None:
    """Retry the ids one by one, and apply a brake to a task that fails alone. The reconciler fills a step again."""
    with begin_unit_of_work() as unit:
        if not deferred_batches.take_batch(unit, batch):
            return
        if len(batch.target_ids) == 1:
            with suppress(NotFound):
                park_task_after_error(UUID(batch.target_ids[0]), error)
            return
        deferred_batches.split_batch(batch)
