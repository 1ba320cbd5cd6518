"""Removing the host's directory layout from a message that every member of a workspace can read."""

import re

from django.conf import settings

# It does not match in a URL, a ref or a relative path.
_ABSOLUTE_PATH = re.compile(r"""(?<=['"])/[^'"\n]+(?=['"])|(?:(?<=file://)|(?<![^\s(\['"=`]))/[^\s'"`]+""")


def redact_host_paths(text: str) -> str:
    """Keep the part of a path that is inside a task's directory, and of any other absolute path the last name."""
    text = re.sub(rf"{re.escape(str(settings.DATA_DIR))}/worktrees/[^/\s]+/", "", text)
    return _ABSOLUTE_PATH.sub(lambda match: f"…/{match[0].rstrip('/').rpartition('/')[2]}", text)
