"""Publishing a comment, and resolving its thread."""

from django.utils import timezone

from tasks.lifecycle.store.pending_triggers import request_trigger
from tasks.lifecycle.store.pull_requests import mark_reply_unsent
from tasks.lifecycle.store.timeline import record_event
from tasks.models import Comment, EventKind, Task
from tasks.unit_of_work import mark_dirty
from workflows.engine.triggers import Trigger


def publish_comment(task: Task, comment: Comment) -> None:
    """Save a new comment or a draft as published. Every published comment passes here exactly once."""
    comment.published_at = timezone.now()
    is_from_own_agent = is_written_by_own_agent(task, comment)
    # A finding is also for the agent of a later step, which may be another session.
    if is_from_own_agent and not comment.severity:
        comment.received_at = comment.published_at
    else:
        request_delivery(task)
    comment.save()
    if comment.parent and not comment.external_id:
        mark_reply_unsent(task, comment.parent)
    if comment.parent and comment.parent.resolved_at and not is_from_own_agent:
        set_resolution(task, comment.parent, resolved_by="")  # Otherwise the agent would not receive the reply.
    text = f"{'Replied to a comment' if comment.parent else 'Commented'} on {describe_anchor(comment)}."
    record_event(task, EventKind.COMMENT_PUBLISHED, text, comment_id=str(comment.id))
    if not is_from_own_agent:
        request_trigger(task, Trigger.COMMENT)


def is_written_by_own_agent(task: Task, comment: Comment) -> bool:
    return comment.author_session_id is not None and comment.author_session_id == task.primary_session_id


def request_delivery(task: Task) -> None:
    """Have the task's next prompt query its comments. See `comment_delivery`."""
    task.has_undelivered_comments = True
    mark_dirty(task)


def set_resolution(task: Task, thread: Comment, *, resolved_by: str) -> None:
    """An empty `resolved_by` reopens the thread."""
    thread.resolved_at, thread.resolved_by = timezone.now() if resolved_by else None, resolved_by
    thread.save(update_fields=["resolved_at", "resolved_by"])
    if not resolved_by:
        request_delivery(task)
    record_change(task, thread, "Resolved" if resolved_by else "Reopened")


def record_change(task: Task, comment: Comment, verb: str) -> None:
    text = f"{verb} a comment on {describe_anchor(comment)}."
    record_event(task, EventKind.COMMENT_CHANGED, text, comment_id=str(comment.id))


def describe_anchor(comment: Comment) -> str:
    """Such as `app.py, lines 3-5`. A reply has the anchor of its thread."""
    thread = comment.parent or comment
    subject = " ".join(thread.path.splitlines()) or f"the {thread.target}"
    if not thread.line:
        return subject
    if thread.line_end in (None, thread.line):
        return f"{subject}, line {thread.line}"
    return f"{subject}, lines {thread.line}-{thread.line_end}"
