"""Connection parameters for PostgreSQL clients other than Django's: LISTEN, the bootstrap lock and `pg_dump`."""

from typing import Any

from django.conf import settings
from django.db import ProgrammingError, connection
lazy import psycopg
lazy from psycopg.conninfo import conninfo_to_dict

TRANSACTION_POOLING_HINT = (
    "DATABASE_URL is a pooler in transaction mode. "
    "Set KANDEV_DIRECT_DATABASE_URL to PostgreSQL's own URL, or to a pool in session mode."
)
_DRIVER_PARAMETERS = ("cursor_factory", "context", "prepare_threshold")  # Not libpq's.
_PROBE_ROUND_COUNT = 3


def get_connection_parameters() -> dict[str, Any]:
    """The libpq parameters of `DATABASE_URL`."""
    return {name: value for name, value in connection.get_connection_params().items() if name not in _DRIVER_PARAMETERS}


def find_session_parameters() -> dict[str, Any] | None:
    """The libpq parameters of a connection that keeps its server session. None if the settings provide none."""
    if settings.KANDEV_DIRECT_DATABASE_URL:
        try:
            return conninfo_to_dict(settings.KANDEV_DIRECT_DATABASE_URL)
        except psycopg.ProgrammingError:  # Its message may quote the password.
            raise ProgrammingError("KANDEV_DIRECT_DATABASE_URL is not a valid PostgreSQL URL.") from None
    parameters = get_connection_parameters()
    with connection.wrap_database_errors:
        return parameters if _has_own_session(parameters) else None


def _has_own_session(parameters: dict[str, Any]) -> bool:
    """In transaction mode, a pooler gives two clients the same backend, or one client two backends."""
    with psycopg.connect(autocommit=True, prepare_threshold=None, **parameters) as first:
        if _query_backend_pid(first) == first.info.backend_pid:
            return True
        with psycopg.connect(autocommit=True, prepare_threshold=None, **parameters) as second:
            clients = (first, first, second, second) * _PROBE_ROUND_COUNT
            assignments = {(client is first, _query_backend_pid(client)) for client in clients}
    return len(assignments) == len({pid for _, pid in assignments}) == 2


def _query_backend_pid(client: psycopg.Connection[Any]) -> int:
    return int(client.execute("SELECT pg_backend_pid()").fetchall()[0][0])
