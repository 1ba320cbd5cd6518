"""The `sandbox` fields over REST and in the admin, and a request for a host in the inbox."""

import pytest

from tasks import lifecycle
from tasks.lifecycle.dispatch import host_reports
from tasks.models import Question
from tests.api.client import Api
from tests.board.helpers import create_running_task
from tests.board.html_page import get_page
from tests.factories import DONE, WORK, ProfileFactory, build_user_actor, create_workflow
from workflows.models import AgentProfile

DEFAULTS = {"enabled": True, "readable_paths": [], "writable_paths": [], "allowed_hosts": []}


@pytest.fixture
def workflow(run_commit_hooks):
    return create_workflow({**WORK, "name": "Work"}, DONE)


@pytest.fixture
def api(workflow):
    return Api.for_member(workflow.workspace, is_staff=True)


def test_profile_is_sandboxed_by_default_and_only_staff_see_its_settings(api, workflow):
    profile = api("POST", "/agent-profiles", {"name": "Claude", "agent_id": "claude"})
    assert profile["sandbox"] == DEFAULTS
    path, sandbox = f"/agent-profiles/{profile['id']}", {"readable_paths": ["~/a/"], "allowed_hosts": [" *.A.test"]}
    expected = {**DEFAULTS, "readable_paths": ["~/a"], "allowed_hosts": ["*.a.test"]}
    assert api("PATCH", path, {"sandbox": sandbox})["sandbox"] == expected
    assert Api.for_member(workflow.workspace)("GET", path)["sandbox"] is None


@pytest.mark.parametrize(
    ("sandbox", "expected_text"),
    [
        ({"allowed_hosts": ["https://a.test/"]}, "no scheme or path"),
        ({"allowed_hosts": ["*"]}, "name, *.name or name:port"),
        ({"allowed_hosts": ["localhost"]}, "needs a port"),
        ({"readable_paths": ["relative"]}, "below / or ~"),
        ({"writable_paths": ["/"]}, "below / or ~"),
        ({"writable_paths": ["/a/../b"]}, "'..'"),
        ({"enable": False}, "enable"),
    ],
)
def test_invalid_settings_are_refused(api, sandbox, expected_text):
    body = {"name": "Claude", "agent_id": "claude", "sandbox": sandbox}
    assert expected_text in api.assert_error(400, "POST", "/agent-profiles", body)["error"]


def test_admin_edits_the_settings(admin_client):
    url = f"/admin/workflows/agentprofile/{ProfileFactory().id}/change/"
    form = {"name": "Own", "command": "agent", "allowed_hosts": "a.test\r\n\r\nlocalhost:5432"}
    assert "below / or ~" in admin_client.post(url, {**form, "readable_paths": "relative"}).text
    for is_enabled, switch in ((False, {"disable_sandbox": "on"}), (True, {})):
        assert admin_client.post(url, {**form, **switch}).status_code == 302
        expected = {**DEFAULTS, "enabled": is_enabled, "allowed_hosts": ["a.test", "localhost:5432"]}
        assert AgentProfile.objects.get().sandbox == expected
    assert "a.test\nlocalhost:5432" in admin_client.get(url).text


@pytest.mark.parametrize(
    ("label", "is_granted", "workspace_hosts"),
    [("Allow for this task", True, []), ("Always allow for this workspace", True, ["a.test"]), ("Deny", False, [])],
)
def test_inbox_answers_a_request_for_a_host(admin_client, workflow, label, is_granted, workspace_hosts):
    task, _ = create_running_task(workflow)
    assert host_reports.request_host(task.id, "a.test") == host_reports.request_host(task.id, "a.test")
    get_page(admin_client, "/inbox").submit_button(label)
    assert host_reports.request_host(task.id, "a.test") == host_reports.HostDecision(is_granted)
    workflow.workspace.refresh_from_db()
    assert workflow.workspace.allowed_hosts == workspace_hosts


def test_open_requests_are_limited_and_end_with_the_task(workflow):
    task, _ = create_running_task(workflow)
    decisions = [host_reports.request_host(task.id, f"{number}.test") for number in range(11)]
    assert [bool(decision.question_id) for decision in decisions] == [True] * 10 + [False]
    lifecycle.archive_task(task, build_user_actor())
    assert not Question.objects.filter(status=Question.Status.OPEN).exists()
