"""The template context of a task's comment threads and reviews."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from uuid import UUID

from kandev.core.tokens import hash_text
from tasks.actor import Actor
from tasks.models import Comment, Review
from tasks.services.comment_anchors import Position
from tasks.services.comments import LocatedComment

# By severity and by decision: the class that colours its label.
_SEVERITY_VARIANTS = {"blocker": "failed", "major": "attention", "minor": "waiting", "nit": "idle"}
_DECISION_VARIANTS = {"approved": "done", "changes_requested": "attention", "rejected": "failed"}


@dataclass(frozen=True)
class CommentEntry:
    comment: Comment
    is_own: bool

    @property
    def severity_variant(self) -> str:
        return _SEVERITY_VARIANTS.get(self.comment.severity, "")


@dataclass(frozen=True)
class ThreadEntry:
    root: Comment
    position: Position
    qualified_path: str
    entries: list[CommentEntry] = field(default_factory=list)

    @property
    def label(self) -> str:
        """Such as `app.py:3-5`."""
        line, line_end = self.position.line, self.position.line_end
        subject = self.qualified_path or self.root.get_target_display()
        return f"{subject}:{line}{f'-{line_end}' if line_end != line else ''}" if line else subject

    @property
    def awaits_delivery(self) -> bool:
        comments = (entry.comment for entry in self.entries)
        return not self.root.resolved_at and any(not (row.is_draft or row.received_at) for row in comments)


def build_threads(comments: Sequence[LocatedComment], actor: Actor) -> list[ThreadEntry]:
    """`comments` are oldest first, so each reply follows the first comment of its thread."""
    threads: dict[UUID, ThreadEntry] = {}
    for located in comments:
        entry = ThreadEntry(located.thread, located.position, located.qualified_path)
        thread = threads.setdefault(located.thread.id, entry)
        thread.entries.append(CommentEntry(located.comment, located.comment.is_written_by(actor)))
    return list(threads.values())


def list_review_entries(reviews: Sequence[Review]) -> list[tuple[Review, str]]:
    """Each review with the class of its label."""
    return [(review, _DECISION_VARIANTS.get(review.decision, "waiting")) for review in reviews]


def hash_comments(comments: Sequence[Comment], *other_values: object) -> str:
    """Changes whenever the rendered threads would."""
    values = [(row.seq, row.body, row.published_at, row.received_at, row.resolved_at) for row in comments]
    return hash_text(ascii((values, other_values)))[:16]
