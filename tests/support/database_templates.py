"""Migrated databases without rows of the product, which the tests copy. Migrating takes several seconds.

They are shared between processes and runs, and named by a hash of the migrations and the pinned versions.
"""

import hashlib
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from tests.support import postgres

CHECKOUT = Path(__file__).parents[2]
MANAGE_PY = CHECKOUT / "manage.py"
CACHE_DIRECTORY = CHECKOUT / ".tests_cache"
DEPRECATIONS_AS_ERRORS = "error::DeprecationWarning,error::PendingDeprecationWarning"
SOURCE_PATTERNS = ("constraints.txt", "*/migrations/*.py", "kandev/core/db/**/*.py")


@cache
def _get_template_name():
    digest = hashlib.sha256()
    for path in sorted(path for pattern in SOURCE_PATTERNS for path in CHECKOUT.glob(pattern)):
        digest.update(bytes(path.relative_to(CHECKOUT)) + path.read_bytes())
    return f"kandev_template_{digest.hexdigest()[:16]}"


def _migrate_database(data_directory, database_url=""):
    environment = {"KANDEV_DATA_DIR": data_directory, "DATABASE_URL": database_url}
    command = [sys.executable, MANAGE_PY, "migrate", "--verbosity=0", "--skip-checks"]
    subprocess.run(command, env={**environment, "PYTHONWARNINGS": DEPRECATIONS_AS_ERRORS}, check=True)


def _acquire_cache_lock(name):
    CACHE_DIRECTORY.mkdir(exist_ok=True)
    return FileLock(CACHE_DIRECTORY / f"{name}.lock")


def read_sqlite_database(data_directory):
    with closing(sqlite3.connect(Path(data_directory) / "kandev.sqlite3")) as database:
        return database.serialize()


def get_sqlite_template():
    """Return the path of the database file."""
    path = CACHE_DIRECTORY / f"{_get_template_name()}.sqlite3"
    with _acquire_cache_lock("sqlite"):
        if not path.exists():
            with TemporaryDirectory() as directory:
                _migrate_database(directory)
                (partial_path := path.with_suffix(".partial")).write_bytes(read_sqlite_database(directory))
            partial_path.rename(path)
    return path


def get_postgres_template(admin_url):
    """Return the URL of the database, which stays on the server at `admin_url`."""
    name = _get_template_name()
    with _acquire_cache_lock("postgres"):
        if not postgres.has_database(admin_url, name):
            partial_url = postgres.create_database(admin_url)
            with TemporaryDirectory() as directory:
                _migrate_database(directory, partial_url)
            postgres.rename_database(admin_url, partial_url, name)
    return postgres.build_database_url(admin_url, name)


def create_migrated_database(admin_url):
    """Return the URL of a new database on the PostgreSQL server at `admin_url`."""
    return postgres.create_database(admin_url, get_postgres_template(admin_url))
