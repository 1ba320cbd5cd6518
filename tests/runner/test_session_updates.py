"""Reading an agent's output: framing, usage, activity, options, and content other than text."""

import asyncio
import base64
from types import SimpleNamespace
from uuid import uuid4

import pytest
from acp.schema import ClientCapabilities

from tasks.runner.acp import transcript
from tasks.runner.acp.adapters.registry import get_adapter
from tasks.runner.acp.client import CLIENT_CAPABILITIES
from tasks.runner.acp.line_reader import MessageLineReader
from tasks.runner.acp.session_config import SessionConfig
from tasks.runner.acp.turn_recorder import TurnRecorder

MESSAGE = b'{"jsonrpc":"2.0"}\n'
IMAGE = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(b"pixels").decode()}
CALL_USAGE = {"sessionUpdate": "token_usage", "usage": {"totalTokens": 25_000}}
CONTEXT_USAGE = {"sessionUpdate": "usage_update", "used": 900, "size": 10_000}


def record_updates(*updates, recorder=None):
    claim = SimpleNamespace(task_id=uuid4(), session_id=uuid4(), run_id=uuid4())
    recorder = recorder or TurnRecorder(claim, get_adapter(""))
    for update in updates:
        recorder.record_notification("session/update", {"update": update})
    return recorder


@pytest.mark.parametrize(
    "output",
    [
        b"\x1b[?25l\x1b]0;{title}\x07" + MESSAGE + b"\x1b(B\x1b[0m" + MESSAGE,
        b"Loading..." + MESSAGE + b'sent {"jsonrpc":"2.0","id":1}\n\n' + MESSAGE,
        b"\xef\xbb\xbf" + MESSAGE + MESSAGE,
    ],
)
def test_prefixes_and_log_lines_are_removed_from_stdout(output):
    async def read_messages():
        stream = asyncio.StreamReader()
        stream.feed_data(output)
        stream.feed_eof()
        reader = MessageLineReader(stream)
        return [await reader.readuntil(b"\n") for _ in range(2)]

    assert asyncio.run(read_messages()) == [MESSAGE, MESSAGE]


@pytest.mark.parametrize(
    ("updates", "reply", "expected_counts"),
    [
        ([CALL_USAGE, CONTEXT_USAGE, CALL_USAGE], {}, (50_000, None)),
        ([CALL_USAGE], {"usage": {"totalTokens": 25_000}}, (25_000, None)),
        ([CONTEXT_USAGE], {"usage": {"totalTokens": 100}}, (100, None)),
        ([CONTEXT_USAGE, CONTEXT_USAGE], {}, (900, None)),
        ([{**CONTEXT_USAGE, "cumulativeUsage": {"totalTokens": 50_000}}, CONTEXT_USAGE], {}, (0, 50_000)),
        ([], {"_meta": {"quota": {"model_usage": [{"token_count": {"totalTokens": 7}}] * 2}}}, (14, None)),
        ([{**CALL_USAGE, "usage": {"totalTokens": -1}}], {"usage": "none"}, (0, None)),
    ],
)
def test_tokens_are_counted_once_from_any_source(updates, reply, expected_counts):
    recorder = record_updates(*updates)
    recorder.record_reply(reply)
    assert (recorder.usage.token_count, recorder.usage.session_token_count) == expected_counts


@pytest.mark.parametrize(
    ("fields", "is_activity"),
    [
        ({"status": "in_progress", "_meta": {"elapsedTimeSeconds": 30}}, False),
        ({"rawOutput": "line"}, True),
        ({"_meta": {"terminal_output_delta": {"data": "line"}}}, True),
    ],
)
def test_tool_call_update_is_activity_only_if_it_has_new_output(fields, is_activity):
    recorder = record_updates({"sessionUpdate": "tool_call", "toolCallId": "1", "status": "in_progress"})
    recorder.last_activity_at = 0
    record_updates({"sessionUpdate": "tool_call_update", "toolCallId": "1", **fields}, recorder=recorder)
    assert (recorder.last_activity_at > 0) is is_activity


def test_tool_call_image_is_stored_once_and_its_link_is_output():
    content = [{"type": "content", "content": block} for block in (IMAGE, {"type": "resource_link", "uri": "a:b"})]
    update = {"sessionUpdate": "tool_call_update", "toolCallId": "1", "content": content}
    tool_message, image_message = record_updates(update, update).transcript.pop_unsaved_messages()
    assert (tool_message.data["output"], image_message.attachment) == ("a:b", b"pixels")


def test_attachment_over_the_size_limit_is_recorded_without_its_content(monkeypatch):
    monkeypatch.setattr(transcript, "MAX_TOTAL_ATTACHMENT_BYTES", 10)
    update = {"sessionUpdate": "agent_message_chunk", "content": IMAGE}
    messages = record_updates(update, update).transcript.pop_unsaved_messages()
    assert [(message.attachment, message.data["size"]) for message in messages] == [(b"pixels", 6), (None, 6)]


@pytest.mark.parametrize("value", ["on", "true"])
def test_boolean_option_accepts_the_value_of_its_select_form(value):
    config, requests = SessionConfig(), []
    config.update_from_message({"configOptions": [{"id": "fast", "type": "boolean", "currentValue": False}]})
    profile = SimpleNamespace(agent_id="", model="", mode="", config_options={"fast": value})

    async def send_request(method, **params):
        requests.append(params)
        return {}

    asyncio.run(
        config.apply_settings(
            SimpleNamespace(profile=profile, mode="", default_settings={}), send_request, use_plan_mode=False
        )
    )
    assert requests == [{"configId": "fast", "type": "boolean", "value": True}]


def test_boolean_options_are_advertised_where_the_acp_schema_expects_them():
    assert ClientCapabilities.model_validate(CLIENT_CAPABILITIES).session.config_options.boolean is not None
