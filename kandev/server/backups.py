"""Writing a backup: the database, the keys and the tasks' files. It works on the schema of any release."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

from django.conf import settings
from django.core.management import CommandError
from django.db import connection
lazy from psycopg.conninfo import make_conninfo

from kandev.core.db.postgresql import sessions
from kandev.server import backup_encryption
from kandev.settings.encryption_keys import KEY_FILE_NAME
from tasks.git.backups import copy_task_files
from tasks.git.working_tree import delete_directory
from tasks.models import Worktree
from tasks.queries.worktrees import get_worktree_spec

_COPIED_FILE_NAMES = ("host", "secret-key", KEY_FILE_NAME)


def write_backup(output_directory: Path, *, is_schema_current: bool) -> None:
    """Create `output_directory`. An outdated schema cannot be queried, so the setup's files are then copied too."""
    try:
        output_directory.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise CommandError(
            f"Cannot create {output_directory}: {error.strerror}. Pass a path that does not exist yet."
        ) from None
    try:
        (_copy_sqlite if connection.vendor == "sqlite" else _dump_postgresql)(output_directory)
        for name in _COPIED_FILE_NAMES:
            if (settings.DATA_DIR / name).exists():
                shutil.copy2(settings.DATA_DIR / name, output_directory)
        # After the database, so that the copy has each commit that a row refers to.
        worktrees = Worktree.objects.filter(host=settings.KANDEV_HOST, is_prepared=True)
        worktree_ids = worktrees.values_list("id", flat=True) if is_schema_current else ()
        copy_task_files(map(get_worktree_spec, worktree_ids), output_directory)
    except BaseException as error:
        delete_directory(output_directory)  # A partial backup could be mistaken for a complete one.
        if isinstance(error, OSError | sqlite3.Error):
            raise CommandError(f"The backup failed: {error}") from None
        raise


def write_upgrade_backup(migration_name: str, *, has_plaintext_secrets: bool) -> Path:
    """Replace the backup of an earlier attempt, so that a service that restarts on a failed migration fills no disk."""
    output_directory: Path = settings.DATA_DIR / "backups" / f"before-{migration_name}"
    partial_directory = output_directory.with_name("partial-upgrade")
    delete_directory(partial_directory)
    write_backup(partial_directory, is_schema_current=False)
    try:
        for path in list(partial_directory.glob("kandev.*")) if has_plaintext_secrets else ():
            backup_encryption.encrypt_file(path)
    except OSError as error:
        delete_directory(partial_directory)
        raise CommandError(f"The backup failed: {error}") from None
    delete_directory(output_directory)
    return partial_directory.rename(output_directory)


def _copy_sqlite(output_directory: Path) -> None:
    connection.ensure_connection()
    with closing(sqlite3.connect(output_directory / "kandev.sqlite3")) as destination:
        connection.connection.backup(destination)


def _dump_postgresql(output_directory: Path) -> None:
    # In transaction mode, pg_dump would leave its empty search_path in a session that the server then uses.
    if (parameters := sessions.find_session_parameters()) is None:
        raise CommandError(f"The backup needs a session of its own. {sessions.TRANSACTION_POOLING_HINT}")
    # Other users can read a command line, so it has no password.
    variables = {"PGPASSWORD": str(parameters.pop("password"))} if "password" in parameters else {}
    parameters.pop("sslpassword", None)
    command = ["pg_dump", "--format=custom", "--no-owner", f"--file={output_directory / 'kandev.dump'}"]
    command.append(f"--dbname={make_conninfo(**parameters)}")
    result = subprocess.run(
        command, env=os.environ | variables, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if result.returncode:
        raise CommandError(f"The backup failed: {result.stderr.strip()}")
