"""A task's repositories, and the checks that they define."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from uuid import UUID

from django.db.models import F, QuerySet

from kandev.core.db.compiled_query import compiled_rows
from tasks.lifecycle.store.loaders import get_definition
from tasks.models import Task, TaskRepository
from tasks.unit_of_work import get_unit_of_work
from workflows.engine.definitions import ALL_CHECKS


class RepositoryLink(NamedTuple):
    repository_id: UUID
    base_branch: str
    name: str
    checks: dict[str, str]
    timeout_seconds: int


class CheckCommand(NamedTuple):
    repository_id: UUID
    command: str
    timeout: float


@compiled_rows(RepositoryLink)
def _select_repository_links(task_id: UUID) -> QuerySet[TaskRepository]:
    columns = {name: F(f"repository__{name}") for name in ("name", "checks", "timeout_seconds")}
    return TaskRepository.objects.filter(task=task_id).annotate(**columns)


def get_repository_links(task: Task) -> list[RepositoryLink]:
    links_by_task = get_unit_of_work().repository_links
    if task.id not in links_by_task:
        links_by_task[task.id] = _select_repository_links(task.id)
    return links_by_task[task.id]


def get_repository_ids(task: Task) -> set[UUID]:
    return {link.repository_id for link in get_repository_links(task)}


def set_repository_links(task: Task, base_branches: Sequence[tuple[UUID, str]]) -> None:
    """The task need not be saved yet: the foreign key is checked at the commit."""
    if not task._state.adding:
        TaskRepository.objects.filter(task=task.id).delete()
    for repository_id, base_branch in base_branches:
        TaskRepository.objects.create(task_id=task.id, repository_id=repository_id, base_branch=base_branch)
    if base_branches:
        get_unit_of_work().repository_links.pop(task.id, None)
    else:
        get_unit_of_work().repository_links[task.id] = []


def resolve_checks(task: Task, names: Iterable[str]) -> dict[str, CheckCommand]:
    """The commands of the checks `names`, by a label that names the repository if the task has several."""
    if not (names := list(names)):
        return {}
    links = get_repository_links(task)
    is_name_unique = len({link.name for link in links}) == len(links)
    prefixes = [
        f"{link.name}: " if is_name_unique else f"{link.name} ({number}): " for number, link in enumerate(links, 1)
    ]
    return {
        prefix + name: CheckCommand(link.repository_id, command, link.timeout_seconds)
        for link, prefix in zip(links, prefixes if len(links) > 1 else [""], strict=False)
        for required_name in names
        for name, command in link.checks.items()
        if required_name in (name, ALL_CHECKS)
    }


def has_checks(task: Task) -> bool:
    return any(link.checks for link in get_repository_links(task))


def get_required_check_names(task: Task) -> list[str]:
    """The checks that any step of the task's workflow requires. A landing repeats them all."""
    return list(dict.fromkeys(name for step in get_definition(task).steps for name in step.required_checks))


def describe_undefined_check(task: Task, names: Iterable[str]) -> str:
    """An error message if no repository of the task defines one of the checks `names`; else an empty string."""
    for name in names:
        if name != ALL_CHECKS and not any(name in link.checks for link in get_repository_links(task)):
            repository_names = " or ".join(f'"{link.name}"' for link in get_repository_links(task))
            cause = (
                f"the repository {repository_names} does not define it"
                if repository_names
                else "the task has no repository"
            )
            return f'The check "{name}" is required, but {cause}.'
    return ""
