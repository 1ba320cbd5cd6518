"""The entry point behind `manage.py` and `kandev-manage`."""

import gc
import multiprocessing
import os
import sys
from collections.abc import Callable
from tempfile import TemporaryDirectory
lazy from importlib.metadata import version

lazy import django
lazy from django.core.management import CommandError, execute_from_command_line
lazy from django.db import DatabaseError

lazy from kandev.server import bootstrap

_COMMANDS_WITHOUT_BOOTSTRAP = (
    "help",
    "backup",  # It must copy the database as it is.
    "check",
    "decrypt_backup",
    "makemigrations",
    "mcp_reference",
    "migrate",
    "showmigrations",
    "spectacular",
)


def main() -> None:
    if sys.argv[1:2] == ["version"] or "--version" in sys.argv[1:]:  # Django would print its own.
        print(version("kandev-django"))
        return
    gc.set_threshold(20_000)  # The default triggers many collections during startup and while a long list is built.
    # Importing django-q creates a semaphore, for which any other start method spawns a resource tracker process.
    # Only `qcluster` starts processes through multiprocessing, and it selects "fork" itself.
    multiprocessing.set_start_method("fork", force=True)
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "kandev.settings")
    if sys.argv[1:2] != ["demo"]:
        _execute_command()
        return
    with TemporaryDirectory(prefix="kandev-demo-") as data_directory:
        for name in [name for name in os.environ if name.startswith("KANDEV_") or name == "DATABASE_URL"]:
            del os.environ[name]
        os.environ.update(KANDEV_DATA_DIR=data_directory, KANDEV_LOG_LEVEL="WARNING")
        _execute_command()


def _execute_command() -> None:
    arguments = sys.argv[1:]
    if _needs_bootstrap(arguments):
        django.setup()
        _prepare_database(bootstrap.bootstrap_database)
    elif arguments[:1] == ["migrate"] and not {"-h", "--help", "--plan", "--check"} & set(arguments):
        django.setup()
        _prepare_database(bootstrap.back_up_before_migrating)
    execute_from_command_line()


def _prepare_database(prepare: Callable[[], None]) -> None:
    try:
        prepare()
    except CommandError as error:
        sys.exit(str(error))
    except DatabaseError as error:
        if sys.argv[1] != "doctor":  # `doctor` reports this error among its own findings.
            sys.exit(f"Cannot use the database: {error}\nRun `manage.py doctor` to check the configuration.")


def _needs_bootstrap(arguments: list[str]) -> bool:
    if not arguments or {"-h", "--help"} & set(arguments):
        return False
    if arguments[0] == "run_mcp":
        return not os.environ.get("KANDEV_SESSION_TOKEN")  # With a token, `run_mcp` only proxies to a server.
    if arguments[0] == "workflow":
        return arguments[1:2] in (["import"], ["export"])
    return arguments[0] not in _COMMANDS_WITHOUT_BOOTSTRAP


if __name__ == "__main__":
    main()
