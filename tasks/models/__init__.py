from tasks.models.attachment import Attachment, AttachmentChunk, AttachmentRequest
from tasks.models.attempt import Attempt
from tasks.models.checkpoint import Checkpoint
from tasks.models.comment import PUBLISHED, Comment, build_visible_comment_filter
from tasks.models.deferred_batch import DeferredBatch, build_stable_tree_filter
from tasks.models.dependency import Dependency
from tasks.models.document import TaskDocument
from tasks.models.event import EventKind, TaskEvent
from tasks.models.heartbeat import Heartbeat
from tasks.models.idempotency_key import Operation
from tasks.models.message import Message
from tasks.models.plan import Plan
from tasks.models.preview import Preview, PreviewStatus
from tasks.models.pull_request import PullRequest
from tasks.models.question import Question
from tasks.models.review import Review
from tasks.models.run import Run
from tasks.models.session import ENDED_SESSION_STATES, REVIEW_MODE, SIGNAL_KEY, SessionState, TaskSession
from tasks.models.step_decision import StepDecision
from tasks.models.step_visit import StepVisit
from tasks.models.task import (
    ACTIVE_CHILD,
    AWAITS_ENTRY,
    HAS_ENTERED,
    OPEN,
    OPEN_CHILD,
    TERMINAL_STATES,
    UNREPORTED_CHILD,
    USED_SLOT_COUNT,
    AttemptStatus,
    LimitKind,
    Priority,
    State,
    Task,
    filter_unarchived,
)
from tasks.models.task_repository import TaskRepository
from tasks.models.viewed_file import ViewedFile
from tasks.models.worktree import Checkout, MergeStatus, Worktree

__all__ = [
    "ACTIVE_CHILD",
    "AWAITS_ENTRY",
    "ENDED_SESSION_STATES",
    "HAS_ENTERED",
    "OPEN",
    "OPEN_CHILD",
    "PUBLISHED",
    "REVIEW_MODE",
    "SIGNAL_KEY",
    "TERMINAL_STATES",
    "UNREPORTED_CHILD",
    "USED_SLOT_COUNT",
    "Attachment",
    "AttachmentChunk",
    "AttachmentRequest",
    "Attempt",
    "AttemptStatus",
    "Checkout",
    "Checkpoint",
    "Comment",
    "DeferredBatch",
    "Dependency",
    "EventKind",
    "Heartbeat",
    "LimitKind",
    "MergeStatus",
    "Message",
    "Operation",
    "Plan",
    "Preview",
    "PreviewStatus",
    "Priority",
    "PullRequest",
    "Question",
    "Review",
    "Run",
    "SessionState",
    "State",
    "StepDecision",
    "StepVisit",
    "Task",
    "TaskDocument",
    "TaskEvent",
    "TaskRepository",
    "TaskSession",
    "ViewedFile",
    "Worktree",
    "build_stable_tree_filter",
    "build_visible_comment_filter",
    "filter_unarchived",
]
