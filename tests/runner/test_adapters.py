"""Vendor-specific message formats are understood for every profile, since a `command` may wrap any agent."""

import json
import sqlite3
import subprocess
from contextlib import closing
from uuid import uuid4

import pytest

from tasks.runner.acp.adapters.registry import ADAPTERS, get_adapter
from tasks.runner.acp.turn_recorder import TurnRecorder
from tasks.runner.acp.usage import TurnUsage
from workflows.agent_presets import PRESETS


class StubClaim:
    task_id = session_id = run_id = uuid4()


@pytest.fixture(params=["", *PRESETS])
def agent_id(request):
    return request.param


@pytest.fixture
def recorder(agent_id):
    return TurnRecorder(StubClaim(), get_adapter(agent_id))


def test_adapters_are_registered_under_preset_ids():
    assert ADAPTERS.keys() <= PRESETS.keys()


def test_gemini_traits_apply_only_to_the_gemini_preset(agent_id):
    adapter, is_gemini = get_adapter(agent_id), agent_id == "gemini"
    assert (adapter.uses_plan_mode, adapter.forgets_cancelled_turn) == (not is_gemini, is_gemini)


@pytest.mark.parametrize(
    ("tool_call", "announcement", "expected"),
    [
        ({"_meta": {"claudeCode": {"mcpServer": {"name": "kandev"}}}}, {}, True),
        ({"_meta": {"claudeCode": {"mcpServer": {"name": "other"}}}, "title": "kandev_x_kandev"}, {}, False),
        ({"_meta": {"gemini-cli": {"mcp": {"server_name": "kandev"}}}}, {}, True),
        ({"kind": "execute"}, {"_meta": {"is_mcp_tool_call": True}, "rawInput": {"server": "kandev"}}, True),
        ({"kind": "execute"}, {"rawInput": {"server": "kandev"}}, False),
        ({"kind": "other"}, {"kind": "other", "title": "kandev_step_complete_kandev"}, True),
        ({"kind": "execute", "title": "kandev_step_complete_kandev"}, {"kind": "execute", "title": "bash"}, False),
    ],
)
def test_kandev_tools_are_distinguished_from_similarly_named_calls(agent_id, tool_call, announcement, expected):
    assert get_adapter(agent_id).is_kandev_tool(tool_call, announcement) is expected


def test_terminal_output_deltas_are_concatenated(recorder):
    for delta in ("one ", "two"):
        update = {"sessionUpdate": "tool_call_update", "_meta": {"terminal_output_delta": {"data": delta}}}
        recorder.record_notification("session/update", {"update": update})
    assert [message.data["output"] for message in recorder.transcript.pop_unsaved_messages()] == ["one two"]


def test_cancelled_after_a_denied_plan_exit_is_a_normal_end_of_turn(agent_id):
    assert list(map(get_adapter(agent_id).map_denied_plan_exit, ["cancelled", "refusal"])) == ["end_turn", "refusal"]


@pytest.mark.parametrize(
    ("method_id", "variable_names", "expected"),
    [
        ("api-key", [], False),
        ("chat-gpt", [], True),
        ("oauth-personal", ["GEMINI_API_KEY"], True),
        ("gemini-api-key", [], True),
        ("gemini-api-key", ["GEMINI_API_KEY"], False),
    ],
)
def test_interactive_or_destructive_auth_methods_are_rejected(method_id, variable_names, expected):
    assert get_adapter("").rejects_auth_method(method_id, variable_names) is expected


def test_opencode_turn_counts_each_request_of_its_session_and_subagents(tmp_path):
    command, usage = get_adapter("opencode").build_usage_command("own", 2), TurnUsage()

    def count_tokens():
        options = {"env": {"XDG_DATA_HOME": str(tmp_path)}, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        usage.record_command_output(subprocess.run(command, text=True, **options).stdout)
        return usage.token_count

    usage.record_reply({"usage": {"totalTokens": 15}}, 0)
    assert count_tokens() == 15  # There is no database.
    tokens = {"input": 1, "output": 2, "reasoning": 3, "cache": {"read": 4, "write": 5}}
    data = json.dumps({"type": "step-finish", "tokens": tokens})
    parts = [("own", 1000), ("own", 2000), ("own", 3000), ("subagent", 3000), ("other", 3000)]
    (tmp_path / "opencode").mkdir()
    with closing(sqlite3.connect(tmp_path / "opencode/opencode.db", autocommit=True)) as database:
        database.execute("CREATE TABLE session AS SELECT 'subagent' AS id, 'own' AS parent_id")
        database.execute("CREATE TABLE part (session_id, time_created, data)")
        database.executemany("INSERT INTO part VALUES (?, ?, ?)", [(*part, data) for part in parts])
    assert count_tokens() == 45
    assert not get_adapter("claude").build_usage_command("own", 2)


@pytest.mark.parametrize(
    ("pool_id", "meter_id", "is_used"),
    [("plan", "five_hour", True), ("plan", "seven_day_opus", False), ("opus", "seven_day", False)],
)
def test_claude_reset_time_ignores_the_quota_of_another_model(pool_id, meter_id, is_used):
    recorder = TurnRecorder(StubClaim(), get_adapter("claude"))
    meter = {"meterId": meter_id, "status": "exceeded", "resetsAt": "2100-01-01T00:00:00Z"}
    pool = {"poolId": pool_id, "state": "exhausted", "meters": [meter]}
    recorder.record_notification("quota/status_update", {"pools": [pool]})
    assert recorder.vendor_state.plan_resets_at == (meter["resetsAt"] if is_used else "")
