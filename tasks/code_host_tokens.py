"""The token of a code host: the stored one, or else the one that the host's command-line client is signed in with."""

import subprocess

from django.conf import settings

from kandev.core.errors import Conflict
from kandev.core.masking import register_secret
from tasks.process_environment import build_child_environment
from workflows.models import CodeHost
from workflows.models.code_host import SECRET_PATTERN

CLIENT_TIMEOUT_SECONDS = 30
_CLIENT_COMMANDS: dict[str, tuple[str, ...]] = {
    CodeHost.Kind.GITHUB: ("gh", "auth", "token", "--hostname"),
    CodeHost.Kind.GITLAB: ("glab", "config", "get", "token", "--host"),
}
# The clients print the value of these variables whichever host they are asked about.
_UNSCOPED_VARIABLES = (
    *("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"),
    *("GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN", "OAUTH_TOKEN"),
)


class MissingTokenError(Conflict):
    pass


def get_token(code_host: CodeHost) -> str:
    """Raises `MissingTokenError` or `UnreadableSecretError`. It may start a process, so call it in no transaction."""
    if code_host.token:
        return str(code_host.token)
    command, hostname = _CLIENT_COMMANDS[code_host.kind], code_host.parsed_url.authority
    if not (token := _run_client((*command, hostname))):
        raise MissingTokenError(
            f"The code host {code_host} has no token. Enter one under Code hosts in the admin, "
            f"or run `{command[0]} auth login --hostname {hostname}` on the host {settings.KANDEV_HOST}."
        )
    register_secret("token", token)
    return token


def _run_client(command: tuple[str, ...]) -> str:
    """The token that it prints. Empty if it is not installed, or not signed in."""
    environment = {name: value for name, value in build_child_environment().items() if name not in _UNSCOPED_VARIABLES}
    try:
        result = subprocess.run(
            command,
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=CLIENT_TIMEOUT_SECONDS,
            start_new_session=True,
        )
    except OSError, subprocess.TimeoutExpired:
        return ""
    token = result.stdout.decode(errors="replace").strip()
    return token if not result.returncode and SECRET_PATTERN.match(token) else ""
