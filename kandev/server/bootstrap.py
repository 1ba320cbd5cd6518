"""Back up and migrate an outdated database, and create the first user, workspace and workflows in an empty one."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock
lazy import psycopg

from kandev.core.db.postgresql import sessions
from workflows.models import Role, Workspace
lazy from kandev.server import backup_encryption, backups
lazy from workflows import builtin

logger = logging.getLogger(__name__)
BOOTSTRAP_LOCK_ID = 0x6B616E646577
PLAINTEXT_ERASURE_MIGRATION = "workflows.0007_erase_plaintext_variables"


def bootstrap_database() -> None:
    if connection.vendor == "postgresql" and not list_pending_migrations() and User.objects.exists():
        return  # There the lock costs a connection.
    with _acquire_bootstrap_lock():
        if pending_migrations := list_pending_migrations():
            _back_up_database(pending_migrations)
            call_command("migrate", verbosity=0, skip_checks=True)
        if not User.objects.exists():
            _create_initial_data()


def back_up_before_migrating() -> None:
    """For Django's own `migrate` command."""
    with _acquire_bootstrap_lock():
        if pending_migrations := list_pending_migrations():
            _back_up_database(pending_migrations)


def list_pending_migrations() -> list[str]:
    executor = MigrationExecutor(connection)
    return [str(migration) for migration, _ in executor.migration_plan(executor.loader.graph.leaf_nodes())]


def is_database_empty() -> bool:
    """Also true after an interrupted first start, which creates the first user last."""
    return User._meta.db_table not in connection.introspection.table_names() or not User.objects.exists()


def _back_up_database(pending_migrations: list[str]) -> None:
    if is_database_empty():
        if backup_encryption.list_encrypted_files(settings.DATA_DIR):
            raise CommandError(f"The restored database is encrypted. Run `decrypt_backup {settings.DATA_DIR}` first.")
        return
    if not settings.KANDEV_UPGRADE_BACKUP:
        return
    logger.info("The database needs a migration. Writing a backup first.")
    try:
        has_plaintext_secrets = PLAINTEXT_ERASURE_MIGRATION in pending_migrations
        directory = backups.write_upgrade_backup(pending_migrations[0], has_plaintext_secrets=has_plaintext_secrets)
        logger.info("The backup is in %s.", directory)
    except CommandError as error:
        raise CommandError(
            f"The database was not migrated, because it could not be backed up first. {error}\n"
            "Correct that, or make your own backup and set KANDEV_UPGRADE_BACKUP=false."
        ) from None


@transaction.atomic
def _create_initial_data() -> None:
    workspace = Workspace.objects.create(name="Default")
    workspace.memberships.create(user=User.objects.create_superuser("admin", password=None), role=Role.ADMIN)
    builtin.install_builtin_workflows(workspace)


@contextmanager
def _acquire_bootstrap_lock() -> Iterator[None]:
    """Serialize the bootstrap of commands that start concurrently, on one host or several."""
    if connection.vendor != "postgresql":
        with FileLock(settings.DATA_DIR / "prepare.lock"):
            yield
        return
    # A transaction's lock, on its own connection: a pooler would pass a session's lock on to its other clients.
    with connection.wrap_database_errors, psycopg.connect(**sessions.get_connection_parameters()) as lock_connection:
        lock_connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        lock_connection.execute("SELECT pg_advisory_xact_lock(%s)", [BOOTSTRAP_LOCK_ID])
        yield
