"""Classifying an agent's error: by ACP's code, else by the vendor's data, and only then by the message text."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from kandev.core.text import sanitize_output, truncate_text
from tasks.lifecycle.dispatch.run_outcome import RunOutcome, RunResult
from tasks.runner.acp import errors, launch_spec
from tasks.runner.acp.adapters.base import AgentAdapter
from tasks.runner.acp.adapters.registry import get_adapter
from tasks.runner.acp.errors import AgentError, ErrorKind
from tasks.runner.acp.messages import get_nested
from workflows.models import AgentProfile

MAX_MESSAGE_LENGTH = 1000
_CODE_KINDS = {
    errors.AUTHENTICATION_REQUIRED_CODE: ErrorKind.AUTHENTICATION,
    errors.QUOTA_EXCEEDED_CODE: ErrorKind.RATE_LIMIT,
    errors.OVERLOADED_CODE: ErrorKind.UNAVAILABLE,
}
# The first match applies.
_TEXT_PATTERNS = {
    ErrorKind.CONFIGURATION: re.compile(
        r"insufficient[ _](quota|credit|balance|funds)|credit balance|out of credits|check your plan and billing"
        r"|spend(ing)? (limit|cap)|payment required|disk quota|no space left|\b(EDQUOT|ENOSPC)\b",
        re.I,
    ),
    ErrorKind.RATE_LIMIT: re.compile(
        r"\b429\b|rate[ _-]?limit|usage limit|hit your .{0,30}limit|quota|too many requests", re.I
    ),
    ErrorKind.AUTHENTICATION: re.compile(
        r"authentication required|unauthori[sz]ed|not (logged|signed) in|api[ _-]?key|missing environment variable",
        re.I,
    ),
    ErrorKind.UNAVAILABLE: re.compile(
        r"overloaded|service unavailable|bad gateway|gateway time-?out|(error|status|http):? (50[234]|529)\b"
        r"|(unable to|cannot) connect|connection error|fetch failed|\b(ECONNREFUSED|ECONNRESET|ENOTFOUND|EAI_AGAIN)\b",
        re.I,
    ),
    ErrorKind.SERVER_ERROR: re.compile(r"internal server error|(error|status|http):? 500\b", re.I),
}
# The text may narrow these kinds: OpenAI answers 429 to an account with no credit, and agents report outages as 500.
_REFINEMENTS = ((ErrorKind.RATE_LIMIT, ErrorKind.CONFIGURATION), (ErrorKind.SERVER_ERROR, ErrorKind.UNAVAILABLE))
_SESSION_NOT_FOUND_PATTERN = re.compile(r"session\b.{0,80}\b(not found|does not exist)|(unknown|no such) session", re.I)
_OUTCOMES = {
    ErrorKind.AUTHENTICATION: RunOutcome.USER_ACTION_REQUIRED,
    ErrorKind.CONFIGURATION: RunOutcome.USER_ACTION_REQUIRED,
    ErrorKind.RATE_LIMIT: RunOutcome.RATE_LIMITED,
    ErrorKind.UNAVAILABLE: RunOutcome.UNAVAILABLE,
}


def build_error_result(profile: AgentProfile, error: AgentError) -> RunResult:
    kind = classify_error(get_adapter(profile.agent_id), error)
    message = _get_message(error)
    if kind == ErrorKind.AUTHENTICATION:
        message = f"{launch_spec.format_sign_in_hint(profile)} The agent's error: {message}"
    elif kind == ErrorKind.CONFIGURATION:
        message = f"A retry cannot fix the agent's error. Fix its cause, then start the task again: {message}"
    return RunResult(
        outcome=_OUTCOMES.get(kind, RunOutcome.FAILED),
        error=message,
        retry_at=_parse_reset_time(error),
        keeps_conversation=kind == ErrorKind.SERVER_ERROR,
    )


def classify_error(adapter: AgentAdapter, error: AgentError) -> ErrorKind:
    kind = _CODE_KINDS.get(error.code)
    if kind not in (None, ErrorKind.RATE_LIMIT) or (kind and _parse_reset_time(error)):
        return kind
    kind, message = adapter.classify_error(error) or kind, _get_message(error)
    text_kind = next((kind for kind, pattern in _TEXT_PATTERNS.items() if pattern.search(message)), None)
    if (kind, text_kind) in _REFINEMENTS:
        kind = text_kind
    return kind or text_kind or ErrorKind.OTHER


def is_session_lost(adapter: AgentAdapter, error: AgentError) -> bool:
    """Whether an error of `session/resume` or `session/load` means that no later attempt can succeed."""
    if error.code in _CODE_KINDS:
        return False
    return (
        error.code in (errors.RESOURCE_NOT_FOUND_CODE, errors.METHOD_NOT_FOUND_CODE)
        or adapter.is_session_lost(error)
        or bool(_SESSION_NOT_FOUND_PATTERN.search(_get_message(error)))
    )


def _get_message(error: AgentError) -> str:
    return truncate_text(sanitize_output(str(error).strip()), MAX_MESSAGE_LENGTH)


def _parse_reset_time(error: AgentError) -> datetime | None:
    """`data.resetsAt`, which ACP defines for an exceeded quota."""
    with suppress(ValueError, OverflowError):
        resets_at = datetime.fromisoformat(str(get_nested(error.data, "resetsAt")))
        return resets_at.replace(tzinfo=resets_at.tzinfo or UTC).astimezone(UTC)
    return None
