from typing import Protocol

from tasks.sandbox.file_policy import ResolvedPolicy


class Mechanism(Protocol):
    program: str  # The executable that must be on PATH.
    has_pid_namespace: bool  # If true, every process in the sandbox descends from that program, and dies with it.

    def build_arguments(self, policy: ResolvedPolicy, *, is_resident: bool) -> list[str]:
        """The arguments between the program and the confined command.

        A resident command outlives the thread that starts it, and reaps its own descendants.
        """

    def get_temporary_directory(self, home_directory: str) -> str:
        """A directory that only this task can use."""

    def format_remedy(self, *, is_installed: bool) -> str:
        """One line that makes the mechanism work on this host."""
