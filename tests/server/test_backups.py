import sqlite3
import subprocess
from contextlib import closing
from importlib.metadata import version

import pytest
from django.core.management import CommandError, call_command

from kandev.server import backup_encryption
from kandev.settings.database import build_database_settings
from tests.support.server import Server


def run_command(server, *arguments):
    return subprocess.run(server.build_command(*arguments), env=server.environment, capture_output=True, text=True)


def has_session_table(directory):
    with closing(sqlite3.connect(directory / "kandev.sqlite3")) as database:
        return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = 'django_session'").fetchall())


@pytest.mark.slow
def test_backup_never_migrates_and_a_migration_needs_its_own_backup(tmp_path):
    server = Server(tmp_path, DATABASE_URL="")
    server._create_database()
    data_directory = server.data_directory
    with closing(sqlite3.connect(data_directory / "kandev.sqlite3")) as database:
        database.executescript("DROP TABLE django_session; DELETE FROM django_migrations WHERE app = 'sessions'")
    for name in ("worktrees", "homes"):
        (data_directory / name / "plain").mkdir(parents=True)
        (data_directory / name / "plain" / "draft").touch()

    server.run_command("backup", tmp_path / "manual")
    assert not has_session_table(data_directory) and len(list(tmp_path.glob("manual/*/plain/draft"))) == 2

    (data_directory / "backups").touch()  # A file, so that no backup can be written.
    result = run_command(server, "migrate")
    assert result.returncode == 1 and "KANDEV_UPGRADE_BACKUP" in result.stderr and not has_session_table(data_directory)

    (data_directory / "backups").unlink()
    assert server.create_token().startswith("kdu_")
    [backup] = (data_directory / "backups").iterdir()
    assert has_session_table(data_directory) and not has_session_table(backup)
    assert (backup / "worktrees/plain/draft").exists() and (backup / "encryption-key").exists()


@pytest.mark.slow
def test_backup_of_a_wrong_data_directory_is_refused(tmp_path):
    result = run_command(Server(tmp_path), "backup")
    assert result.returncode == 1 and "is empty" in result.stderr


def test_version_is_ours_and_creates_no_data_directory(tmp_path):
    assert run_command(Server(tmp_path), "--version").stdout.strip() == version("kandev-django")
    assert not list(tmp_path.iterdir())


def test_sqlite_flushes_the_drive_cache(tmp_path):
    with closing(sqlite3.connect(tmp_path / "database")) as database:
        database.executescript(build_database_settings("", tmp_path)["OPTIONS"]["init_command"])
        assert database.execute("PRAGMA fullfsync").fetchone() == (1,)


def test_query_parameters_override_the_rest_of_the_url(tmp_path):
    database = build_database_settings("postgres://a:b@one:1/db?host=two&port=2&password=007&sslmode=require", tmp_path)
    assert [database[name] for name in ("HOST", "PORT", "PASSWORD")] == ["two", "2", "007"]
    assert database["OPTIONS"] == {"sslmode": "require"}


@pytest.mark.parametrize("url", ["mysql://user:hunter2@host/db", "postgres://user:hunter2@host:port/db"])
def test_unusable_url_is_refused_without_its_password(url, tmp_path):
    with pytest.raises(SystemExit, match="DATABASE_URL") as exit_info:
        build_database_settings(url, tmp_path)
    assert "hunter2" not in str(exit_info.value)


def test_encrypted_backup_is_restored_only_if_it_is_complete_and_has_this_key(tmp_path, settings, monkeypatch):
    monkeypatch.setattr(backup_encryption, "CHUNK_BYTES", 4)
    (database := tmp_path / "kandev.sqlite3").write_bytes(b"sk-old-value")
    backup_encryption.encrypt_file(database)
    [path], keys = tmp_path.iterdir(), settings.KANDEV_ENCRYPTION_KEYS
    lines = path.read_bytes().splitlines(keepends=True)
    for settings.KANDEV_ENCRYPTION_KEYS, stored_lines in ((("other",), lines), (keys, lines[:-1])):
        path.write_bytes(b"".join(stored_lines))
        with pytest.raises(CommandError, match="damaged, or has another key"):
            call_command("decrypt_backup", tmp_path)
        assert list(tmp_path.iterdir()) == [path]
    path.write_bytes(b"".join(lines))
    call_command("decrypt_backup", tmp_path)
    assert (list(tmp_path.iterdir()), database.read_bytes()) == ([database], b"sk-old-value")


@pytest.mark.slow
def test_a_restored_backup_that_is_still_encrypted_is_not_initialized_as_empty(tmp_path):
    server = Server(tmp_path, DATABASE_URL="")
    server.data_directory.mkdir()
    (server.data_directory / "kandev.sqlite3.encrypted").touch()
    result = run_command(server, "token")
    assert result.returncode == 1 and "decrypt_backup" in result.stderr
