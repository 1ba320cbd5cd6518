"""Without a working mechanism nothing runs, and `doctor` and the task both name the remedy."""

import re
import shutil
import subprocess

import pytest

from tests.factories import DONE, WORK
from tests.runner.helpers import send_message, wait_for_runs
from tests.sandbox.sandbox_server import SandboxServer
from tests.support.server import SIGNAL


def run_doctor(server):
    command = server.build_forked_command("doctor")
    return subprocess.run(command, env=server.environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("program", "expected_text"),
    [(None, "apt-get install bubblewrap"), ("echo 'bwrap: No permissions' >&2; exit 1", "bwrap: No permissions")],
)
def test_task_waits_on_setup_until_the_mechanism_works(tmp_path, program, expected_text):
    (search_path := tmp_path / "programs").mkdir()
    (search_path / "git").symlink_to(shutil.which("git"))
    if program:
        (search_path / "bwrap").write_text(f"#!/bin/sh\n{program}\n")
        (search_path / "bwrap").chmod(0o755)
    with SandboxServer(tmp_path, PATH=str(search_path)) as server:
        workflow, ops = server.create_workflow(WORK, DONE), (["sh", f"echo > {tmp_path}/ran"], SIGNAL)
        repository = server.create_repository(setup_script=ops[0][1])
        tasks = [server.create_task(workflow, *ops, repository=choice) for choice in (None, repository)]
        for task in tasks:
            assert expected_text in server.wait_for_reason(task, "setup")["detail"]
        doctor = run_doctor(server)
        assert (doctor.returncode, expected_text in doctor.stdout) == (1, True)
        (search_path / "bwrap").unlink(missing_ok=True)
        (search_path / "bwrap").symlink_to(shutil.which("bwrap"))
        for task in tasks:
            server.call_api("POST", f"/tasks/{task}/start", {})
            server.wait_for_state(task, "COMPLETED")
    assert not (tmp_path / "ran").exists()


def test_doctor_tries_the_sandbox_and_prints_the_policy(sandbox_server):
    sandbox_server.create_repository(sandbox={"allowed_hosts": ["*.packages.test"]})
    output = run_doctor(sandbox_server).stdout
    for text in ("A script ran in bubblewrap", "/usr", "allowed_hosts: *.packages.test", "1,024 processes"):
        assert text in output


def test_idle_agent_gets_a_new_process_only_if_its_launch_settings_have_changed(sandbox_server, tmp_path):
    server, profile = sandbox_server, sandbox_server.create_profile(env_vars={"LEVEL": "1"})
    (tmp_path / "file").write_text("readable")
    op = ["sh", f"echo >> /tmp/turns; echo level=$LEVEL turns=$(wc -l < /tmp/turns) $(cat {tmp_path}/file)"]
    task = server.create_task(server.create_workflow(WORK, DONE), op, agent_profile_id=profile)
    changes = ({"model": "large"}, {"env_vars": {"LEVEL": "2"}}, {"sandbox": {"readable_paths": [str(tmp_path)]}})
    for change in changes:
        wait_for_runs(server, task)
        server.call_api("PATCH", f"/agent-profiles/{profile}", change)
        send_message(server, task, op)
    wait_for_runs(server, task)
    lines = re.findall(r"level=\d turns=\d(?: readable)?", str(server.list_tool_outputs(task)))
    assert lines == ["level=1 turns=1", "level=1 turns=2", "level=2 turns=1", "level=2 turns=1 readable"]


def test_agent_without_an_http_client_reaches_its_tools(sandbox_server):
    profile = sandbox_server.create_profile(command=[*sandbox_server.agent_command, "--no-http"])
    task = sandbox_server.create_task(sandbox_server.create_workflow(WORK, DONE), SIGNAL, agent_profile_id=profile)
    sandbox_server.wait_for_state(task, "COMPLETED", 60)
