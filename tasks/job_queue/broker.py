"""django-q's ORM broker, without its polling delay.

A job's row is inserted in the caller's transaction, already leased, and the job runs in the same thread on commit. If
the process dies first, the lease expires and any worker (`serve`'s thread, or `qcluster`) takes the row.
"""

import logging
from contextvars import ContextVar
from datetime import datetime, timedelta
from functools import cache
from itertools import islice
from typing import Any

from django.conf import settings
from django.db import OperationalError, transaction
from django.db.models import QuerySet
from django.db.models.sql import Query
from django.utils import timezone
from django.utils.module_loading import import_string
from django_q.brokers.orm import ORM
from django_q.models import OrmQ
from django_q.signing import SignedPackage

from kandev.core.db.compiled_query import build_delete_query, compiled_query, compiled_write
from kandev.core.db.model_writer import insert_row
from kandev.core.fault_injection import reach_fault_point

logger = logging.getLogger(__name__)
LEASE_SECONDS = float(str(settings.Q_CLUSTER["retry"]))
MAX_CHAINED_JOBS = 200
_chained_jobs: ContextVar[list[tuple[int, str]]] = ContextVar("chained_jobs")


@compiled_query
def _select_expired_jobs(now: datetime) -> QuerySet[Any, tuple[int, str]]:
    return OrmQ.objects.filter(lock__lt=now).order_by("id").values_list("id", "payload")[:100]


@compiled_write
def _delete_job(row_id: int) -> Query:
    return build_delete_query(OrmQ.objects.filter(id=row_id))


class Broker(ORM):
    @staticmethod
    def get_connection(list_key: str | None = None) -> Any:
        return ORM.get_connection() if not list_key else None  # The constructor's call must not open a connection.

    def enqueue(self, task: str) -> int:
        leased_until = timezone.now() + timedelta(seconds=LEASE_SECONDS)
        insert_row(row := OrmQ(key=self.list_key, payload=task, lock=leased_until))
        transaction.on_commit(lambda: self._run_job_chain(row.pk, task), robust=True)
        return int(row.pk)

    def _run_job_chain(self, row_id: int, payload: str) -> None:
        """Run the job, and then those that it enqueues. A chain of wakes can be longer than the recursion limit."""
        if (jobs := _chained_jobs.get(None)) is not None:
            jobs.append((row_id, payload))
            return
        with _chained_jobs.set(jobs := [(row_id, payload)]):
            for job in islice(jobs, MAX_CHAINED_JOBS):  # The reconciler and the job worker continue a longer chain.
                self.run_job(*job)

    def run_job(self, row_id: int, payload: str) -> None:
        """The job's effects and the deletion of its row commit together."""
        reach_fault_point("before_job")
        with transaction.atomic():
            if not _delete_job(row_id):
                return  # Another worker has run it.
            try:
                package: dict[str, Any] = SignedPackage.loads(payload)
            except Exception as error:
                logger.warning("Dropped a job that cannot be decoded (%r); the reconciler derives it again.", error)
                return
            try:
                import_string(package["func"])(*package["args"], **package["kwargs"])
            except OperationalError:
                raise  # The database failed, not the job: roll back, so that the row is kept.
            except Exception:
                logger.exception("The job %s failed, and is dropped.", package["func"])
            reach_fault_point("before_job_commit")

    def run_expired_jobs(self, until: datetime | None = None) -> None:
        while jobs := _select_expired_jobs(until or timezone.now()):
            for row_id, payload in jobs:
                self.run_job(row_id, payload)


@cache
def get_broker() -> Broker:
    return Broker()
