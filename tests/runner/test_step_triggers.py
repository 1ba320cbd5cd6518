"""External triggers across crashes, and `configure_session`, with real servers and scripted agents."""

import json
import signal

import pytest

from tests.factories import AUTO_START, DONE, NEXT
from tests.lifecycle.helpers import APPROVAL, build_action
from tests.runner.helpers import create_profile
from tests.support.server import Server, wait_until

pytestmark = pytest.mark.slow

SETTINGS = ["say", "$SETTINGS"]
USAGE = ["reply", {"usage": {"totalTokens": 100}}]


def build_configuring_step(operation, **values):
    rules = [{"agent_name": "Codex", "operation": "set", "model": "unknown"}]
    rules.append({"agent_name": "CONFIGURED", "operation": operation, **values})
    on_enter = [build_action("configure_session", rules=rules), *AUTO_START["on_enter"]]
    return {"events": {"on_enter": on_enter, "on_turn_complete": NEXT}}


def test_configure_session_sets_keeps_and_restores_values_and_applies_a_corrected_rule(shared_server):
    server = shared_server
    workflow = server.create_workflow(
        build_configuring_step("set", model="huge"),
        build_configuring_step("set", config_options={"effort": "high"}),
        build_configuring_step("keep"),
        build_configuring_step("restore_original"),
        DONE,
    )
    profile_id = create_profile(server, name="Configured")
    task = server.create_task(workflow, SETTINGS, agent_profile_id=profile_id)
    assert '"huge"' in server.wait_for_reason(task, "setup")["detail"]
    step_id = server.get_task(task)["workflow_step_id"]
    server.call_api("PATCH", f"/workflow/steps/{step_id}", build_configuring_step("set", model="large"))
    server.call_api("POST", f"/tasks/{task}/start")
    server.wait_for_state(task, "COMPLETED")
    settings = [json.loads(text) for text in server.list_messages(task, "agent")]
    expected = [("large", "low"), ("large", "high"), ("large", "high"), ("small", "low")]
    assert [(values["model"], values["effort"]) for values in settings] == expected


def test_each_trigger_fires_once_across_crashes(tmp_path):
    with Server(tmp_path, KANDEV_CRASH_AT="after_commit") as server:
        workflow = server.create_workflow(
            {"events": {"on_blocker_resolved": NEXT}},
            {"events": {"on_comment": APPROVAL, "on_approval_resolved": [build_action("set_workflow_data", key="a")]}},
            {"events": {"on_heartbeat": [build_action("move_to_next", cadence_seconds=1)]}},
            {"events": {**AUTO_START, "on_budget_alert": [build_action("set_workflow_data", key="b")]}},
            DONE,
        )
        blocker = server.create_task(server.create_workflow({}, DONE))
        task = server.create_task(workflow, USAGE, blocked_by=[blocker])
        server.call_api("PATCH", f"/workspaces/{server.workspace}", {"token_budget": 200})
        for method, path, body in [
            ("PATCH", f"/tasks/{blocker}", {"state": "COMPLETED"}),
            ("POST", f"/tasks/{task}/comments", {"body": "Ready."}),
        ]:
            server.crash_during_request(method, path, body)
            server.start()
        server.crash_during_request("POST", f"/tasks/{task}/approve", {})
        (server.data_directory / "crash").touch()  # The next commit is that of the heartbeat.
        server.start(wait=False)
        assert server.process.wait(60) == -signal.SIGKILL
        server.start()
        server.wait_for_reason(task, "review")
        server.kill()
        server.start()
        server.call_api("POST", f"/tasks/{task}/messages", {"content": "Continue."})
        wait_until(lambda: sum(run["status"] == "done" for run in server.list_history(task, "runs")) == 2)
        events = server.list_history(task, "events")
        assert [event["data"]["trigger"] for event in events if event["kind"] == "trigger"] == [
            *("on_blocker_resolved", "on_comment", "on_approval_resolved", "on_heartbeat", "on_budget_alert")
        ]


def test_a_running_server_finds_a_new_heartbeat_step(shared_server):
    step = {"events": {"on_heartbeat": [build_action("move_to_next", cadence_seconds=1)]}}
    shared_server.wait_for_state(shared_server.create_task(shared_server.create_workflow(step, DONE)), "COMPLETED")
