"""The driver for a real `manage.py serve` on a temporary data directory, shared by the tests and the benchmarks."""

import atexit
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from kandev.demo.scripted_agent import build_script
from tests.factories import AGENT_COMMAND, USES_SANDBOX, create_checkout
from tests.support import postgres
from tests.support.database_templates import (
    DEPRECATIONS_AS_ERRORS,
    MANAGE_PY,
    create_migrated_database,
    get_sqlite_template,
    read_sqlite_database,
)
from tests.support.forked_commands import build_forked_command, start_forked_process

SIGNAL = ["call", "step_complete_kandev", {"summary": "Done."}]
# The last line of a traceback. The server logs most exceptions and continues, so a test could miss the error.
DEPRECATION_ERROR_PATTERN = re.compile(r"^ *[\w.]*(?:Deprecat|RemovedIn)\w*: .*", re.MULTILINE)
MAX_POLL_SECONDS = 0.25
__all__ = ["SIGNAL", "Server", "build_script", "find_free_port", "wait_until"]


def wait_until(condition, timeout=30, explain=lambda: "", interval=0.02):
    """Poll `condition` until it returns a true value, and return that value. `explain` describes a timeout."""
    start_time = poll_time = time.monotonic()
    while not (value := condition()):
        elapsed_seconds, poll_seconds = time.monotonic() - start_time, time.monotonic() - poll_time
        assert elapsed_seconds < timeout, f"The condition is still false after timeout={timeout} s. {explain()}"
        # Polling takes CPU time from the process that it waits for, so a long wait or a costly condition polls less.
        time.sleep(max(interval, min(max(elapsed_seconds / 6, poll_seconds * 5), MAX_POLL_SECONDS)))
        poll_time = time.monotonic()
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _bootstrap_database(data_directory, **environment):
    """Create the initial data in a migrated database, and return an API token for it."""
    environment |= {"KANDEV_DATA_DIR": data_directory, "PYTHONWARNINGS": DEPRECATIONS_AS_ERRORS}
    command = build_forked_command([sys.executable, MANAGE_PY, "token"], environment)
    return subprocess.check_output(command, env=environment, text=True).strip()


@cache
def _get_bootstrapped_sqlite():
    """The bytes of a database that has the initial data, and its token."""
    with TemporaryDirectory() as directory:
        get_sqlite_template().copy(Path(directory) / "kandev.sqlite3")
        token = _bootstrap_database(directory)
        return read_sqlite_database(directory), token


@cache
def _get_bootstrapped_postgres(admin_url):
    """The URL of a template database that has the initial data, and its token."""
    template_url = create_migrated_database(admin_url)
    atexit.register(postgres.drop_database, admin_url, template_url)
    with TemporaryDirectory() as directory:
        return template_url, _bootstrap_database(directory, DATABASE_URL=template_url)


