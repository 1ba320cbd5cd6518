"""`serve` is killed at each local fault point, on each database, and every guarantee holds after the restart."""

import signal

import pytest

from tests.chaos.chaos_server import ChaosServer
from tests.chaos.invariants import Statistic, assert_invariants
from tests.chaos.workload import LandingMethod, TaskTree, TreeKind, Workload
from tests.runner.helpers import get_worktree_path, list_children, list_event_kinds, wait_for_runs
from tests.support.database_templates import create_migrated_database
from tests.support.fault_points import LOCAL_FAULT_POINTS
from tests.support.server import wait_until

MERGE_POINTS = ("before_merge", "after_merge")
LANDING_POINTS = ("before_landing_checks", "before_base_move", "after_base_move")
RESTORE_POINTS = ("before_restore", "after_restore")
CLEANUP_POINTS = ("before_cleanup", "after_cleanup")
FILE_POINTS = (*MERGE_POINTS, *LANDING_POINTS, *RESTORE_POINTS, *CLEANUP_POINTS)


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def workload(request, tmp_path_factory):
    url = create_migrated_database(request.getfixturevalue("postgres").url) if request.param == "postgres" else ""
    with ChaosServer(
        tmp_path_factory.mktemp("crashes"), DATABASE_URL=url, KANDEV_CRASH_AT=LOCAL_FAULT_POINTS[0]
    ) as server:
        yield Workload(server)


def set_fault_point(server, point):
    if server.environment["KANDEV_CRASH_AT"] != point or server.process.poll() is not None:
        server.stop()
        server.environment["KANDEV_CRASH_AT"] = point
        server.start()


def restart_with_next_fault_point(server, point):
    """Using the next test's fault point saves that test a restart."""
    set_fault_point(server, LOCAL_FAULT_POINTS[(LOCAL_FAULT_POINTS.index(point) + 1) % len(LOCAL_FAULT_POINTS)])


def crash_during_tree(workload, point, tree):
    set_fault_point(server := workload.server, point)
    (server.data_directory / "crash").touch()
    workload.create_tree(tree)
    assert server.process.wait(60) == -signal.SIGKILL
    restart_with_next_fault_point(server, point)
    return tree


def list_statuses(server, task, run_kind):
    return [run["status"] for run in server.list_history(task, "runs") if run["kind"] == run_kind]


@pytest.mark.parametrize(
    "point", [point for point in LOCAL_FAULT_POINTS if point not in (*FILE_POINTS, "before_batch")]
)
def test_crash_between_last_child_completion_and_wake_end_loses_and_duplicates_nothing(workload, point):
    set_fault_point(server := workload.server, point)
    tree, last_child = workload.create_tree_with_one_open_child()
    server.crash_during_request("PATCH", f"/tasks/{last_child}", {"state": "COMPLETED"})
    restart_with_next_fault_point(server, point)
    assert (server.get_task(last_child)["state"] == "COMPLETED") == (point != "before_commit")
    if point == "before_commit":
        workload.complete_child(last_child)
    retry_count = assert_invariants(workload, tree)[Statistic.RETRIED_RUNS]
    # A turn whose signal was stored counts as finished, and at after_prompt the agent may already have signalled.
    assert retry_count in {"after_claim": [1], "before_prompt": [1], "after_prompt": [0, 1]}.get(point, [0])


@pytest.mark.parametrize("point", MERGE_POINTS)
def test_crash_during_merge_merges_each_child_once(workload, point):
    tree = crash_during_tree(workload, point, TaskTree(TreeKind.MERGES, 2))
    assert_invariants(workload, tree)
    assert "interrupted" in list_statuses(workload.server, tree.id, "merge")


@pytest.mark.parametrize(("point", "strategy"), list(zip(LANDING_POINTS, ("rebase", "merge", "squash"), strict=True)))
def test_crash_during_landing_lands_once(workload, point, strategy):
    tree = crash_during_tree(workload, point, TaskTree(TreeKind.MERGES, 2, LandingMethod.WORKFLOW, strategy))
    assert assert_invariants(workload, tree)[Statistic.LANDINGS] == 1
    assert list_statuses(workload.server, tree.id, "land") == ["interrupted", "done"]


@pytest.mark.parametrize("point", RESTORE_POINTS)
def test_crash_during_restore_restores_once_and_can_be_undone(workload, point):
    set_fault_point(server := workload.server, point)
    task = server.create_task(workload.child_workflow, ["sh", "echo 1 > draft"], repository=workload.repository)
    server.wait_for_reason(task, "signal")
    draft_path, checkpoint = get_worktree_path(server, task) / "draft", server.list_history(task, "checkpoints")[-1]
    draft_path.write_text("2\n")
    server.crash_during_request("POST", f"/tasks/{task}/restore", {"checkpoint_id": checkpoint["id"]})
    restart_with_next_fault_point(server, point)
    wait_for_runs(server, task)
    assert (draft_path.read_text(), list_event_kinds(server, task).count("restored")) == ("1\n", 1)
    [undo_checkpoint] = [row for row in server.list_history(task, "checkpoints") if row["cause"] == "before_restore"]
    server.call_api("POST", f"/tasks/{task}/restore", {"checkpoint_id": undo_checkpoint["id"]})
    wait_for_runs(server, task)
    assert draft_path.read_text() == "2\n"
    server.call_api("POST", f"/tasks/{task}/archive")
    wait_until(lambda: not draft_path.exists())


@pytest.mark.parametrize("point", CLEANUP_POINTS)
def test_crash_during_cleanup_removes_the_files_of_merged_children_and_loses_no_commit(workload, point):
    tree = crash_during_tree(workload, point, TaskTree(TreeKind.MERGES, 2))
    assert_invariants(workload, tree)
    paths = [get_worktree_path(workload.server, child["id"]) for child in list_children(workload.server, tree.id)]
    wait_until(lambda: not any(path.exists() for path in paths))


def test_crash_during_cascade_cancels_each_descendant_once(workload):
    set_fault_point(server := workload.server, "before_batch")
    workflow = server.create_workflow({})
    parent = server.create_task(workflow)
    server.call_api("POST", "/tasks/bulk", {"tasks": [{"title": "Child", "parent_id": parent}] * 60})
    server.crash_during_request("PATCH", f"/tasks/{parent}", {"state": "CANCELLED"})
    restart_with_next_fault_point(server, "before_batch")
    wait_until(lambda: {child["state"] for child in list_children(server, parent)} == {"CANCELLED"})
    assert [list_event_kinds(server, child["id"]).count("state") for child in list_children(server, parent)] == [1] * 60


def test_of_two_trees_that_fail_the_check_together_one_is_sent_back_and_both_land(workload):
    trees = [workload.create_tree(TaskTree(TreeKind.MERGES, 2, LandingMethod.REST)) for _ in range(2)]
    for tree in trees:
        workload.server.wait_for_state(tree.id, "COMPLETED", 60)
    for tree in trees:
        workload.request_landing(tree)
    statistics = assert_invariants(workload, *trees)
    assert (statistics[Statistic.LANDINGS], statistics[Statistic.REJECTED_LANDINGS]) == (2, 1)
