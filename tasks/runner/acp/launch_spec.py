"""The command line, environment and MCP server with which a profile's agent is started."""

import shlex
import shutil
import sys
from pathlib import Path

from django.conf import settings

from tasks.confinement import Confinement
from tasks.lifecycle.dispatch.turn_claims import TurnClaim
from tasks.runner.acp.agent_sandbox import build_agent_sandbox
from tasks.runner.acp.messages import Json
from tasks.runner.executors.base import ProcessSpec
from tasks.sandbox.gateway import HostAuthority
from workflows.agent_presets import MIN_NODE_VERSION, PRESETS
from workflows.models import AgentProfile

MCP_SERVER_NAME = "kandev"


def build_process_spec(
    profile: AgentProfile,
    confinement: Confinement,
    task_id: str,
    server_url: str,
    authority: HostAuthority | None,
    session_id: str = "",
) -> ProcessSpec:
    """The process works in the first of the confinement's roots. It may block."""
    preset, command = PRESETS.get(profile.agent_id), _build_command(profile)
    sandbox, variables = None, {**(preset.environment if preset else {}), **profile.env_vars}
    if confinement.settings.enabled:
        uses_npx = Path(command[0]).name == "npx"
        sandbox, variables = build_agent_sandbox(
            profile, confinement, server_url, authority, uses_npx=uses_npx, session_id=session_id
        )
    variables["KANDEV_TASK_ID"] = task_id
    return ProcessSpec(command=command, working_directory=confinement.roots[0], variables=variables, sandbox=sandbox)


def _build_command(profile: AgentProfile) -> tuple[str, ...]:
    """`profile.command`; else the preset's program if it is installed; else the preset's package, through npx."""
    if profile.command:
        return tuple(profile.command)
    preset = PRESETS[profile.agent_id]
    program_path = shutil.which(preset.program, path=profile.env_vars.get("PATH"))
    return (*([program_path] if program_path else ["npx", "--yes", preset.package]), *preset.arguments)


def build_mcp_server(claim: TurnClaim, server_url: str, *, use_http: bool) -> Json:
    """An item of `mcpServers`. The token is sent over ACP, so that it never appears on a command line."""
    if use_http:
        header = {"name": "Authorization", "value": f"Bearer {claim.token}"}
        return {"type": "http", "name": MCP_SERVER_NAME, "url": f"{server_url}/mcp", "headers": [header]}
    confinement = claim.confinement
    variables = {
        "KANDEV_SESSION_TOKEN": claim.token,
        "KANDEV_SERVER_URL": server_url,
        # Loading the settings needs one, and the proxy stores nothing in it.
        "KANDEV_DATA_DIR": str(
            confinement.home_directory / ".kandev" if confinement.settings.enabled else settings.DATA_DIR
        ),
    }
    # -P keeps the working directory off sys.path, so that the task's files cannot shadow our modules.
    arguments = ["-P", "-m", "kandev.cli", "run_mcp", "--mode", claim.mcp_mode]
    environment = [{"name": name, "value": value} for name, value in variables.items()]
    return {"name": MCP_SERVER_NAME, "command": sys.executable, "args": arguments, "env": environment}


def format_install_hint(profile: AgentProfile) -> str:
    if profile.command:
        return f'Install {shlex.quote(profile.command[0])}, or correct the command of the profile "{profile.name}".'
    package = PRESETS[profile.agent_id].package
    return f"Install Node.js {MIN_NODE_VERSION} or later, then run `npm install --global {package}`."


def format_sign_in_hint(profile: AgentProfile) -> str:
    preset = PRESETS.get(profile.agent_id)
    instruction = f"run `{preset.sign_in}`" if preset else f"sign in to {shlex.quote(profile.command[0])}"
    return f"The agent is not signed in. As the server's user, {instruction}; then start the task again."
