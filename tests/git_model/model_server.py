"""The model's server: it runs the model's agent, and is restarted whenever a fault point has killed it."""

import http.client
import signal
import sqlite3
import sys
import uuid
from contextlib import closing
from pathlib import Path

import psycopg

from tests.support.server import Server

PACKAGE_DIRECTORY = Path(__file__).parent
# No endpoint reports a pending cleanup, so this reads the database.
_PENDING_WORK_QUERY = """
    SELECT (SELECT count(*) FROM tasks_run WHERE status IN ('ready', 'running'))
         + (SELECT count(*) FROM tasks_worktree WHERE released_at IS NOT NULL)
"""


class ModelServer(Server):
    manage_command = (sys.executable, str(PACKAGE_DIRECTORY / "manage.py"))
    agent_command = (sys.executable, "-I", "-S", str(PACKAGE_DIRECTORY / "agent.py"))

    def __init__(self, directory, **environment):
        super().__init__(directory, **environment)
        self.on_crash = lambda: None  # Called between a crash and the restart.

    def arm_fault_point(self, name):
        (self.data_directory / "crash").write_text(name)

    def restart_after_crash(self):
        assert self.process.wait(20) == -signal.SIGKILL, self.read_log()
        self.on_crash()
        self.start()

    def request(self, method, path, body=None, headers=None):
        """Repeat a request whose response was lost in a crash, with the same idempotency key."""
        headers = {"Idempotency-Key": uuid.uuid4().hex, **(headers or {})}
        try:
            return super().request(method, path, body, headers)
        except OSError, http.client.HTTPException:
            if path == "/health":
                raise
        self.restart_after_crash()
        return super().request(method, path, body, headers)

    def count_pending_work(self):
        url = self.environment.get("DATABASE_URL")
        connection = psycopg.connect(url) if url else sqlite3.connect(self.data_directory / "kandev.sqlite3")
        with closing(connection):
            return connection.execute(_PENDING_WORK_QUERY).fetchone()[0]
