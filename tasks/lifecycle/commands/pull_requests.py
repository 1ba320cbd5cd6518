"""What users and agents ask of a task's pull requests."""

from uuid import UUID

from kandev.core.errors import Conflict, Forbidden, NotFound, ValidationFailed
from kandev.core.text import truncate_text
from tasks.actor import Actor
from tasks.lifecycle.commands.authorization import (
    STALE_REVISION_MESSAGE,
    lock_task_for_actor,
    require_not_withheld,
    require_unarchived,
    require_user,
)
from tasks.lifecycle.commands.files import filter_busy_runs, require_files
from tasks.lifecycle.rules import landing, limits, pull_request_outcomes
from tasks.lifecycle.rules.pull_requests import describe_divergence
from tasks.lifecycle.store import pull_requests as store
from tasks.lifecycle.store.pull_requests import PullRequestOperation
from tasks.lifecycle.store.repositories import get_repository_ids
from tasks.lifecycle.store.run_queue import update_run
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import get_revision, update_row
from tasks.models import EventKind, LimitKind, MergeStatus, PullRequest, Run, Task

MAX_PULL_REQUESTS_PER_TASK = 100


def open_pull_requests(
    task: Task | UUID,
    actor: Actor,
    *,
    title: str = "",
    body: str | None = None,
    draft: bool = False,
    auto_fix_enabled: bool = True,
    auto_merge_enabled: bool = False,
    expected_revision: str = "",
    current_revision: str = "",
) -> Run:
    """Queue a push, and a pull request for each repository that has work. An unstarted request is updated instead.

    `current_revision` is that of the files now, if the caller could read them. Otherwise the recorded one counts.
    """
    require_user(actor)
    with lock_task_for_actor(task, actor) as task:
        worktree = require_files(task)
        require_not_withheld(task)
        revision = current_revision or worktree.revision
        if expected_revision not in ("", revision):
            raise Conflict(STALE_REVISION_MESSAGE, "expected_revision")
        options = {"title": title, "body": body, "draft": draft}
        options |= {"auto_fix_enabled": auto_fix_enabled, "auto_merge_enabled": auto_merge_enabled}
        for run in store.get_pull_request_runs(task, PullRequestOperation.OPEN):
            if run.is_unstarted:
                _retry_at_once(run, revision=revision, payload={"operation": PullRequestOperation.OPEN, **options})
            return run
        if not landing.get_landing_repository_ids(task):
            raise Conflict("Its parent takes its work when it completes. Open a pull request for the parent.")
        if filter_busy_runs(worktree).exists():
            raise Conflict("Its agent or its checks are still working on these files. Open it when they have finished.")
        if revision == worktree.revision and worktree.merge_status in (MergeStatus.EMPTY, MergeStatus.MERGED):
            raise Conflict("It has no unmerged changes for a pull request.")
        return store.enqueue_operation(task, PullRequestOperation.OPEN, revision=revision, author=actor.name, **options)


def _retry_at_once(run: Run, **fields: object) -> None:
    update_run(run, status=Run.Status.QUEUED, error="", not_before=run.created_at, **fields)


def link_pull_request(task: Task | UUID, actor: Actor, number: int, repository_id: UUID | None = None) -> Run:
    """Queue the run that reads the pull request `number` from its host, and links it."""
    with lock_task_for_actor(task, actor) as task:
        require_unarchived(task)
        repository_ids = get_repository_ids(task)
        if not repository_id and len(repository_ids) == 1:
            [repository_id] = repository_ids
        if repository_id not in repository_ids:
            raise ValidationFailed("repository_id: name one of the task's repositories.", "repository_id")
        options = {"number": number, "repository_id": str(repository_id), "is_from_user": actor.is_user}
        runs = store.get_pull_request_runs(task, PullRequestOperation.LINK)
        if run := next((run for run in runs if options.items() <= run.payload.items()), None):
            return run
        if len(store.load_pull_requests(task)) + len(runs) >= MAX_PULL_REQUESTS_PER_TASK:
            raise Conflict(f"A task has {MAX_PULL_REQUESTS_PER_TASK} pull requests at most. Unlink some first.")
        return store.enqueue_operation(task, PullRequestOperation.LINK, author=actor.name, **options)  # type: ignore[arg-type]


