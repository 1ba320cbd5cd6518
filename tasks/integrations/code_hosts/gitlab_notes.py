"""Converts GitLab's discussions and approvals."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

from tasks.integrations.code_hosts.base import Comment, CommentKind, DiffSide, Review, ReviewState
from tasks.integrations.code_hosts.http_host import Json, sort_comments

_WORD_JOINER = "\N{WORD JOINER}"  # Invisible.
_QUICK_ACTION = r"(?=\r*/[\w\r]+(?:\s|$))"  # GitLab deletes carriage returns before it looks for commands.
_REVIEW_NOTE_BODIES = ("approved this merge request", "requested changes")
type UserPredicate = Callable[[int], bool]


def escape_quick_actions(text: str) -> str:
    """GitLab would execute a line such as `/merge` or `/approve` with the token's permissions."""
    return re.sub(f"^{_QUICK_ACTION}", _WORD_JOINER, text, flags=re.MULTILINE)


def unescape_quick_actions(text: str) -> str:
    return re.sub(f"^{_WORD_JOINER}{_QUICK_ACTION}", "", text, flags=re.MULTILINE)


def parse_reviews(
    approvals: Json, reviewers: Sequence[Json], discussions: Sequence[Json], has_write_access: UserPredicate
) -> tuple[Review, ...]:
    """A review has no id, but the system note that announces it has one."""
    notes = (note for discussion in discussions for note in discussion["notes"] if note["system"])
    note_ids = {note["author"]["id"]: note["id"] for note in notes if note["body"] in _REVIEW_NOTE_BODIES}
    verdicts = [(item["user"], ReviewState.APPROVED) for item in approvals["approved_by"]]
    verdicts += [
        (item["user"], ReviewState.CHANGES_REQUESTED) for item in reviewers if item["state"] == "requested_changes"
    ]
    reviews = {
        user["id"]: Review(
            id=f"{user['id']}:{state}:{note_ids.get(user['id'], 0)}",
            author=user["username"],
            has_write_access=has_write_access(user["id"]),
            state=state,
            commit=None,
        )
        for user, state in verdicts
    }
    return tuple(reviews.values())


def parse_comments(
    discussions: Sequence[Json], merge_request_url: str, has_write_access: UserPredicate, is_bot: UserPredicate
) -> tuple[Comment, ...]:
    comments = []
    for discussion in discussions:
        notes = [note for note in discussion["notes"] if not note["system"]]
        resolutions = [note["resolved"] for note in notes if note["resolvable"]]
        for note in notes:
            comment = Comment(
                id=str(note["id"]),
                thread_id=discussion["id"],
                kind=CommentKind.GENERAL,
                body=unescape_quick_actions(note["body"]),
                url=f"{merge_request_url}#note_{note['id']}",
                created_at=datetime.fromisoformat(note["created_at"]),
                author=note["author"]["username"],
                has_write_access=has_write_access(note["author"]["id"]),
                is_bot=is_bot(note["author"]["id"]),
                is_resolved=all(resolutions) if resolutions else None,
            )
            comments.append(_add_position(comment, note["position"]) if note.get("position") else comment)
    return sort_comments(comments)


def _add_position(comment: Comment, position: Json) -> Comment:
    side = DiffSide.OLD if position.get("old_line") and not position.get("new_line") else DiffSide.NEW
    end_line = position.get(f"{side}_line")
    range_start = (position.get("line_range") or {}).get("start") or {}
    return replace(
        comment,
        kind=CommentKind.LINE,
        path=position[f"{side}_path"],
        side=side,
        start_line=range_start.get(f"{side}_line") or end_line,
        end_line=end_line,
        commit=position["head_sha"],
    )
