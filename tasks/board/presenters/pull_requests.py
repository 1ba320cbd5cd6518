"""A pull request's state, checks and reviews, for its task's card and page."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from uuid import UUID

from django.utils import timezone

from kandev.core.text import format_count
from tasks.models import PullRequest
from tasks.models.pull_request import PullRequestCheck, PullRequestReview
from tasks.queries.display_status import DisplayStatus, StatusVariant
from tasks.queries.pull_requests import find_blocker
from tasks.queries.wait_context import TaskRow

MAX_LOG_LENGTH = 4000
_STATES: dict[str, DisplayStatus] = {
    PullRequest.State.OPEN: DisplayStatus("Open", StatusVariant.WORKING),
    PullRequest.State.CLOSED: DisplayStatus("Closed", StatusVariant.FAILED),
    PullRequest.State.MERGED: DisplayStatus("Merged", StatusVariant.DONE),
}
_CHECK_STATUSES = {  # In the order of display.
    "failed": DisplayStatus("Failed", StatusVariant.FAILED),
    "pending": DisplayStatus("Pending", StatusVariant.WORKING),
    "passed": DisplayStatus("Passed", StatusVariant.DONE),
    "skipped": DisplayStatus("Skipped", StatusVariant.IDLE),
}
_CHANGES_REQUESTED = DisplayStatus("Changes requested", StatusVariant.FAILED)
_APPROVED = DisplayStatus("Approved", StatusVariant.DONE)
_OUTDATED_APPROVAL = DisplayStatus("Approved earlier", StatusVariant.IDLE, "It has changed since.")


@dataclass(frozen=True)
class PullRequestView:
    row: PullRequest

    @property
    def state(self) -> DisplayStatus:
        is_draft = self.row.is_open and self.row.is_draft
        return DisplayStatus("Draft", StatusVariant.IDLE) if is_draft else _STATES[self.row.state]

    @property
    def is_controlled(self) -> bool:
        """Whether the task can fix and merge it."""
        return self.row.is_open and self.row.is_own

    @property
    def is_ready(self) -> bool:
        return self.is_controlled and not find_blocker(self.row, timezone.now())

    @property
    def checks(self) -> list[tuple[PullRequestCheck, DisplayStatus, str]]:
        """Each with its status and the end of its log."""
        return [
            (check, status, self.row.failure_logs.get(check["id"], "")[-MAX_LOG_LENGTH:])
            for name, status in _CHECK_STATUSES.items()
            for check in self.row.checks
            if check["status"] == name
        ]

    @property
    def reviews(self) -> list[tuple[str, DisplayStatus]]:
        return [(review["author"], self._get_review_status(review)) for review in self.row.reviews]

    def _get_review_status(self, review: PullRequestReview) -> DisplayStatus:
        if review["state"] == "changes_requested":
            return _CHANGES_REQUESTED
        return _APPROVED if review["commit"] == self.row.head_commit else _OUTDATED_APPROVAL

    @property
    def summaries(self) -> list[DisplayStatus]:
        """An open pull request's conflict, checks and reviews, each in a few words."""
        conflict = DisplayStatus("Conflict", StatusVariant.FAILED) if self.row.has_conflict else None
        summaries = (conflict, self._summarize_checks(), self._summarize_reviews()) if self.row.is_open else ()
        return [summary for summary in summaries if summary]

    def _summarize_checks(self) -> DisplayStatus | None:
        statuses = [check["status"] for check in self.row.checks]
        for name in ("failed", "pending", "passed"):
            if count := statuses.count(name):
                return DisplayStatus(f"{format_count(count, 'check')} {name}", _CHECK_STATUSES[name].variant)
        return None

    def _summarize_reviews(self) -> DisplayStatus | None:
        statuses = [status for _, status in self.reviews]
        if _CHANGES_REQUESTED in statuses:
            return _CHANGES_REQUESTED
        count = statuses.count(_APPROVED)
        return DisplayStatus(format_count(count, "approval"), StatusVariant.DONE) if count else None


def are_all_ready(views: Iterable[PullRequestView]) -> bool:
    """One merge takes all the open pull requests of the task's branch."""
    return all(view.is_ready for view in views if view.is_controlled)


def get_pull_request_views(rows: Iterable[TaskRow], *, with_logs: bool = False) -> dict[UUID, list[PullRequestView]]:
    """By task id, open ones first. It runs no query unless a task has had a pull request."""
    views: dict[UUID, list[PullRequestView]] = defaultdict(list)
    if task_ids := [row["id"] for row in rows if row["has_pull_requests"]]:
        deferred_fields = ("handled_keys", *(() if with_logs else ("failure_logs",)))
        pull_requests = PullRequest.objects.filter(task__in=task_ids).defer(*deferred_fields).reverse()
        for pull_request in sorted(pull_requests, key=lambda row: (not row.is_open, not row.is_own)):
            views[pull_request.task_id].append(PullRequestView(pull_request))
    return views
