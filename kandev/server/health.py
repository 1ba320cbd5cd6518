"""`/health`: the liveness of this process's services, and the depth of the queues."""

import time
from enum import StrEnum
from typing import Any

from django import db
from django.conf import settings
from django.db.models import Count, Min, QuerySet
from django.http import HttpRequest, JsonResponse
from django.utils import timezone
from django_q.models import OrmQ

from kandev.server.services import Services
from tasks.job_worker import JobWorker
from tasks.models import Heartbeat, Run
from tasks.models.heartbeat import get_lease_cutoff
from tasks.runner.worker import Runner

SERVICES_ENVIRON_KEY = "kandev.services"  # The application puts its `Services` in the WSGI environ under this key.


class Liveness(StrEnum):
    OK = "ok"
    DEAD = "dead"
    ABSENT = "absent"


def report_health(request: HttpRequest) -> JsonResponse:
    """Respond 503 if a service or the database is dead. With no runner on any host, the status is "degraded"."""
    services: Services = request.META.get(SERVICES_ENVIRON_KEY) or Services()
    report: dict[str, Any] = {"consumer": _get_liveness(services.job_worker), "runner": _get_liveness(services.runner)}
    try:
        report["runs"] = _measure_queue(Run.objects.filter(status=Run.Status.READY), "not_before")
        # A job is inserted already leased, so it counts as queued only once `lock` has expired.
        report["jobs"] = _measure_queue(OrmQ.objects.all(), "lock")
        report["runners"] = Heartbeat.objects.filter(seen_at__gt=get_lease_cutoff()).count()
        report["database"] = Liveness.OK
    except db.Error:
        report["database"] = Liveness.DEAD
    if Liveness.DEAD in report.values():
        return JsonResponse({"status": "failing", **report}, status=503)
    return JsonResponse({"status": "ok" if services.runner or report["runners"] else "degraded", **report})


def _get_liveness(service: JobWorker | Runner | None) -> Liveness:
    if not service:
        return Liveness.ABSENT
    timeout_seconds = max(settings.KANDEV_LEASE_SECONDS, 4 * settings.KANDEV_RECONCILE_SECONDS)
    return Liveness.OK if time.monotonic() - service.last_iteration_time < timeout_seconds else Liveness.DEAD


def _measure_queue(queryset: QuerySet[Any], due_field: str) -> dict[str, float]:
    """Return the number of rows whose `due_field` has passed, and the age of the oldest."""
    now = timezone.now()
    totals = queryset.filter(**{f"{due_field}__lte": now}).aggregate(depth=Count("*"), oldest=Min(due_field))
    oldest_seconds = round((now - totals["oldest"]).total_seconds(), 1) if totals["oldest"] else 0
    return {"depth": totals["depth"], "oldest_seconds": oldest_seconds}
