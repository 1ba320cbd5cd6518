from enum import StrEnum

from django.db import models
from django.utils import timezone

from kandev.core.types import MAX_NAME
from tasks.actor import ActorKind
from tasks.models.task import Task


class EventKind(StrEnum):
    """The values are public: REST and the event stream return them."""

    CREATED = "created"
    EDITED = "edited"
    STATE_CHANGED = "state"
    PARENT_CHANGED = "parent"
    PLAN_SAVED = "plan"
    DOCUMENT_SAVED = "document"
    ARCHIVED = "archived"
    UNARCHIVED = "unarchived"
    DELETED = "deleted"

    MOVED = "moved"
    MOVE_DEFERRED = "move_deferred"
    NO_MOVE = "no_move"
    APPROVAL_REQUESTED = "approval"
    APPROVAL_WITHDRAWN = "approval_withdrawn"
    APPROVED = "approved"
    ADMITTED = "admitted"
    TRIGGER_FIRED = "trigger"
    ACTION_FAILED = "action_failed"
    BRAKE_APPLIED = "brake"
    BRAKE_RELEASED = "released"

    START_REQUESTED = "started"
    CANCEL_REQUESTED = "cancel"
    AGENT_STOPPED = "stopped"
    SESSION_CHANGED = "session"
    ATTACHED_SESSION = "attached"
    TURN_STARTED = "turn_started"
    TURN_ENDED = "turn_ended"
    STALL_CHANGED = "stall"
    RUN_RETRIED = "retry"
    RUN_HELD = "held"
    AGENT_ERROR = "agent_error"
    TOOLS_NOT_LISTED = "no_catalog"

    SIGNALED = "signal"
    SIGNAL_CLEARED = "signal_cleared"
    NO_SIGNAL = "no_signal"
    CHECK_PASSED = "check_passed"
    CHECK_FAILED = "check_failed"

    REVIEW_STARTED = "review_started"
    REVIEW_ENDED = "review_ended"
    DECIDED = "decision"
    DECISIONS_VOIDED = "decisions_voided"

    MESSAGE_SENT = "message"
    QUESTION_ASKED = "question"
    PERMISSION_REQUESTED = "permission"
    HOST_REFUSED = "host_refused"
    QUESTION_ANSWERED = "answer"
    QUESTION_WITHDRAWN = "withdrawn"

    COMMENT_PUBLISHED = "comment"
    COMMENT_CHANGED = "comment_changed"
    REVIEW_SUBMITTED = "review"

    CHILDREN_COMPLETED = "children_completed"
    WAKE_SKIPPED = "wake_skipped"
    DEPENDENCY_ADDED = "dependency"
    PREDECESSOR_FAILED = "predecessor"
    UNBLOCKED = "unblocked"
    ATTEMPT_CHANGED = "attempt"

    WORK_COMMITTED = "saved"
    MERGED = "merged"
    MERGE_CONFLICT = "merge_conflict"
    COMMIT_FAILED = "commit_failed"
    MERGE_QUEUED = "merge_queued"
    MERGE_FAILED = "merge_failed"
    LANDED = "landed"
    UPDATED_FROM_BASE = "updated_from_base"
    PUSHED = "pushed"
    PUSH_FAILED = "push_failed"
    RESTORED = "restored"
    SETUP_FINISHED = "setup"
    GIT_NOTICE = "git_notice"
    CLEANUP_SKIPPED = "cleanup"

    PULL_REQUEST_OPENED = "pull_request_opened"
    PULL_REQUEST_CHANGED = "pull_request_changed"
    PULL_REQUEST_FEEDBACK = "pull_request_feedback"
    PULL_REQUEST_FAILED = "pull_request_failed"
    PREVIEW_CHANGED = "preview"


class TaskEvent(models.Model):
    """One entry of a task's timeline. Ids increase in commit order, so a reader can resume after the last it read."""

    workspace_id = models.UUIDField()
    # No constraint: the `deleted` event outlives its task.
    task = models.ForeignKey(Task, models.DO_NOTHING, db_constraint=False, related_name="events")
    kind = models.CharField(max_length=40)  # An `EventKind`. Without `choices`, a new kind needs no migration.
    text = models.TextField()
    actor = models.CharField(max_length=MAX_NAME)
    actor_kind = models.CharField(max_length=10, default=ActorKind.SYSTEM.value)
    actor_task_id = models.UUIDField(null=True, blank=True)  # Set if the actor is a task's agent.
    data = models.JSONField(default=dict, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ("id",)
        verbose_name = "timeline event"

    def __str__(self) -> str:
        return self.text
