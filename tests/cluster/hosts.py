"""Hosts on one PostgreSQL. Each has its own data directory; they share the database and the secret key."""

import os
import signal
from contextlib import ExitStack, contextmanager, suppress

import psycopg

from tests.chaos.chaos_server import ChaosServer
from tests.support.database_templates import create_migrated_database
from tests.support.server import Server, wait_until


class Host(Server):
    """A management command that serves no HTTP requests, in its own process group."""

    starts_new_session = True

    def build_start_command(self):
        return self.build_command(*self.arguments)

    def wait_until_up(self):
        """There is no port to probe. See Cluster.wait_for_runners."""

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    @property
    def name(self):
        return (self.data_directory / "host").read_text()

    @contextmanager
    def pause_process(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


class Cluster(ExitStack):
    """Starts with one `serve --no-agents`, as `web`. Keyword arguments are added to that server's environment."""

    def __init__(self, directory, postgres, **environment):
        super().__init__()
        self.directory, self.hosts = directory, []
        self.shared_environment = {
            "DATABASE_URL": create_migrated_database(postgres.url),
            "KANDEV_SECRET_KEY": os.urandom(32).hex(),
        }
        self.web = self.enter_context(
            ChaosServer(directory / "web", ["--no-agents"], **self.shared_environment, **environment)
        )

    def add_host(self, host_class, *arguments, **environment):
        host = host_class(
            self.directory / f"host-{len(self.hosts)}", arguments, **self.shared_environment, **environment
        )
        del host.environment["KANDEV_RETRY_SECONDS"]
        host.directory.mkdir()
        host.token = self.web.token
        self.hosts.append(host)
        self.callback(host.stop)
        host.start()
        return host

    def query_database(self, query, *values):
        with psycopg.connect(self.shared_environment["DATABASE_URL"]) as database:
            return database.execute(query, values).fetchall()

    def wait_for_runners(self, count):
        wait_until(lambda: self.web.request("GET", "/health")[1].get("runners") == count, 60)

    def wait_for_listeners(self, count):
        query = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND starts_with(query, 'LISTEN')"
        wait_until(lambda: len(self.query_database(query)) == count, 60)

    def list_attempts(self, task):
        """Return the host and the status of each run that has started."""
        query = "SELECT host, status FROM tasks_run WHERE task_id = %s AND started_at IS NOT NULL ORDER BY started_at"
        return self.query_database(query, task)
