"""Converting a turn's session updates into `Message` rows, in order and within size limits."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from uuid import UUID

from django.utils import timezone

from kandev.core.masking import mask_secrets, strip_trailing_fragment
from kandev.core.text import truncate_text
from tasks.lifecycle.dispatch.turn_claims import TurnClaim
from tasks.models import Message
from tasks.runner.acp.adapters.base import AgentAdapter
from tasks.runner.acp.attachments import MAX_ATTACHMENT_BYTES, Attachment, parse_attachment
from tasks.runner.acp.messages import Json, extract_text, format_value, get_nested

MAX_MESSAGE_LENGTH = 32_000  # Longer text continues in a new message, so that saving a chunk rewrites a bounded row.
MAX_TOOL_FIELD_LENGTH = 8_000
MAX_CHARACTER_COUNT = 5_000_000
MAX_MESSAGE_COUNT = 10_000
MAX_TOTAL_ATTACHMENT_BYTES = 50 * 2**20
MAX_PLAN_ENTRY_COUNT = 100
MAX_TITLE_LENGTH = 500
_CHUNK_ROLES = {"agent_message_chunk": Message.Role.AGENT, "agent_thought_chunk": Message.Role.THOUGHT}
_PLAN_FIELDS = ("content", "status", "priority")
_OPEN_STATUSES = ("pending", "in_progress")


@dataclass
class ToolCall:
    announcement: Json  # The first update.
    fields: Json  # The result of all updates.

    def merge_update(self, update: Json) -> Json:
        """In ACP, a null field leaves the value unchanged."""
        return self.fields | {name: value for name, value in update.items() if value is not None}


class Transcript:
    def __init__(self, claim: TurnClaim, adapter: AgentAdapter) -> None:
        self._claim, self._adapter = claim, adapter
        self._last_message: Message | None = None
        self._last_chunk_key: object = None  # The role and `messageId` of the chunks in `_last_message`.
        self._tool_messages: dict[str, Message] = {}  # By `toolCallId`.
        self._unsaved_messages: dict[UUID, Message] = {}
        self._character_count = self._message_count = 0
        self._is_full = self._is_closed = False
        self._shortened_messages: dict[UUID, Message] = {}  # Saved without an end that may be the start of a secret.
        self._plan_message: Message | None = None
        self._attachment_keys: set[tuple[str, int]] = set()  # The `toolCallId` and the hash of each call's attachments.
        self._attachment_byte_count = 0
        self.open_tool_calls: dict[str, ToolCall] = {}  # By `toolCallId`, oldest first.

    def add_update(self, update: Json) -> None:
        kind = update.get("sessionUpdate")
        if kind in _CHUNK_ROLES and (attachment := parse_attachment(update.get("content"))):
            self._add_attachment(attachment)
        elif kind in _CHUNK_ROLES:
            self._add_chunk(_CHUNK_ROLES[kind], extract_text(update.get("content")), update.get("messageId"))
        elif kind in ("tool_call", "tool_call_update"):
            self._update_tool_call(str(update.get("toolCallId")), update)
            self._add_tool_attachments(str(update.get("toolCallId")), update.get("content") or ())
        elif kind == "plan" and isinstance(entries := update.get("entries"), list):
            self._replace_plan(entries)

    def describe_last_tool_call(self) -> str:
        """The title of the newest open call, on one line."""
        title = self._tool_messages[next(reversed(self.open_tool_calls))].content
        return " ".join(title.split()) or "(untitled)"

    def close_tool_calls(self) -> None:
        """Mark the open calls as failed. An agent leaves calls open when it is cancelled or crashes."""
        for call_id in self.open_tool_calls:
            message = self._tool_messages[call_id]
            message.data = {**message.data, "status": "failed"}
            if not self._is_full:
                self._unsaved_messages[message.id] = message
        self.open_tool_calls.clear()
        self._is_closed = True

    def end_message(self) -> None:
        """Make the next chunk start a new message."""
        self._last_chunk_key = None

    def pop_unsaved_messages(self) -> list[Message]:
        """Return copies, because a database thread saves them while the event loop appends to the originals."""
        originals = (
            {**self._shortened_messages, **self._unsaved_messages} if self._is_closed else self._unsaved_messages
        )
        self._unsaved_messages = {}
        return list(map(self._copy_message, originals.values()))

    def _copy_message(self, original: Message) -> Message:
        """Until the turn ends, omit an end that the next chunk may complete to a secret."""
        message = copy(original)
        message.updated_at = timezone.now()
        if not self._is_closed:
            if message.role != Message.Role.TOOL:
                message.content = strip_trailing_fragment(message.content)
            elif message.data.get("status") in _OPEN_STATUSES and "output" in message.data:
                message.data = {**message.data, "output": strip_trailing_fragment(message.data["output"])}
            if (message.content, message.data) != (original.content, original.data):
                self._shortened_messages[original.id] = original
        return message

    def _add_chunk(self, role: Message.Role, text: str, message_id: object) -> None:
        for offset in range(0, len(text), MAX_MESSAGE_LENGTH):
            segment, message = text[offset : offset + MAX_MESSAGE_LENGTH], self._last_message
            if not message or self._last_chunk_key != (role, message_id) or len(message.content) >= MAX_MESSAGE_LENGTH:
                previous_message = message if self._last_chunk_key == (role, message_id) and not self._is_full else None
                message, self._last_chunk_key = self._append_message(role), (role, message_id)
                if previous_message:  # A secret may span the boundary between the two messages.
                    content = strip_trailing_fragment(previous_message.content)
                    message.content = previous_message.content.removeprefix(content)
                    previous_message.content = content
                    self._unsaved_messages[previous_message.id] = previous_message
            if self._reserve_characters(len(segment)):
                message.content = mask_secrets(message.content + segment)
                self._unsaved_messages[message.id] = message

    def _update_tool_call(self, call_id: str, update: Json) -> None:
        if call_id not in self._tool_messages and not self._is_full:
            self._tool_messages[call_id], self._last_chunk_key = self._append_message(Message.Role.TOOL), None
            self._tool_messages[call_id].data = {"status": "pending"}
            self.open_tool_calls[call_id] = ToolCall(update, {})
        if call := self.open_tool_calls.get(call_id):
            call.fields = call.merge_update(update)
        if update.get("status") not in (None, *_OPEN_STATUSES):
            self.open_tool_calls.pop(call_id, None)
        if not (message := self._tool_messages.get(call_id)):
            return
        if output_delta := self._adapter.get_tool_output_delta(update):
            output = mask_secrets(message.data.get("output", "") + output_delta)
        else:
            content_texts = map(extract_text, update.get("content") or ())
            output = "\n".join(filter(None, content_texts)) or format_value(update.get("rawOutput"))
        fields = {
            "status": format_value(update.get("status")),
            "kind": format_value(update.get("kind")),
            "input": format_value(update.get("rawInput")),
            "output": output,
        }
        data = message.data | {
            name: truncate_text(text, MAX_TOOL_FIELD_LENGTH) for name, text in fields.items() if text
        }
        if self._reserve_characters(sum(map(len, data.values())) - sum(map(len, message.data.values()))):
            message.data = data
            message.content = truncate_text(format_value(update.get("title")), MAX_TITLE_LENGTH) or message.content
            self._unsaved_messages[message.id] = message

    def _add_tool_attachments(self, call_id: str, content: Iterable[object]) -> None:
        """Each update repeats the call's whole content. Links and text are in the call's output already."""
        for item in content:
            block = get_nested(item, "content")
            attachment = None if extract_text(block) else parse_attachment(block)
            if attachment and (key := (call_id, hash(attachment))) not in self._attachment_keys and not self._is_full:
                self._attachment_keys.add(key)
                self._add_attachment(attachment)

    def _add_attachment(self, attachment: Attachment) -> None:
        """Content over a size limit is omitted, and the message records its size."""
        message, self._last_chunk_key = self._append_message(Message.Role.ATTACHMENT), None
        if not self._reserve_characters(len(attachment.name) + len(attachment.uri)):
            return
        size = len(attachment.content or b"")
        if 0 < size <= min(MAX_ATTACHMENT_BYTES, MAX_TOTAL_ATTACHMENT_BYTES - self._attachment_byte_count):
            message.attachment = attachment.content
            self._attachment_byte_count += size
        message.content = attachment.name
        message.data = {
            "type": attachment.block_type,
            "uri": attachment.uri,
            "mime_type": attachment.mime_type,
            "size": size,
            "is_stored": message.attachment is not None,
        }
        self._unsaved_messages[message.id] = message

    def _replace_plan(self, entries: list[object]) -> None:
        """Each update has the whole plan, so a turn has one plan message."""
        if not self._plan_message:
            self._plan_message, self._last_chunk_key = self._append_message(Message.Role.PLAN), None
        items = [
            {name: truncate_text(format_value(get_nested(entry, name)), MAX_TITLE_LENGTH) for name in _PLAN_FIELDS}
            for entry in entries[:MAX_PLAN_ENTRY_COUNT]
        ]
        message, content = self._plan_message, "\n".join(f"[{item['status']}] {item['content']}" for item in items)
        if self._reserve_characters(len(content) - len(message.content)):
            message.content, message.data = content, {"entries": items}
            self._unsaved_messages[message.id] = message

    def _append_message(self, role: Message.Role) -> Message:
        self._message_count += 1
        claim = self._claim
        self._last_message = Message(task_id=claim.task_id, session_id=claim.session_id, run_id=claim.run_id, role=role)
        return self._last_message

    def _reserve_characters(self, count: int) -> bool:
        """Add `count` to the total, and return whether the transcript is still within its limits."""
        self._character_count += count
        is_over_limit = self._character_count > MAX_CHARACTER_COUNT or self._message_count > MAX_MESSAGE_COUNT
        if is_over_limit and not self._is_full:
            self._is_full = True
            notice = self._append_message(Message.Role.NOTICE)
            notice.content = "This turn's output exceeds the size limit, so the rest of it is not recorded."
            self._unsaved_messages[notice.id] = notice
        return not self._is_full
