"""`manage.py doctor`, with nothing on PATH but git, du and stub programs."""

import os
import shutil
import subprocess
import sys
from datetime import timedelta
from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from tasks import diagnostics
from tasks.models import Heartbeat
from tests.factories import ProfileFactory, RepositoryFactory, WorkspaceFactory, create_checkout, run_git
from tests.support.server import MANAGE_PY
from workflows.agent_presets import is_preset_installed

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def bin_directory(tmp_path, monkeypatch):
    directory = tmp_path / "bin"
    directory.mkdir()
    for name in ("git", "du"):
        (directory / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(directory))
    return directory


def write_stub_program(directory, name, script):
    (directory / name).unlink(missing_ok=True)
    (directory / name).write_text(f"#!/bin/sh\n{script}\n")
    (directory / name).chmod(0o755)


def run_doctor():
    """The level and text of each line, by subject. Asserts that the command fails if and only if there is a fault."""
    output, failed = StringIO(), False
    try:
        call_command("doctor", stdout=output)
    except CommandError:
        failed = True
    lines = [(line[:5].strip(), *line[7:].split(": ", 1)) for line in output.getvalue().splitlines()]
    assert failed == any(level == "FAULT" for level, *_ in lines)
    return {subject: f"{level} {text}" for level, subject, text in lines}


def create_preset_profile(agent_id, **fields):
    return ProfileFactory(name="Mine", agent_id=agent_id, command=[], **fields)


def test_new_installation_without_agents_has_notes_and_no_fault():
    WorkspaceFactory(name="New", default_agent_profile=None)

    findings = run_doctor()

    assert [findings[subject][:2] for subject in ("Data directory", "Database", "git")] == ["ok"] * 3
    assert findings["Codex"] == "note It is not installed. Run `npm install --global @agentclientprotocol/codex-acp`."
    assert findings["Node.js"].startswith("note It is not installed.")
    assert findings["Runner"].startswith("note No runner is alive")
    assert findings['Workspace "New"'].startswith("note It has no default agent profile")


def test_installed_agent_is_run_only_with_version_flag_and_without_server_secrets(bin_directory, monkeypatch):
    monkeypatch.setenv("KANDEV_SECRET_KEY", "secret")
    write_stub_program(
        bin_directory, "codex-acp", f'echo "$* $KANDEV_SECRET_KEY." >> {bin_directory}/calls; echo "codex-acp 2.14.1"'
    )
    create_preset_profile("codex")

    findings = run_doctor()

    assert findings["Codex"].startswith(f"ok 2.14.1, at {bin_directory}/codex-acp. To sign in, run `")
    assert findings['Profile "Mine"'].startswith("ok Codex 2.14.1")
    assert (bin_directory / "calls").read_text() == "--version .\n"
    assert (is_preset_installed("codex"), is_preset_installed("claude")) == (True, False)


@pytest.mark.parametrize(
    ("script", "expected_text"), [("echo 1.2 broke >&2; exit 1", "1.2 broke"), ("exec /bin/sleep 9", "timed out")]
)
def test_failing_agent_is_a_fault_only_for_a_profile_that_uses_it(bin_directory, monkeypatch, script, expected_text):
    monkeypatch.setattr(diagnostics, "VERSION_TIMEOUT_SECONDS", 0.2 if "sleep" in script else 30)
    write_stub_program(bin_directory, "gemini", script)
    create_preset_profile("gemini")

    findings = run_doctor()

    assert (findings["Gemini"][:4], findings['Profile "Mine"'][:5]) == ("note", "FAULT")
    assert expected_text in findings['Profile "Mine"']


@pytest.mark.parametrize(
    ("node", "has_npx", "level"), [("v26.0.0", True, "note"), ("v24.20.2", True, "note"), ("v26.1.0", False, "FAULT")]
)
def test_uninstalled_preset_requires_npx_which_is_not_executed(bin_directory, node, has_npx, level):
    write_stub_program(bin_directory, "node", f"echo {node}")
    if has_npx:
        write_stub_program(bin_directory, "npx", f": > {bin_directory}/downloaded")
    create_preset_profile("claude")

    findings = run_doctor()

    assert findings['Profile "Mine"'].startswith(f"{level} Claude is not installed")
    assert findings["Node.js"].startswith(f"{'ok' if node == 'v26.0.0' else 'note'} {node[1:]}")
    assert not (bin_directory / "downloaded").exists()


