"""Storing a pull request's comments as comments of its task, each once."""

from typing import Any

from kandev.core.text import sanitize_text, truncate_text
from kandev.core.types import MAX_NAME, MAX_TEXT
from tasks.integrations.code_hosts import base as hosts
from tasks.lifecycle.rules import comments, pull_requests
from tasks.lifecycle.store.worktrees import get_revision, update_row
from tasks.models import Comment, PullRequest, Task
from tasks.models.comment import MAX_COMMENTS_PER_TASK


def clean_name(text: str) -> str:
    """A host's text as one line that fits a name's column."""
    return truncate_text(" ".join(sanitize_text(text).split()), MAX_NAME)


def import_comments(
    task: Task, pull_request: PullRequest, host_comments: list[hosts.Comment], excerpts: dict[str, dict[str, Any]]
) -> None:
    """`excerpts` is by the host's comment id."""
    prefix = pull_request.comment_id_prefix
    stored = {row.external_id: row for row in task.comments.filter(external_id__startswith=prefix)}
    remaining_count = MAX_COMMENTS_PER_TASK - task.comments.count()
    threads: dict[str, Comment] = {}
    for values in host_comments:
        comment = stored.get(prefix + values.id)
        if not comment and (remaining_count := remaining_count - 1) >= 0:
            comment = _build_comment(
                task, pull_request, values, threads.get(values.thread_id), excerpts.get(values.id, {})
            )
            comments.publish_comment(task, comment)
            update_row(pull_request, has_new_comments=True)
        is_first = comment and threads.setdefault(values.thread_id, comment) is comment
        if comment and is_first and values.is_resolved and not comment.resolved_at:
            comments.set_resolution(task, comment, resolved_by="its code host")


def _build_comment(
    task: Task, pull_request: PullRequest, values: hosts.Comment, thread: Comment | None, excerpt: dict[str, Any]
) -> Comment:
    comment = Comment(
        task_id=task.id,
        parent=thread,
        external_id=pull_request.comment_id_prefix + values.id,
        author_kind=Comment.AuthorKind.EXTERNAL,
        author_name=clean_name(values.author),
        body=truncate_text(sanitize_text(values.body), MAX_TEXT),
    )
    if values.path and not thread:
        is_current = values.commit == pull_request.head_commit and pull_requests.is_head_current(task, pull_request)
        comment.target, comment.revision = Comment.Target.FILE, get_revision(task) if is_current else ""
        comment.repository_id, comment.path = pull_request.repository_id, sanitize_text(values.path)
        comment.side, comment.line, comment.line_end = (
            values.side or Comment.Side.NEW,
            values.start_line,
            values.end_line,
        )
        comment.excerpt = excerpt
    return comment
