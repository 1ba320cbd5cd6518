"""The outcome of each kind of agent error. The vendors' errors are as their adapters' sources build them."""

from datetime import UTC, datetime

import pytest

from tasks.lifecycle.dispatch.run_outcome import RunOutcome
from tasks.runner.acp.adapters.registry import get_adapter
from tasks.runner.acp.error_classification import build_error_result, is_session_lost
from tasks.runner.acp.errors import AgentError
from workflows.models import AgentProfile

RESETS_AT = "2030-01-02T03:04:05Z"
ERRORS_BY_OUTCOME = {
    RunOutcome.RATE_LIMITED: [
        (-32603, "Internal error: API Error", {"errorKind": "rate_limit"}),
        (-32003, "You’ve hit your usage limit. Try again at 4:06 PM.", None),
        (-32003, "You reached your spend limit.", {"resetsAt": RESETS_AT}),
        (-32003, "{}", None),
        (429, "{}", None),
        (-32603, "{}", {"codexErrorInfo": {"responseTooManyFailedAttempts": {"httpStatusCode": 429}}}),
        (-32603, "exceeded retry limit, last status: 429 Too Many Requests", None),
    ],
    RunOutcome.UNAVAILABLE: [
        (-32004, "Invalid API key", None),
        (503, "{}", None),
        (-32603, "{}", {"errorKind": "overloaded"}),
        (-32603, "API Error: 529 Overloaded", {"errorKind": "server_error"}),
        (-32603, "{}", {"codexErrorInfo": "serverOverloaded"}),
        (-32603, "{}", {"codexErrorInfo": {"httpConnectionFailed": {"httpStatusCode": None}}}),
        (-32603, "connect ECONNREFUSED 127.0.0.1:1", None),
    ],
    RunOutcome.USER_ACTION_REQUIRED: [
        (-32000, "Sign in to see your quota", None),
        (401, "{}", None),
        (-32603, "Internal error: Invalid API key.", None),
        (-32603, "429 insufficient_quota", None),
        (429, "insufficient_quota", None),
        (-32003, "Quota exceeded. Check your plan and billing details.", None),
        (-32003, "{}", {"poolId": "credits"}),
        (-32603, "EDQUOT: disk quota exceeded, write", None),
        (-32603, "rate limit", {"errorKind": "billing_error"}),
        (-32603, "{}", {"startupFailureReason": "proxy_invalid"}),
        (-32603, "{}", {"codexErrorInfo": "modelNotFound"}),
    ],
    RunOutcome.FAILED: [
        (-32603, "Internal error: API Error: 500", {"errorKind": "server_error"}),
        (-32603, "The context quota is used up", {"codexErrorInfo": "contextWindowExceeded"}),
        (-32603, "Something else", ["not", "an", "object"]),
    ],
}


def build_result(*error_arguments):
    return build_error_result(AgentProfile(command=["wrapper"]), AgentError(*error_arguments))


@pytest.mark.parametrize(
    ("error_arguments", "expected_outcome"),
    [(arguments, outcome) for outcome, errors in ERRORS_BY_OUTCOME.items() for arguments in errors],
)
def test_error_is_classified_by_code_then_vendor_data_then_text(error_arguments, expected_outcome):
    assert build_result(*error_arguments).outcome == expected_outcome


@pytest.mark.parametrize(
    ("resets_at", "expected"),
    [(RESETS_AT, datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC)), ("soon", None), ("9999-12-31T23:59:59-10:00", None)],
)
def test_retry_time_is_the_reset_time_in_the_error_data(resets_at, expected):
    assert build_result(-32003, "Quota exceeded", {"resetsAt": resets_at}).retry_at == expected


@pytest.mark.parametrize(
    ("error_arguments", "expected"),
    [
        ((-32002, "Resource not found"), True),
        ((-32603, "Internal error", {"details": "No previous sessions found for this project."}), True),
        ((-32603, "Internal error: OpenCode service failure", {"service": "session"}), True),
        ((-32602, "Session abc not found"), True),
        ((-32004, "The session store was not found"), False),
        ((-32000, "Authentication required"), False),
        ((-32603, "Internal error"), False),
    ],
)
def test_only_a_session_that_is_not_found_is_lost(error_arguments, expected):
    assert is_session_lost(get_adapter(""), AgentError(*error_arguments)) is expected
