"""Black-box checks of every guarantee, through REST, the event stream, git and the agents' log."""

import json
import time
from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import pairwise

from tests.chaos.event_collector import EventCollector
from tests.chaos.git_oracle import GitOracle
from tests.chaos.workload import LandingMethod, TreeKind
from tests.support.server import wait_until


class Violation(StrEnum):
    LOST = "lost"
    DUPLICATED = "duplicated"
    STUCK = "stuck"
    UNCHECKED = "unchecked landings"
    INCONSISTENT = "inconsistent with git"
    ORPHAN_PROCESS = "orphan processes"


class Statistic(StrEnum):
    TURNS = "turns"
    RETRIED_RUNS = "runs interrupted and retried"
    WOKEN_PARENTS = "parents woken"
    LANDINGS = "parents landed on main"
    REJECTED_LANDINGS = "landings that failed the check and were sent back"


@dataclass
class InvariantReport:
    violations: dict = field(default_factory=lambda: {violation: [] for violation in Violation})
    statistics: Counter = field(default_factory=Counter)


class InvariantChecker:
    def __init__(self, workload, collector, report):
        self.server, self.git = workload.server, GitOracle(workload.repository["local_path"])
        self.streamed_events, self.agent_log = collector.events_by_task, self.server.read_agent_log()
        self.violations, self.statistics = report.violations, report.statistics

    def check_tree(self, tree):
        root, *children = self.server.call_api("GET", f"/workspaces/{self.server.workspace}/tasks?root_id={tree.id}")[
            "tasks"
        ]
        title_counts, child_ids = Counter(child["title"] for child in children), [child["id"] for child in children]
        for title in tree.child_titles:
            self._check_count(title_counts[title], 1, f"the creation of {title}")
        agent_created_ids = [result["id"] for result in self._list_tool_results(tree.id, "create_task_kandev")]
        for child_id in {*tree.acknowledged_ids, *agent_created_ids}:
            self._check_count(child_ids.count(child_id), 1, f"the acknowledged task {child_id}")
        if open_tasks := [task for task in (root, *children) if task["state"] != "COMPLETED"]:
            has_lost_write = any(task["id"] in tree.acknowledged_ids for task in open_tasks)
            self.violations[Violation.LOST if has_lost_write else Violation.STUCK] += [
                f"{task['id']} is {task['state']}: {task['waiting_on']}" for task in open_tasks
            ]
            return
        self.statistics[f"children {tree.kind}"] += len(children)
        for child_id in child_ids:
            if tree.kind == TreeKind.REST:
                self._check_event_counts(child_id, state=1)
            else:
                self._check_event_counts(child_id, state=1, moved=1)
                self._check_turns(child_id, 1)
        merge_count = tree.size if tree.kind == TreeKind.MERGES else 0
        rework_count = self._count_rejected_landings(tree)
        self._check_event_counts(
            tree.id,
            # A rejected landing moves the root back by one step, and reopens it if it was completed.
            state=1 + (2 * rework_count if tree.landing_method == LandingMethod.REST else 0),
            moved=3 + (tree.landing_method == LandingMethod.WORKFLOW) + 2 * rework_count,
            children_completed=1,
            merged=merge_count,
            landed=int(bool(tree.landing_method)),
            merge_failed=rework_count,
        )
        self._check_turns(tree.id, 2 + rework_count, rework_count)
        self._check_event_stream(tree.id)
        self._check_wake_prompt(tree)
        if merge_count:
            self._check_branch(tree, root, children)
            self._check_landing(tree, root)

    def check_repository(self):
        self.violations[Violation.UNCHECKED] += self.git.list_failing_landings()
        self.violations[Violation.INCONSISTENT] += [
            f"the user's checkout has the change {line}" for line in self.git.list_uncommitted_changes()
        ]
        self.violations[Violation.LOST] += [
            f"main no longer has {commit}" for commit in self.git.list_commits_dropped_from_main()
        ]
        for git_directory in self.server.data_directory.glob("git/" + "?" * 32):
            self.violations[Violation.LOST] += [
                f"no ref of the repository has the commit {commit} of {git_directory}"
                for commit in self.git.list_unreachable_commits(git_directory)
            ]

    def _count_rejected_landings(self, tree):
        runs = [run for run in self.server.list_history(tree.id, "runs") if run["kind"] == "land"]
        count = sum(not check["passed"] for run in runs for check in run["result"].get("checks", ()))
        self.statistics[Statistic.REJECTED_LANDINGS] += count
        return count

    def _list_tool_results(self, task, tool):
        return [entry["result"] for entry in self.agent_log[task] if entry.get("tool") == tool and "result" in entry]

    def _list_prompts(self, task):
        return [entry["prompt"] for entry in self.agent_log[task] if "prompt" in entry]

    def _check_count(self, count, expected_count, subject):
        if count != expected_count:
            violation = Violation.DUPLICATED if count > expected_count else Violation.LOST
            self.violations[violation].append(f"{subject}: count={count}, expected {expected_count}")

    def _check_event_counts(self, task, **expected_counts):
        counts = Counter(event["kind"] for event in self.streamed_events[task])
        for kind, expected_count in {"created": 1, **expected_counts}.items():
            self._check_count(counts[kind], expected_count, f"the {kind} events of {task}")

    def _check_event_stream(self, task):
        """A client that was disconnected by every crash has received exactly the stored events."""
        stored_ids = [event["id"] for event in self.server.list_history(task, "events")]
        streamed_ids = [event["id"] for event in self.streamed_events[task]]
        if stored_ids != streamed_ids:
            violation = Violation.DUPLICATED if len(streamed_ids) > len(stored_ids) else Violation.LOST
            self.violations[violation].append(f"{task}: streamed {streamed_ids}, stored {stored_ids}")

    def _check_turns(self, task, turn_count, rework_count=0):
        """Each visit has one accepted signal and one finished turn. Every other prompt has a recorded attempt."""
        runs = [run for run in self.server.list_history(task, "runs") if run["started_at"]]
        attempts = [run for run in runs if run["kind"] == "prompt"]
        turn_counts = Counter(run["step_id"] for run in attempts if run["status"] == "done")
        signals = self._list_tool_results(task, "step_complete_kandev")
        signal_counts = Counter(signal["step_id"] for signal in signals if signal["accepted"])
        prompt_count = len(self._list_prompts(task))
        intervals = sorted((run["started_at"], run["ended_at"] or "open") for run in runs)
        has_overlap = any(later[0] < earlier[1] for earlier, later in pairwise(intervals))
        statuses = [run["status"] for run in runs]
        message = f"{task}: {prompt_count} prompts, signals {json.dumps(signal_counts)}, runs {statuses}"
        if len(turn_counts) < turn_count - rework_count or min(turn_counts.total(), prompt_count) < turn_count:
            self.violations[Violation.LOST].append(message)
        has_duplicate_signal = max(signal_counts.values(), default=0) > 1 + rework_count
        if turn_counts.total() > turn_count or has_duplicate_signal or prompt_count > len(attempts) or has_overlap:
            self.violations[Violation.DUPLICATED].append(message)
        self.statistics[Statistic.TURNS] += turn_count
        self.statistics[Statistic.RETRIED_RUNS] += sum(run["attempt"] > 1 for run in runs)

    def _check_wake_prompt(self, tree):
        """The parent's agent process received every child's result."""
        prompts = [prompt for prompt in self._list_prompts(tree.id) if f"Results of your {tree.size} subtask" in prompt]
        for title in tree.child_titles:
            expected_text = f'COMPLETED: "{title}"' if tree.kind == TreeKind.REST else f"> Did {title}"
            count = prompts[-1].count(expected_text) if prompts else 0
            self._check_count(count, 1, f"the result of {title} in the wake prompt of {tree.id}")
        self.statistics[Statistic.WOKEN_PARENTS] += 1

    def _check_branch(self, tree, root, children):
        branch = root["repositories"][0]["branch"]
        file_names = self.git.list_files(branch)
        for title in tree.child_titles:
            self._check_count(file_names.count(f"{title}txt"), 1, f"the file of {title} on {branch}")
        for task in (root, *children):
            if (commit := task["repositories"][0]["head_commit"]) not in self.git.reachable_commits:
                self.violations[Violation.LOST].append(f"no ref has the head_commit {commit} of {task['id']}")
        branch_commits = self.git.list_commits(branch)
        for child in children:
            self._check_merge_status(child, is_merged=child["repositories"][0]["head_commit"] in branch_commits)

    def _check_landing(self, tree, root):
        branch, expected_count = root["repositories"][0]["branch"], int(bool(tree.landing_method))
        landing_count = self.git.count_landings(branch)
        self._check_count(landing_count, expected_count, f"the landings of {branch} in the reflog of main")
        for title in tree.child_titles:
            self._check_count(self.git.count_additions(f"{title}txt"), expected_count, f"the file of {title} on main")
        self._check_merge_status(root, is_merged=self.git.is_content_on_main(branch))
        self.statistics[Statistic.LANDINGS] += landing_count

    def _check_merge_status(self, task, *, is_merged):
        if task["merge_status"] != (expected_status := "merged" if is_merged else "unmerged"):
            message = f"{task['id']} has merge_status={task['merge_status']}, expected {expected_status}"
            self.violations[Violation.INCONSISTENT].append(message)


