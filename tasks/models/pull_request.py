import uuid
from typing import TypedDict

from django.db import models
from django.db.models import Q
from django.utils import timezone

from kandev.core.types import MAX_NAME
from tasks.models.task import Task
from workflows.models import CodeHost


class PullRequestCheck(TypedDict):
    id: str
    name: str
    status: str  # pending, passed, failed or skipped.
    url: str
    description: str
    fails_on_base: bool


class PullRequestReview(TypedDict):
    id: str
    author: str
    state: str  # approved or changes_requested.
    commit: str  # If the host does not report it, the stored head when it was first seen.


class PullRequest(models.Model):
    """A task's pull request in one repository: the last state that was read from its host, and what was done for it."""

    class State(models.TextChoices):
        OPEN = "open"
        CLOSED = "closed"
        MERGED = "merged"

    class Relation(models.TextChoices):
        OWN = "own"  # Its head is the task's branch.
        LINKED = "linked"  # A user has linked one of another branch. Only its merge or its closing affects the task.
        REFERENCE = "reference"  # An agent has linked it. It is only displayed.

    id = models.UUIDField(primary_key=True, default=uuid.uuid4, editable=False)
    task = models.ForeignKey(Task, models.CASCADE, related_name="pull_requests")
    repository_id = models.UUIDField()
    code_host = models.ForeignKey(CodeHost, models.SET_NULL, null=True, blank=True, related_name="+")
    repository_path = models.CharField(max_length=1000)  # On the code host, such as `owner/name`.
    number = models.PositiveIntegerField()
    relation = models.CharField(max_length=10, choices=Relation, default=Relation.OWN)
    host = models.CharField(max_length=100)  # The host whose runner polls it.
    step_id = models.UUIDField()  # The task's step when it was requested. An earlier step is still working on it.
    auto_fix_enabled = models.BooleanField(default=True)
    auto_merge_enabled = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)

    # From the code host
    url = models.TextField()
    title = models.CharField(max_length=MAX_NAME)
    state = models.CharField(max_length=10, choices=State, default=State.OPEN)
    is_draft = models.BooleanField(default=False)
    base_branch = models.TextField()
    head_commit = models.CharField(max_length=64)
    head_changed_at = models.DateTimeField(default=timezone.now)
    merge_commit = models.CharField(max_length=64, blank=True)
    has_conflict = models.BooleanField(null=True)  # Null until the host has determined it.
    checks: models.JSONField[list[PullRequestCheck], list[PullRequestCheck]] = models.JSONField(default=list)
    reviews: models.JSONField[list[PullRequestReview], list[PullRequestReview]] = models.JSONField(default=list)
    has_required_reviews = models.BooleanField(default=False)
    has_unresolved_threads = models.BooleanField(default=False)
    failure_logs = models.JSONField(default=dict)  # The end of each failed check's log, by its id.

    # Polling
    fingerprint = models.CharField(max_length=64, blank=True)  # Empty while the stored state is known to be stale.
    poll_requested_at = models.DateTimeField(null=True, blank=True)
    settles_at = models.DateTimeField(null=True, blank=True)  # Until then, the head's checks may not have started.
    expected_check_names = models.JSONField(default=list)  # Those of the previous head.
    poll_error = models.TextField(blank=True)
    poll_error_needs_person_at = models.DateTimeField(null=True, blank=True)

    # What has been done
    checked_revision = models.CharField(max_length=64, blank=True)  # The latest that may be pushed and merged.
    handled_keys = models.JSONField(default=list)  # The facts about its head that have had their effect.
    fix_round_count = models.PositiveIntegerField(default=0)
    has_new_comments = models.BooleanField(default=False)
    has_unsent_replies = models.BooleanField(default=False)
    base_tip = models.CharField(max_length=64, blank=True)  # The base's commit that was fetched for a conflict.
    merge_error = models.TextField(blank=True)

    class Meta:
        ordering = ("created_at", "id")
        constraints = [
            models.UniqueConstraint(fields=["task", "repository_id", "number"], name="one_row_per_pull_request")
        ]
        indexes = [models.Index(fields=["host"], condition=~Q(state="merged"), name="polled_pull_requests")]

    def __str__(self) -> str:
        return f"{self.repository_path}#{self.number}"

    @property
    def is_open(self) -> bool:
        return self.state == PullRequest.State.OPEN

    @property
    def is_own(self) -> bool:
        return self.relation == PullRequest.Relation.OWN

    @property
    def affects_task(self) -> bool:
        return self.relation != PullRequest.Relation.REFERENCE

    @property
    def comment_id_prefix(self) -> str:
        """The `external_id` of a comment from this pull request is this, followed by the host's id."""
        return f"{self.id.hex}:"

    @property
    def failed_checks(self) -> list[PullRequestCheck]:
        return [check for check in self.checks if check["status"] == "failed"]

    @property
    def has_settled_checks(self) -> bool:
        """A host lists a new head's checks one by one, so an empty or a shorter list counts only after `settles_at`."""
        names = {check["name"] for check in self.checks}
        may_be_incomplete = self.settles_at is not None and not (names and names >= set(self.expected_check_names))
        is_pending = any(check["status"] == "pending" for check in self.checks)
        return bool(self.fingerprint) and not may_be_incomplete and not is_pending
