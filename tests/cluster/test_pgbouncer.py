"""`DATABASE_URL` with libpq's query parameters, and through a real PgBouncer."""

import os
import shutil
import socket
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.factories import DONE, WORK
from tests.support.server import SIGNAL, Server, find_free_port, wait_until

PRINT_SETTINGS = """
from django.db import connection, transaction
with transaction.atomic(), connection.cursor() as cursor:
    for name in ("idle_in_transaction_session_timeout", "jit", "work_mem"):
        print(cursor.execute(f"SHOW {name}").fetchone()[0])
"""


def read_settings(server):
    return server.run_command("shell", "--no-imports", "--command", PRINT_SETTINGS).split()


def query_count(url, statement):
    with psycopg.connect(url) as connection:
        return connection.execute(statement).fetchone()[0]


@pytest.fixture(scope="module")
def database_url(postgres):
    return postgres.create_database()


@pytest.fixture(scope="module")
def pooled_urls(database_url):
    """The database's URL through PgBouncer, by pool mode."""
    url, port = urlsplit(database_url), find_free_port()
    target = f"host={url.hostname} port={url.port} dbname={url.path[1:]}"
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        directory.chmod(0o755)
        (directory / "users").write_text(f'"{url.username}" "{url.password}"\n')
        (directory / "config").write_text(
            f"[databases]\ntransaction = {target} pool_mode=transaction pool_size=5\n"
            f"session = {target} pool_mode=session pool_size=50\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = scram-sha-256\nauth_file = {directory / 'users'}\n"
        )
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "PgBouncer is not installed. On Debian: apt-get install pgbouncer"
        user_options = ["--user", "nobody"] if os.getuid() == 0 else []  # It rejects root.
        with subprocess.Popen([program, *user_options, directory / "config"]) as process:
            try:
                wait_until(lambda: is_listening(port))
                prefix = f"postgres://{url.username}:{url.password}@127.0.0.1:{port}"
                yield {mode: f"{prefix}/{mode}" for mode in ("transaction", "session")}
            finally:
                process.terminate()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def test_transaction_pooling_migrates_once_runs_tasks_and_listens_directly(database_url, pooled_urls, tmp_path):
    server = Server(tmp_path, DATABASE_URL=pooled_urls["transaction"], KANDEV_DIRECT_DATABASE_URL=database_url)
    command = server.build_command("token")
    processes = [subprocess.Popen(command, env=server.environment, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert query_count(database_url, "SELECT count(*) FROM workflows_workspace") == 1
    assert query_count(database_url, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == 0
    with server:
        workflow = server.create_workflow(WORK, DONE)
        for task in [server.create_task(workflow, SIGNAL) for _ in range(3)]:
            server.wait_for_state(task, "COMPLETED")
        assert query_count(database_url, "SELECT count(*) FROM pg_stat_activity WHERE query = 'LISTEN kandev'")
        assert read_settings(server)[:2] == ["10s", "off"]
        assert (Path(server.run_command("backup").strip()) / "kandev.dump").stat().st_size
        assert server.get_task(task)["state"] == "COMPLETED"
        assert "WARNING" not in server.read_log() and "ERROR" not in server.read_log()


def test_without_a_direct_url_only_a_session_pool_is_dumped(pooled_urls, tmp_path):
    server = Server(tmp_path, DATABASE_URL=pooled_urls["session"])
    assert read_settings(server)[:2] == ["10s", "off"]
    server.run_command("backup", tmp_path / "session")
    server.environment["DATABASE_URL"] = pooled_urls["transaction"]
    command = server.build_command("backup", tmp_path / "transaction")
    result = subprocess.run(command, env=server.environment, capture_output=True, text=True)
    assert result.returncode == 1 and "Set KANDEV_DIRECT_DATABASE_URL" in result.stderr
    assert [path.parent.name for path in tmp_path.glob("*/kandev.dump")] == ["session"]


def test_query_parameters_reach_the_server_and_pg_dump(database_url, tmp_path):
    url = urlsplit(database_url)
    query = f"host={url.hostname}&port={url.port}&options=-c%20work_mem%3D7MB%20-c%20jit%3Don"
    server = Server(tmp_path, DATABASE_URL=f"postgres://{url.username}:{url.password}@{url.path}?{query}")
    assert read_settings(server) == ["10s", "on", "7MB"]
    server.run_command("backup", tmp_path / "backup")
    contents = subprocess.check_output(["pg_restore", "--list", tmp_path / "backup" / "kandev.dump"], text=True)
    assert f"dbname: {url.path[1:]}" in contents and "tasks_task" in contents
