"""Writing, editing, resolving and deleting comments. The caller has read each comment's anchor from the files."""

from collections.abc import Sequence
from uuid import UUID

from django.db.models import Q
from django.utils import timezone

from kandev.core.errors import Conflict, Forbidden, NotFound, ValidationFailed
from tasks.actor import Actor
from tasks.lifecycle.commands.authorization import lock_task_for_actor, require_unarchived, require_user
from tasks.lifecycle.rules import comments
from tasks.lifecycle.store.sessions import find_session
from tasks.lifecycle.store.workspaces import get_agent_profile
from tasks.models import PUBLISHED, Comment, Task, build_visible_comment_filter
from tasks.models.comment import MAX_COMMENTS_PER_TASK
from tasks.unit_of_work import get_unit_of_work

_FINDING_IDENTITY_FIELDS = ("revision", "repository_id", "path", "line", "line_end", "severity", "title", "body")


def add_comment(task: Task | UUID, actor: Actor, comment: Comment, *, is_draft: bool = False) -> Comment:
    """Save an unsaved `comment`. If the task has one with its `external_id`, return that one instead.

    The author is `actor`, unless `comment.author_kind` is `external`.
    """
    if is_draft:
        require_user(actor)
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        require_unarchived(task)
        if comment.external_id and (existing := task.comments.filter(external_id=comment.external_id).first()):
            return existing
        if task.comments.count() >= MAX_COMMENTS_PER_TASK:
            raise Conflict(f"A task has {MAX_COMMENTS_PER_TASK:,} comments at most. Delete some first.")
        if comment.parent_id:
            if not (parent := task.comments.filter(PUBLISHED, id=comment.parent_id).first()):
                raise ValidationFailed(f"The task has no published comment {comment.parent_id}.", "parent_id")
            comment.parent = parent.parent or parent
        comment.task_id = task.id
        if comment.author_kind != Comment.AuthorKind.EXTERNAL:
            _set_author(comment, actor)
        if actor.session_id and (duplicate := _find_duplicate_reply(task, comment)):
            return duplicate
        if is_draft:
            comment.save()
        else:
            comments.publish_comment(task, comment)
    return comment


def _find_duplicate_reply(task: Task, reply: Comment) -> Comment | None:
    """A turn that is retried after a crash repeats its calls, and a reply may be posted on a code host."""
    latest = (
        task.comments.filter(PUBLISHED, parent=reply.parent).order_by("published_at").last() if reply.parent else None
    )
    names = ("author_kind", "author_name", "body")
    return latest if latest and all(getattr(latest, name) == getattr(reply, name) for name in names) else None


def _set_author(comment: Comment, actor: Actor) -> None:
    comment.author_kind, comment.author_name = actor.kind.value, _get_author_name(actor)
    if session := find_session(actor.session_id):
        comment.author_session_id, comment.author_profile_id = session.id, session.agent_profile_id
    else:
        comment.author_user = actor.user


def _get_author_name(actor: Actor) -> str:
    session = find_session(actor.session_id)
    return get_agent_profile(session.agent_profile_id).name if session and session.agent_profile_id else actor.name


def publish_findings(task: Task | UUID, actor: Actor, findings: Sequence[Comment]) -> list[Comment]:
    """Return a comment for each finding: the existing one, if this agent has published it for the same revision."""
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        return [_find_duplicate(task, actor, finding) or add_comment(task, actor, finding) for finding in findings]


def _find_duplicate(task: Task, actor: Actor, finding: Comment) -> Comment | None:
    is_same_author = Q(author_kind=actor.kind.value, author_user=actor.user)
    if actor.session_id:  # An earlier attempt of the same run may have had another session.
        attempts = task.runs.filter(number__in=task.runs.filter(session=actor.session_id).values("number"))
        is_same_author = Q(author_session=actor.session_id) | Q(author_session__in=attempts.values("session"))
    values = {name: getattr(finding, name) for name in _FINDING_IDENTITY_FIELDS}
    return task.comments.filter(PUBLISHED, is_same_author, parent=None, **values).first()


def _get_comment(task: Task, actor: Actor, comment_id: UUID) -> Comment:
    require_unarchived(task)
    if not (comment := task.comments.filter(build_visible_comment_filter(actor), id=comment_id).first()):
        raise NotFound(f"The task has no comment {comment_id}.")
    return comment


def edit_comment(task: Task | UUID, actor: Actor, comment_id: UUID, body: str) -> Comment:
    """The agent receives an edited comment again."""
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        comment = _get_comment(task, actor, comment_id)
        if not comment.is_written_by(actor):
            raise Forbidden("Only its author can edit a comment. Reply to it instead.")
        if comment.body == body:
            return comment
        comment.body = body
        if not comment.is_draft:
            comment.edited_at = timezone.now()
            comments.record_change(task, comment, "Edited")
            if not comments.is_written_by_own_agent(task, comment):
                comment.received_at = None
                comments.request_delivery(task)
        comment.save()
    return comment


def resolve_comment(task: Task | UUID, actor: Actor, comment_id: UUID, *, is_resolved: bool = True) -> Comment:
    """Resolve or reopen the comment's thread, and return the first comment of that thread."""
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        comment = _get_comment(task, actor, comment_id)
        thread = comment.parent or comment
        if thread.is_draft:
            raise Conflict("A draft cannot be resolved. Delete it, or submit its review first.")
        if is_resolved and get_unit_of_work().actor.is_reviewer and _is_undelivered_user_comment(thread):
            raise Forbidden("The task's agent has not received this person's comment. Reply to it instead.")
        if is_resolved != (thread.resolved_at is not None):
            comments.set_resolution(task, thread, resolved_by=_get_author_name(actor) if is_resolved else "")
    return thread


def _is_undelivered_user_comment(thread: Comment) -> bool:
    """No prompt carries a resolved thread."""
    return not thread.author_session_id and not thread.received_at


def delete_comment(task: Task | UUID, actor: Actor, comment_id: UUID) -> None:
    with lock_task_for_actor(task, actor, resets_limits=False) as task:
        comment = _get_comment(task, actor, comment_id)
        if not comment.is_written_by(actor):
            raise Forbidden("Only its author can delete a comment. Resolve it instead.")
        if any(not reply.is_written_by(actor) for reply in comment.replies.filter(PUBLISHED)):
            raise Conflict("Others have replied to this comment, so it cannot be deleted. Resolve it instead.")
        if not comment.is_draft:
            comments.record_change(task, comment, "Deleted")
        comment.delete()
