"""Runs task trees concurrently while killing the server, its agents and its database at random."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import StrEnum
from itertools import cycle

import psutil

from tests.chaos.event_collector import EventCollector
from tests.chaos.invariants import check_invariants
from tests.chaos.workload import MERGE_STRATEGIES, LandingMethod, TaskTree, TreeKind, Workload

# Per kind: its fraction of all children, and the maximum per parent. Agents and git cost far more than a request.
TREE_DISTRIBUTION = {TreeKind.REST: (0.88, 60), TreeKind.AGENTS: (0.09, 8), TreeKind.MERGES: (0.03, 5)}
CONCURRENT_TREE_COUNT = 4
TREE_TIMEOUT_SECONDS = 300


class Fault(StrEnum):
    SERVER_KILL = "kills of serve"
    AGENT_KILL = "kills of an agent"
    DATABASE_CRASH = "crashes of PostgreSQL"


class FaultInjector:
    def __init__(self, server, postgres, *, child_count, kill_count, seed, minutes):
        self.server, self.postgres, self.workload, self.random = server, postgres, Workload(server), random.Random(seed)
        self.deadline = time.monotonic() + minutes * 60
        self.trees = [tree for kind in TREE_DISTRIBUTION for tree in self._generate_trees(kind, child_count)]
        self.random.shuffle(self.trees)
        secondary_count = -(-kill_count // 10)
        self.faults = [Fault.SERVER_KILL] * kill_count + [Fault.AGENT_KILL] * secondary_count
        if postgres:
            self.faults += [Fault.DATABASE_CRASH] * secondary_count
        self.random.shuffle(self.faults)
        self.injection_counts, self.tasks_with_killed_agent = Counter(), set()
        self.started_tree_count = 0

    @property
    def is_finished(self):
        return self.started_tree_count == len(self.trees) and self.injection_counts.total() == len(self.faults)

    def _generate_trees(self, kind, child_count):
        fraction, max_size = TREE_DISTRIBUTION[kind]
        remaining_count = max(2, round(child_count * fraction))
        landing_methods = cycle([*LandingMethod, None] if kind == TreeKind.MERGES else [None])
        while remaining_count:
            size = min(remaining_count, self.random.randint(2, max_size))
            remaining_count -= size
            yield TaskTree(kind, size, next(landing_methods), self.random.choice(MERGE_STRATEGIES))

    def run_workload(self):
        with EventCollector(self.server) as collector, ThreadPoolExecutor(CONCURRENT_TREE_COUNT) as pool:
            futures = [pool.submit(self._run_tree, index) for index in range(len(self.trees))]
            try:
                self._inject_faults()
            except BaseException:
                self.deadline = self.server.retry_timeout_seconds = 0
                raise
            for future in futures:
                future.result()
            report = check_invariants(self.workload, [tree for tree in self.trees if tree.id], collector)
        report.statistics += self.injection_counts
        report.statistics["requests retried"] = self.server.retry_counts.total()
        return report

    def _run_tree(self, index):
        """Wait for a proportional number of faults first, so that the faults are spread over the whole workload."""
        required_fault_count = index * len(self.faults) // len(self.trees) - 1
        while self.injection_counts.total() < required_fault_count and self._has_time_left():
            time.sleep(0.05)
        if not self._has_time_left():
            return
        self.started_tree_count += 1
        tree, tree_deadline = self.workload.run_tree(self.trees[index]), time.monotonic() + TREE_TIMEOUT_SECONDS
        if self._wait_for_root(tree, tree_deadline, state="COMPLETED") and tree.landing_method == LandingMethod.REST:
            self.workload.request_landing(tree)
            self._wait_for_root(tree, tree_deadline, merge_status="merged")

    def _wait_for_root(self, tree, tree_deadline, **expected_fields):
        """Return False on a timeout, which `check_invariants` then reports."""
        while not expected_fields.items() <= self.server.get_task(tree.id).items():
            if time.monotonic() >= min(tree_deadline, self.deadline):
                return False
            time.sleep(0.5)
        return True

    def _has_time_left(self):
        return time.monotonic() < self.deadline

    def _inject_faults(self):
        for index, fault in enumerate(self.faults):
            while self.started_tree_count <= index * len(self.trees) // len(self.faults) and self._has_time_left():
                time.sleep(0.02)
            time.sleep(self.random.uniform(0, 1))
            if not self._has_time_left():
                return
            assert self.server.process.poll() is None, f"serve exited unexpectedly:\n{self.server.read_log()[-3000:]}"
            self.injection_counts[fault if self._inject_fault(fault) else "agent kills that found no agent"] += 1
            if index % 10 == 9:
                progress = f"{index + 1} faults, {self.started_tree_count} of {len(self.trees)} trees started"
                print(time.strftime("%X"), progress)

    def _inject_fault(self, fault):
        """Return whether the fault had a target."""
        match fault:
            case Fault.AGENT_KILL:
                return self._kill_agent()
            case Fault.SERVER_KILL:
                self.server.kill()
                self.server.start()
            case Fault.DATABASE_CRASH:
                self.postgres.crash_and_restart()
        return True

    def _kill_agent(self):
        """Kill a task's agent at most once: by design, a task fails when its agent dies three times."""
        for process in self.server.find_agent_processes():
            if (task := process.info["environ"]["KANDEV_TASK_ID"]) not in self.tasks_with_killed_agent:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
                    self.tasks_with_killed_agent.add(task)
                    return True
        return False
