"""A light, steady load on one `serve`, which is never restarted. Its memory, threads and descriptors must stay flat."""

import itertools
import statistics
import time

import psutil

from tests.chaos.event_collector import EventCollector
from tests.chaos.workload import TaskTree, TreeKind, Workload
from tests.support.server import wait_until

ROUND_SECONDS = 6
TREE_SIZES = {TreeKind.REST: 10, TreeKind.AGENTS: 3, TreeKind.MERGES: 2}
ALLOWED_GROWTH = {"MB": 5, "threads": 2, "descriptors": 4}


def run_soak(server, minutes):
    """Return a message for each resource that grew between the second and the last quarter of the run."""
    workload, process, samples, task_count = Workload(server), psutil.Process(server.process.pid), [], 0
    start_time = time.monotonic()
    with EventCollector(server) as persistent_collector:
        for round_number, (kind, size) in enumerate(itertools.cycle(TREE_SIZES.items()), 1):
            with EventCollector(server, persistent_collector.last_event_id):
                _run_round(server, workload, TaskTree(kind, size))
            task_count += size + 1
            time.sleep(max(0, start_time + round_number * ROUND_SECONDS - time.monotonic()))
            samples.append(_sample_resources(process))
            elapsed = time.monotonic() - start_time
            if round_number % 10 == 0:
                cpu_load = sum(process.cpu_times()[:4]) / elapsed
                totals = f"{task_count:5} tasks {persistent_collector.last_event_id:6} events"
                print(f"{elapsed / 60:4.0f} min {totals} {cpu_load:4.0%} CPU", samples[-1])
            if elapsed >= minutes * 60:
                break
    quarter_length, failures = max(1, len(samples) // 4), []
    for name, allowed_growth in ALLOWED_GROWTH.items():
        values = [sample[name] for sample in samples]
        early_median = statistics.median(values[quarter_length : 2 * quarter_length])
        late_median = statistics.median(values[-quarter_length:])
        medians = f"median {early_median:g} in the second quarter, {late_median:g} in the last"
        print(f"{name}: {medians}; maximum {max(values):g}")
        if late_median - early_median > allowed_growth:
            failures.append(f"{name} grew from {early_median:g} to {late_median:g}")
    return failures + [f"orphan process: {orphan}" for orphan in server.find_agent_processes()]


def _run_round(server, workload, tree):
    server.wait_for_state(workload.run_tree(tree).id, "COMPLETED", 120)
    for task in server.call_api("GET", f"/workspaces/{server.workspace}/tasks?root_id={tree.id}")["tasks"]:
        server.call_api("POST", f"/tasks/{task['id']}/archive")
    wait_until(lambda: not any((server.data_directory / "worktrees").iterdir()), 120, server.read_log)


def _sample_resources(process):
    megabytes = round(process.memory_info().rss / 2**20, 1)
    return {"MB": megabytes, "threads": process.num_threads(), "descriptors": process.num_fds()}
