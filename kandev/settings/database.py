"""Django's database settings, from `DATABASE_URL`."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import environ

# macOS flushes the drive's cache only with `fullfsync`, which other systems ignore.
_SQLITE_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON")
_SETTINGS_BY_PARAMETER = {"host": "HOST", "port": "PORT", "user": "USER", "password": "PASSWORD", "dbname": "NAME"}
_URL_HINT = "Use postgres://USER:PASSWORD@HOST:PORT/NAME, with special characters percent-encoded, or unset it."


def build_database_settings(url: str, data_directory: Path) -> dict[str, Any]:
    database: dict[str, Any] = {"ENGINE": "sqlite3", "NAME": data_directory / "kandev.sqlite3"}
    if url:
        try:
            database = environ.Env.db_url_config(url)
        except ValueError:  # Its message may quote the password.
            sys.exit(f"DATABASE_URL is malformed. {_URL_HINT}")
    engine = database.get("ENGINE", "")
    if engine.endswith("sqlite3"):
        init_command = "; ".join(f"PRAGMA {pragma}" for pragma in _SQLITE_PRAGMAS)
        options = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": init_command}
        return {**database, "ENGINE": "kandev.core.db.sqlite", "OPTIONS": options, "CONN_MAX_AGE": None}
    if not engine.endswith("postgresql"):
        sys.exit(f"DATABASE_URL names an unsupported database. {_URL_HINT}")
    if not find_spec("psycopg"):
        sys.exit("DATABASE_URL requires psycopg. Install kandev-django with its extra: `pip install '.[postgres]'`.")
    # As in libpq, a query parameter overrides the rest of the URL. Django's precedence is the reverse.
    for name, value in parse_qsl(url.partition("?")[2]):
        if name in _SETTINGS_BY_PARAMETER:
            database[_SETTINGS_BY_PARAMETER[name]] = value
            database.get("OPTIONS", {}).pop(name, None)
    return {**database, "ENGINE": "kandev.core.db.postgresql", "CONN_HEALTH_CHECKS": True, "CONN_MAX_AGE": None}
