"""Creating a task as several attempts, and reading their changes, which blocks on git."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from uuid import UUID

from kandev.core.errors import Conflict, NotFound, ValidationFailed
from kandev.core.text import sanitize_text
from tasks import lifecycle, services
from tasks.authentication import TaskPrincipal
from tasks.models import Task
from tasks.schemas.requests import NewTask
from tasks.services import diff_viewer
from tasks.services.base_branches import validate_new_bases
from tasks.services.branches import DiffScope
from tasks.unit_of_work import begin_unit_of_work


@dataclass(frozen=True)
class FileCounts:
    index: int  # In the diff that the token identifies.
    additions: int
    deletions: int
    is_generated: bool


@dataclass(frozen=True)
class AttemptChanges:
    token: str = ""
    files: dict[str, FileCounts] = field(default_factory=dict)  # By path.
    error: str = ""  # Why there is no diff.

    @property
    def additions(self) -> int:
        return sum(counts.additions for counts in self.files.values())

    @property
    def deletions(self) -> int:
        return sum(counts.deletions for counts in self.files.values())


def create_attempts(principal: TaskPrincipal, request: NewTask, other_profile_ids: Sequence[UUID]) -> Task:
    """Create and start the task, and a further attempt for each of `other_profile_ids`; or none of them."""
    if not request.start_agent:
        raise ValidationFailed('Attempts start at once. Select "Start an agent now", or remove the other agents.')
    workspace_id = services.authorize_new_task(principal, request)
    request = request.model_copy(update={"workspace_id": workspace_id, "start_agent": False})
    validate_new_bases(principal, [request])
    with begin_unit_of_work(workspace_id):
        task = lifecycle.create_task(principal.actor, request).task
        if not (profile_id := task.agent_profile_id or task.workspace.default_agent_profile_id):
            raise ValidationFailed("Choose the agent of the first attempt.", "agent_profile_id")
        return lifecycle.duplicate_task(task, principal.actor, [profile_id, *other_profile_ids])


def read_changes(principal: TaskPrincipal, task_id: UUID) -> AttemptChanges:
    try:
        diff = diff_viewer.DiffReference(task_id, diff_viewer.open_diff(principal, task_id, DiffScope()).token)
        repositories, line_counts = diff_viewer.list_files(principal, diff), diff_viewer.count_lines(principal, diff)
    except (Conflict, NotFound) as error:
        return AttemptChanges(error=error.message)
    paths = [(repository, change.path) for repository in repositories for change in repository.changes]
    files = {
        sanitize_text(f"{repository.subdirectory}/{path}".removeprefix("/")): FileCounts(
            index, counts.additions, counts.deletions, path in repository.generated_paths
        )
        for index, ((repository, path), counts) in enumerate(zip(paths, line_counts, strict=True))
    }
    return AttemptChanges(diff.token, files)
