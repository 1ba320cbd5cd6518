"""Simultaneous duplicates of one request, sent to two server processes."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from tests.board.server_client import ServerClient
from tests.cluster.hosts import Cluster
from tests.support.server import Server

ROUND_COUNT = 3


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres):
    with Cluster(tmp_path_factory.mktemp("idempotency"), postgres) as running_cluster:
        running_cluster.add_host(Server, "--no-agents")
        yield running_cluster


def send_duplicates(targets, send_request):
    """Call `send_request` twice for each target, all at once."""
    barrier = Barrier(2 * len(targets))

    def send_after_barrier(target):
        barrier.wait(60)
        return send_request(target)

    with ThreadPoolExecutor(barrier.parties) as executor:
        return list(executor.map(send_after_barrier, [*targets, *targets]))


def test_rest_duplicates_take_effect_once_and_get_the_same_result(cluster):
    servers, workflow = [cluster.web, *cluster.hosts], cluster.web.create_workflow({})

    def send_round(key):
        body = {"workflow_id": workflow["id"], "title": "Once", "external_id": key}
        [task] = {
            task["id"] for task in send_duplicates(servers, lambda server: server.call_api("POST", "/tasks", body))
        }
        request = ("POST", f"/api/v1/tasks/{task}/messages", {"content": "Once"}, {"Idempotency-Key": key})
        responses = send_duplicates(servers, lambda server: server.request(*request))
        [run] = cluster.web.list_history(task, "runs")
        assert {(status, content["id"]) for status, content in responses} == {(202, run["id"])}

    for index in range(ROUND_COUNT):
        send_round(f"key-{index}")


def test_form_duplicates_take_effect_once(cluster):
    clients = [ServerClient(server) for server in (cluster.web, *cluster.hosts)]

    def send_round(name):
        request = ("/tokens", {"name": name}, {"Idempotency-Key": name})
        responses = send_duplicates(clients, lambda client: client.post(*request))
        assert len({(response.status_code, response.content) for response in responses}) == 1
        assert len(cluster.query_database("SELECT id FROM workflows_apitoken WHERE name = %s", name)) == 1

    for index in range(ROUND_COUNT):
        send_round(f"form-{index}")
