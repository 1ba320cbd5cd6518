"""The SQLite backend, with one write transaction at a time per process.

SQLite's own busy handler sleeps and retries, which can starve one of several threads for seconds. A thread that waits
on a lock resumes as soon as the lock is released. Other processes still use the busy handler.
"""

import threading
from functools import lru_cache
from typing import Any

from django.db import OperationalError
from django.db.backends.sqlite3 import base

LOCK_TIMEOUT_SECONDS = 30
MAX_CACHED_QUERY_LENGTH = 5000
_WRITE_LOCK = threading.Lock()  # Process-wide: Django creates one `DatabaseWrapper` per thread.


class _CachingCursor(base.SQLiteCursorWrapper):
    """Cache the rewrite of `%s` to `?`, for which Django runs a regular expression on every execution."""

    def convert_query(self, query: str, *, param_names: Any = None) -> str:
        if param_names or len(query) > MAX_CACHED_QUERY_LENGTH:
            return super().convert_query(query, param_names=param_names)
        return _convert_to_qmark_style(query)


@lru_cache(maxsize=256)
def _convert_to_qmark_style(query: str) -> str:
    return base.FORMAT_QMARK_REGEX.sub("?", query).replace("%%", "%")


class DatabaseWrapper(base.DatabaseWrapper):
    holds_write_lock = False

    def create_cursor(self, name: str | None = None) -> Any:
        return self.connection.cursor(factory=_CachingCursor)

    def _start_transaction_under_autocommit(self) -> None:
        if not _WRITE_LOCK.acquire(timeout=LOCK_TIMEOUT_SECONDS):
            raise OperationalError("database is locked")
        self.holds_write_lock = True
        try:
            super()._start_transaction_under_autocommit()  # type: ignore[misc]
        except BaseException:
            self._release_write_lock()
            raise

    def _commit(self) -> None:
        super()._commit()  # type: ignore[misc]  # If it fails, Django calls `_rollback`.
        self._release_write_lock()

    def _rollback(self) -> None:
        try:
            super()._rollback()  # type: ignore[misc]
        finally:
            self._release_write_lock()

    def _close(self) -> None:
        try:
            super()._close()  # type: ignore[misc]
        finally:
            self._release_write_lock()

    def _release_write_lock(self) -> None:
        if self.holds_write_lock:
            self.holds_write_lock = False
            _WRITE_LOCK.release()
