"""What `manage.py doctor` says about the files of a real task, and whether the runner then does that."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.factories import AUTO_START, create_checkout, run_git
from tests.support.server import Server, build_script, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path / "server") as server:
        server.repository = server.create_repository()
        script = ["sh", "touch committed && git add . && git -c user.name=a -c user.email=a@b commit -m a; touch draft"]
        workflow = server.create_workflow({"events": AUTO_START})
        server.task = server.create_task(workflow, script, repository=server.repository)
        server.wait_for_state(server.task, "REVIEW")
        [server.task_directory] = (server.data_directory / "worktrees").iterdir()
        yield server


def get_task_files_finding(server):
    result = subprocess.run(
        server.build_forked_command("doctor"), env=server.environment, capture_output=True, text=True
    )
    [line] = [line for line in result.stdout.splitlines() if "Task files: " in line]
    assert result.returncode == line.startswith("FAULT")
    return " ".join(line.replace("Task files: ", "").split())


def run_turn(server):
    server.call_api("POST", f"/tasks/{server.task}/messages", {"content": build_script(["say", "Resumed."])})
    wait_until(
        lambda: "Resumed." in server.list_messages(server.task, "agent"),
        explain=lambda: server.format_task_history(server.task),
    )


def set_local_path(server, path):
    server.call_api("PATCH", f"/repositories/{server.repository['id']}", {"local_path": str(path)})


def test_moved_repository_is_a_fault_until_its_path_is_corrected_and_the_next_run_repairs_the_files(server, tmp_path):
    moved_path = Path(server.repository["local_path"]).rename(tmp_path / "moved")
    assert get_task_files_finding(server).startswith('FAULT The repository of 1 task ("A task") is not a usable')

    set_local_path(server, create_checkout(tmp_path / "unrelated", {"other": ""}))
    assert get_task_files_finding(server).startswith('FAULT The repository of 1 task ("A task") lacks the base commit')

    set_local_path(server, moved_path)
    assert get_task_files_finding(server).startswith('note The directory of 1 task ("A task") is not a working')

    run_turn(server)
    assert get_task_files_finding(server) == "ok Git works in the directory of 1 task."
    assert run_git(server.task_directory, "status", "--short") == "?? draft"


def test_missing_directory_is_a_note_and_the_next_run_recreates_it(server):
    shutil.rmtree(server.task_directory)
    assert get_task_files_finding(server).startswith('note The directory of 1 task ("A task") is missing')

    run_turn(server)
    assert get_task_files_finding(server).startswith("ok")
    assert (server.task_directory / "committed").exists()
