"""Named points beside commits, claims, prompts and merges, at which a test can kill the process.

`KANDEV_CRASH_AT=name` kills the process at that point, if a file named `crash` exists in the data directory. The file
is deleted first, so the test controls the timing and the restarted process is not killed again.
"""

import os
import signal
from typing import Literal

from django.conf import settings

FaultPoint = Literal[
    "before_commit",
    "after_commit",
    "before_job",
    "before_job_commit",
    "after_claim",
    "before_prompt",
    "after_prompt",
    "before_turn_end",
    "before_merge",
    "after_merge",
    "before_landing_checks",
    "before_base_move",
    "after_base_move",
    "after_remote_merge",
    "after_push",
    "after_pull_request_created",
    "after_reply_posted",
    "after_pull_request_merged",
    "before_restore",
    "after_restore",
    "before_cleanup",
    "after_cleanup",
    "before_batch",
]


def reach_fault_point(name: FaultPoint) -> None:
    if name == settings.KANDEV_CRASH_AT and (trigger_file := settings.DATA_DIR / "crash").exists():
        trigger_file.unlink()
        os.kill(os.getpid(), signal.SIGKILL)