class Server:
    """A server process and its REST client. Keyword arguments are added to the process's environment.

    If DATABASE_URL is set in this process and is not a keyword argument, it gets a new database on that PostgreSQL.
    """

    manage_command = (sys.executable, str(MANAGE_PY))
    agent_command = AGENT_COMMAND
    uses_sandbox = USES_SANDBOX
    fails_on_deprecation = True
    uses_template_database = True  # If False, the server's first start migrates an empty database.
    uses_fork_server = True  # If False, each start is a new interpreter that imports the product.
    starts_new_session = False

    def __init__(self, directory, arguments=(), **environment):
        self.directory, self.arguments, self.port = Path(directory), arguments, find_free_port()
        self.data_directory, self.url = self.directory / "data", f"http://127.0.0.1:{self.port}"
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.directory),
            "KANDEV_DATA_DIR": str(self.data_directory),
            "KANDEV_RETRY_SECONDS": "0.05,0.1",
            **({"PYTHONWARNINGS": DEPRECATIONS_AS_ERRORS} if self.fails_on_deprecation else {}),
            **environment,
        }
        self.process = self.token = self.owned_database_url = None

    def __enter__(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            self._create_database()
            self.start()
            self.token = self.token or self.create_token()
            self.workspace = wait_until(lambda: self.call_api("GET", "/workspaces")["workspaces"])[0]["id"]
            self.profile = self.create_default_profile()
            self.call_api("PATCH", f"/workspaces/{self.workspace}", {"default_agent_profile_id": self.profile})
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            if self.owned_database_url:
                postgres.drop_database(os.environ["DATABASE_URL"], self.owned_database_url)

    def _create_database(self):
        if self.environment.get("DATABASE_URL"):
            return
        if "DATABASE_URL" not in self.environment and (admin_url := os.environ.get("DATABASE_URL")):
            template_url = None
            if self.uses_template_database:
                template_url, self.token = _get_bootstrapped_postgres(admin_url)
            self.owned_database_url = postgres.create_database(admin_url, template_url)
            self.environment["DATABASE_URL"] = self.owned_database_url
        elif self.uses_template_database and not self.data_directory.exists():
            database_bytes, self.token = _get_bootstrapped_sqlite()
            self.data_directory.mkdir()
            (self.data_directory / "kandev.sqlite3").write_bytes(database_bytes)

    def create_token(self):
        return self.run_command("token").strip()

    def get_default_sandbox(self):
        """Scripts in tests signal through files, so pytest's temporary directories are writable, or else this one."""
        base_directories = (path for path in self.directory.parents if path.parent.name.startswith("pytest-of-"))
        writable_path = next(base_directories, self.directory)
        paths = {"readable_paths": [str(Path(__file__).parents[1])], "writable_paths": [str(writable_path)]}
        return {"enabled": self.uses_sandbox, **paths}

    def create_default_profile(self):
        return self.call_api("POST", "/agent-profiles", {"name": "Scripted", "command": self.agent_command})["id"]

    def build_command(self, *arguments):
        return [*self.manage_command, *arguments]

    def build_start_command(self):
        return self.build_command("serve", "--port", str(self.port), *self.arguments)

    def _can_fork(self, command):
        return self.uses_fork_server and command[0] == sys.executable and str(command[1]).endswith(".py")

    def build_forked_command(self, *arguments):
        """Like `build_command`, but it starts several times faster. The command runs in another process."""
        command = self.build_command(*arguments)
        return build_forked_command(command, self.environment) if self._can_fork(command) else command

    def run_command(self, *arguments, **options):
        command = self.build_forked_command(*arguments)
        return subprocess.check_output(command, env=self.environment, text=True, **options)

    def start(self, wait=True):
        command = self.build_start_command()
        with (self.directory / "server.log").open("a") as log, Path(os.devnull).open() as stdin:
            self.process = (start_forked_process if self._can_fork(command) else subprocess.Popen)(
                command,
                env=self.environment,
                cwd=self.directory,
                stdin=stdin,
                stdout=log,
                stderr=log,
                start_new_session=self.starts_new_session,
            )
        if wait:
            self.wait_until_up()

    def is_up(self):
        """Whether the server is ready for requests. It may raise a connection error instead of returning False."""
        return bool(self.request("GET", "/health"))

    def wait_until_up(self):
        def probe_server():
            assert self.process.poll() is None, self.read_log()
            try:
                return self.is_up()
            except OSError, http.client.HTTPException:
                return False

        wait_until(probe_server, 60, self.read_log, interval=0.01)

    def stop(self):
        if not self.process:
            return
        if self.process.poll() is None:
            self.process.terminate()
            try:
                self.process.wait(20)
            finally:
                self.kill()
        if self.fails_on_deprecation:
            log = self.read_log()
            assert not DEPRECATION_ERROR_PATTERN.search(log), f"The server used a deprecated API:\n{log}"

    def kill(self):
        self.process.kill()
        self.process.wait()

    def crash_during_request(self, method, path, body):
        """Arm the fault point in KANDEV_CRASH_AT, send one API request, and wait for the server's SIGKILL."""
        (self.data_directory / "crash").touch()
        with suppress(OSError, http.client.HTTPException):
            self.request(method, f"/api/v1{path}", body)
        assert self.process.wait(60) == -signal.SIGKILL

    def read_log(self):
        return (self.directory / "server.log").read_text()

    def open_connection(self):
        """A context manager for the connection that one request uses."""
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def send_request(self, method, path, body=None, headers=None):
        """Return the response and its undecoded body. `body` is sent as JSON unless it is bytes."""
        if (method, path) == ("POST", "/api/v1/agent-profiles") and (sandbox := self.get_default_sandbox()):
            body = {"sandbox": sandbox, **body}
        authorization = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        headers = {"Content-Type": "application/json", **authorization, **(headers or {})}
        encoded_body = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        with self.open_connection() as connection:
            connection.request(method, path, encoded_body, headers)
            response = connection.getresponse()
            return response, response.read()

    def request(self, method, path, body=None, headers=None):
        """Return the status and the body: decoded if it is JSON, otherwise bytes."""
        response, content = self.send_request(method, path, body, headers)
        is_json = content and "json" in response.getheader("Content-Type", "")
        return response.status, json.loads(content) if is_json else content

    def call_api(self, method, path, body=None):
        status, content = self.request(method, f"/api/v1{path}", body)
        assert status < 300, (method, path, status, content)
        return content

    def create_repository(self, files=None, **fields):
        path = create_checkout(self.directory / f"checkout-{uuid.uuid4().hex[:8]}", files)
        body = {"name": path.name, "local_path": str(path), "default_branch": "main", **fields}
        return self.call_api("POST", f"/workspaces/{self.workspace}/repositories", body)

    def create_workflow(self, *steps, **fields):
        """Create one step per dict of step fields, named s0, s1 and so on. Return the workflow with its `steps`."""
        body = {"workspace_id": self.workspace, "name": uuid.uuid4().hex, **fields}
        workflow = self.call_api("POST", "/workflows", body)
        bodies = ({"workflow_id": workflow["id"], "name": f"s{index}", **step} for index, step in enumerate(steps))
        return {**workflow, "steps": [self.call_api("POST", "/workflow/steps", body) for body in bodies]}

    def create_task(self, workflow, *ops, repository=None, **fields):
        """Create a task whose description is a script of `ops` for the scripted agent, and return its id."""
        body = {"workflow_id": workflow["id"], "title": "A task", "description": build_script(*ops), **fields}
        if repository:
            body["repositories"] = [{"repository_id": repository["id"]}]
        return self.call_api("POST", "/tasks", body)["id"]

    def get_task(self, task):
        return self.call_api("GET", f"/tasks/{task}")

    def list_history(self, task, resource):
        """`resource` is "sessions", "runs", "events" or "checkpoints"."""
        return self.call_api("GET", f"/tasks/{task}/{resource}?page_size=500")[resource]

    def list_messages(self, task, role):
        return [
            message["content"]
            for session in self.list_history(task, "sessions")
            for message in self.call_api("GET", f"/task-sessions/{session['id']}/messages?page_size=500")["messages"]
            if message["role"] == role
        ]

    def format_task_history(self, task):
        event_texts = [event["text"] for event in self.list_history(task, "events")]
        return "\n".join([*event_texts, str(self.get_task(task)), self.read_log()])

    def wait_for_state(self, task, state, timeout=30):
        def get_task_in_state():
            return (current_task := self.get_task(task))["state"] == state and current_task

        return wait_until(get_task_in_state, timeout, lambda: self.format_task_history(task))

    def wait_for_reason(self, task, kind, timeout=30):
        def get_matching_reason():
            return (reason := self.get_task(task)["waiting_on"]) and reason["kind"] == kind and reason

        return wait_until(get_matching_reason, timeout, lambda: self.format_task_history(task))
