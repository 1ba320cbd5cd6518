"""The template context of a task's conversation: one page of messages, or the changes after a cursor.

A reviewer's session is one entry, at its first message. A `session_id` selects that session's messages instead.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from typing import Any
from uuid import UUID

from django.db.models import F, OuterRef, Q, QuerySet, Subquery

from tasks.board.presenters.participants import ReviewState, get_session_reviews
from tasks.models import REVIEW_MODE, Attachment, Message, Run, TaskSession
from tasks.models.attachment import INLINE_MIME_TYPES
from tasks.models.message import FROM_REVIEWER

PAGE_SIZE = 60
MAX_PAGE_CHARACTERS = 200_000  # Rendering a megabyte of Markdown takes seconds.
MAX_CONTENT_LENGTH = 20_000
MAX_TOOL_TEXT_LENGTH = 4_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_MAX_TIMESTAMP_MS = 10**14  # Keeps a client's value within the range of `datetime`.
_TOOL_LABELS = {"execute": "Run", "think": "Think", "switch_mode": "Mode", "other": "Tool"}
_EXPANDED_ROLES = (Message.Role.AGENT, Message.Role.NOTICE, Message.Role.PLAN, Message.Role.ATTACHMENT)
PROMPT_LABELS = {
    Run.Cause.ENTRY.value: "The step's prompt",
    Run.Cause.QUEUED.value: "Woken by the workflow",
    Run.Cause.NOTICE.value: "Notice from its task tree",
    Run.Cause.CHECK_FAILED.value: "Notified of a failed check",
    Run.Cause.REWORK.value: "Sent back for rework",
    Run.Cause.REMINDER.value: "Reminded to signal",
    Run.Cause.RELOAD.value: "Its tools were reloaded",
    Run.Kind.REVIEW.value: "The reviewer's prompt",
}


@dataclass(frozen=True)
class Cursor:
    """The messages that an open page has already received."""

    first_seq: int = 0
    last_seq: int = 0
    updated_at_ms: int = 0


@dataclass(frozen=True)
class ConversationEntry:
    message: Message
    user_text: str = ""  # For a prompt that delivers a message or an answer: that text, without the rest of the prompt.
    attachments: Sequence[Attachment] = ()
    review: ReviewState | None = None  # Set if the entry stands for a reviewer's whole session.

    @property
    def tool_label(self) -> str:
        kind = str(self.message.data.get("kind") or "other")
        return _TOOL_LABELS.get(kind, kind.capitalize())

    @property
    def prompt_label(self) -> str:
        return PROMPT_LABELS.get(self.message.data.get("cause"), "Prompt")

    @property
    def tool_sections(self) -> list[tuple[str, str]]:
        """A tool call's input and output, as (name, text) pairs."""
        return [(name, text) for name in ("input", "output") if (text := self.message.data.get(name))]

    @property
    def is_image(self) -> bool:
        return bool(self.message.data.get("is_stored")) and self.message.data.get("mime_type") in INLINE_MIME_TYPES

    @property
    def web_url(self) -> str:
        """An attachment's `uri`, if it is safe as a link."""
        uri = str(self.message.data.get("uri", ""))
        return uri if uri.startswith(("https://", "http://")) else ""

    @property
    def is_collapsible(self) -> bool:
        is_always_expanded = self.message.role in _EXPANDED_ROLES
        return not is_always_expanded and self.user_text != self.message.content

    @property
    def is_truncated(self) -> bool:
        has_long_section = any(len(text) > MAX_TOOL_TEXT_LENGTH for _, text in self.tool_sections)
        return len(self.message.content) > MAX_CONTENT_LENGTH or has_long_section


def _filter_messages(task_id: UUID, session_id: UUID | None) -> QuerySet[Message]:
    messages = Message.objects.filter(task=task_id).annotate(session_mode=F("session__mode"))
    if session_id:
        return messages.filter(session=session_id)
    first_seq = Subquery(Message.objects.filter(session=OuterRef("id")).order_by("seq").values("seq")[:1])
    first_seqs = TaskSession.objects.filter(task=task_id, mode=REVIEW_MODE).values(first_seq=first_seq)
    return messages.filter(~FROM_REVIEWER | Q(seq__in=first_seqs))


