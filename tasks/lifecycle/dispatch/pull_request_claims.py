"""The claim of a run that acts on a task's pull requests."""

from copy import copy
from dataclasses import dataclass
from uuid import UUID

from django.db.models import QuerySet

from kandev.core.text import truncate_text
from kandev.core.types import MAX_NAME
from tasks.lifecycle.dispatch.file_claims import PushClaim, build_push_claim
from tasks.lifecycle.rules import landing, pull_request_outcomes, pull_requests
from tasks.lifecycle.store.pull_requests import (
    PullRequestOperation,
    allow_merge_attempt,
    get_open_pull_requests,
    load_pull_requests,
)
from tasks.lifecycle.store.run_queue import end_run, hold_run, update_run
from tasks.lifecycle.store.sessions import get_attached_session
from tasks.lifecycle.store.worktrees import get_git_worktree, get_revision
from tasks.models import PUBLISHED, Comment, PullRequest, Run, Task
from workflows.prompts import render_text_template

MAX_SECTION_LENGTH = 20_000  # GitHub takes 65,536 characters in all.
_OPERATIONS_ON_OPEN_ONES = (PullRequestOperation.PUSH, PullRequestOperation.FETCH, PullRequestOperation.MERGE)
_PUSHING_OPERATIONS = (PullRequestOperation.OPEN, PullRequestOperation.PUSH)


@dataclass(frozen=True, kw_only=True)
class Reply:
    comment_id: UUID
    pull_request_id: UUID
    thread_comment_id: str  # The host's id of the thread's first comment.
    author: str
    body: str


@dataclass(frozen=True, kw_only=True)
class PullRequestClaim(PushClaim):
    operation: PullRequestOperation
    pull_requests: list[PullRequest]
    pull_request_title: str = ""
    body: str = ""
    appends_template: bool = False
    is_draft: bool = False
    replies: tuple[Reply, ...] = ()
    link_target: tuple[UUID, int] | None = None  # The repository's id, and the number.
    is_user_request: bool = False
    is_retry: bool = False


def build_pull_request_claim(task: Task, run: Run) -> PullRequestClaim | None:
    operation, payload = PullRequestOperation(run.payload["operation"]), run.payload
    if _is_obsolete(task, run, operation):
        end_run(task, run, Run.Status.SUPERSEDED)
        if operation == PullRequestOperation.MERGE:
            allow_merge_attempt(task)
        return None
    if operation == PullRequestOperation.OPEN and not _prepare_opening(task, run):
        return None
    run.payload = {"claimed_revision": run.revision or get_revision(task), **payload}
    body = payload.get("body")
    return PullRequestClaim(
        **vars(build_push_claim(task, run)),
        operation=operation,
        pull_requests=list(map(copy, load_pull_requests(task))),
        pull_request_title=truncate_text(" ".join((payload.get("title") or task.title).split()), MAX_NAME),
        body=_render_body(task) if body is None and operation == PullRequestOperation.OPEN else body or "",
        appends_template=body is None,
        is_draft=payload.get("draft", False),
        replies=_list_unsent_replies(task) if operation in _PUSHING_OPERATIONS else (),
        link_target=(UUID(payload["repository_id"]), payload["number"]) if "number" in payload else None,
        is_user_request=bool(run.author),
        is_retry=run.attempt > 1,
    )


def _is_obsolete(task: Task, run: Run, operation: PullRequestOperation) -> bool:
    if run.payload.get("is_obsolete") or (operation in _OPERATIONS_ON_OPEN_ONES and not get_open_pull_requests(task)):
        return True
    return operation == PullRequestOperation.MERGE and not _is_merge_current(task, run)


def _prepare_opening(task: Task, run: Run) -> bool:
    """For `create_pull_request`, whose run was queued before the merges that have gone first."""
    if run.author or run.revision:
        return True
    worktree = get_git_worktree(task)
    if get_attached_session(task):
        hold_run(task, run, "An attached agent works in your own checkout. Open its pull request there, and stop it.")
    elif not worktree or not landing.get_landing_repository_ids(task):  # Its parent takes its files, if it has any.
        end_run(task, run, Run.Status.SUPERSEDED)
        if run.visit == task.visit:
            pull_request_outcomes.handle_merged(task, None)
    else:
        update_run(run, revision=worktree.revision)
        return True
    return False


def _is_merge_current(task: Task, run: Run) -> bool:
    """While the run waited, a reviewer may have objected, or a user may have disabled auto-merge or moved the task."""
    if run.visit != task.visit or run.revision != get_revision(task):
        return False
    if any(pull_requests.describe_divergence(task, row) for row in get_open_pull_requests(task)):
        return False
    return bool(run.author) or pull_requests.may_merge_automatically(task, run.payload["fingerprints"])


def _render_body(task: Task) -> str:
    """The default body of a pull request, without the repository's template."""
    check_runs = task.runs.filter(kind=Run.Kind.CHECK, status=Run.Status.DONE, revision=get_revision(task))
    checks = {check["name"]: check for run in check_runs for check in run.result.get("checks", ())}
    return render_text_template(
        "pull_requests/body.md",
        description=truncate_text(task.description, MAX_SECTION_LENGTH),
        summary=truncate_text(task.summary, MAX_SECTION_LENGTH),
        checks=list(checks.values()),
    )


def _list_unsent_replies(task: Task) -> tuple[Reply, ...]:
    return tuple(
        Reply(
            comment_id=comment.id,
            pull_request_id=pull_request.id,
            thread_comment_id=comment.parent.external_id.removeprefix(pull_request.comment_id_prefix),
            author=comment.author_name,
            body=comment.body,
        )
        for pull_request in get_open_pull_requests(task)
        for comment in filter_unsent_replies(task, pull_request).select_related("parent")
        if comment.parent
    )


def filter_unsent_replies(task: Task, pull_request: PullRequest) -> QuerySet[Comment]:
    prefix = pull_request.comment_id_prefix
    return task.comments.filter(PUBLISHED, parent__external_id__startswith=prefix, external_id="")
