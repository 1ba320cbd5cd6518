"""The check that a task's requested base branches exist. It may run git, so call it before the transaction."""

from collections.abc import Iterable
from pathlib import Path
from uuid import UUID

from kandev.core.errors import ValidationFailed
from tasks import permissions
from tasks.authentication import TaskPrincipal
from tasks.git import inspection
from tasks.git.commands import GitError
from tasks.models import Task
from tasks.schemas import responses
from tasks.schemas.requests import NewTask, RepositoryChoice
from workflows.models import Repository
from workflows.permissions import filter_visible


def validate_new_bases(principal: TaskPrincipal, requests: Iterable[NewTask]) -> None:
    """A request that repeats an `external_id` returns the original task, even if its base has been deleted since."""
    errors: dict[tuple[UUID, str], str] = {}
    for request in requests:
        for choice in request.repositories or ():
            if (key := (choice.repository_id, choice.base_branch)) not in errors:
                errors[key] = _describe_missing_base(principal, choice)
            if errors[key] and not _is_repeated(request):
                raise ValidationFailed(errors[key], "repositories")


def validate_changed_bases(principal: TaskPrincipal, task_id: UUID, choices: Iterable[RepositoryChoice]) -> None:
    """A base that the task already has, as requested or as resolved, stays valid."""
    for choice in choices:
        if error := _describe_missing_base(principal, choice):
            task = permissions.get_task(principal, task_id)
            rows = responses.serialize_task(vars(task))["repositories"]
            current_bases = {(row["repository_id"], row["base_branch"]) for row in rows}
            current_bases.update(task.repository_links.values_list("repository_id", "base_branch"))
            if (choice.repository_id, choice.base_branch) not in current_bases:
                raise ValidationFailed(error, "repositories")


def _is_repeated(request: NewTask) -> bool:
    tasks = Task.objects.filter(workspace=request.workspace_id, external_id=request.external_id)
    return bool(request.external_id) and tasks.exists()


def _describe_missing_base(principal: TaskPrincipal, choice: RepositoryChoice) -> str:
    """Empty if the base exists, or if this host cannot read the repository. The lifecycle rejects an unknown id."""
    name = choice.base_branch
    if not name or not (repository := filter_visible(principal, Repository).filter(id=choice.repository_id).first()):
        return ""
    if not repository.local_path:  # Only the remote knows, and a request does not contact it.
        return ""
    if Path(f"{repository.local_path}/.git/refs/heads/{name}").is_file():  # The usual case needs no git process.
        return ""
    try:
        if inspection.may_resolve_base(Path(repository.local_path), name, repository.remote):
            return ""
    except GitError:
        return ""
    return (
        f'The repository "{repository}" has no branch, tag or commit "{name}". Correct the name, or create the branch. '
        f'If only the remote has it, enter "{repository.remote or "origin"}/{name}".'
    )
