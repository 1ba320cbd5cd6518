from datetime import datetime, timedelta

from django.conf import settings
from django.db import models
from django.utils import timezone


def get_lease_cutoff() -> datetime:
    """The lease of a host whose last heartbeat is older than this has expired."""
    return timezone.now() - timedelta(seconds=settings.KANDEV_LEASE_SECONDS)


class Heartbeat(models.Model):
    """The last heartbeat of a host's runner, which is the lease on all the host's runs."""

    host = models.CharField(max_length=100, primary_key=True)
    seen_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.host
