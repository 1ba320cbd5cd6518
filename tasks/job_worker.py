"""The thread that runs the jobs which a crash left in the queue, the reconciler, heartbeats and large cascades."""

import asyncio
import logging
import math
import threading
import time
from datetime import timedelta

from django import db
from django.conf import settings
from django.utils import timezone

from kandev.core import pubsub
from tasks.attachments.storage import prune_unused_uploads
from tasks.heartbeat_file import is_local_runner_alive
from tasks.job_queue.broker import get_broker
from tasks.lifecycle.maintenance import cascades, heartbeats, reconciler

logger = logging.getLogger(__name__)
ITERATIONS_PER_SWEEP = 12
MIN_HEARTBEAT_SCAN_SECONDS = 0.5


class JobWorker(threading.Thread):
    def __init__(self, *, has_local_runner: bool) -> None:
        super().__init__(name="job-worker", daemon=True)
        self.has_local_runner = has_local_runner
        self.last_iteration_time = time.monotonic()  # When it last completed an iteration, or a part of a long one.
        self._is_stopping, self._wake_requested = False, threading.Event()
        self._heartbeat_scan_time = 0.0  # Infinite while no step has a heartbeat.
        self._has_changed_steps = False

    def stop(self) -> None:
        self._is_stopping = True
        self._wake_requested.set()

    async def relay_wake_requests(self) -> None:
        await asyncio.gather(self._relay_cascades(), self._relay_step_changes())

    async def _relay_step_changes(self) -> None:
        with pubsub.subscribe(pubsub.Topic.HEARTBEAT_STEPS) as subscription:
            while await subscription.wait(None):
                self._has_changed_steps = True
                self._wake_requested.set()

    async def _relay_cascades(self) -> None:
        with pubsub.subscribe(pubsub.Topic.CASCADES) as subscription:
            while await subscription.wait(None):
                self._wake_requested.set()

    def run(self) -> None:
        reconciler.task_reconciled.connect(self._record_progress)
        iteration_count = 0
        while not self._is_stopping:
            try:
                # The first iteration also takes leased jobs: they probably predate a restart, and are idempotent.
                get_broker().run_expired_jobs(None if iteration_count else timezone.now() + timedelta(hours=1))
                reconciler.reconcile_tasks(skip_local_runs=self.has_local_runner or is_local_runner_alive())
                if iteration_count % ITERATIONS_PER_SWEEP == 0:
                    reconciler.sweep_tasks()
                    prune_unused_uploads()
                self._record_progress()
                iteration_count += 1
                self._process_batches_until(time.monotonic() + settings.KANDEV_RECONCILE_SECONDS)
                continue
            except db.Error as error:
                logger.warning("The job worker cannot use the database; retrying: %s", error)
                db.connection.close()
            except Exception:
                logger.exception("An iteration of the job worker failed.")
            self._wait_for_wake(settings.KANDEV_RECONCILE_SECONDS)
        db.connection.close()

    def _record_progress(self, **_: object) -> None:
        if threading.current_thread() is self:
            self.last_iteration_time = time.monotonic()

    def _process_batches_until(self, deadline: float) -> None:
        while not self._is_stopping and time.monotonic() < deadline:
            self._scan_heartbeats_if_due()
            if not cascades.process_oldest_batch():
                self._wait_for_wake(min(deadline, self._heartbeat_scan_time) - time.monotonic())

    def _scan_heartbeats_if_due(self) -> None:
        if not self._has_changed_steps and time.monotonic() < self._heartbeat_scan_time:
            return
        self._has_changed_steps, self._heartbeat_scan_time = False, 0  # So that a failed scan is repeated.
        due_time = heartbeats.fire_due_heartbeats()
        delay_seconds = (due_time - timezone.now()).total_seconds() if due_time else math.inf
        self._heartbeat_scan_time = time.monotonic() + max(delay_seconds, MIN_HEARTBEAT_SCAN_SECONDS)

    def _wait_for_wake(self, timeout_seconds: float) -> None:
        if not self._is_stopping:
            self._wake_requested.wait(timeout_seconds)
        self._wake_requested.clear()
