"""The fault points, divided by the tests that kill the server at them."""

from typing import get_args

from kandev.core.fault_injection import FaultPoint

# These need a remote or a code host: tests/landing/test_pushes.py and tests/code_hosts/test_pull_requests.py.
REMOTE_FAULT_POINTS = (
    *("after_remote_merge", "after_push"),
    *("after_pull_request_created", "after_reply_posted", "after_pull_request_merged"),
)
# tests/cluster/test_crashes.py covers all of these, including any new one.
LOCAL_FAULT_POINTS = tuple(point for point in get_args(FaultPoint) if point not in REMOTE_FAULT_POINTS)
