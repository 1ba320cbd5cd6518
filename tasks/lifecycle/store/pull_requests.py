"""Loading a task's pull requests, and queueing the runs that act on them."""

from enum import StrEnum
from typing import Any
from uuid import uuid5

from django.conf import settings
from django.utils import timezone

from kandev.core.pubsub import Topic
from tasks.lifecycle.store.loaders import get_definition, get_step
from tasks.lifecycle.store.run_queue import enqueue_run, get_open_runs
from tasks.lifecycle.store.worktrees import get_revision, update_row
from tasks.models import Comment, PullRequest, Run, Task
from tasks.queries.pull_requests import filter_current, has_reached_step, select_pull_requests
from tasks.unit_of_work import get_unit_of_work, mark_dirty, publish_on_commit
from workflows.engine.actions import CreatePullRequest

MAX_HANDLED_KEYS = 2000


class PullRequestOperation(StrEnum):
    OPEN = "open"  # Push, and open one in each repository that has work and no open one.
    LINK = "link"
    PUSH = "push"  # Push, and post the replies.
    FETCH = "fetch"  # Take the commits that others have pushed, and fetch the base.
    MERGE = "merge"
    FINISH = "finish"  # After a merge: fetch the base, and record what has landed.


def load_pull_requests(task: Task) -> list[PullRequest]:
    rows_by_task = get_unit_of_work().get_rows_by_owner(PullRequest)
    if task.id not in rows_by_task:
        rows_by_task[task.id] = select_pull_requests([task.id]) if task.has_pull_requests else []
    return rows_by_task[task.id]


def get_current_pull_requests(task: Task) -> list[PullRequest]:
    return filter_current(load_pull_requests(task)) if task.has_pull_requests else []


def get_open_pull_requests(task: Task) -> list[PullRequest]:
    """Those of the task's own branch."""
    return [row for row in get_current_pull_requests(task) if row.is_open and row.is_own]


def insert_pull_request(task: Task, **fields: Any) -> PullRequest:
    """One that is unlinked and linked again gets the same id, so that its comments are not imported twice."""
    rows, row_id = load_pull_requests(task), uuid5(task.id, f"{fields['repository_id']}:{fields['number']}")
    rows.append(pull_request := PullRequest.objects.create(id=row_id, task_id=task.id, **fields))
    task.has_pull_requests = True
    request_poll(pull_request)
    return pull_request


def delete_pull_request(task: Task, pull_request: PullRequest) -> None:
    load_pull_requests(task).remove(pull_request)
    pull_request.delete()


def request_poll(pull_request: PullRequest) -> None:
    update_row(pull_request, poll_requested_at=timezone.now())
    publish_on_commit(Topic.PULL_REQUESTS)


def invalidate_snapshot(pull_request: PullRequest) -> None:
    """Until its host has been read again, it is not ready, and a poll that is in progress is discarded."""
    update_row(pull_request, fingerprint="")
    request_poll(pull_request)


def claim_key(pull_request: PullRequest, key: str) -> bool:
    """Return true once for each `key`, in the transaction that gives the fact its effect."""
    if key in pull_request.handled_keys:
        return False
    update_row(pull_request, handled_keys=[*pull_request.handled_keys[-MAX_HANDLED_KEYS:], key])
    return True


def release_keys(pull_request: PullRequest, *prefixes: str) -> bool:
    """Let the facts whose keys begin with one of `prefixes` take effect again. Return whether there were any."""
    remaining_keys = [key for key in pull_request.handled_keys if not key.startswith(prefixes)]
    has_released_keys = len(remaining_keys) < len(pull_request.handled_keys)
    update_row(pull_request, handled_keys=remaining_keys)
    return has_released_keys


def allow_merge_attempt(task: Task) -> None:
    """What the last attempt was based on has changed, so its refusal no longer applies."""
    for pull_request in get_open_pull_requests(task):
        release_keys(pull_request, "merge:")
        update_row(pull_request, merge_error="")
    mark_dirty(task)


def request_recheck(task: Task) -> None:
    """The files may have changed outside a turn. `rules.pull_requests` acts on this once the task is idle."""
    for pull_request in get_open_pull_requests(task):
        if pull_request.checked_revision != get_revision(task):
            claim_key(pull_request, f"recheck:{get_revision(task)}")
            mark_dirty(task)


def list_due_check_names(task: Task) -> list[str]:
    """The step's required checks. Files that changed after a pull request's step also pass the earlier steps'."""
    step, definition = get_step(task), get_definition(task)
    if not any(
        row.checked_revision != get_revision(task) and has_reached_step(row, definition, step.id)
        for row in get_open_pull_requests(task)
    ):
        return list(step.required_checks)
    steps = definition.steps[: definition.step_indexes[step.id] + 1]
    return list(dict.fromkeys(name for other in steps for name in other.required_checks))


def mark_revision_checked(task: Task) -> None:
    for pull_request in get_open_pull_requests(task):
        update_row(pull_request, checked_revision=get_revision(task))


def get_pull_request_runs(task: Task, *operations: PullRequestOperation) -> list[Run]:
    """The open runs with one of `operations`, or with any if none is given."""
    runs = (run for run in get_open_runs(task) if run.kind == Run.Kind.PULL_REQUEST)
    return [run for run in runs if not operations or run.payload["operation"] in operations]


def request_pull_requests(task: Task, action: CreatePullRequest) -> None:
    if not any(run.is_unstarted for run in get_pull_request_runs(task, PullRequestOperation.OPEN)):
        options = action.model_dump(include={"draft", "auto_fix_enabled", "auto_merge_enabled"})
        enqueue_operation(task, PullRequestOperation.OPEN, **options)


def mark_reply_unsent(task: Task, thread: Comment) -> None:
    for pull_request in get_open_pull_requests(task):
        if thread.external_id.startswith(pull_request.comment_id_prefix):
            update_row(pull_request, has_unsent_replies=True)
            mark_dirty(task)


def enqueue_operation(
    task: Task, operation: PullRequestOperation, *, revision: str = "", author: str = "", **options: Any
) -> Run:
    payload = {"operation": operation.value, **options}
    if operation == PullRequestOperation.MERGE:  # A host may go on with a merge whose request was interrupted.
        payload["min_retry_seconds"] = settings.KANDEV_MERGE_RETRY_SECONDS
    return enqueue_run(task, kind=Run.Kind.PULL_REQUEST, revision=revision, author=author, payload=payload)
