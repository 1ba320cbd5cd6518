"""Temporary PostgreSQL databases, and a PostgreSQL server that a test may crash."""

import shlex
import subprocess
import uuid
from pathlib import Path
from urllib.parse import urlsplit

lazy import psycopg

POSTGRES_SCRIPT = Path(__file__).parents[2] / ".ci" / "postgres"


def _execute_statement(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


def build_database_url(admin_url, name):
    return urlsplit(admin_url)._replace(path=name).geturl()


def get_database_name(url):
    return urlsplit(url).path.removeprefix("/")


def create_database(admin_url, template_url=None):
    """Create a database on the server at `admin_url`, empty or as a copy of `template_url`, and return its URL."""
    name = f"kandev_{uuid.uuid4().hex}"
    template_clause = f" TEMPLATE {get_database_name(template_url)}" if template_url else ""
    _execute_statement(admin_url, f"CREATE DATABASE {name}{template_clause}")
    return build_database_url(admin_url, name)


def has_database(admin_url, name):
    with psycopg.connect(admin_url) as connection:
        return bool(connection.execute("SELECT 1 FROM pg_database WHERE datname = %s", [name]).fetchone())


def rename_database(admin_url, url, new_name):
    _execute_statement(admin_url, f"ALTER DATABASE {get_database_name(url)} RENAME TO {new_name}")


def drop_database(admin_url, url):
    _execute_statement(admin_url, f"DROP DATABASE {get_database_name(url)} WITH (FORCE)")


class PostgresServer:
    def __enter__(self):
        # `cat` keeps the script, and so the server, running until __exit__ closes its stdin.
        command = [POSTGRES_SCRIPT, "sh", "-c", 'echo "$DATABASE_URL"; echo "$PG_CTL"; exec cat']
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.url, self.pg_ctl = self.process.stdout.readline().strip(), shlex.split(self.process.stdout.readline())
        assert self.url, f"{POSTGRES_SCRIPT} did not start PostgreSQL. See its stderr."
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def create_database(self):
        return create_database(self.url)

    def crash_and_restart(self):
        """An immediate shutdown is equivalent to a crash: the next start recovers from the write-ahead log."""
        subprocess.run([*self.pg_ctl, "restart", "--mode", "immediate"], check=True, stdin=subprocess.DEVNULL)
