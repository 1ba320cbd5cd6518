"""A synchronous wrapper for the SDK's client, and an in-process client for tests that need no transport."""

import inspect
import json
import sys
import uuid
from contextlib import asynccontextmanager, contextmanager

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from kandev.core.serialization import encode_json
from mcp_gateway import dispatcher
from mcp_gateway.authentication import McpPrincipal, authenticate_request
from mcp_gateway.registry import Mode
from tasks import authentication
from tests.factories import AGENT_COMMAND
from tests.support.fake_runner import claim_next_turn
from tests.support.server import wait_until

PROTOCOL_ERAS = ("legacy", "2026-07-28")


class SyncClient:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def list_tools(self):
        return {tool.name: tool for tool in self.portal.call(self.client.list_tools).tools}

    def call_tool(self, tool, /, **arguments):
        """Return the decoded JSON of the result's single text block."""
        result = self.portal.call(self.client.call_tool, f"{tool}_kandev", arguments)
        [block] = result.content
        content = json.loads(block.text)
        assert result.is_error == ("error" in content)
        return content


@contextmanager
def _open_connection(client):
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client) as session:
        yield SyncClient(portal, session)


def connect_http(server, token=None, query="", era="auto"):
    @asynccontextmanager
    async def open_client():
        headers = {"Authorization": f"Bearer {token or server.token}"}
        async with httpx2.AsyncClient(headers=headers, trust_env=False, verify=False, timeout=30) as http:
            transport = streamable_http_client(
                f"{server.url}/mcp{query}", http_client=http, keep_open_on_network_error=True
            )
            async with Client(transport, mode=era) as session:
                yield session

    return _open_connection(open_client())


def connect_stdio(server, *arguments, cwd=None, era="auto", environment=None):
    command, *command_arguments = server.build_forked_command("run_mcp", *arguments)
    parameters = StdioServerParameters(
        command=command, args=command_arguments, env=environment or server.environment, cwd=cwd
    )
    return _open_connection(Client(stdio_client(parameters, errlog=sys.__stderr__), mode=era))


class InProcessClient:
    """Calls tools on the test's thread, and therefore in its transaction. Errors are raised instead of returned."""

    def __init__(self, get_principal):
        self.get_principal = get_principal

    @classmethod
    def with_token(cls, token, mode=""):
        return cls(lambda: authenticate_request(f"Bearer {token}", mode))

    @classmethod
    def as_user(cls, user, mode=Mode.EXTERNAL):
        return cls(lambda: McpPrincipal.from_principal(authentication.build_agent_principal(user), mode))

    def list_tools(self):
        principal = self.get_principal()
        return dispatcher.get_tools(principal.mode, principal.autopilot)

    def call_tool(self, tool, /, **arguments):
        result = dispatcher.run_tool(self.get_principal(), f"{tool}_kandev", json.loads(encode_json(arguments)))
        if inspect.iscoroutinefunction(result):
            return {}  # The call is accepted, and its result needs a runner.
        return json.loads(encode_json(result() if callable(result) else result))


def start_turn(task):
    """Claim the task's next turn without a runner. Return the turn and a client that uses its session token."""
    turn = claim_next_turn(task)
    return turn, InProcessClient.with_token(turn.claim.token)


def create_recorded_profile(server, flags=()):
    """Return the id of a scripted agent's profile, and the file to which its ACP input is appended."""
    log_path = server.directory / f"acp-{uuid.uuid4().hex}"
    command = ["sh", "-c", 'tee -a "$0" | "$@"', str(log_path), *AGENT_COMMAND, *flags]
    return server.call_api("POST", "/agent-profiles", {"name": log_path.name, "command": command})["id"], log_path


def wait_for_server_config(server, task, log_path):
    """Wait for the recorded agent's first prompt, and return the MCP server config from its session/new."""
    wait_until(
        lambda: log_path.exists() and "session/prompt" in log_path.read_text(),
        explain=lambda: server.format_task_history(task),
    )
    session_request = next(line for line in log_path.read_text().splitlines() if "session/new" in line)
    return json.loads(session_request)["params"]["mcpServers"][0]


def start_recorded_agent(server, workflow, *ops, flags=(), **fields):
    """Start a scripted agent on a real server. Return its task id and the MCP server config from session/new."""
    profile_id, log_path = create_recorded_profile(server, flags)
    task = server.create_task(workflow, *ops, agent_profile_id=profile_id, start_agent=True, **fields)
    return task, wait_for_server_config(server, task, log_path)


def get_session_token(server_config):
    return server_config["headers"][0]["value"].removeprefix("Bearer ")
