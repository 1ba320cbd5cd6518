"""A full disk, a changed secret key, a job that always fails, and two servers on one data directory."""

import errno
import resource
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path

import psutil
import pytest

from tests.chaos.chaos_server import ChaosServer
from tests.chaos.event_collector import EventCollector
from tests.chaos.invariants import Violation, assert_invariants, check_invariants
from tests.chaos.workload import TaskTree, TreeKind, Workload
from tests.runner.helpers import list_run_statuses, wait_for_agent_message
from tests.support.server import SIGNAL, Server, find_free_port, wait_until

ENQUEUE_FAILING_JOB = """
from django.utils.timezone import now
from django_q.models import OrmQ
from django_q.signing import SignedPackage
job = {"id": "1", "name": "failing", "func": "math.sqrt", "args": [-1], "kwargs": {}}
OrmQ.objects.create(key="kandev", payload=SignedPackage.dumps(job), lock=now())
"""


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    with ChaosServer(tmp_path_factory.mktemp("failures"), DATABASE_URL="", KANDEV_CRASH_AT="before_job") as server:
        yield Workload(server)


class SmallDiskServer(ChaosServer):
    """Its data directory is a small tmpfs in a mount namespace. Without CAP_SYS_ADMIN, it uses RLIMIT_FSIZE."""

    def __enter__(self):
        self.data_directory.mkdir()
        mount = 'mount -t tmpfs -o size=24m tmpfs "$0" && echo mounted && exec cat'
        command = ["unshare", "--mount", "sh", "-c", mount, self.data_directory]
        self.namespace_process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.is_mounted = bool(self.namespace_process.stdout.readline())
        return super().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        self.namespace_process.communicate()

    def build_command(self, *arguments):
        prefix = ["nsenter", "--mount", "--target", str(self.namespace_process.pid)] if self.is_mounted else []
        return [*prefix, *super().build_command(*arguments)]

    @contextmanager
    def fill_disk(self):
        if self.is_mounted:
            filler = Path(f"/proc/{self.namespace_process.pid}/root{self.data_directory}/filler")
            with pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"):
                filler.write_bytes(bytes(24 * 2**20))
            yield
            filler.unlink()
        else:
            process = psutil.Process(self.process.pid)
            wal_size = (self.data_directory / "kandev.sqlite3-wal").stat().st_size
            original_limits = process.rlimit(resource.RLIMIT_FSIZE)
            process.rlimit(resource.RLIMIT_FSIZE, (wal_size, original_limits[1]))
            yield
            process.rlimit(resource.RLIMIT_FSIZE, original_limits)


def test_full_disk_rejects_writes_loses_none_and_recovers_when_space_is_freed(tmp_path):
    with SmallDiskServer(tmp_path, DATABASE_URL="") as server:
        workload, accepted_ids = Workload(server), []
        tree, last_child = workload.create_tree_with_one_open_child()
        running_task = server.create_task(
            workload.child_workflow, ["say", "started"], SIGNAL, ["wait", str(tmp_path / "go")], ["say", "x" * 90_000]
        )
        wait_until(lambda: any("result" in entry for entry in server.read_agent_log()[running_task]))

        def create_large_task():
            body = {"workflow_id": workload.manual_workflow["id"], "title": "Large", "description": "x" * 20_000}
            return server.request("POST", "/api/v1/tasks", body)

        with server.fill_disk():
            while (response := create_large_task())[0] == 201:
                accepted_ids.append(response[1]["id"])
                assert len(accepted_ids) < 1000
            assert response[0] == 503, response
            with ThreadPoolExecutor(8) as pool:
                responses = list(pool.map(lambda _: create_large_task(), range(40)))
            assert {status for status, _ in responses} - {201} == {503}
            created_tasks = [task for status, task in responses if status == 201]
            accepted_ids += [task["id"] for task in sorted(created_tasks, key=itemgetter("created_at", "id"))]
            (tmp_path / "go").touch()
            wait_until(lambda: "WARNING tasks.runner.run_context" in server.read_log(), explain=server.read_log)
            assert server.get_task(running_task)["state"] == "IN_PROGRESS"
        server.wait_for_state(running_task, "COMPLETED")
        assert list_run_statuses(server, running_task) == ["done"]
        assert server.list_messages(running_task, "agent")[-1].startswith("x" * 1000)
        task_page = server.call_api("GET", f"/workspaces/{server.workspace}/tasks?query=Large&page_size=1000")
        assert [task["id"] for task in task_page["tasks"]] == accepted_ids
        workload.complete_child(last_child)
        assert_invariants(workload, tree)


