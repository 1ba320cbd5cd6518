"""Trying a sandbox for real, as a task without a repository would get it."""

import shlex
import socket
import sys
from pathlib import Path

import uvloop
from django.conf import settings

from tasks.runner.executors.base import SandboxSpec
from tasks.runner.executors.sandbox import SandboxExecutor
from tasks.runner.executors.scripts import run_script
from tasks.runner.run_context import UserActionRequiredError
from tasks.runner.temporary_confinement import create_temporary_confinement
from tasks.sandbox.gateway import NetworkSpec
from workflows.sandbox_settings import SandboxSettings

TIMEOUT_SECONDS = 60
_SCRIPT = """
echo written > file || {{ echo "It cannot write its working directory."; exit 1; }}
git --version > /dev/null || {{ echo "It cannot run git."; exit 1; }}
cat {secret} > /dev/null 2>&1 && {{ echo "It can read the data directory."; exit 1; }}
[ "$(uname)" = Linux ] && {python} -c 'import socket; socket.create_connection(("127.0.0.1", {port}))' 2> /dev/null &&
    {{ echo "It can connect to this host's loopback."; exit 1; }}
exit 0
"""


def find_sandbox_problem() -> str:
    """Empty if a sandbox starts, and keeps a script from the data directory and from this host's loopback."""
    with (
        create_temporary_confinement(SandboxSettings()) as confinement,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        script = _SCRIPT.format(
            secret=shlex.quote(str(Path(settings.DATA_DIR) / "host")),
            python=shlex.quote(str(Path(sys.executable).resolve())),
            port=listener.getsockname()[1],
        )
        sandbox = SandboxSpec(confinement=confinement, network=NetworkSpec())
        try:
            result = uvloop.run(
                run_script(SandboxExecutor(), script, confinement.roots[0], {}, TIMEOUT_SECONDS, sandbox)
            )
        except UserActionRequiredError as error:
            return str(error)
    return "" if result.passed else result.output
