"""The interface between the runner's loop and a run kind."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from tasks.lifecycle.dispatch.file_claims import Claim
from tasks.runner.agent_pool import AgentPool
from tasks.runner.pending_permissions import PendingPermissions
from tasks.runner.run_context import RunContext
from tasks.runner.task_files import TaskFiles
from tasks.runner.task_scripts import TaskScripts


@dataclass(frozen=True, kw_only=True)
class RunnerResources:
    """The objects that the runner owns and shares among its handlers."""

    scripts: TaskScripts
    agent_pool: AgentPool
    task_files: TaskFiles
    pending_permissions: PendingPermissions


class RunHandler[ClaimT: Claim](ABC):
    """Executes one claimed run. The runner creates it at the claim, before the run's directories may be free."""

    is_exclusive: ClassVar[bool] = False  # If true, no other run uses these directories at the same time.

    def __init__(self, context: RunContext[ClaimT], resources: RunnerResources) -> None:
        self._context, self._resources = context, resources

    @property
    def claim(self) -> ClaimT:
        return self._context.claim

    def get_directories(self) -> set[Path]:
        """The directories that the run reads or writes."""
        return {self.claim.worktree.path}

    @abstractmethod
    async def execute_run(self) -> None:
        """Execute the run and report its result through `run_reports`. If this raises, the runner reports the error."""

    def release_resources(self) -> None:  # noqa: B027  (Overriding it is optional.)
        """Release what `__init__` acquired. Called once, after the run has ended in any way."""
