"""Latency and memory workloads for both targets. Each yields (label, value), and lower is better."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from tests.bench.benchmark_server import measure_seconds
from tests.bench.targets import OriginalServer
from tests.factories import AUTO_START, NEXT
from tests.support.server import SIGNAL, build_script, wait_until

WAKE_EVENTS = {"on_children_completed": NEXT}


def map_concurrently(action, items, client_count):
    with ThreadPoolExecutor(client_count) as pool:
        return list(pool.map(action, items))


def measure_footprint(server):
    time.sleep(8)
    yield "idle memory, MB", server.get_memory_mb()
    server.stop()
    yield "restart until the API answers, ms", measure_seconds(server.start) * 1e3


def measure_memory_after_agent(server):
    task = server.wait_until_idle(server.create_agent_task(server.create_workflow({})))
    server.call_api("POST", f"/tasks/{task}/archive")
    time.sleep(8)
    yield "idle memory after an agent's task is archived, MB", server.get_memory_mb()


def measure_launch(server):
    workflow, durations = server.create_workflow({}), []
    for _ in range(8):
        start_time = time.time()
        task = server.create_agent_task(workflow)
        durations.append((server.wait_for_prompt(task, 0)["time"] - start_time) * 1e3)
        server.wait_until_idle(task)
    yield "new task to first prompt, in a worktree, ms", median(durations)


def measure_wake(server, round_count=20):
    workflow = server.create_workflow(
        {"events": WAKE_EVENTS}, *[{"events": {**WAKE_EVENTS, **AUTO_START}, "prompt": build_script()}] * round_count
    )
    manual_workflow, parent, durations = (
        server.create_workflow({}),
        server.wait_until_idle(server.create_agent_task(workflow)),
        [],
    )
    for index in range(1, round_count + 1):
        child = server.create_manual_task(manual_workflow, parent_id=parent)
        time.sleep(0.3)
        start_time = time.time()
        server.set_state(child, "COMPLETED")
        durations.append((server.wait_for_prompt(parent, index)["time"] - start_time) * 1e3)
        server.wait_until_idle(parent)
    yield "last child done to parent's prompt, ms", median(durations)


def measure_handoff(server, step_count=20):
    signal_step = {"auto_advance_requires_signal": True, "events": {"on_turn_complete": NEXT}}
    middle_step = {**signal_step, "prompt": build_script(SIGNAL), "events": {**AUTO_START, "on_turn_complete": NEXT}}
    workflow = server.create_workflow(
        signal_step, *[middle_step] * (step_count - 1), {"events": AUTO_START, "prompt": build_script()}
    )
    task = server.create_agent_task(workflow, SIGNAL)
    server.wait_for_prompt(task, step_count, 60)
    pairs = zip(server.read_agent_log(task, "turn_end"), server.read_agent_log(task, "prompt")[1:], strict=False)
    yield (
        "signalled turn end to next step's prompt, ms",
        median((prompt["time"] - turn_end["time"]) * 1e3 for turn_end, prompt in pairs),
    )


def measure_writes(server, count=400):
    workflow = server.create_workflow({}, {})
    for client_count in (1, 8):
        tasks = []
        elapsed = measure_seconds(
            lambda: tasks.extend(
                map_concurrently(lambda _: server.create_manual_task(workflow), range(count), client_count)
            )
        )
        yield f"create a task, {client_count} client(s), ms each", elapsed / count * 1e3
        elapsed = measure_seconds(
            lambda: map_concurrently(lambda task: server.set_state(task, "IN_PROGRESS"), tasks, client_count)
        )
        yield f"change a state, {client_count} client(s), ms each", elapsed / count * 1e3


def measure_fanout(server, count=1000):
    workflow = server.create_workflow({"events": WAKE_EVENTS}, {"events": AUTO_START, "prompt": build_script()})
    manual_workflow, parent = server.create_workflow({}), server.wait_until_idle(server.create_agent_task(workflow))
    start_time = time.time()
    for child in [server.create_manual_task(manual_workflow, parent_id=parent) for _ in range(count)]:
        server.set_state(child, "COMPLETED")
    sequential_seconds = server.wait_for_prompt(parent, 1)["time"] - start_time
    yield f"{count} children, call by call, to parent's prompt, s", sequential_seconds
    if isinstance(server, OriginalServer):  # It has no bulk endpoint, so sequential calls are its fastest way.
        yield f"{count} children, fastest way, s", sequential_seconds
        return
    parent, start_time = server.wait_until_idle(server.create_agent_task(workflow)), time.time()
    children = server.call_api(
        "POST", "/tasks/bulk", {"tasks": [server.build_task_body(manual_workflow, parent_id=parent)] * count}
    )["tasks"]
    server.call_api("PATCH", "/tasks/bulk", {"ids": [child["id"] for child in children], "state": "COMPLETED"})
    yield f"{count} children, fastest way, s", server.wait_for_prompt(parent, 1)["time"] - start_time


def measure_reads(server, count=3000):
    workflow = server.create_workflow({}, {}, {}, {})
    map_concurrently(
        lambda index: server.create_manual_task(workflow, index % 4, title=f"task {index}"), range(count), 4
    )
    time.sleep(1)
    board_path, page_path = (
        f"/workflows/{workflow['id']}/tasks",
        f"/workspaces/{server.workspace}/tasks?page=1&page_size=50",
    )
    for name, path, row_count in (("whole board", board_path, count), ("page of 50", page_path, 50)):
        assert len(server.call_api("GET", path)["tasks"]) == row_count
        durations = [measure_seconds(lambda: server.send_request("GET", "/api/v1" + path)) * 1e3 for _ in range(11)]
        yield f"{name} of {count} tasks, ms", median(durations)


def measure_mcp(server):
    subtask = {"title": "child", "parent_id": "self", "start_agent": False}
    calls = [(None, {}), ("list_related_tasks_kandev", {}), ("create_task_kandev", subtask)]
    task = server.create_agent_task(
        server.create_workflow({}), ["list"], *(["time", 40, tool, args] for tool, args in calls)
    )
    wait_until(lambda: server.read_agent_log(task, "turn_end"), 60)
    for entry in server.read_agent_log(task, "time"):
        assert not entry["error_count"], f"{entry['name']} failed"
        yield f"MCP {entry['name']}, ms", median(entry["ms"])
    catalog = json.dumps(server.read_agent_log(task, "list")[0]["result"], separators=(",", ":"))
    yield "task catalog and first prompt, bytes", len(catalog) + len(server.wait_for_prompt(task, 0)["text"])


WORKLOADS = {
    "footprint": measure_footprint,
    "used": measure_memory_after_agent,
    "launch": measure_launch,
    "wake": measure_wake,
    "handoff": measure_handoff,
    "writes": measure_writes,
    "fanout": measure_fanout,
    "reads": measure_reads,
    "mcp": measure_mcp,
}
