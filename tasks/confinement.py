"""What a task's code may touch, and the path type that marks a file as one that such code can change."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeGuard, override

from workflows.sandbox_settings import SandboxSettings


@dataclass(frozen=True, kw_only=True)
class Confinement:
    """Each of `roots` is a mount point in the sandbox, so the task can change what is in it, but cannot replace it."""

    roots: tuple[Path, ...]  # The working directory, and the git directories.
    home_directory: Path
    cache_directory: Path | None = None  # Shared by the tasks that have the same repositories.
    repositories: tuple[Path, ...] = ()
    settings: SandboxSettings

    def mark_path(self, path: Path) -> TaskPath:
        return TaskPath(path, confinement=self)


class TaskPath(Path):
    """A path that an agent controls. Each path derived from it is one too.

    Git runs there only in the sandbox, and the server reads and writes there only through `tasks.sandbox.files`.
    """

    def __init__(self, *segments: str | os.PathLike[str], confinement: Confinement) -> None:
        super().__init__(*segments)
        self.confinement = confinement

    @override
    def with_segments(self, *segments: str | os.PathLike[str]) -> Self:
        return type(self)(*segments, confinement=self.confinement)


def is_sandboxed(path: Path) -> TypeGuard[TaskPath]:
    return isinstance(path, TaskPath) and path.confinement.settings.enabled