def _get_pull_request(task: Task, pull_request_id: UUID) -> PullRequest:
    for pull_request in store.load_pull_requests(task):
        if pull_request.id == pull_request_id:
            return pull_request
    raise NotFound(f"The task has no pull request {pull_request_id}.")


def unlink_pull_request(task: Task | UUID, actor: Actor, pull_request_id: UUID) -> None:
    """Nothing changes on the host."""
    with lock_task_for_actor(task, actor) as task:
        pull_request = _get_pull_request(task, pull_request_id)
        previous_rows = store.get_current_pull_requests(task)
        if pull_request in previous_rows and not actor.is_user:
            raise Forbidden("The task's progress depends on this pull request, so only a person can unlink it.")
        record_event(task, EventKind.PULL_REQUEST_CHANGED, f"Unlinked the pull request {pull_request}.")
        is_awaited = pull_request in previous_rows and pull_request.state != PullRequest.State.MERGED
        siblings = [row for row in previous_rows if row is not pull_request]
        store.delete_pull_request(task, pull_request)
        store.allow_merge_attempt(task)
        if is_awaited and siblings:
            pull_request_outcomes.handle_merged(task, siblings[0])  # It may have been the last unmerged one.


def update_pull_request(
    task: Task | UUID,
    actor: Actor,
    pull_request_id: UUID,
    *,
    auto_fix_enabled: bool | None = None,
    auto_merge_enabled: bool | None = None,
) -> PullRequest:
    with lock_task_for_actor(task, actor) as task:
        pull_request = _get_pull_request(task, pull_request_id)
        requested = {"auto_fix_enabled": auto_fix_enabled, "auto_merge_enabled": auto_merge_enabled}
        changes = {name: value for name, value in requested.items() if value not in (None, getattr(pull_request, name))}
        if changes.get("auto_merge_enabled") and not actor.is_user:
            raise Forbidden("Only a person, or the workflow, can enable auto-merge.", "auto_merge_enabled")
        if any(changes.values()) and not pull_request.is_own:
            raise Conflict("Its head is not the task's branch, so the task can neither fix nor merge it.")
        update_row(pull_request, **changes)
        if "auto_merge_enabled" in changes:
            store.allow_merge_attempt(task)
        for name, value in changes.items():
            record_event(task, EventKind.PULL_REQUEST_CHANGED, f"Set {name} to {str(value).lower()} on {pull_request}.")
    return pull_request


def merge_pull_requests(task: Task | UUID, actor: Actor, *, expected_revision: str = "") -> Run:
    """Queue the merge of the task's open pull requests, at their current heads. The host's own rules still apply."""
    require_user(actor)
    with lock_task_for_actor(task, actor) as task:
        require_unarchived(task)
        require_not_withheld(task)
        if expected_revision not in ("", revision := get_revision(task)):
            raise Conflict(STALE_REVISION_MESSAGE, "expected_revision")
        for run in store.get_pull_request_runs(task, PullRequestOperation.MERGE):
            if run.is_unstarted:
                _retry_at_once(run, revision=revision, author=actor.name)
            return run
        if not (pull_requests := store.get_open_pull_requests(task)):
            raise Conflict("The task's branch has no open pull request.")
        if filter_busy_runs(require_files(task)).exists():
            raise Conflict("Its agent or its checks are still working on these files. Merge when they have finished.")
        for pull_request in pull_requests:
            if divergence := describe_divergence(task, pull_request):
                raise Conflict(divergence)
        if objection := landing.find_objection(task, revision):
            raise Conflict(objection)
        return store.enqueue_operation(task, PullRequestOperation.MERGE, revision=revision, author=actor.name)


def report_fix_outcome(task: Task | UUID, actor: Actor, outcome: str, summary: str) -> None:
    """An agent that is `blocked` gets no further feedback until a user has acted."""
    with lock_task_for_actor(task, actor) as task:
        if not store.get_open_pull_requests(task):
            raise Conflict("Your task has no open pull request.")
        text = f"Its agent reports on the pull request's feedback ({outcome.replace('_', ' ')}): {summary}"
        record_event(task, EventKind.PULL_REQUEST_FEEDBACK, text, outcome=outcome)
        if outcome == "blocked" and not task.limit_kind:
            reason = f"Its agent cannot fix its pull request: {truncate_text(summary, 500)}"
            limits.apply_brake(task, LimitKind.FIX_ROUNDS, reason)