def test_changed_secret_key_loses_no_wake(workload):
    server, (tree, last_child) = workload.server, workload.create_tree_with_one_open_child()
    server.crash_during_request("PATCH", f"/tasks/{last_child}", {"state": "COMPLETED"})
    (server.data_directory / "secret-key").unlink()
    server.start()
    assert_invariants(workload, tree)
    assert "Dropped a job that cannot be decoded" in server.read_log()


def test_failing_job_is_logged_once_and_blocks_no_other_job(workload):
    server = workload.server
    server.run_command("shell", "--command", ENQUEUE_FAILING_JOB)
    wait_until(lambda: "math.sqrt failed" in server.read_log())
    assert_invariants(workload, workload.run_tree(TaskTree(TreeKind.REST, 2)))
    assert server.request("GET", "/health")[1]["jobs"]["depth"] == 0
    assert server.read_log().count("math.sqrt failed") == 1


def test_second_serve_on_same_data_directory_exits_without_interrupting_agents(workload, tmp_path):
    server = workload.server
    task = server.create_task(workload.child_workflow, ["say", "started"], ["wait", str(tmp_path / "go")], SIGNAL)
    wait_for_agent_message(server, task, "started")
    command = server.build_command("serve", "--port", str(find_free_port()))
    result = subprocess.run(command, env=server.environment, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "Another `serve`" in result.stderr
    (tmp_path / "go").touch()
    server.wait_for_state(task, "COMPLETED")
    assert list_run_statuses(server, task) == ["done"]


def test_two_servers_on_one_sqlite_file_completing_same_children_wake_parent_once(workload, tmp_path):
    server, other_server = workload.server, Server(tmp_path, ["--no-agents"], **workload.server.environment)
    other_server.token, trees = server.token, [workload.create_tree(TaskTree(TreeKind.REST, 10)) for _ in range(3)]

    def complete_children(target_server):
        for tree in trees:
            for child in tree.acknowledged_ids:
                target_server.call_api("PATCH", f"/tasks/{child}", {"state": "COMPLETED"})

    try:
        other_server.start()
        with ThreadPoolExecutor() as pool:
            list(pool.map(complete_children, (server, other_server)))
    finally:
        other_server.stop()
    assert_invariants(workload, *trees)


def test_check_invariants_detects_every_violation_kind(workload):
    server = workload.server
    lost_tree, _ = workload.create_tree_with_one_open_child()
    duplicated_tree = workload.run_tree(TaskTree(TreeKind.REST, 2))
    server.wait_for_state(duplicated_tree.id, "COMPLETED")
    server.call_api("PATCH", f"/tasks/{duplicated_tree.acknowledged_ids[0]}", {"state": "TODO"})
    workload.complete_child(duplicated_tree.acknowledged_ids[0])
    stuck_tree = TaskTree(TreeKind.AGENTS, 0, id=server.create_task(workload.parent_workflow, ["say", "no signal"]))
    server.wait_for_reason(stuck_tree.id, "signal")  # Its idle agent process counts as an orphan.
    with EventCollector(server) as collector:
        report = check_invariants(workload, [lost_tree, duplicated_tree, stuck_tree], collector, timeout=0)
    expected_tasks = {
        Violation.LOST: lost_tree.id,
        Violation.DUPLICATED: duplicated_tree.acknowledged_ids[0],
        Violation.STUCK: stuck_tree.id,
    }
    for violation, task in expected_tasks.items():
        assert task in "".join(report.violations[violation])
    assert report.violations[Violation.ORPHAN_PROCESS]
    for tree in (lost_tree, stuck_tree):
        server.call_api("POST", f"/tasks/{tree.id}/archive")
