"""Routes for comments and reviews."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, TypedDict
from uuid import UUID

from django.db.models import Q

from kandev.core.api.routing import Routes
from kandev.core.pagination import Page, PageQuery
from kandev.core.serialization import select_fields
from tasks import models, permissions
from tasks.api.actions import IdempotencyHeaders
from tasks.authentication import TaskPrincipal
from tasks.schemas.comments import CommentPatch, NewComment, NewReview
from tasks.services import comments

routes = Routes()


class CommentQuery(PageQuery):
    resolved: bool | None = None


class Comment(TypedDict):
    """`path`, `line` and `line_end` are the position in the current files or plan, unless it is `outdated`.

    `revision`, `original_path`, `original_line` and `code` are what was commented on. A reply has those of its thread.
    """

    id: UUID
    task_id: UUID
    parent_id: UUID | None
    review_id: UUID | None
    external_id: str
    author_kind: models.Comment.AuthorKind
    author_name: str
    author_user_id: int | None
    author_session_id: UUID | None
    author_profile_id: UUID | None
    body: str
    severity: Literal["", "blocker", "major", "minor", "nit"]
    category: str
    title: str
    suggestion: str
    target: models.Comment.Target
    repository_id: UUID | None
    path: str
    side: models.Comment.Side
    line: int | None
    line_end: int | None
    outdated: bool
    revision: str
    original_path: str
    original_line: int | None
    code: str
    draft: bool
    resolved: bool
    resolved_by: str
    created_at: datetime
    edited_at: datetime | None
    received_at: datetime | None


class Review(TypedDict):
    id: UUID
    task_id: UUID
    user_id: int | None
    author_name: str
    decision: models.Review.Decision
    body: str
    revision: str
    created_at: datetime


def _serialize_comment(located: comments.LocatedComment) -> Comment:
    comment, thread, position = located.comment, located.thread, located.position
    thread_fields = {name: getattr(thread, name) for name in ("target", "repository_id", "side", "revision", "code")}
    return select_fields(
        Comment,
        vars(comment) | thread_fields | vars(position),
        outdated=position.is_outdated,
        original_path=thread.path,
        original_line=thread.line,
        draft=comment.is_draft,
        resolved=thread.resolved_at is not None,
        resolved_by=thread.resolved_by,
    )


def _serialize_comments(principal: TaskPrincipal, task_id: UUID, rows: Sequence[models.Comment]) -> list[Comment]:
    locate_comments = comments.defer_locate_comments(permissions.get_task(principal, task_id), rows)
    return [_serialize_comment(located) for located in locate_comments()]


def _serialize_one_comment(principal: TaskPrincipal, row: models.Comment) -> Comment:
    return _serialize_comments(principal, row.task_id, [row])[0]


@routes.add("GET", "tasks/{id}/comments", "list_comments", items_key="comments")
def list_comments(principal: TaskPrincipal, id: UUID, query: CommentQuery) -> Page[Comment]:
    """Lists the published comments and the caller's drafts, oldest first."""
    rows = comments.filter_comments(principal, permissions.get_task(principal, id))
    if query.resolved is not None:
        is_open = Q(resolved_at=None, parent__resolved_at=None)
        rows = rows.filter(~is_open if query.resolved else is_open)
    page = query.window.paginate_queryset(rows)
    return Page(_serialize_comments(principal, id, page.items), page.total)


@routes.add("POST", "tasks/{id}/comments", "create_comment", status=201)
def create_comment(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders, body: NewComment) -> Comment:
    """Starts no turn: the agent receives the comment with its next prompt. A `draft` waits for the caller's review."""
    return _serialize_one_comment(principal, comments.add_comment(principal, id, body, key=headers.key))


@routes.add("GET", "comments/{id}", "get_comment")
def get_comment(principal: TaskPrincipal, id: UUID) -> Comment:
    return _serialize_one_comment(principal, comments.get_comment(principal, id))


@routes.add("PATCH", "comments/{id}", "update_comment")
def update_comment(principal: TaskPrincipal, id: UUID, body: CommentPatch) -> Comment:
    """Only its author can change `body`. `resolved` applies to its thread."""
    return _serialize_one_comment(principal, comments.update_comment(principal, id, body))


@routes.add("DELETE", "comments/{id}", "delete_comment", status=204)
def delete_comment(principal: TaskPrincipal, id: UUID) -> None:
    comments.delete_comment(principal, id)


@routes.add("GET", "tasks/{id}/reviews", "list_reviews", items_key="reviews")
def list_reviews(principal: TaskPrincipal, id: UUID, query: PageQuery) -> Page[Review]:
    reviews = permissions.get_task(principal, id).reviews.all()
    return query.serialize_page(reviews, lambda row: select_fields(Review, row))


@routes.add("POST", "tasks/{id}/reviews", "submit_review", status=201)
def submit_review(principal: TaskPrincipal, id: UUID, headers: IdempotencyHeaders, body: NewReview) -> Review:
    """Publishes `comments` and the caller's drafts.

    `approved` approves a move that waits for approval. `changes_requested` and `rejected` send the work back to the
    agent. If `expected_revision` or `expected_plan_version` is not current, the response is 409 and nothing changes.
    """
    return select_fields(Review, vars(comments.submit_review(principal, id, body, key=headers.key)))
