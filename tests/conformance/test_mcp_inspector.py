"""The MCP Inspector, in each mode and both protocol eras, over HTTP and stdio."""

import json

import pytest

from kandev.demo.scripted_agent import build_script
from mcp_gateway.dispatcher import get_tools
from mcp_gateway.registry import Mode
from tests.factories import DONE, WORK
from tests.lifecycle.test_quorum import build_review_step
from tests.mcp_gateway.clients import (
    create_recorded_profile,
    get_session_token,
    start_recorded_agent,
    wait_for_server_config,
)
from tests.support.server import SIGNAL

pytestmark = [pytest.mark.timeout(600), pytest.mark.parametrize("era", ["legacy", "modern"])]
# Review mode needs a reviewer's session, so it has a test of its own.
MODES = [mode for mode in Mode if mode != Mode.REVIEW]


def create_workflow_for_mode(server, mode):
    return server.create_workflow(WORK, DONE, style="office" if mode == Mode.OFFICE else "kanban")


def build_http_target(url, token):
    return [url, "--transport", "http", "--header", f"Authorization: Bearer {token}"]


def build_stdio_target(server, directory, arguments, environment):
    command, *command_arguments = server.build_forked_command("run_mcp", *arguments)
    client_config = {"mcpServers": {"kandev": {"command": command, "args": command_arguments, "env": environment}}}
    (directory / "mcp.json").write_text(json.dumps(client_config))
    return ["--config", "mcp.json", "--server", "kandev"]


def assert_tools_work(run_node_tool, target, era, mode, task, has_session_token=False):
    """Assert that the tool list passes the portability checks and one call succeeds. Return a `call_tool` function."""

    def run_inspector(*arguments):
        process = run_node_tool("mcp-inspector", "--cli", *target, "--protocol-era", era, "--method", *arguments)
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout), process.stderr

    def call_tool(name, *tool_arguments):
        result, _ = run_inspector(
            "tools/call", "--tool-name", name, *(["--tool-arg", *tool_arguments] if tool_arguments else [])
        )
        return json.loads(result["content"][0]["text"])

    tool_list, warnings = run_inspector("tools/list", "--strict")
    # The server has no code host, so it omits the pull request tools from a session's list.
    expected_names = [
        name for name, tool in get_tools(mode).items() if not (has_session_token and tool.needs_code_host)
    ]
    assert [tool["name"] for tool in tool_list["tools"]] == expected_names
    assert "_kandev" not in warnings  # A warning names its tool but does not change the exit status.
    if mode == Mode.REVIEW:
        assert call_tool("list_task_documents_kandev")["documents"] == []
    elif task:
        assert call_tool("list_related_tasks_kandev")["task"]["id"] == task
    else:
        assert call_tool("list_workspaces_kandev")["workspaces"]
    return call_tool


@pytest.mark.parametrize("mode", MODES)
def test_the_inspector_lists_and_calls_over_http(shared_server, run_node_tool, tmp_path, mode, era):
    server, token, task = shared_server, shared_server.token, None
    if mode in (Mode.TASK, Mode.OFFICE):
        task, server_config = start_recorded_agent(
            server, create_workflow_for_mode(server, mode), ["wait", str(tmp_path / "go")]
        )
        token = get_session_token(server_config)
    url = f"{server.url}/mcp" + ("?mode=config" if mode == Mode.CONFIG else "")
    call_tool = assert_tools_work(
        run_node_tool, build_http_target(url, token), era, mode, task, has_session_token=bool(task)
    )
    if mode == Mode.TASK:
        assert call_tool("step_complete_kandev", "summary=Inspected.")["accepted"]
    (tmp_path / "go").touch()
    if task:
        server.wait_for_state(task, "COMPLETED")


@pytest.mark.parametrize("mode", MODES)
def test_the_inspector_lists_and_calls_over_stdio(shared_server, run_node_tool, tmp_path, mode, era):
    server, task = shared_server, None
    if mode in (Mode.TASK, Mode.OFFICE):
        task = server.create_task(create_workflow_for_mode(server, mode), start_agent=False)
    arguments = ["--mode", mode, *(["--task", task] if task else [])]
    target = build_stdio_target(server, tmp_path, arguments, server.environment)
    call_tool = assert_tools_work(run_node_tool, target, era, mode, task)
    if mode == Mode.TASK:
        assert "COMPLETED" in call_tool("step_complete_kandev", "summary=Inspected.")["prompts"][-1]


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_the_inspector_records_the_decision_of_a_reviewer(shared_server, run_node_tool, tmp_path, transport, era):
    server = shared_server
    profile_id, log_path = create_recorded_profile(server)
    participant = {"role": "reviewer", "agent_profile_id": profile_id}
    step = build_review_step(participant, prompt=build_script(["wait", str(tmp_path / "go")]))
    task = server.create_task(server.create_workflow(WORK, step, DONE), SIGNAL, start_agent=True)
    token = get_session_token(wait_for_server_config(server, task, log_path))
    if transport == "http":
        target = build_http_target(f"{server.url}/mcp", token)
    else:
        environment = {**server.environment, "KANDEV_SESSION_TOKEN": token, "KANDEV_SERVER_URL": server.url}
        target = build_stdio_target(server, tmp_path, ["--mode", Mode.REVIEW], environment)
    call_tool = assert_tools_work(run_node_tool, target, era, Mode.REVIEW, task, has_session_token=True)
    call_tool("record_step_decision_kandev", "decision=approved", "reason=Inspected.")
    (tmp_path / "go").touch()
    server.wait_for_state(task, "COMPLETED")
    assert [row["reason"] for row in server.call_api("GET", f"/tasks/{task}/decisions")["decisions"]] == ["Inspected."]
