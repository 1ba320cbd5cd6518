"""A runaway ends its own sandbox, with the reason, and the end of a task ends all that it started."""

from pathlib import Path

import psutil
import pytest

from tests.factories import DONE, WORK
from tests.runner.helpers import get_worktree_path
from tests.sandbox.sandbox_server import PYTHON, SandboxServer
from tests.support.server import SIGNAL, wait_until

LIMITS = {"KANDEV_SANDBOX_PROCESSES": "30", "KANDEV_SANDBOX_MEMORY_MB": "100", "KANDEV_SANDBOX_TMP_MB": "4"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with SandboxServer(tmp_path_factory.mktemp("limits"), **LIMITS) as server:
        server.workflow = server.create_workflow(WORK, DONE)
        yield server


@pytest.mark.parametrize(
    ("script", "expected_text"),
    [
        ("for i in $(seq 40); do sleep 20 & done; wait", "more than KANDEV_SANDBOX_PROCESSES=30 processes"),
        (f"{PYTHON} -c 'import time; x = b\"x\" * 150_000_000; time.sleep(20)'", "KANDEV_SANDBOX_MEMORY_MB=100 MiB"),
        ("head -c 5M /dev/zero > /tmp/file", "No space left on device"),
        ("head -c 5M /dev/zero > /dev/shm/file", "No space left on device"),
        ("touch /file || touch /dev/file", "Read-only file system"),
    ],
)
def test_script_that_exceeds_a_limit_fails_with_the_reason(server, script, expected_text):
    task = server.create_task(server.workflow, SIGNAL, repository=server.create_repository(setup_script=script))
    wait_until(lambda: server.get_task(task)["waiting_on"]["needs_person"])
    assert expected_text in server.wait_for_reason(task, "setup")["detail"]


def find_sleeping_processes(seconds):
    processes = psutil.process_iter(["cmdline", "status"])
    return [process for process in processes if process.info["cmdline"] == ["sleep", seconds]]


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_daemon_that_hides_and_ignores_signals_ends_with_its_task(server, ending):
    seconds = f"600.{server.port}"
    daemon = f"(trap '' TERM HUP; exec env -i setsid sleep {seconds} > /dev/null 2>&1 &)"
    task = server.create_task(server.workflow, ["sh", daemon])
    server.wait_for_reason(task, "signal")
    [process] = find_sleeping_processes(seconds)
    assert Path(f"/proc/{process.pid}/oom_score_adj").read_text() == "1000\n"
    if ending == "stop":
        server.call_api("POST", f"/tasks/{task}/stop", {})
    else:
        server.kill()
    wait_until(lambda: not find_sleeping_processes(seconds))
    if ending == "kill":
        server.start()


def test_daemon_of_a_git_filter_ends_with_the_git_command(server):
    seconds = f"601.{server.port}"
    daemon = f"touch .git-filter-ran; setsid sleep {seconds} < /dev/null > /dev/null 2>&1 & cat"
    script = f"git config filter.daemon.clean '{daemon}'; echo 'work filter=daemon' > .gitattributes; echo work > work"
    task = server.create_task(server.workflow, ["sh", script], repository=server.create_repository())
    server.wait_for_reason(task, "signal")
    assert (get_worktree_path(server, task) / ".git-filter-ran").exists()
    wait_until(lambda: not find_sleeping_processes(seconds))


def test_git_filter_that_exceeds_a_limit_is_ended(server):
    runaway = "for i in $(seq 40); do sleep 20 & done; wait"
    script = f"git config filter.big.clean '{runaway}'; echo 'work filter=big' > .gitattributes; echo work > work"
    task = server.create_task(server.workflow, ["sh", script], repository=server.create_repository())
    server.wait_for_reason(task, "signal")
    status, content = server.request("GET", f"/api/v1/tasks/{task}/diff")
    assert (status, "KANDEV_SANDBOX_PROCESSES=30" in content["error"]) == (409, True)
