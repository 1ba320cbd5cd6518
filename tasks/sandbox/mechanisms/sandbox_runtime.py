"""Anthropic's sandbox-runtime, which uses Seatbelt on macOS. It allows every read by default, and cannot mount."""

import sys
from pathlib import Path

import orjson
from django.conf import settings

from kandev.core.tokens import hash_text
from tasks.sandbox.file_policy import Access, ResolvedPolicy
from tasks.sandbox.files import write_file
from tasks.sandbox.host_paths import SYSTEM_PATHS

_MACOS_PRIVATE_PATHS = ("/Users", "/Volumes", "/private/tmp", "/private/var/folders", "/private/var/root")


def _list_private_paths() -> list[str]:
    if sys.platform == "darwin":
        return [*_MACOS_PRIVATE_PATHS, str(Path.home()), str(settings.DATA_DIR)]
    return [str(path) for path in Path("/").iterdir() if str(path) not in (*SYSTEM_PATHS, "/dev", "/proc")]


class SandboxRuntime:
    program = "srt"
    has_pid_namespace = False

    def build_arguments(self, policy: ResolvedPolicy, *, is_resident: bool) -> list[str]:
        def select_paths(*accesses: Access) -> list[str]:
            return [path for path, access in policy.rules.items() if access in accesses]

        def mark_literal(paths: list[str]) -> list[dict[str, object]]:
            return [{"path": path, "literal": True} for path in paths]

        filesystem = {
            "denyRead": mark_literal([*_list_private_paths(), *select_paths(Access.NONE)]),
            "allowRead": mark_literal(select_paths(Access.READ, Access.WRITE)),
            "allowWrite": mark_literal(select_paths(Access.WRITE)),
            "denyWrite": [],
        }
        # Its own proxy gets no domain. Ours listens on a socket that the launcher binds.
        network = {"allowedDomains": [], "deniedDomains": [], "allowLocalBinding": True}
        content = orjson.dumps({"filesystem": filesystem, "network": network, "allowPty": True})
        path = Path(settings.DATA_DIR) / "sandbox" / f"{hash_text(content.decode())[:16]}.json"
        write_file(path, content)
        return ["--settings", str(path), "--"]

    def get_temporary_directory(self, home_directory: str) -> str:
        return f"{home_directory}/.tmp"

    def format_remedy(self, *, is_installed: bool) -> str:
        return (
            "Run `npm install --global @anthropic-ai/sandbox-runtime`. On Linux it needs bubblewrap, socat and ripgrep."
        )
