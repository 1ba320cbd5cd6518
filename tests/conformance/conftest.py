import os
import subprocess
from pathlib import Path

import pytest

INSTALL_SCRIPT = Path(__file__).parents[1] / "agents" / "install.sh"


@pytest.fixture(scope="session")
def mcp_clients_path():
    """The PATH that finds the MCP Inspector and the conformance suite, which are installed on first use."""
    return subprocess.check_output([INSTALL_SCRIPT, "mcp"], text=True).strip() + os.pathsep + os.defpath


@pytest.fixture
def run_node_tool(mcp_clients_path, tmp_path):
    """Run an MCP client with a scratch HOME and none of this machine's environment variables."""

    def run_command(*command):
        environment = {"PATH": mcp_clients_path, "HOME": str(tmp_path), "NO_COLOR": "1", "DO_NOT_TRACK": "1"}
        streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(command, env=environment, cwd=tmp_path, timeout=90, **streams)

    return run_command
