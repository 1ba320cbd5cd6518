"""`run_mcp`, tested with the SDK's client while a real server runs."""

import json
import subprocess
import uuid

import pytest
from django.core.management import CommandError, call_command

from kandev.demo.scripted_agent import build_script
from tests.factories import DONE, WAIT, WORK, TaskFactory, create_workflow
from tests.mcp_gateway.clients import connect_stdio, start_recorded_agent
from tests.support.server import SIGNAL, find_free_port, wait_until

pytestmark = pytest.mark.slow


def test_an_attached_agent_completes_a_workflow_with_checks_and_a_wake(shared_server, tmp_path):
    server = shared_server
    build_step = {**WORK, "prompt": "Build it.", "required_checks": ["built"]}
    subtask_workflow = server.create_workflow(WORK, DONE)
    steps = (build_step, {**WORK, "prompt": "Split it."}, WAIT, {**WORK, "prompt": "Verify it."}, DONE)
    repository = server.create_repository(checks={"built": "test -f built || { echo nothing was built; exit 1; }"})
    workflow = server.create_workflow(*steps, subtask_workflow_id=subtask_workflow["id"])
    task = server.create_task(workflow, repository=repository, start_agent=False)
    with connect_stdio(server, "--mode", "task", "--task", task, cwd=tmp_path, era="legacy") as agent:
        assert "`prompts`" in agent.client.instructions and "step_complete_kandev" in agent.list_tools()
        first = agent.call_tool("list_tasks")
        assert "Field required" in first["error"] and "Build it." in first["prompts"][0]
        assert "nothing was built" in agent.call_tool("step_complete", summary="Built, I think.")["prompts"][0]
        (tmp_path / "built").touch()
        [prompt] = agent.call_tool("step_complete", summary="Built.", handoff="Mind the cache.")["prompts"]
        assert "Split it." in prompt and "Mind the cache." in prompt

        child_script = build_script(
            ["wait", str(tmp_path / "go")], ["call", "step_complete_kandev", {"summary": "Half is done."}]
        )
        assert (
            "next tool result"
            in agent.call_tool("create_task", title="Half", parent_id="self", prompt=child_script)["note"]
        )
        assert "no prompt for you yet" in agent.call_tool("step_complete", summary="Split.")["prompts"][0]
        (tmp_path / "go").touch()
        [prompt] = wait_until(
            lambda: agent.call_tool("list_workspaces").get("prompts"), explain=lambda: server.format_task_history(task)
        )
        assert "Verify it." in prompt and "Half is done." in prompt
        assert "COMPLETED" in agent.call_tool("step_complete", summary="Verified.")["prompts"][0]
    assert [session["is_attached"] for session in server.list_history(task, "sessions")] == [True]


def test_tools_are_listed_during_a_launched_turn_and_each_call_retries_attaching(shared_server, tmp_path):
    server = shared_server
    task, _ = start_recorded_agent(server, server.create_workflow(WORK, DONE), ["wait", str(tmp_path / "go")])
    with connect_stdio(server, "--mode", "task", "--task", task) as agent:
        assert "step_complete_kandev" in agent.list_tools()
        assert "in the middle of a turn" in agent.call_tool("list_related_tasks")["error"]
        (tmp_path / "go").touch()
        server.wait_for_reason(task, "signal")
        assert agent.call_tool("list_related_tasks")["task"]["id"] == task
    server.call_api("POST", f"/tasks/{task}/messages", {"content": "Are you there?"})
    assert server.wait_for_reason(task, "attached_agent")["needs_person"]


def test_sigterm_disconnects_the_session_and_start_sends_its_prompt_to_a_launched_agent(shared_server):
    server = shared_server
    task = server.create_task(server.create_workflow(WORK, DONE), SIGNAL, start_agent=False)
    command, pipe = server.build_command("run_mcp", "--mode", "task", "--task", task), subprocess.PIPE
    with subprocess.Popen(command, env=server.environment, stdin=pipe, stdout=pipe) as process:
        process.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        process.stdin.flush()
        assert json.loads(process.stdout.readline()) == {"jsonrpc": "2.0", "id": 1, "result": {}}
        process.terminate()
        assert (process.wait(20), process.stdout.read()) == (0, b"")
    assert server.wait_for_reason(task, "attached_agent")["needs_person"]
    server.call_api("POST", f"/tasks/{task}/start")
    server.wait_for_state(task, "COMPLETED")


def test_a_launched_agent_without_http_support_uses_the_stdio_proxy(shared_server):
    task, server_config = start_recorded_agent(
        shared_server, shared_server.create_workflow(WORK, DONE), ["list"], SIGNAL, flags=["--no-http"]
    )
    shared_server.wait_for_state(task, "COMPLETED")
    assert (
        "run_mcp" in server_config["args"] and "step_complete_kandev" in shared_server.list_messages(task, "agent")[0]
    )


def test_the_proxy_opens_no_database_and_returns_a_retry_error_while_the_server_is_down(shared_server, tmp_path):
    proxy_environment = {"KANDEV_SESSION_TOKEN": "kds_any", "KANDEV_SERVER_URL": f"http://127.0.0.1:{find_free_port()}"}
    with connect_stdio(
        shared_server, "--mode", "task", environment={**proxy_environment, "KANDEV_DATA_DIR": str(tmp_path)}
    ) as agent:
        assert "the tool still exists" in agent.call_tool("step_complete", summary="Done.")["error"]
    assert not list(tmp_path.glob("*.sqlite3"))


def test_without_a_task_run_mcp_acts_as_the_admin_and_sees_new_workspaces(shared_server):
    with connect_stdio(shared_server, "--mode", "task") as agent:
        assert "--task ID" in agent.call_tool("step_complete", summary="Done.")["error"]
        workspace = shared_server.call_api("POST", "/workspaces", {"name": "Later"})["id"]
        assert "workflows" in agent.call_tool("list_workflows", workspace_id=workspace)
        shared_server.call_api("DELETE", f"/workspaces/{workspace}")


def test_a_wrong_mode_or_an_inaccessible_task_raises_command_error(workspace, member):
    office = TaskFactory(workflow=create_workflow({}, workspace=workspace, style="office"))
    for task, expected_error in (
        (office.id, "Pass --mode office"),
        (uuid.uuid4(), "no task"),
        (TaskFactory().id, "no task"),
    ):
        with pytest.raises(CommandError, match=expected_error):
            call_command("run_mcp", "--mode", "task", "--task", str(task), "--user", member.username)
