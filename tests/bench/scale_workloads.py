"""Workloads for features that only this project has, each at a small and a large size."""

import json
import subprocess
import time
from statistics import median, quantiles

from tests.bench.benchmark_server import measure_seconds
from tests.bench.latency_workloads import WAKE_EVENTS
from tests.factories import AUTO_START, DONE, WORK
from tests.support.server import SIGNAL, build_script, wait_until


def measure_page_ms(server, path):
    """Return the median response time of `path` over five requests, after one warm-up request."""

    def get_page():
        return server.send_request("GET", path, headers=server.board_headers)[0]

    assert get_page().status == 200, path
    return median(measure_seconds(get_page) * 1e3 for _ in range(5))


def create_tasks(server, count, workflow, step_index=0, **fields):
    task_ids = []
    for start in range(0, count, 1000):
        bodies = [
            server.build_task_body(workflow, step_index, title=f"task {index}", **fields)
            for index in range(start, count)[:1000]
        ]
        task_ids += [task["id"] for task in server.call_api("POST", "/tasks/bulk", {"tasks": bodies})["tasks"]]
    return task_ids


def measure_page_scaling(server):
    """Nine in ten tasks are finished, and none is archived."""
    workflow, created_count = server.create_workflow({}, {}, DONE), 0
    server.sign_in_to_board()
    for size in (100, 100_000):
        task = create_tasks(server, (size - created_count) // 10, workflow)[0]
        create_tasks(server, (size - created_count) * 9 // 10, workflow, 2)
        created_count = size
        for name, path in {
            "board": f"/boards/{workflow['id']}",
            "board, searched": f"/boards/{workflow['id']}?q=task+7",
            "task page": f"/tasks/{task}",
            "inbox": "/inbox",
            "admin list of tasks": "/admin/tasks/task/",
            "admin page of a task": f"/admin/tasks/task/{task}/change/",
            "admin page of a workflow": f"/admin/workflows/workflow/{workflow['id']}/change/",
            "REST page of 50": f"/api/v1/workspaces/{server.workspace}/tasks?page_size=50",
        }.items():
            yield f"{name} at {size:,} tasks, ms", measure_page_ms(server, path)
        time.sleep(2)
        yield f"idle CPU over a minute at {size:,} tasks, %", server.measure_cpu_percent(60)


def measure_conversation(server):
    server.sign_in_to_board()
    for size in (10, 10_000):
        start_time = time.time()
        task = server.wait_until_idle(
            server.create_agent_task(server.create_workflow({}), ["stream", size - 2, 0, True])
        )
        yield f"a turn of {size:,} messages, recorded, ms", (time.time() - start_time) * 1e3
        messages_path = f"/api/v1/task-sessions/{server.list_sessions(task)[0]['id']}/messages"
        assert server.call_api("GET", messages_path.removeprefix("/api/v1"))["total"] == size
        yield f"task page with {size:,} messages, ms", measure_page_ms(server, f"/tasks/{task}")
        yield f"REST page of {size:,} messages, ms", measure_page_ms(server, messages_path)


def measure_streaming(server):
    """Each agent sends 20 chunks a second."""
    workflow = server.create_workflow({})
    for size in (1, 50):
        tasks = [server.create_agent_task(workflow, ["stream", 2400, 0.05, False]) for _ in range(size)]
        for task in tasks:
            server.wait_for_prompt(task, 0, 60)
        time.sleep(2)
        yield f"server CPU with {size} streaming, %", server.measure_cpu_percent(5)
        write_durations = [measure_seconds(lambda: server.create_manual_task(workflow)) * 1e3 for _ in range(200)]
        yield f"create a task with {size} streaming, 95th percentile, ms", quantiles(write_durations, n=20)[-1]
        cancel_durations = []
        for task in tasks:
            start_time = time.time()
            server.call_api("POST", f"/tasks/{task}/cancel")
            server.wait_until_idle(task)
            cancel_durations.append((time.time() - start_time) * 1e3)
        yield f"slowest cancel with {size} streaming, ms", max(cancel_durations)


def measure_merges(server):
    """The children's agents have committed and are idle. Then one call completes them all."""
    manual_workflow = server.create_workflow({})
    for size in (1, 20):
        durations = []
        for _ in range(3):
            workflow = server.create_workflow({"events": WAKE_EVENTS}, {"events": AUTO_START, "prompt": build_script()})
            parent = server.wait_until_idle(server.create_agent_task(workflow))
            children = [
                server.wait_until_idle(server.create_agent_task(manual_workflow, parent_id=parent)) for _ in range(size)
            ]
            start_time = time.time()
            server.call_api("PATCH", "/tasks/bulk", {"ids": children, "state": "COMPLETED"})
            wake_prompt = server.wait_for_prompt(parent, 1)
            assert wake_prompt["text"].count("is merged into yours") == size
            durations.append((wake_prompt["time"] - start_time) * 1e3)
        yield f"{size} children completed to parent's prompt, with merges, ms", median(durations)


def measure_tree_depth(server):
    """Each level of the tree performs a merge, a wake, a turn and a signal."""
    for depth in (1, 8):
        workflow = server.create_workflow({"events": WAKE_EVENTS}, {**WORK, "prompt": build_script(SIGNAL)}, DONE)
        chain = [server.wait_until_idle(server.create_agent_task(workflow))]
        for _ in range(depth):
            chain.append(server.wait_until_idle(server.create_agent_task(workflow, parent_id=chain[-1])))
        start_time = time.time()
        server.set_state(chain[-1], "COMPLETED")
        prompt_time = server.wait_for_prompt(chain[0], 1)["time"]
        yield f"leaf completed to root's prompt, {depth} deep, ms", (prompt_time - start_time) * 1e3


def measure_siblings(server):
    workflow = server.create_workflow({"events": WAKE_EVENTS}, {})
    for size in (10, 10_000):
        durations = []
        while len(durations) < 90:
            parent = server.wait_until_idle(server.create_agent_task(workflow))
            children = create_tasks(server, size, workflow, 1, parent_id=parent)[1:91]
            durations += [measure_seconds(lambda: server.set_state(child, "COMPLETED")) * 1e3 for child in children]
        yield f"complete a child of {size:,}, ms", median(durations)
        yield f"read the parent of {size:,}, ms", measure_page_ms(server, f"/api/v1/tasks/{parent}")


def measure_workflow_import(server):
    import_path = f"/workspaces/{server.workspace}/workflows/import"
    for size in (5, 200):
        steps = [{"name": f"s{index}", "position": index, "prompt": "Work. " * 200, **WORK} for index in range(size)]
        steps = [{**step, "complete_task_on_enter": False} for step in steps]
        durations = []
        for index in range(5):
            workflows = [{"name": f"{size} steps {index}", "steps": steps}]
            body = json.dumps({"version": 2, "type": "kandev_workflow", "workflows": workflows}).encode()
            durations.append(measure_seconds(lambda: server.call_api("POST", import_path, body)))
        yield f"import {size} steps, ms", median(durations) * 1e3


def measure_stdio_start(server):
    initialize_params = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "bench", "version": "1"},
    }
    requests = [
        {"id": 1, "method": "initialize", "params": initialize_params},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
    ]
    command, durations = server.build_command("run_mcp", "--mode", "task"), []
    pipe_options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    for _ in range(5):
        start_time = time.time()
        with subprocess.Popen(command, env=server.environment, **pipe_options) as process:
            process.stdin.writelines(json.dumps({"jsonrpc": "2.0", **request}) + "\n" for request in requests)
            wait_until(lambda: "step_complete_kandev" in process.stdout.readline(), interval=0.01)
            durations.append((time.time() - start_time) * 1e3)
    yield "run_mcp's start to its catalog, ms", median(durations)


WORKLOADS = {
    "scale": measure_page_scaling,
    "conversation": measure_conversation,
    "streaming": measure_streaming,
    "merges": measure_merges,
    "tree": measure_tree_depth,
    "siblings": measure_siblings,
    "files": measure_workflow_import,
    "stdio": measure_stdio_start,
}
