"""Running operations concurrently, each in its own thread with its own database connection."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from django.db import connection

from kandev.core.errors import ApplicationError


def run_concurrently(*operations):
    """Return the result of each operation, or None for one that raised `ApplicationError`."""
    barrier = Barrier(len(operations))

    def run_operation(operation):
        try:
            connection.ensure_connection()
            barrier.wait(timeout=30)
            return operation()
        except ApplicationError:
            return None
        finally:
            connection.close()

    with ThreadPoolExecutor(len(operations)) as pool:
        return list(pool.map(run_operation, operations))
