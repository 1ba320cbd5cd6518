"""A copy of the runner's heartbeat that needs no database, for the other processes of its host.

SQLite has one write lock, so a busy `serve --no-agents` can delay the heartbeat's row for longer than the lease.
"""

import time
from contextlib import suppress
from pathlib import Path

from django.conf import settings


def _get_path() -> Path:
    return Path(settings.DATA_DIR) / "runner.heartbeat"


def touch_heartbeat_file() -> None:
    with suppress(OSError):  # The disk may be full. The row remains as the heartbeat.
        _get_path().touch()


def is_local_runner_alive() -> bool:
    try:
        return abs(time.time() - _get_path().stat().st_mtime) < float(settings.KANDEV_LEASE_SECONDS)
    except OSError:
        return False
