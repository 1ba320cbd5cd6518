from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django.db import connection

# The idle timeout exists to release a paused process's locks. A reader locks no row, and may be rendering a long page.
_POSTGRES_BEGIN_SNAPSHOT = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = 0; "
    "SET LOCAL jit = off"  # Behind a pooler, the session has none of our settings.
)
_in_snapshot = ContextVar("in_snapshot", default=False)


@contextmanager
def read_snapshot() -> Iterator[None]:
    """Run read-only queries on one snapshot, so a task read before a turn ends is never paired with its later runs.

    Unlike `atomic` on SQLite, it takes no lock.
    """
    if connection.in_atomic_block or _in_snapshot.get():
        yield
        return
    with connection.cursor() as cursor:
        cursor.execute("BEGIN" if connection.vendor == "sqlite" else _POSTGRES_BEGIN_SNAPSHOT)
        token = _in_snapshot.set(True)
        try:
            yield
        finally:
            _in_snapshot.reset(token)
            cursor.execute("ROLLBACK")
