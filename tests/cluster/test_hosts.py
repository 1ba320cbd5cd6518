"""Two each of `serve --no-agents`, `qcluster` and `run_agents`, with the default leases."""

import time

import pytest

from tests.attachments.helpers import download_files, upload_file
from tests.chaos.invariants import assert_invariants
from tests.chaos.workload import TaskTree, TreeKind, Workload
from tests.cluster.hosts import Cluster, Host
from tests.runner.helpers import build_signal_op, create_profile, find_task_processes, wait_for_agent_message
from tests.support.server import SIGNAL, Server, wait_until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres):
    with Cluster(tmp_path_factory.mktemp("cluster"), postgres) as cluster:
        for _ in range(2):
            cluster.add_host(Host, "qcluster")
        cluster.other_web = cluster.add_host(Server, "--no-agents")
        cluster.runners = [
            cluster.add_host(Host, "run_agents", KANDEV_URL=web.url) for web in (cluster.web, cluster.other_web)
        ]
        cluster.workload = Workload(cluster.web)
        cluster.wait_for_runners(2)
        yield cluster


def start_turn_on_other_runner(cluster, excluded_runner, *ops, **fields):
    """Create a task, and wait until its turn is running on the runner that is not `excluded_runner`."""
    with excluded_runner.pause_process():
        task = cluster.web.create_task(cluster.workload.child_workflow, ["say", "started"], *ops, **fields)
        wait_for_agent_message(cluster.web, task, "started")
    return task


def test_attachments_pass_between_a_server_and_a_runner_on_another_host(cluster):
    web, uploads = cluster.web, [upload_file(cluster.other_web, "build.log", b"failed")]
    copy_op = ["sh", "cat ../../homes/$(basename $PWD)/kandev-attachments/*build.log > copy.log"]
    attach_op = ["call", "attach_file_kandev", {"path": "copy.log"}]
    task = web.create_task(cluster.workload.child_workflow, copy_op, attach_op, SIGNAL, attachments=uploads)
    web.wait_for_state(task, "COMPLETED", 90)
    assert download_files(web, task) == {"build.log": b"failed", "copy.log": b"failed"}


def test_both_runners_share_work_across_postgresql_crash(cluster, postgres):
    workload = cluster.workload
    trees = [workload.create_tree(TaskTree(kind, 4)) for kind in TreeKind for _ in range(2)]
    postgres.crash_and_restart()
    cluster.wait_for_listeners(4)
    trees += [workload.create_tree(TaskTree(kind, 4)) for kind in TreeKind]
    for index, child in enumerate(child for tree in trees for child in tree.acknowledged_ids):
        (cluster.web, cluster.other_web)[index % 2].call_api("PATCH", f"/tasks/{child}", {"state": "COMPLETED"})
    assert_invariants(workload, *trees)
    run_hosts = {host for (host,) in cluster.query_database("SELECT host FROM tasks_run")}
    assert run_hosts == {runner.name for runner in cluster.runners}
    tree_hosts_query = "SELECT DISTINCT r.host FROM tasks_run r JOIN tasks_task t ON t.id = task_id WHERE root_id = %s"
    merge_trees = [tree for tree in trees if tree.kind == TreeKind.MERGES]
    assert [len(cluster.query_database(tree_hosts_query, tree.id)) for tree in merge_trees] == [1, 1, 1]
    assert all(host.process.poll() is None for host in cluster.hosts)


def test_host_crash_reassigns_run_within_30_s_and_worktree_task_waits_for_host(cluster, tmp_path):
    web, (killed_runner, surviving_runner) = cluster.web, cluster.runners
    ops = ["wait", str(tmp_path / "go")], SIGNAL
    portable_task, worktree_task = (
        start_turn_on_other_runner(cluster, surviving_runner, *ops, repository=repository)
        for repository in (None, cluster.workload.repository)
    )
    killed_runner.kill()
    kill_time = time.monotonic()
    expected_attempts = [(killed_runner.name, "interrupted"), (surviving_runner.name, "running")]
    wait_until(lambda: cluster.list_attempts(portable_task) == expected_attempts, 30)
    print(f"The run was reassigned after {time.monotonic() - kill_time:.1f} s.")
    (tmp_path / "go").touch()
    web.wait_for_state(portable_task, "COMPLETED")
    assert killed_runner.name in web.wait_for_reason(worktree_task, "host")["detail"]
    assert worktree_task in [task["id"] for task in web.call_api("GET", "/attention")["tasks"]]
    killed_runner.start()
    web.wait_for_state(worktree_task, "COMPLETED", 60)
    assert {host for host, _ in cluster.list_attempts(worktree_task)} == {killed_runner.name}


def test_runner_resumed_after_lease_expiry_changes_nothing(cluster, tmp_path):
    web, (paused_runner, new_runner) = cluster.web, cluster.runners
    stale_ops = [["wait", str(tmp_path / "stale")], ["say", "stale"], build_signal_op("stale")]
    fresh_ops = [["say", "fresh"], ["wait", str(tmp_path / "fresh")], build_signal_op("fresh")]
    # A sandboxed agent's calls pass through its runner, so they would not reach the server during the pause.
    profile = create_profile(
        web, command=web.agent_command, env_vars={"AGENT_LOG": str(web.agent_log_path)}, sandbox={"enabled": False}
    )
    op = ["if", f"mkdir {tmp_path}/first", stale_ops, fresh_ops]
    task = start_turn_on_other_runner(cluster, new_runner, op, agent_profile_id=profile)
    [old_agent] = wait_until(
        lambda: (tmp_path / "first").exists() and len(processes := find_task_processes(task)) == 1 and processes
    )

    def snapshot_task():
        return (
            web.get_task(task),
            web.list_messages(task, "agent"),
            [web.list_history(task, resource) for resource in ("events", "runs", "sessions")],
        )

    with paused_runner.pause_process():
        wait_until(lambda: len(cluster.list_attempts(task)) == 2, 60)
        wait_for_agent_message(web, task, "fresh")
        expected_snapshot = snapshot_task()
        (tmp_path / "stale").touch()
        wait_until(lambda: any("error" in entry for entry in web.read_agent_log()[task]))
    wait_until(lambda: old_agent not in find_task_processes(task))
    # Completing another task shows that the resumed runner has processed its backlog.
    web.wait_for_state(start_turn_on_other_runner(cluster, new_runner, SIGNAL), "COMPLETED")
    assert snapshot_task() == expected_snapshot
    (tmp_path / "fresh").touch()
    assert web.wait_for_state(task, "COMPLETED")["summary"] == "fresh"
    assert cluster.list_attempts(task) == [(paused_runner.name, "interrupted"), (new_runner.name, "done")]


def test_runner_decrypts_a_variable_that_another_host_saved(cluster):
    profile = create_profile(cluster.web, env_vars={"API_KEY": "saved-on-another-host"})
    check_op = ["if", 'test "$API_KEY" = saved-on-"another"-host', [["say", "decrypted"]], []]
    task = cluster.web.create_task(cluster.workload.child_workflow, check_op, SIGNAL, agent_profile_id=profile)
    wait_for_agent_message(cluster.web, task, "decrypted")
    cluster.web.wait_for_state(task, "COMPLETED")
