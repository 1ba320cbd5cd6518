"""Limits on failed password attempts, counted in this process's cache."""

from collections.abc import Callable

from django.core.cache import cache
from django.http import HttpRequest

from kandev.core.errors import ApplicationError
from kandev.core.tokens import hash_text

MAX_FAILURES_PER_USERNAME = 10
MAX_FAILURES_PER_ADDRESS = 100  # Bounds guessing across usernames. A team often shares one address.
FAILURE_WINDOW_SECONDS = 300


class TooManyFailures(ApplicationError):
    status = 429


def limit_password_attempt(request: HttpRequest, username: str, check_password: Callable[[], bool]) -> bool:
    """Return the result of `check_password`, or raise `TooManyFailures` without calling it.

    The attempt is counted before the slow hash, so concurrent requests obey the limit. A refused attempt is not
    counted, so repeating a locked username does not lock its address.
    """
    limits = {
        f'for "{username}"': MAX_FAILURES_PER_USERNAME,
        f"from {request.META['REMOTE_ADDR']}": MAX_FAILURES_PER_ADDRESS,
    }
    counts = {scope: _increment_count(scope, 1) for scope in limits}
    exceeded_scope = next((scope for scope, limit in limits.items() if counts[scope] > limit), None)
    if not exceeded_scope and not check_password():
        return False
    for scope in limits:
        _increment_count(scope, -1)
    if exceeded_scope:
        raise TooManyFailures(
            f"Too many failed sign-ins {exceeded_scope}. Wait {FAILURE_WINDOW_SECONDS // 60} minutes, "
            "or use a link from `kandev-manage signin`."
        )
    return True


def _increment_count(scope: str, delta: int) -> int:
    key = f"signin:{hash_text(scope)}"
    cache.add(key, 0, FAILURE_WINDOW_SECONDS)
    return cache.incr(key, delta)
