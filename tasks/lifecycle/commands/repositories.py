"""Choosing a task's repositories and their base branches."""

from collections.abc import Sequence
from uuid import UUID

from django.utils import timezone

from kandev.core.errors import Conflict, ValidationFailed
from tasks.actor import Actor
from tasks.lifecycle.commands.authorization import lock_task_for_actor, require_unarchived
from tasks.lifecycle.store.merge_queue import get_landing_run, withdraw_merge_requests
from tasks.lifecycle.store.repositories import get_repository_links, set_repository_links
from tasks.lifecycle.store.run_queue import enqueue_notice, enqueue_unless_queued, get_running_turn, requeue_runs
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import get_checkouts, get_git_worktree, list_base_candidates, update_row
from tasks.models import EventKind, Run, Task
from tasks.queries.worktrees import get_checkout_state
from tasks.schemas.requests import MAX_REPOSITORIES, RepositoryChoice
from tasks.unit_of_work import get_unit_of_work
from workflows.models import Repository
from workflows.prompts import render_prompt_template


def validate_repositories(workspace_id: UUID, choices: Sequence[RepositoryChoice]) -> None:
    repositories = Repository.objects.filter(
        id__in=[choice.repository_id for choice in choices], workspace=workspace_id
    )
    paths = {key: path or url for key, path, url in repositories.values_list("id", "local_path", "remote_url")}
    for choice in choices:
        if choice.repository_id not in paths:
            message = f"repositories: there is no repository {choice.repository_id} in this workspace."
            raise ValidationFailed(message, "repositories")
    if len(set(paths.values())) < len(choices):
        raise ValidationFailed(
            "repositories: a task has one branch in a repository, so name each once.", "repositories"
        )
    if len(choices) > MAX_REPOSITORIES:
        raise ValidationFailed(f"repositories: a task has {MAX_REPOSITORIES} repositories at most.", "repositories")


def set_repositories(task: Task, choices: Sequence[RepositoryChoice]) -> None:
    """A task that has files can gain repositories and change their bases, but not lose one."""
    current = {link.repository_id: link.base_branch for link in get_repository_links(task)}
    requested = {choice.repository_id: choice.base_branch for choice in choices}
    validate_repositories(task.workspace_id, choices)
    worktree = get_git_worktree(task)
    for checkout in get_checkouts(worktree) if worktree else ():  # A client may send back the base that it was shown.
        if (name := get_checkout_state(checkout).base_name) and requested.get(checkout.repository_id) == name:
            requested[checkout.repository_id] = current.get(checkout.repository_id, "")
    if requested == current:
        return
    if task.shares_parent_worktree:
        raise ValidationFailed("repositories: the task shares its parent's files. Change the parent's.", "repositories")
    if task.worktree_id and current.keys() - requested.keys():
        message = (
            "repositories: the task already has its files, so it cannot lose a repository. Make a new task instead."
        )
        raise ValidationFailed(message, "repositories")
    if get_landing_run(task):
        raise Conflict("The task is queued for merging. Stop it, or wait.", "repositories")
    if task.worktree_id and task.current_visit.pending_move and get_unit_of_work().actor.is_agent:
        raise Conflict("The task's move waits for a person, who approves it with these repositories.", "repositories")
    withdraw_merge_requests(task)
    set_repository_links(task, list(requested.items()))
    task.updated_at = timezone.now()
    record_event(task, EventKind.EDITED, "Changed its repositories.")
    if task.worktree_id and not task.archived_at:
        _reset_changed_bases(task, current)
        requeue_runs(task, Run.Status.HELD)
        enqueue_unless_queued(task, kind=Run.Kind.SETUP, payload={"reruns_script": False})
    elif task.worktree_id:
        _reset_changed_bases(task, current)


def _reset_changed_bases(task: Task, previous_bases: dict[UUID, str]) -> None:
    """The runner resolves an empty `base_ref` again. `base_commit` stays, so the task's own commits stay the same."""
    worktree, links = get_git_worktree(task), {link.repository_id: link for link in get_repository_links(task)}
    for checkout in get_checkouts(worktree) if worktree else ():
        if (link := links[checkout.repository_id]).base_branch != previous_bases[link.repository_id]:
            state = {**checkout.state, "base_ref": "", "landed_commit": "", "is_on_base": False}
            update_row(checkout, base_candidates=list_base_candidates(task, link)[0], state=state, merge_failure="")


def set_task_repository(task: Task | UUID, actor: Actor, choice: RepositoryChoice, *, is_new: bool) -> Task:
    """Add one repository if `is_new`, else change the base branch of one that the task has."""
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        require_unarchived(task)
        bases = {link.repository_id: link.base_branch for link in get_repository_links(task)}
        if is_new == (choice.repository_id in bases):
            problem = "has that repository already" if is_new else f"has no repository {choice.repository_id}"
            raise ValidationFailed(f"repository_id: the task {problem}.", "repository_id")
        bases[choice.repository_id] = choice.base_branch
        set_repositories(task, [RepositoryChoice(repository_id=key, base_branch=base) for key, base in bases.items()])
        if is_new and actor.task_id == task.id and get_running_turn(task):  # The files appear between its turns.
            enqueue_notice(task, render_prompt_template("repository_added"))
    return task