def check_invariants(workload, trees, collector, timeout=120):
    """Wait up to `timeout` seconds for `trees` to finish, then check them and return an InvariantReport."""
    server, report = workload.server, InvariantReport()

    def is_finished(tree):
        root = server.get_task(tree.id)
        is_done = root["state"] == "COMPLETED" and (not tree.landing_method or root["merge_status"] == "merged")
        return is_done and all(run["ended_at"] for run in server.list_history(tree.id, "runs"))

    deadline = time.monotonic() + timeout
    for tree in trees:
        while not is_finished(tree) and time.monotonic() < deadline:
            time.sleep(0.2)
    # Events are ordered, so once this task's event arrives, the collector has received every earlier one.
    sentinel_task = server.create_task(workload.manual_workflow)
    wait_until(lambda: sentinel_task in collector.events_by_task, 120)
    checker = InvariantChecker(workload, collector, report)
    for tree in trees:
        checker.check_tree(tree)
    checker.check_repository()
    deadline = time.monotonic() + timeout / 4
    while (orphan_processes := server.find_agent_processes()) and time.monotonic() < deadline:
        time.sleep(0.2)
    report.violations[Violation.ORPHAN_PROCESS] += map(str, orphan_processes)
    return report


def assert_invariants(workload, *trees):
    """Return the report's statistics."""
    with EventCollector(workload.server) as collector:
        report = check_invariants(workload, trees, collector, 60)
    assert not any(report.violations.values()), (report.violations, workload.server.read_log()[-3000:])
    assert report.statistics[Statistic.WOKEN_PARENTS] == len(trees)
    return report.statistics
