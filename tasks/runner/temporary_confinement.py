"""The directories for a process that belongs to no task."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tasks.confinement import Confinement
from tasks.git.working_tree import delete_directory
from tasks.queries.worktrees import build_confinement
from workflows.sandbox_settings import SandboxSettings


@contextmanager
def create_temporary_confinement(sandbox_settings: SandboxSettings) -> Iterator[Confinement]:
    """Its directories exist until the block ends."""
    confinement = replace(build_confinement(f"probe-{uuid.uuid4().hex}", {}), settings=sandbox_settings)
    confinement.roots[0].mkdir(parents=True)
    try:
        yield confinement
    finally:
        for directory in (*confinement.roots, confinement.home_directory):
            delete_directory(directory)
