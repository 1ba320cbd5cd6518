"""The limits on a whole sandbox. Without root there may be no cgroup to use, so they are enforced by sampling."""

from collections.abc import Collection
from contextlib import suppress

import psutil
from django.conf import settings

SAMPLE_INTERVAL_SECONDS = 1.0


def get_memory_limit_mb() -> int:
    return int(settings.KANDEV_SANDBOX_MEMORY_MB or psutil.virtual_memory().total // 2 // 2**20)


def _find_violation(processes: Collection[psutil.Process]) -> str:
    if len(processes) > settings.KANDEV_SANDBOX_PROCESSES:
        return f"more than KANDEV_SANDBOX_PROCESSES={settings.KANDEV_SANDBOX_PROCESSES} processes"
    private_bytes, limit = 0, get_memory_limit_mb()
    for process in processes:
        with suppress(psutil.Error):
            memory = process.memory_info()
            private_bytes += memory.rss - getattr(memory, "shared", 0)
    return f"more than KANDEV_SANDBOX_MEMORY_MB={limit} MiB of memory" if private_bytes > limit * 2**20 else ""


def describe_violation(processes: Collection[psutil.Process]) -> str:
    """Empty if `processes`, which are those of one sandbox, are within the limits."""
    violation = _find_violation(processes)
    return violation and f"The sandbox was ended, because it used {violation}."


def kill_sandbox(processes: Collection[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
