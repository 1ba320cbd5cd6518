"""The runner's heartbeat, which is the lease on all the runs of its host."""

from django.conf import settings
from django.utils import timezone

from tasks.lifecycle.store.hosts import update_heartbeat
from tasks.models import Heartbeat
from tasks.unit_of_work import begin_unit_of_work


def renew_heartbeat() -> None:
    with begin_unit_of_work():
        if not update_heartbeat(settings.KANDEV_HOST, timezone.now()):
            Heartbeat.objects.create(host=settings.KANDEV_HOST, seen_at=timezone.now())
