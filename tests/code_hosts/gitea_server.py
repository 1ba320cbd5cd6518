"""A real Gitea on loopback. Tests in another directory import the `gitea` fixture from here."""

import itertools
import os
import pwd
import secrets
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import requests

from tests.code_hosts.install import install_gitea
from tests.support.server import find_free_port, wait_until

PASSWORD = "test-password"
MAX_PAGE_SIZE = 4  # Small, so that few items need several pages.
# The scopes that docs/pull-requests.md requires.
TOKEN_SCOPES = ("write:repository", "write:issue", "read:user")
# Each push starts Gitea three times as a git hook, and garbage collection is half of its start-up time.
GO_SETTINGS = {"GOGC": "400"}
CONFIGURATION = """
RUN_USER = {user}
WORK_PATH = {directory}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[api]
MAX_RESPONSE_ITEMS = {page_size}
[cron.update_checker]
ENABLED = false
[repository]
DISABLE_MIGRATIONS = true
[webhook]
ALLOWED_HOST_LIST = loopback
[oauth2]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[queue]
TYPE = channel
[log]
LEVEL = Warn
"""


@dataclass(frozen=True)
class Account:
    login: str
    token: str


class Gitea:
    def __init__(self):
        # Not pytest's directory, which `nobody` cannot enter.
        self.directory = Path(tempfile.mkdtemp(prefix="kandev-gitea."))
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._counter = itertools.count(1)
        self._process = None

    def __enter__(self):
        try:
            self._initialize()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    def _initialize(self):
        user = pwd.getpwnam("nobody") if os.getuid() == 0 else pwd.getpwuid(os.getuid())  # Gitea rejects root.
        shutil.copy(install_gitea(), self.directory)  # Nor can `nobody` enter root's home.
        path = self.directory / "app.ini"
        values = {"user": user.pw_name, "directory": self.directory, "port": self.port, "page_size": MAX_PAGE_SIZE}
        path.write_text(CONFIGURATION.format(**values))
        self._command = [self.directory / "gitea", "--config", path]
        self._options = {
            "cwd": self.directory,
            "env": {"PATH": "/usr/bin:/bin", "HOME": self.directory, "USER": user.pw_name, **GO_SETTINGS},
        }
        if os.getuid() == 0:
            self._options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            for owned_path in (self.directory, path):
                os.chown(owned_path, user.pw_uid, user.pw_gid)
        self.start()
        arguments = ["--admin", "--username", "root", "--password", PASSWORD, "--email", "root@example.invalid"]
        subprocess.run([*self._command, "admin", "user", "create", *arguments], check=True, **self._options)
        self.admin = Account("root", self.create_token("root", ["all"]))

    def start(self):
        with (self.directory / "log").open("a") as log:
            self._process = subprocess.Popen([*self._command, "web"], stdout=log, stderr=log, **self._options)

        def probe_server():
            assert self._process.poll() is None, self.read_log()
            try:
                return requests.get(f"{self.url}/api/healthz", timeout=30).ok
            except requests.ConnectionError:
                return False

        wait_until(probe_server, timeout=90, explain=self.read_log, interval=0.1)

    def stop(self):
        """`start` then resumes with the same data and port."""
        if self._process and self._process.poll() is None:
            self._process.kill()
            self._process.wait()

    def read_log(self):
        return (self.directory / "log").read_text()

    def call_api(self, account, method, path, body=None):
        headers = {"Authorization": f"token {account.token}"}
        response = requests.request(method, f"{self.url}/api/v1{path}", json=body, headers=headers, timeout=60)
        assert response.ok, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def create_name(self, prefix):
        return f"{prefix}{next(self._counter)}"

    def create_user(self, prefix="user"):
        """Its token has `TOKEN_SCOPES`."""
        login = self.create_name(prefix)
        fields = {"username": login, "email": f"{login}@example.invalid", "password": PASSWORD}
        self.call_api(self.admin, "POST", "/admin/users", fields | {"must_change_password": False})
        return Account(login, self.create_token(login))

    def create_token(self, login, scopes=TOKEN_SCOPES):
        fields = {"name": secrets.token_hex(8), "scopes": list(scopes)}
        response = requests.post(
            f"{self.url}/api/v1/users/{login}/tokens", json=fields, auth=(login, PASSWORD), timeout=60
        )
        response.raise_for_status()
        return response.json()["sha1"]

    def submit_form(self, account, path, fields):
        """For what only the web interface can do."""
        with requests.Session() as session:
            credentials = {"user_name": account.login, "password": PASSWORD}
            session.post(f"{self.url}/user/login", credentials, timeout=60).raise_for_status()
            session.post(self.url + path, fields | {"_csrf": session.cookies["_csrf"]}, timeout=60).raise_for_status()


@pytest.fixture(scope="session")
def gitea():
    with Gitea() as server:
        yield server
