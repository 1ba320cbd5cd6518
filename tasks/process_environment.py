"""The environment of the server's child processes: agents, scripts and git."""

import os

from django.conf import settings

from kandev.core.tokens import hash_text

MARKER_VARIABLE = "KANDEV_PROCESS"
_SERVER_VARIABLE_PREFIXES = ("KANDEV_", "DATABASE_URL", "DJANGO_SETTINGS_MODULE", "PGPASSWORD", "PGPASSFILE")
_GIT_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # Set if a git hook started the server.


def build_child_environment() -> dict[str, str]:
    """The server's environment without its settings and secrets, and with the marker of its data directory."""
    excluded_prefixes = _SERVER_VARIABLE_PREFIXES + _GIT_LOCATION_VARIABLES
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)}
    return {**inherited, MARKER_VARIABLE: build_marker()}


def build_marker(process_key: str = "") -> str:
    """A value of `MARKER_VARIABLE`. Without `process_key`, it is the prefix of every marker of this data directory."""
    return f"{get_owner_id()}:{process_key}"


def get_owner_id() -> str:
    """A hash of the data directory's path, so that a runner on a copy of it does not kill this runner's processes."""
    return hash_text(str(settings.DATA_DIR))[:16]