def test_profile_path_variable_is_searched(tmp_path):
    write_stub_program(tmp_path, "opencode", "echo 1.19.5")
    create_preset_profile("opencode", env_vars={"PATH": str(tmp_path)})

    findings = run_doctor()

    assert (findings["OpenCode"][:4], findings['Profile "Mine"'][:18]) == ("note", "ok OpenCode 1.19.5")


def test_profile_command_is_resolved_but_not_executed_and_its_arguments_are_not_printed(bin_directory):
    write_stub_program(bin_directory, "wrapper", f": > {bin_directory}/ran")
    for name in ("wrapper", "absent", "./local"):
        ProfileFactory(name=name, command=[name, "--key", "secret"])

    findings = run_doctor()

    assert findings['Profile "wrapper"'] == f"ok It runs {bin_directory}/wrapper."
    assert findings['Profile "absent"'].startswith("FAULT absent cannot be run. Install absent")
    assert findings['Profile "./local"'].startswith("note")
    assert "secret" not in str(findings)
    assert not (bin_directory / "ran").exists()


@pytest.mark.parametrize(
    ("version", "level"), [("2.9.5", "FAULT"), ("2.38.5", "FAULT"), ("2.39.0 (Apple Git-1)", "ok")]
)
def test_git_below_the_minimum_version_is_a_fault(bin_directory, version, level):
    write_stub_program(bin_directory, "git", f"echo 'git version {version}'")

    assert run_doctor()["git"].startswith(f"{level} {version.split()[0]}")


def test_repository_must_be_a_checkout_with_its_default_branch(tmp_path):
    good = create_checkout(tmp_path / "good")
    (good / "inner").mkdir()
    run_git(tmp_path, "init", "-q", "empty")
    for name, path, branch in [
        ("good", good, "main"),
        ("renamed", good, "trunk"),
        ("inner", good / "inner", ""),
        ("deleted", tmp_path / "deleted", ""),
        ("empty", tmp_path / "empty", ""),
    ]:
        RepositoryFactory(name=name, local_path=str(path), default_branch=branch)

    findings = run_doctor()

    assert findings['Repository "good"'] == f"ok {good}"
    assert findings['Repository "renamed"'].startswith(f'FAULT {good} has no branch "trunk"')
    assert findings['Repository "inner"'].startswith(f"FAULT {good}/inner is not a usable checkout")
    assert findings['Repository "deleted"'].startswith(f"FAULT {tmp_path}/deleted is not a usable checkout")
    assert findings['Repository "empty"'].startswith(f"FAULT {tmp_path}/empty has no commit")


def test_disk_usage_is_reported_for_each_directory(settings, tmp_path):
    settings.DATA_DIR = tmp_path
    for name, mebibyte_count in (("worktrees", 3), ("git", 1)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_bytes(os.urandom(mebibyte_count * 2**20))

    assert run_doctor()["Disk usage"].startswith("ok worktrees 3.0 MiB, git directories 1.0 MiB, trash 0.0 MiB.")


def test_missing_du_is_a_note(settings, tmp_path, bin_directory):
    settings.DATA_DIR = tmp_path
    (tmp_path / "trash").mkdir()
    (bin_directory / "du").unlink()

    assert run_doctor()["Disk usage"].startswith("note It cannot be measured")


def test_only_a_runner_with_a_valid_lease_is_listed():
    Heartbeat.objects.create(host="old", seen_at=timezone.now() - timedelta(hours=1))
    Heartbeat.objects.create(host="live", seen_at=timezone.now())

    findings = run_doctor()["Runner"]

    assert findings.startswith("ok live was seen")
    assert "old" not in findings


def test_data_directory_readable_by_other_users_is_a_fault(settings, tmp_path):
    settings.DATA_DIR = tmp_path
    tmp_path.chmod(0o755)

    assert run_doctor()["Data directory"].startswith(f"FAULT {tmp_path} contains keys")


@pytest.mark.slow
def test_unusable_database_is_a_fault_and_other_checks_still_run(bin_directory, tmp_path):
    (tmp_path / "kandev.sqlite3").write_text("This is not a database. " * 100)
    environment = {"PATH": str(bin_directory), "KANDEV_DATA_DIR": str(tmp_path)}

    result = subprocess.run([sys.executable, MANAGE_PY, "doctor"], env=environment, capture_output=True, text=True)

    assert (result.returncode, result.stderr) == (1, "CommandError: Fix the fault above.\n")
    assert "FAULT  Database: It cannot be used." in result.stdout
    assert "ok     git: " in result.stdout
