"""A task's pull requests, and what keeps one from being merged. The lifecycle and `waiting_on` both use this."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import StrEnum, auto
from typing import NamedTuple
from uuid import UUID

from django.db.models import QuerySet

from kandev.core.db.compiled_query import compiled_query
from tasks.models import Checkout, PullRequest
from tasks.worktree_spec import format_base
from workflows.engine.definitions import WorkflowDefinition

MAX_UNREPORTED_WAIT = timedelta(hours=6)  # For a check or a conflict test that the host may never finish.


class PullRequestCause(StrEnum):
    HELD_RUN = auto()
    CLOSED = auto()
    UNPUSHED = auto()
    NEEDS_FIX = auto()  # The task's agent can resolve it.
    ON_HOST = auto()  # Only the code host, or a person there, can resolve it.
    MERGEABLE = auto()  # It is ready, or the host has refused the last merge.


class Blocker(NamedTuple):
    detail: str  # It follows the pull request's name.
    needs_person: bool = True
    cause: PullRequestCause = PullRequestCause.ON_HOST


@compiled_query
def select_pull_requests(task_ids: list[UUID]) -> QuerySet[PullRequest]:
    return PullRequest.objects.filter(task__in=task_ids)


def filter_current(pull_requests: Iterable[PullRequest]) -> list[PullRequest]:
    """Of each repository's pull requests that affect the task, the open ones or else the newest."""
    rows = [row for row in pull_requests if row.affects_task]
    open_repository_ids = {row.repository_id for row in rows if row.is_open}
    newest_rows = {row.repository_id: row for row in rows if row.repository_id not in open_repository_ids}
    return [row for row in rows if row.is_open or row is newest_rows.get(row.repository_id)]


def describe_base_mismatch(pull_request: PullRequest, checkout: Checkout) -> str:
    """Empty unless the task's base, or the pull request's on its host, was changed. It follows the latter's name."""
    if (base_name := format_base(checkout.state["base_ref"])) == pull_request.base_branch:
        return ""
    return f"targets {pull_request.base_branch}, but the task's base is {base_name or 'another'}. Change one of them."


def has_reached_step(pull_request: PullRequest, definition: WorkflowDefinition, step_id: UUID) -> bool:
    """False while a task that was sent back has not passed its gates again."""
    indexes = definition.step_indexes
    return indexes[step_id] >= indexes.get(pull_request.step_id, 0)


def describe_wait(pull_request: PullRequest, checkout: Checkout | None, revision: str, now: datetime) -> Blocker:
    """What an idle task waits for, if this pull request of it is not merged. `revision` is the task's."""
    if not pull_request.is_open:
        return Blocker(
            "was closed without a merge. Reopen it, open another, or cancel the task.", cause=PullRequestCause.CLOSED
        )
    if pull_request.poll_error or not (pull_request.is_own and checkout):
        return find_blocker(pull_request, now) or Blocker("is ready. Merge it on its host.")
    if mismatch := describe_base_mismatch(pull_request, checkout):
        return Blocker(mismatch)
    if checkout.state["is_dirty"] or checkout.state["head_commit"] != checkout.pushed_commit:
        return Blocker("lacks the task's latest changes. Push them.", cause=PullRequestCause.UNPUSHED)
    if pull_request.head_commit != checkout.pushed_commit:
        is_overdue = now - (pull_request.poll_requested_at or now) > MAX_UNREPORTED_WAIT
        return Blocker("waits for its host to report the latest push.", is_overdue)
    if pull_request.merge_error:
        return Blocker(f"was not merged. {pull_request.merge_error}", cause=PullRequestCause.MERGEABLE)
    note = "" if pull_request.checked_revision == revision else ", but its latest changes have not passed the workflow"
    return find_blocker(pull_request, now) or Blocker(f"is ready to merge{note}.", cause=PullRequestCause.MERGEABLE)


def find_blocker(pull_request: PullRequest, now: datetime) -> Blocker | None:
    """Why the open pull request is not ready to merge, by the state that its host has reported."""
    is_overdue = now - pull_request.head_changed_at > MAX_UNREPORTED_WAIT
    if pull_request.poll_error:
        needs_person = (pull_request.poll_error_needs_person_at or now) <= now
        return Blocker(f"cannot be read. {pull_request.poll_error}", needs_person)
    if pull_request.has_conflict:
        return Blocker(f"conflicts with {pull_request.base_branch}.", cause=PullRequestCause.NEEDS_FIX)
    if not pull_request.has_settled_checks:
        return Blocker("waits for its checks.", is_overdue)
    for check in sorted(pull_request.failed_checks, key=lambda check: check["fails_on_base"]):
        cause = f", which also fails on {pull_request.base_branch}" if check["fails_on_base"] else ""
        return Blocker(f'fails the check "{check["name"]}"{cause}.', cause=PullRequestCause.NEEDS_FIX)
    if blocker := _find_review_blocker(pull_request):
        return blocker
    if pull_request.has_conflict is None:
        return Blocker("waits for its host to test it for conflicts.", is_overdue)
    return None


def _find_review_blocker(pull_request: PullRequest) -> Blocker | None:
    if pull_request.is_draft:
        return Blocker("is a draft. Mark it as ready on its host.")
    if authors := [review["author"] for review in pull_request.reviews if review["state"] == "changes_requested"]:
        detail = f"waits for {', '.join(authors)} to review it again, after requesting changes."
        return Blocker(detail, cause=PullRequestCause.NEEDS_FIX)
    if pull_request.has_unresolved_threads:
        return Blocker("has an unresolved thread on its host.", cause=PullRequestCause.NEEDS_FIX)
    if not pull_request.has_required_reviews:
        return Blocker("waits for the reviews that its host requires.")
    if pull_request.reviews and all(review["commit"] != pull_request.head_commit for review in pull_request.reviews):
        return Blocker("has changed since it was approved, and waits for a new approval.")
    return None
