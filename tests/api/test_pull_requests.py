"""Pull requests through REST, the webhook and MCP."""

import hmac
import json
from uuid import uuid4

import pytest

from kandev.core.errors import Forbidden, NotFound
from tests.api.client import Api
from tests.factories import DONE
from tests.lifecycle.pull_request_scenario import BUILD, Scenario
from tests.mcp_gateway.clients import InProcessClient, start_turn
from tests.support.fake_runner import claim_run
from workflows.models import Repository

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


def test_rest_opens_lists_updates_merges_and_unlinks(monkeypatch):
    monkeypatch.setattr("tasks.services.pull_requests.read_current_revision", lambda task: "")
    scenario = Scenario(BUILD, {}, DONE).open()
    Repository.objects.update(local_path="", remote_url="https://host.invalid/owner/name.git")
    api, path = Api.for_member(scenario.task.workspace), f"/tasks/{scenario.task.id}/pull-requests"
    api.assert_error(409, "POST", f"{path}/merge", {})
    api.assert_error(400, "POST", path, {"number": 1, "draft": True})
    api.assert_error(409, "POST", path, {"expected_revision": "stale"})
    assert api("POST", path, {"title": "First"})["id"] == api("POST", path, {"title": "Second"})["id"]
    claim = claim_run()
    assert claim.pull_request_title == "Second"
    scenario.execute_claim(claim)
    [row] = api("GET", path)["pull_requests"]
    assert (row["number"], row["state"], row["auto_fix_enabled"]) == (1, "open", True)
    assert not api("PATCH", f"/pull-requests/{row['id']}", {"auto_fix_enabled": False})["auto_fix_enabled"]
    api.assert_error(409, "POST", f"{path}/merge", {"expected_revision": "stale"})
    api("POST", f"{path}/merge", {})
    scenario.settle()
    assert (api("GET", f"/pull-requests/{row['id']}")["state"], scenario.state) == ("merged", "COMPLETED")
    api("DELETE", f"/pull-requests/{row['id']}")
    assert api("GET", path)["pull_requests"] == []


def test_only_a_signed_webhook_requests_a_poll_and_a_repeated_one_changes_nothing_else():
    scenario = Scenario().open()
    body = json.dumps(
        {"repository": {"full_name": "Owner/Name"}, "pull_request": {"number": 1, "merged": True}}
    ).encode()

    def send_webhook(secret, code_host_id=scenario.code_host.id):
        headers = {"X-Hub-Signature-256": f"sha256={hmac.digest(secret, body, 'sha256').hex()}"}
        scenario.task.pull_requests.update(poll_requested_at=None)
        response = Api(None).send_request("POST", f"/code-hosts/{code_host_id}/webhook", body, **headers)
        return response.status_code, scenario.row.poll_requested_at is not None

    event_count = scenario.task.events.count()
    assert send_webhook(b"wrong") == send_webhook(b"secret", uuid4()) == (401, False)
    assert send_webhook(b"secret") == send_webhook(b"secret") == (204, True)
    assert (scenario.row.state, scenario.task.events.count(), claim_run()) == ("open", event_count, None)


def test_an_agents_tools_read_link_and_report_but_cause_no_merge():
    scenario = Scenario().open()
    scenario.host.set_check("passed", "lint")
    scenario.host.set_check("failed")
    scenario.poll()
    turn, agent = start_turn(scenario.task)
    task_id, other = str(scenario.task.id), scenario.client.add_pull_request("other")

    def manage_link(operation, number):
        arguments = {"task_id": task_id, "provider": "gitea", "repository_id": str(scenario.repositories[0].id)}
        return agent.call_tool("manage_task_change_request", operation=operation, number=number, **arguments)

    def update_automation(**patch):
        return agent.call_tool("update_task_change_request_automation", target=task_id, patch=patch)

    [row] = agent.call_tool("get_task_change_requests")["change_requests"]
    assert (row["provider"], [check["name"] for check in row["checks"]]) == ("gitea", ["tests"])
    for refused_call in (
        lambda: update_automation(auto_merge_enabled=True),
        lambda: manage_link("unlink", 1),
        lambda: manage_link("replace", other.number),
    ):
        with pytest.raises(Forbidden):
            refused_call()
    update_automation(auto_fix_enabled=False)
    manage_link("link", other.number)
    agent.call_tool("report_change_request_auto_fix_outcome", outcome="blocked", summary="No access.")
    turn.finish()
    scenario.settle()
    assert "Its agent cannot fix its pull request: No access." in scenario.wait_detail
    assert list(scenario.task.pull_requests.values_list("relation", "auto_fix_enabled")) == [
        ("own", False),
        ("reference", False),
    ]
    agent = InProcessClient.as_user(Api.for_member(scenario.task.workspace).user)
    assert manage_link("unlink", other.number)["unlinked"] == other.number
    with pytest.raises(NotFound):
        manage_link("unlink", other.number)
