import gc
import os
import uuid
from pathlib import Path

import pytest
from django.db import connection, transaction
from hypothesis import settings as hypothesis_settings

from tests.support.database_templates import get_postgres_template, get_sqlite_template
from tests.support.postgres import get_database_name
from tests.support.server import Server

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")
gc.set_threshold(20_000)  # As in kandev/cli.py.


def pytest_runtest_setup(item):
    if os.environ.get("DATABASE_URL") and item.get_closest_marker("database_independent"):
        pytest.skip("It does not depend on DATABASE_URL. Run it without that variable.")


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full collection traverses the imported modules.


@pytest.fixture(scope="session")
def django_db_modify_db_settings(django_db_modify_db_settings_parallel_suffix):
    """Replaces pytest-django's fixture, so that the test database starts as a copy of a migrated one."""
    test_settings = connection.settings_dict["TEST"]
    if connection.vendor == "sqlite":
        get_sqlite_template().copy(Path(test_settings["NAME"]))
    else:
        template_name = get_database_name(get_postgres_template(os.environ["DATABASE_URL"]))
        test_settings.update(NAME=f"test_{uuid.uuid4().hex}", TEMPLATE=template_name)


@pytest.fixture(scope="session")
def django_db_keepdb():
    """Otherwise Django would delete the copy of the SQLite template. It is in the temporary data directory."""
    return connection.vendor == "sqlite"


@pytest.fixture
def run_commit_hooks(db, monkeypatch):
    """The fast `db` fixture, but exiting the test's outermost `atomic` block runs the on-commit hooks."""
    test_depth, exit_atomic = len(connection.atomic_blocks), transaction.Atomic.__exit__

    def exit_and_run_hooks(self, *exception_info):
        exit_atomic(self, *exception_info)
        if len(connection.atomic_blocks) == test_depth:
            hooks, connection.run_on_commit = connection.run_on_commit, []
            for _, hook, _ in hooks:
                hook()

    monkeypatch.setattr(transaction.Atomic, "__exit__", exit_and_run_hooks)


@pytest.fixture
def server(tmp_path):
    """A `serve` process for one test, which may kill and restart it."""
    with Server(tmp_path) as running_server:
        yield running_server


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """One `serve` process for all tests that leave it running and use only their own workflows and tasks."""
    with Server(tmp_path_factory.mktemp("shared"), KANDEV_MAX_AGENTS="32") as running_server:
        yield running_server
