"""The limit on agent processes, their start order, and the termination of their descendants."""

import io
import os
from contextlib import suppress

import psutil
import pytest
import uvloop

from kandev.demo.scripted_agent import build_script
from tasks.runner.executors import process_tree
from tasks.runner.executors.base import ProcessSpec
from tasks.runner.executors.local import LocalExecutor
from tasks.runner.executors.scripts import run_script
from tests.factories import DONE, WAIT, WORK
from tests.runner.helpers import build_subtask_op, find_task_processes, list_run_statuses, wait_for_agent_message
from tests.support.server import SIGNAL, Server, wait_until

# A shell command in a session of its own, orphaned at once, that ignores SIGTERM.
DAEMON_OP = ["sh", "setsid sh -c 'trap \"\" TERM; sleep 300' > /dev/null 2>&1 &"]
BUSY_OPS = [DAEMON_OP, ["say", "busy"], ["hang"]]


@pytest.mark.slow
@pytest.mark.parametrize("action", ["stop", "archive", "delete"])
def test_stop_archive_and_delete_terminate_all_descendants(shared_server, action):
    server = shared_server
    wait_for_agent_message(server, task := server.create_task(server.create_workflow(WORK, DONE), *BUSY_OPS), "busy")
    assert len(find_task_processes(task)) >= 2
    server.call_api(*(("DELETE", f"/tasks/{task}") if action == "delete" else ("POST", f"/tasks/{task}/{action}")))
    wait_until(lambda: not find_task_processes(task))


@pytest.mark.slow
def test_shutdown_or_kill_leaves_no_descendant_and_the_turn_is_retried(server):
    task = server.create_task(server.create_workflow(WORK, DONE), ["if", "mkdir one || mkdir two", BUSY_OPS, [SIGNAL]])
    wait_for_agent_message(server, task, "busy")
    server.stop()
    assert not find_task_processes(task)
    server.start()
    wait_for_agent_message(server, task, "busybusy")
    old_processes = find_task_processes(task)
    server.kill()
    server.start()
    server.wait_for_state(task, "COMPLETED")
    assert not set(old_processes) & set(find_task_processes(task))
    assert list_run_statuses(server, task) == ["interrupted", "interrupted", "done"]


@pytest.mark.slow
def test_single_slot_is_assigned_by_priority_then_age_and_released_by_waiting_parents(tmp_path):
    with Server(tmp_path, KANDEV_MAX_AGENTS="1", KANDEV_SECRET_KEY="hidden-key", USER_VARIABLE="kept") as server:
        server_process = psutil.Process(server.process.pid)
        assert server_process.children() == []  # In particular, no resource tracker of multiprocessing.
        leaf_workflow, order_file = server.create_workflow(WORK, DONE), tmp_path / "order"
        first = server.create_task(
            leaf_workflow, ["sh", f"env > {tmp_path}/env"], ["wait", str(tmp_path / "go")], SIGNAL
        )
        server.wait_for_reason(first, "agent")
        for name, priority in (("c", "low"), ("a", "high"), ("b", "high")):
            last = server.create_task(
                leaf_workflow, ["sh", f"printf {name} >> {order_file}"], SIGNAL, priority=priority
            )
        server.wait_for_reason(last, "slot")
        (tmp_path / "go").touch()
        wait_until(lambda: order_file.exists() and len(order_file.read_text()) == 3)
        assert order_file.read_text() == "abc"
        environment = (tmp_path / "env").read_text()
        assert ("USER_VARIABLE=kept" in environment) == (not server.uses_sandbox)
        assert "hidden-key" not in environment
        assert "DATABASE_URL" not in environment

        delegate = server.create_workflow(WORK, WAIT, {**WORK, "prompt": build_script(SIGNAL)}, DONE)
        parents = [server.create_task(delegate, build_subtask_op(leaf_workflow, SIGNAL), SIGNAL) for _ in range(4)]

        def are_parents_completed():
            assert len(server_process.children()) <= 1
            return all(server.get_task(parent)["state"] == "COMPLETED" for parent in parents)

        wait_until(are_parents_completed)
        assert all("You are working on" not in server.list_messages(parent, "prompt")[1] for parent in parents)


@pytest.mark.slow
def test_twenty_agents_stream_concurrently_without_lock_errors_and_one_is_cancelled(shared_server, tmp_path):
    server, definition = shared_server, shared_server.create_workflow(WORK, DONE)
    ops = [["stream", 50, 0.01], ["wait", str(tmp_path / "go")], ["stream", 50, 0.01], SIGNAL]
    cancelled, *others = tasks = [server.create_task(definition, *ops) for _ in range(20)]
    for task in tasks:
        wait_for_agent_message(server, task, "49 ")
    server.call_api("POST", f"/tasks/{cancelled}/cancel")
    wait_until(lambda: list_run_statuses(server, cancelled) == ["cancelled"])
    (tmp_path / "go").touch()
    for task in others:
        server.wait_for_state(task, "COMPLETED")
    assert "locked" not in server.read_log()


def test_closing_a_pipe_does_not_close_a_reused_descriptor(db, tmp_path, monkeypatch):
    opened_descriptors = []

    class RacingFile(io.FileIO):
        def close(self):
            # Reuses the descriptor that uvloop has just closed.
            opened_descriptors.append(os.open(os.devnull, os.O_RDONLY))
            super().close()

    monkeypatch.setattr(os, "fdopen", lambda fd, mode, buffering, closefd=True: RacingFile(fd, mode, closefd))
    assert uvloop.run(run_script(LocalExecutor(), "echo hello", tmp_path, {}, 30, None)) == (True, "hello")
    assert opened_descriptors
    for descriptor in opened_descriptors:
        os.close(descriptor)


def test_orphan_with_a_cleared_environment_is_terminated_with_its_script(db, tmp_path):
    passed, pid = uvloop.run(
        run_script(LocalExecutor(), "env -i /bin/sleep 300 > /dev/null 2>&1 & echo $!", tmp_path, {}, 30, None)
    )
    assert passed
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE


def test_new_process_is_found_after_a_crash_without_reading_its_environment(tmp_path, settings):
    settings.DATA_DIR = tmp_path
    spec = ProcessSpec(command=("sleep", "300"), working_directory=tmp_path, variables={}, sandbox=None)

    async def compare_recorded_pids():
        process = LocalExecutor().start_process(spec, is_interactive=False)
        try:
            return [recorded.pid == process._popen.pid for recorded in process_tree._read_pid_file()]
        finally:
            await process.capture_output()
            await process.terminate()

    assert uvloop.run(compare_recorded_pids()) == [True]
