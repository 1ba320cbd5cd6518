"""Each mechanism that delivers work to another process, with the other mechanisms disabled."""

import pytest

from tests.chaos.invariants import assert_invariants
from tests.chaos.workload import TaskTree, TreeKind, Workload
from tests.cluster.hosts import Cluster, Host
from tests.support.server import wait_until

IMPORTS = "from unittest.mock import patch; from django.core.management import call_command"
NO_POLLING = "patch('tasks.runner.worker.POLL_SECONDS', 3600).start()"
NO_NOTIFICATIONS = "patch('kandev.core.pubsub.CHANNEL', 'unused').start()"


@pytest.fixture
def cluster(tmp_path, postgres):
    with Cluster(tmp_path, postgres, KANDEV_CRASH_AT="before_job") as running_cluster:
        yield running_cluster


def add_runner(cluster, patch_code="pass"):
    program = f"{IMPORTS}; {patch_code}; call_command('run_agents')"
    runner = cluster.add_host(Host, "shell", "--command", program, KANDEV_URL=cluster.web.url)
    cluster.wait_for_runners(1)
    cluster.wait_for_listeners(2)
    return runner


@pytest.mark.parametrize("patch_code", [NO_POLLING, NO_NOTIFICATIONS], ids=["notifications", "polling"])
def test_runner_receives_work_through_a_single_mechanism(cluster, patch_code):
    add_runner(cluster, patch_code)
    workload = Workload(cluster.web)
    tree, last_child = workload.create_tree_with_one_open_child()
    workload.complete_child(last_child)
    assert_invariants(workload, tree, workload.create_tree(TaskTree(TreeKind.AGENTS, 2)))


def test_qcluster_runs_job_left_by_server_crash_after_postgresql_restart(cluster, postgres):
    workers = [cluster.add_host(Host, "qcluster") for _ in range(2)]
    runner, workload = add_runner(cluster), Workload(cluster.web)
    tree, last_child = workload.create_tree_with_one_open_child()
    runner.stop()  # Its job worker would compete with qcluster.
    postgres.crash_and_restart()
    wait_until(lambda: all(cluster.web.request("GET", "/health")[0] == 200 for _ in range(20)))
    cluster.web.crash_during_request("PATCH", f"/tasks/{last_child}", {"state": "COMPLETED"})
    wake_query = "SELECT task_id::text FROM tasks_taskevent WHERE kind = 'children_completed'"
    assert not cluster.query_database(wake_query)
    assert wait_until(lambda: cluster.query_database(wake_query), 60, workers[0].read_log) == [(tree.id,)]
    wait_until(lambda: not cluster.query_database("SELECT id FROM django_q_ormq"))
    cluster.web.start()
    runner.start()
    assert_invariants(workload, tree)
