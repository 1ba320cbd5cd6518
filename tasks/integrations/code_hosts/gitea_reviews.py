"""Converts Gitea's reviews and comments.

A Gitea thread is the comments of one review on one line, and the API of Gitea 1.25 cannot add to it. So a reply is a
new review on the same line, whose comment ends with a hidden reference to the thread.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from tasks.integrations.code_hosts.base import Comment, CommentKind, DiffSide, Review, ReviewState
from tasks.integrations.code_hosts.http_host import Json, sort_comments

_ACTIONS_USER_ID = -2
_THREAD_ID = re.compile(r"thread:(\d+):(\d+)")  # The ids of the review and of the first comment.
_THREAD_REFERENCE = re.compile(r"\n\n<!-- in reply to (thread:\d+:\d+) -->$")
_REVIEW_STATES = {"APPROVED": ReviewState.APPROVED, "REQUEST_CHANGES": ReviewState.CHANGES_REQUESTED}
type AccessLookup = Callable[[str], bool]


def parse_thread_id(thread_id: str) -> tuple[int, int] | None:
    match = _THREAD_ID.fullmatch(thread_id)
    return (int(match[1]), int(match[2])) if match else None


def build_reply(review: Json, first_comment: Json, thread_id: str, body: str) -> Json:
    comment = {
        "path": first_comment["path"],
        "new_position": first_comment["position"],
        "old_position": first_comment["original_position"],
        "body": f"{body}\n\n<!-- in reply to {thread_id} -->",
    }
    return {"event": "COMMENT", "commit_id": review["commit_id"], "comments": [comment]}


def parse_reviews(reviews: Sequence[Json], has_write_access: AccessLookup) -> tuple[Review, ...]:
    return tuple(
        Review(
            id=str(review["id"]),
            author=review["user"]["login"],
            has_write_access=has_write_access(review["user"]["login"]),
            state=_REVIEW_STATES[review["state"]],
            commit=review["commit_id"] or None,
        )
        for review in _list_effective_reviews(reviews)
    )


def count_approvals(reviews: Sequence[Json]) -> int:
    """Those that branch protection counts."""
    return sum(review["state"] == "APPROVED" and review["official"] for review in _list_effective_reviews(reviews))


def parse_comments(
    general_comments: Sequence[Json],
    reviews: Sequence[Json],
    line_comments: Mapping[int, Sequence[Json]],
    has_write_access: AccessLookup,
) -> tuple[Comment, ...]:
    """`line_comments` is by review id."""
    comments = [_parse_comment(item, CommentKind.GENERAL, has_write_access) for item in general_comments]
    for review in reviews:
        if review["body"]:
            comments.append(_parse_comment(review, CommentKind.REVIEW, has_write_access))
        comments += _parse_line_comments(review, line_comments.get(review["id"], ()), has_write_access)
    resolved_ids = {comment.thread_id for comment in comments if comment.is_resolved}
    return sort_comments(
        replace(item, is_resolved=True) if item.thread_id in resolved_ids else item for item in comments
    )


def _list_effective_reviews(reviews: Sequence[Json]) -> list[Json]:
    latest_reviews = {review["user"]["login"]: review for review in reviews if review["state"] in _REVIEW_STATES}
    return [review for review in latest_reviews.values() if not review["dismissed"]]


def _parse_line_comments(review: Json, items: Sequence[Json], has_write_access: AccessLookup) -> Iterator[Comment]:
    threads = defaultdict(list)
    for item in sorted(items, key=lambda item: item["id"]):
        threads[item["path"], item["position"], item["original_position"]].append(item)
    for (path, new_line, old_line), thread in threads.items():
        reference = _THREAD_REFERENCE.search(thread[0]["body"])
        for item in thread:
            yield replace(
                _parse_comment(item, CommentKind.LINE, has_write_access),
                thread_id=reference[1] if reference else f"thread:{review['id']}:{thread[0]['id']}",
                body=_THREAD_REFERENCE.sub("", item["body"]),
                is_resolved=thread[0]["resolver"] is not None,
                path=path,
                side=DiffSide.OLD if old_line else DiffSide.NEW,
                start_line=old_line or new_line or None,
                end_line=old_line or new_line or None,
                commit=review["commit_id"] or item["commit_id"],  # The comment's own is the last to change the line.
                diff_hunk=item["diff_hunk"],
            )


def _parse_comment(data: Json, kind: CommentKind, has_write_access: AccessLookup) -> Comment:
    comment_id, user = f"{kind}:{data['id']}", data["user"]
    return Comment(
        id=comment_id,
        thread_id=comment_id,
        kind=kind,
        body=data["body"],
        url=data["html_url"],
        created_at=datetime.fromisoformat(data["submitted_at" if kind == CommentKind.REVIEW else "created_at"]),
        author=user["login"],
        has_write_access=has_write_access(user["login"]),
        is_bot=user["id"] == _ACTIONS_USER_ID or user.get("type") == "Bot",
    )
