"""Comments, findings and reviews. These functions may block on git: call none inside a transaction."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

from django.db.models import QuerySet

from kandev.core.errors import ApplicationError, Conflict, ValidationFailed
from tasks import lifecycle, permissions
from tasks.authentication import TaskPrincipal
from tasks.lifecycle.commands.control import require_plan_version
from tasks.models import Comment, Review, Run, Task, build_visible_comment_filter
from tasks.schemas.comments import CommentPatch, Finding, NewComment, NewReview
from tasks.services.branches import FILES_EDITED_MESSAGE, FilesEditedError
from tasks.services.comment_anchors import CommentSources, Position
from workflows.permissions import build_not_found_error, filter_visible

UNRECORDED_FILES_MESSAGE = (
    "The task's files have changed since its revision was recorded, so your vote was not counted. "
    "They are being recorded now. Review the current changes, then vote again."
)


@dataclass(frozen=True)
class LocatedComment:
    """A reply has the position of its thread."""

    comment: Comment
    position: Position
    qualified_path: str  # Relative to the task's directory.

    @property
    def thread(self) -> Comment:
        return self.comment.parent or self.comment


def filter_comments(principal: TaskPrincipal, task: Task) -> QuerySet[Comment]:
    return task.comments.filter(build_visible_comment_filter(principal.actor)).select_related("parent")


def get_comment(principal: TaskPrincipal, comment_id: UUID) -> Comment:
    comments = Comment.objects.filter(build_visible_comment_filter(principal.actor), id=comment_id)
    if not (comment := comments.filter(task__in=filter_visible(principal, Task)).select_related("parent").first()):
        raise build_not_found_error(Comment, comment_id)
    return comment


def defer_locate_comments(
    task: Task, comments: Sequence[Comment], revision: str = ""
) -> Callable[[], list[LocatedComment]]:
    """Return a function that finds the comments' lines in `revision`, by default in the current files.

    That function runs git and no query, so the caller can run it outside the database threads.
    """
    if not comments:
        return list
    sources, threads = CommentSources(task, revision), [comment.parent or comment for comment in comments]

    def locate_comments() -> list[LocatedComment]:
        with sources:
            positions = sources.locate_threads(set(threads))
        return [
            LocatedComment(comment, position, sources.qualify_path(thread.repository_id, position.path))
            for comment, thread in zip(comments, threads, strict=True)
            for position in [positions[thread.id]]
        ]

    return locate_comments


def _get_writable_task(principal: TaskPrincipal, task_id: UUID) -> Task:
    task = permissions.get_task(principal, task_id)
    permissions.require_write_access(principal, task)
    return task


def add_comment(
    principal: TaskPrincipal, task_id: UUID, request: NewComment, *, key: str = "", displayed_code: str | None = None
) -> Comment:
    """A repeated idempotency `key` returns the first comment. See `CommentSources.anchor_comment` for the code."""
    task, comment = _get_writable_task(principal, task_id), request.build_comment()
    comment.external_id = request.external_id
    if comment.target != Comment.Target.TASK:
        with CommentSources(task, request.expected_revision) as sources:
            sources.anchor_comment(comment, displayed_code=displayed_code)

    def insert_comment() -> str:
        require_plan_version(task, request.expected_plan_version)
        saved_comment = lifecycle.add_comment(task, principal.actor, comment, is_draft=request.draft)
        if request.resolved:
            lifecycle.resolve_comment(task, principal.actor, saved_comment.id)
        return str(saved_comment.id)

    with permissions.lock_task_for_update(principal, task_id) as task:
        comment_id = lifecycle.run_once(task, "comment", key, insert_comment)
    return get_comment(principal, UUID(comment_id))


def update_comment(principal: TaskPrincipal, comment_id: UUID, patch: CommentPatch) -> Comment:
    with permissions.lock_task_for_update(principal, get_comment(principal, comment_id).task_id) as task:
        if patch.body is not None:
            lifecycle.edit_comment(task, principal.actor, comment_id, patch.body)
        if patch.resolved is not None:
            lifecycle.resolve_comment(task, principal.actor, comment_id, is_resolved=patch.resolved)
        return get_comment(principal, comment_id)


def delete_comment(principal: TaskPrincipal, comment_id: UUID) -> None:
    with permissions.lock_task_for_update(principal, get_comment(principal, comment_id).task_id) as task:
        lifecycle.delete_comment(task, principal.actor, comment_id)


def reply_to_comment(principal: TaskPrincipal, comment_id: UUID, body: str, *, resolves: bool = False) -> Comment:
    """A retry returns the first reply."""
    parent = get_comment(principal, comment_id)
    with permissions.lock_task_for_update(principal, parent.task_id) as task:
        reply = (parent.parent or parent).replies.filter(build_visible_comment_filter(principal.actor)).last()
        if not reply or reply.body != body or not reply.is_written_by(principal.actor):
            reply = lifecycle.add_comment(task, principal.actor, Comment(parent_id=comment_id, body=body))
        if resolves:
            lifecycle.resolve_comment(task, principal.actor, comment_id)
    return reply


def publish_findings(
    principal: TaskPrincipal, task_id: UUID, findings: Sequence[Finding], summary: str
) -> list[Comment]:
    """Return a comment for each finding, then one for `summary`.

    A reviewer has a copy of its run's revision. Any other agent's lines are those of the current files.
    """
    task = _get_writable_task(principal, task_id)
    review_runs = task.runs.filter(kind=Run.Kind.REVIEW, status=Run.Status.RUNNING, session=principal.actor.session_id)
    with CommentSources(task, review_runs.values_list("revision", flat=True).first() or "") as sources:
        comments = [_build_finding(sources, finding) for finding in findings]
        if summary:
            comments.append(Comment(body=summary, revision=sources.read_revision()))
    with permissions.lock_task_for_update(principal, task_id) as task:
        return lifecycle.publish_findings(task, principal.actor, comments)


def _build_finding(sources: CommentSources, finding: Finding) -> Comment:
    comment = Comment(
        **finding.model_dump(include={"severity", "category", "title", "body", "suggestion"}),
        target=Comment.Target.FILE if finding.file else Comment.Target.TASK,
        revision=sources.read_revision(),
        repository_id=sources.find_repository_id(finding.repo) if finding.repo else None,
        path=finding.file.removeprefix("./"),
        line=finding.line or None,
        line_end=finding.line_end or finding.line or None,
    )
    with suppress(Conflict, ValidationFailed):  # A finding may be about a missing file. It is kept without its code.
        sources.anchor_comment(comment)
    return comment


def submit_review(principal: TaskPrincipal, task_id: UUID, request: NewReview, *, key: str = "") -> Review:
    """Publish the user's drafts with a decision. A repeated idempotency `key` returns the first review."""
    comments = [fields.build_comment() for fields in request.comments]
    anchor_error: ApplicationError | None = None
    with CommentSources(_get_writable_task(principal, task_id)) as sources:
        current_revision = sources.read_revision()
        for index, comment in enumerate(comments):
            try:
                sources.anchor_comment(comment)
            except ApplicationError as error:
                anchor_error = anchor_error or error.with_prefix(f"comments.{index}")

    def submit(task: Task) -> str:
        is_approval = request.decision == Review.Decision.APPROVED
        if is_approval and lifecycle.recheck_edited_files(task, principal.actor, current_revision):
            raise FilesEditedError(FILES_EDITED_MESSAGE)
        has_decision = request.decision != Review.Decision.COMMENTED
        if has_decision and lifecycle.capture_files_before_vote(task, principal.actor, current_revision):
            raise FilesEditedError(UNRECORDED_FILES_MESSAGE)
        # A retry gets the first review, and a stale request is refused as stale, whatever has become of its lines.
        if anchor_error and request.expected_revision in ("", current_revision):
            raise anchor_error
        review = lifecycle.submit_review(
            task,
            principal.actor,
            request.decision,
            body=request.body,
            new_comments=comments,
            expected_revision=request.expected_revision,
            expected_plan_version=request.expected_plan_version,
            current_revision=current_revision,
        )
        return str(review.id)

    with permissions.lock_task_for_update(principal, task_id) as task:
        try:
            return Review.objects.get(id=lifecycle.run_once(task, "review", key, lambda: submit(task)))
        except FilesEditedError as error:  # Raised outside the transaction, so that the capture is committed.
            message = str(error)
    raise Conflict(message)
