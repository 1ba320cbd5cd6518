"""The poller's reports. They only store what the host says: `rules.pull_requests` derives the effects."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db.models import Q, QuerySet
from django.utils import timezone

from kandev.core import pubsub
from kandev.core.errors import NotFound
from kandev.core.text import sanitize_output, sanitize_text
from tasks.integrations.code_hosts import base as hosts
from tasks.lifecycle.dispatch.pull_request_comments import clean_name, import_comments
from tasks.lifecycle.rules import pull_request_feedback, pull_request_outcomes
from tasks.lifecycle.store import pull_requests as store
from tasks.lifecycle.store.loaders import lock_task
from tasks.lifecycle.store.pull_requests import PullRequestOperation
from tasks.lifecycle.store.run_queue import end_run, update_run
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.worktrees import update_row
from tasks.models import EventKind, PullRequest, Run, State, Task
from tasks.models.pull_request import PullRequestCheck, PullRequestReview
from tasks.unit_of_work import mark_dirty

MAX_CHECKS = 500


@dataclass(frozen=True, kw_only=True)
class Observation:
    """A snapshot, and what the poller has read for the parts of it that were new."""

    fingerprint: str
    snapshot: hosts.Snapshot
    comments: list[hosts.Comment]  # Those of people with write access, without our own replies.
    excerpts: dict[str, dict[str, Any]] = field(default_factory=dict)  # By comment id.
    logs: dict[str, str] = field(default_factory=dict)  # By check id.
    base_failure_names: Collection[str] = ()  # Of the failed checks that are not the task's to fix.


def filter_polled_pull_requests() -> QuerySet[PullRequest]:
    """A closed one can be reopened, which matters only while its task is open, or completed and not merged."""
    rows = PullRequest.objects.exclude(state=PullRequest.State.MERGED).filter(task__archived_at=None)
    is_unmerged = Q(task__state=State.COMPLETED, task__worktree__awaits_landing=True)
    return rows.filter(Q(state=PullRequest.State.OPEN) | Q(task__finished_at=None) | is_unmerged)


def request_polls(code_host_id: UUID, hint: hosts.WebhookHint) -> int:
    """A webhook only says what to read now, so a lost, repeated or late one changes nothing. Return the row count."""
    rows = PullRequest.objects.filter(code_host=code_host_id, repository_path__iexact=hint.repository)
    rows = rows.exclude(state=PullRequest.State.MERGED)
    if hint.number or hint.commit:
        rows = rows.filter(Q(number=hint.number) if hint.number else Q(head_commit=hint.commit))
    if row_count := rows.update(poll_requested_at=timezone.now()):
        pubsub.publish([pubsub.Topic.PULL_REQUESTS])
    return row_count


@contextmanager
def _lock_pull_request(stored: PullRequest) -> Iterator[tuple[Task, list[PullRequest]]]:
    """The list is empty if the pull request was unlinked or merged meanwhile."""
    with lock_task(stored.task_id) as task:
        rows = store.load_pull_requests(task)
        yield task, [row for row in rows if row.id == stored.id and row.state != PullRequest.State.MERGED]
        mark_dirty(task)


def record_poll_error(stored: PullRequest, message: str, needs_person_at: datetime) -> None:
    with suppress(NotFound), _lock_pull_request(stored) as (task, rows):
        for pull_request in rows:
            if not pull_request.poll_error:
                record_event(task, EventKind.PULL_REQUEST_FAILED, f"{pull_request} cannot be read. {message}")
            needs_person_at = min(needs_person_at, pull_request.poll_error_needs_person_at or needs_person_at)
            update_row(pull_request, poll_error=sanitize_output(message), poll_error_needs_person_at=needs_person_at)


def record_poll(stored: PullRequest, observation: Observation | None) -> None:
    """`observation` is None if the fingerprint is unchanged. `stored` is the row as it was before the host was read."""
    with suppress(NotFound), _lock_pull_request(stored) as (task, rows):
        for pull_request in rows:
            if pull_request.poll_error:
                record_event(task, EventKind.PULL_REQUEST_CHANGED, f"{pull_request} can be read again.")
                update_row(pull_request, poll_error="", poll_error_needs_person_at=None)
                for run in store.get_pull_request_runs(task):
                    if run.is_unstarted:  # It has probably failed for the same cause.
                        update_run(run, status=Run.Status.QUEUED, error="", not_before=run.created_at)
            if pull_request.fingerprint != stored.fingerprint:  # A push, or another poll, is newer than this read.
                store.request_poll(pull_request)
                continue
            if observation:
                _apply_observation(task, pull_request, observation)
            if pull_request.settles_at and pull_request.settles_at <= timezone.now():
                update_row(pull_request, settles_at=None)


def build_summary_fields(values: hosts.PullRequest) -> dict[str, Any]:
    return {
        "url": sanitize_text(values.url) if values.url.startswith(("https://", "http://")) else "",
        "title": clean_name(values.title),
        "is_draft": values.is_draft,
        "base_branch": sanitize_text(values.base_branch),
    }


def build_head_fields(head_commit: str, expected_check_names: list[str]) -> dict[str, Any]:
    now = timezone.now()
    return {
        "head_commit": head_commit,
        "head_changed_at": now,
        "settles_at": now + timedelta(seconds=settings.KANDEV_CHECK_START_SECONDS),
        "expected_check_names": expected_check_names,
        "base_tip": "",
        "merge_error": "",
    }


def _apply_observation(task: Task, pull_request: PullRequest, observation: Observation) -> None:
    snapshot, values = observation.snapshot, observation.snapshot.pull_request
    previous_progress, reviews = _describe_progress(pull_request), _build_reviews(pull_request, snapshot.reviews)
    if observation.fingerprint != pull_request.fingerprint and pull_request.is_own:
        store.allow_merge_attempt(task)
    if values.head_commit != pull_request.head_commit:
        check_names = [check["name"] for check in pull_request.checks] or pull_request.expected_check_names
        update_row(pull_request, **build_head_fields(values.head_commit, check_names))
        store.release_keys(pull_request, "push:", "fetch:", "base-failure:")
    update_row(
        pull_request,
        **build_summary_fields(values),
        **_build_check_fields(pull_request, observation),
        fingerprint=observation.fingerprint,
        has_conflict=values.has_conflict,
        reviews=reviews,
        has_required_reviews=snapshot.has_required_reviews,
        has_unresolved_threads=snapshot.has_unresolved_threads,
    )
    pull_request_feedback.record_base_failures(pull_request)
    if pull_request.is_own and not task.archived_at:
        import_comments(task, pull_request, observation.comments, observation.excerpts)
    apply_state(task, pull_request, PullRequest.State(values.state), values.merge_commit or "")
    if pull_request.is_open and (progress := _describe_progress(pull_request)) != previous_progress:
        record_event(task, EventKind.PULL_REQUEST_CHANGED, progress, id=str(pull_request.id))


def _build_reviews(pull_request: PullRequest, reviews: Iterable[hosts.Review]) -> list[PullRequestReview]:
    """A review without a commit is taken to be of the stored head: it may be older than one that is new with it."""
    first_seen_commits = {review["id"]: review["commit"] for review in pull_request.reviews}
    return [
        PullRequestReview(
            id=review.id,
            author=clean_name(review.author),
            state=review.state.value,
            commit=review.commit or first_seen_commits.get(review.id, pull_request.head_commit),
        )
        for review in reviews
        if review.has_write_access
    ]


def _build_check_fields(pull_request: PullRequest, observation: Observation) -> dict[str, Any]:
    checks = [_build_check(check, observation.base_failure_names) for check in observation.snapshot.checks]
    checks = sorted(checks, key=lambda check: check["status"] in ("passed", "skipped"))[:MAX_CHECKS]
    logs = pull_request.failure_logs | {key: sanitize_output(log) for key, log in observation.logs.items()}
    return {"checks": checks, "failure_logs": {key: logs[key] for check in checks if (key := check["id"]) in logs}}


def _build_check(check: hosts.Check, base_failure_names: Collection[str]) -> PullRequestCheck:
    return PullRequestCheck(
        id=check.id,
        name=clean_name(check.name),
        status=check.status.value,
        url=sanitize_text(check.url),
        description=clean_name(check.description),
        fails_on_base=check.status == hosts.CheckStatus.FAILED and clean_name(check.name) in base_failure_names,
    )


def _describe_progress(pull_request: PullRequest) -> str:
    counts = Counter(check["status"] for check in pull_request.checks)
    checks = ", ".join(f"{count} {status}" for status, count in sorted(counts.items())) or "none"
    reviews = "".join(f" {review['author']}: {review['state'].replace('_', ' ')}." for review in pull_request.reviews)
    facts = {
        " It is a draft.": pull_request.is_draft,
        " It has a conflict.": pull_request.has_conflict,
        " It has an unresolved thread.": pull_request.has_unresolved_threads,
    }
    notes = "".join(text for text, applies in facts.items() if applies)
    return f"{pull_request} is at {pull_request.head_commit[:12]}. Checks: {checks}.{reviews}{notes}"


def apply_state(task: Task, pull_request: PullRequest, state: PullRequest.State, merge_commit: str) -> None:
    if pull_request.state in (state, PullRequest.State.MERGED):
        return
    update_row(pull_request, state=state, merge_commit=merge_commit, merge_error="")
    text = f"The pull request {pull_request} was {'reopened' if pull_request.is_open else state}."
    record_event(task, EventKind.PULL_REQUEST_CHANGED, text, id=str(pull_request.id), state=state.value)
    if pull_request.is_open or not pull_request.affects_task:
        return
    if pull_request.is_own and not store.get_open_pull_requests(task):
        _withdraw_operations(task)
    if state == PullRequest.State.MERGED:
        pull_request_outcomes.request_finish(task)
    elif pull_request in store.get_current_pull_requests(task):
        pull_request_outcomes.handle_closed(task, pull_request)


def _withdraw_operations(task: Task) -> None:
    """A retry of a running OPEN would find the pull request ended, and open a second one."""
    for run in store.get_pull_request_runs(task):
        if run.payload["operation"] in (PullRequestOperation.LINK, PullRequestOperation.FINISH):
            continue
        if run.is_unstarted:
            end_run(task, run, Run.Status.SUPERSEDED)
        else:
            update_run(run, payload={**run.payload, "is_obsolete": True})
