"""Running management commands through a fork server, which each test process starts on first use."""

import atexit
import shutil
import socket
import subprocess
import sys
import tempfile
from functools import cache

from tests.support import forked_process
from tests.support.database_templates import CHECKOUT, DEPRECATIONS_AS_ERRORS


@cache
def _start_fork_server(is_postgres):
    """Return the path of its socket. The models are defined for one database vendor, but it opens no database."""
    directory = tempfile.mkdtemp(prefix="kandev-fork-")
    atexit.register(shutil.rmtree, directory)
    with socket.create_server(f"{directory}/socket", family=socket.AF_UNIX) as listener:
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.support.fork_server", str(listener.fileno())],
            env={"PYTHONWARNINGS": DEPRECATIONS_AS_ERRORS, "DATABASE_URL": "postgres:///unused" if is_postgres else ""},
            cwd=CHECKOUT,
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
        )
        atexit.register(process.communicate)
        return listener.getsockname()


def _get_socket_path(environment):
    return _start_fork_server(environment.get("DATABASE_URL", "").startswith("postgres"))


def start_forked_process(command, *, env, **options):
    return forked_process.ForkedProcess(_get_socket_path(env), command, env=env, **options)


def build_forked_command(command, environment):
    """Return a command line with the streams, the exit status, SIGINT and SIGTERM of `command`, but not its pid."""
    return [sys.executable, "-I", "-S", forked_process.__file__, _get_socket_path(environment), *map(str, command)]