def build_page_context(task_id: UUID, before_seq: int = 0, session_id: UUID | None = None) -> dict[str, Any]:
    """The page that ends before `before_seq` or, if that is 0, the last page, with a cursor for later updates."""
    candidates = _fetch_newest(
        _filter_messages(task_id, session_id).filter(Q(seq__lt=before_seq) if before_seq else Q())
    )
    messages = _trim_to_page(candidates)
    first_seq = messages[0].seq if messages else 0
    context = _build_context(task_id, session_id, messages, None if before_seq else Cursor(first_seq))
    return {**context, "earlier_before_seq": first_seq if len(messages) < len(candidates) else 0}


def build_update_context(task_id: UUID, cursor: Cursor, session_id: UUID | None = None) -> dict[str, Any] | None:
    """The messages created or updated after `cursor`. None if the client has no message, or they exceed one page."""
    if not cursor.first_seq:
        return None
    updated_at = _EPOCH + min(cursor.updated_at_ms, _MAX_TIMESTAMP_MS) * _MILLISECOND
    is_changed = Q(seq__gt=cursor.last_seq) | Q(updated_at__gte=updated_at)
    if not session_id:
        is_changed |= FROM_REVIEWER  # A review's status and decision change without a change of its first message.
    messages = _fetch_newest(_filter_messages(task_id, session_id).filter(is_changed, seq__gte=cursor.first_seq))
    return _build_context(task_id, session_id, messages, cursor) if _trim_to_page(messages) == messages else None


def _fetch_newest(messages: QuerySet[Message]) -> list[Message]:
    """The last `PAGE_SIZE + 1` messages, oldest first. The extra one shows that an earlier page exists."""
    return list(messages.defer("attachment").order_by("-seq")[: PAGE_SIZE + 1])[::-1]


def _trim_to_page(messages: list[Message]) -> list[Message]:
    """The longest suffix of `messages` within `PAGE_SIZE` and `MAX_PAGE_CHARACTERS`."""
    totals = accumulate(min(len(message.content), MAX_CONTENT_LENGTH) for message in reversed(messages[-PAGE_SIZE:]))
    return messages[len(messages) - sum(total <= MAX_PAGE_CHARACTERS for total in totals) :]


def _build_context(
    task_id: UUID, session_id: UUID | None, messages: list[Message], cursor: Cursor | None
) -> dict[str, Any]:
    review_session_ids = [message.session_id for message in messages if vars(message)["session_mode"] == REVIEW_MODE]
    reviews = {} if session_id else get_session_reviews(task_id, review_session_ids)
    run_ids = [message.run_id for message in messages if message.run_id and message.role == Message.Role.PROMPT]
    user_runs = Run.objects.filter(id__in=run_ids, cause__in=(Run.Cause.MESSAGE, Run.Cause.ANSWER))
    rows = list(user_runs.values_list("id", "text", "number", "task__may_have_attachments"))
    user_texts: dict[UUID | None, str] = {run_id: text for run_id, text, _, _ in rows}
    run_numbers: dict[UUID | None, int] = {run_id: number for run_id, _, number, may_have in rows if may_have}
    has_attachments = run_numbers or any("attachment_id" in message.data for message in messages)
    attachments = list(Attachment.objects.filter(task=task_id)) if has_attachments else []

    def build_entry(message: Message) -> ConversationEntry:
        if review := reviews.get(message.session_id):
            return ConversationEntry(message, review=review)
        if message.role != Message.Role.PROMPT:
            own_id = message.data.get("attachment_id")
            return ConversationEntry(message, attachments=[row for row in attachments if str(row.id) == own_id])
        sent = [row for row in attachments if row.run_number == run_numbers.get(message.run_id, 0)]
        return ConversationEntry(message, user_texts.get(message.run_id, ""), sent)

    return {
        "task_id": task_id,
        "session_id": session_id,
        "entries": list(map(build_entry, messages)),
        "cursor": cursor and _advance_cursor(cursor, messages),
        "max_content_length": MAX_CONTENT_LENGTH,
        "max_tool_text_length": MAX_TOOL_TEXT_LENGTH,
    }


def _advance_cursor(cursor: Cursor, messages: list[Message]) -> Cursor:
    return Cursor(
        cursor.first_seq,
        max([cursor.last_seq, *(message.seq for message in messages)]),
        max([cursor.updated_at_ms, *((message.updated_at - _EPOCH) // _MILLISECOND for message in messages)]),
    )
