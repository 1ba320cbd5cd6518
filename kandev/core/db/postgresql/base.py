"""The PostgreSQL backend. It applies our settings with SQL, because a connection pooler rejects them at startup."""

from typing import Any

from django.db.backends.postgresql import base

# A process that is paused inside a transaction must not keep its workspace locked. On a large table PostgreSQL enables
# JIT compilation, which takes several times as long as the query. The URL's `options` have the source `client`.
_SET_SESSION_SETTINGS = """
    SELECT set_config(name, value, false)
    FROM (VALUES ('idle_in_transaction_session_timeout', '10s'), ('jit', 'off')) AS defaults (name, value)
    JOIN pg_settings USING (name) WHERE source <> 'client'
"""
_SET_TRANSACTION_SETTINGS = "SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL jit = off"


class DatabaseWrapper(base.DatabaseWrapper):
    is_pooled = False  # If true, each transaction may run in another server session, so no state can outlive one.

    def init_connection_state(self) -> None:
        super().init_connection_state()
        with self.wrap_database_errors:
            # A pooler announces a process id of its own.
            [backend_pid] = self.connection.execute("SELECT pg_backend_pid()").fetchone()
            self.is_pooled = backend_pid != self.connection.info.backend_pid
            if not self.is_pooled:
                self.connection.execute(_SET_SESSION_SETTINGS)

    def _set_autocommit(self, autocommit: bool) -> None:
        super()._set_autocommit(autocommit)  # type: ignore[misc]
        if self.is_pooled and not autocommit:
            try:
                with self.wrap_database_errors:
                    self.connection.execute(_SET_TRANSACTION_SETTINGS)
            except BaseException:
                self.close()  # `atomic` has not begun, so nothing would restore autocommit.
                raise

    def chunked_cursor(self) -> Any:
        self.ensure_connection()
        return self.cursor() if self.is_pooled else super().chunked_cursor()
