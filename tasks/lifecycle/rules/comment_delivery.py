"""Putting the comments that a task's agent has not received into its next prompt, whoever wrote them."""

from django.db.models import QuerySet
from django.utils import timezone

from kandev.core.text import truncate_text
from tasks.lifecycle.rules.comments import describe_anchor
from tasks.lifecycle.store.worktrees import get_checkouts, get_git_worktree, get_revision
from tasks.models import PUBLISHED, Comment, Task, TaskSession
from workflows.prompts import MAX_RESULTS_LENGTH, quote_text, render_prompt_template

MAX_COMMENTS_PER_PROMPT = 200
MAX_CODE_LENGTH = 4_000
MAX_PARENT_LENGTH = 500

type CommentVersions = dict[str, str]  # By comment id, so that an edit during the turn is delivered too.


def _filter_undelivered(task: Task) -> QuerySet[Comment]:
    comments = Comment.objects.filter(PUBLISHED, task=task.id, received_at=None, resolved_at=None)
    return comments.filter(parent__resolved_at=None)


def _get_version(comment: Comment) -> str:
    return comment.edited_at.isoformat() if comment.edited_at else ""


def render_undelivered_comments(task: Task, session: TaskSession) -> tuple[str, CommentVersions]:
    """Return the text for a prompt of `session`, and the comments that fit in it."""
    if not task.has_undelivered_comments:
        return "", {}
    comments = _filter_undelivered(task).exclude(author_session=session.id, created_at__gte=task.entered_at)
    entries, versions, length = list[str](), dict[str, str](), 0
    for comment in comments.select_related("parent")[:MAX_COMMENTS_PER_PROMPT]:
        entry = _render_comment(task, comment)
        length += len(entry)
        if entries and length > MAX_RESULTS_LENGTH:
            break
        entries.append(entry)
        versions[str(comment.id)] = _get_version(comment)
    if not entries:
        return "", {}
    return render_prompt_template("comments", entries=entries, omitted_count=comments.count() - len(entries)), versions


def _render_comment(task: Task, comment: Comment) -> str:
    thread, worktree = comment.parent or comment, get_git_worktree(task)
    checkouts = get_checkouts(worktree) if worktree else ()
    heading = ": ".join(filter(None, (comment.category, comment.title)))
    return render_prompt_template(
        "comment",
        comment=comment,
        thread=thread,
        author=" ".join(comment.author_name.split()),
        subdirectory=next((row.subdirectory for row in checkouts if row.repository_id == thread.repository_id), ""),
        anchor=describe_anchor(comment),
        has_changed=thread.target == Comment.Target.FILE and thread.revision != get_revision(task),
        code=quote_text(truncate_text(thread.code, MAX_CODE_LENGTH)),
        parent_text=quote_text(truncate_text(thread.title or thread.body, MAX_PARENT_LENGTH)) if comment.parent else "",
        text=quote_text(f"{heading}\n{comment.body}".strip()),
        suggestion=quote_text(comment.suggestion),
    )


def mark_comments_received(task: Task, versions: CommentVersions) -> None:
    if not task.has_undelivered_comments:
        return
    comments = Comment.objects.filter(id__in=list(versions)).only("id", "edited_at")
    received_ids = [comment.id for comment in comments if versions[str(comment.id)] == _get_version(comment)]
    Comment.objects.filter(id__in=received_ids).update(received_at=timezone.now())
    task.has_undelivered_comments = _filter_undelivered(task).exists()
