import json
import logging
from types import SimpleNamespace
from uuid import uuid4

import pytest

from kandev.core import masking
from tasks.runner.acp.adapters.registry import get_adapter
from tasks.runner.acp.transcript import MAX_MESSAGE_LENGTH, Transcript
from tests.factories import AGENT_COMMAND, DONE, WORK
from tests.runner.helpers import build_signal_op, create_profile
from tests.support.server import wait_until

SECRET = "sk-Zq81-long-secret-Xv93"
MASK = "[masked:API_KEY]"


@pytest.mark.parametrize(
    ("name", "value", "is_masked"),
    [
        ("API_KEY", "hunter2", True),
        ("DB_PASSWORD", "swordfish", True),
        ("ANYTHING", "a8f3-k29d-77", True),
        ("ANYTHING", "/k3Jd9/aB7fQ2x==", True),
        ("DATABASE", "postgres://app:p4ss-word@db/app", True),
        ("HOOK", "https://chat.example/hooks/T0K3N9x8y7", True),
        ("DEBUG", "1", False),
        ("USE_AUTH", "false", False),
        ("MAX_THINKING_TOKENS", "1000000", False),
        ("NODE_ENV", "production", False),
        ("PATH", "/usr/bin:/bin", False),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/home/me/key.json", False),
        ("ANTHROPIC_MODEL", "claude-opus-5", False),
        ("OPENAI_BASE_URL", "http://127.0.0.1:8080/v1", False),
    ],
)
def test_secrets_are_masked_and_settings_are_not(name, value, is_masked):
    masking.register_secret(name, value)
    assert masking.mask_secrets(f"({value})") == (f"([masked:{name}])" if is_masked else f"({value})")


def test_a_filter_on_an_encrypted_field_masks_nothing(admin_client):
    admin_client.get("/admin/workflows/workspace/", {"webhook_url": "3 tests failed"})
    assert masking.mask_secrets("3 tests failed") == "3 tests failed"


def test_escaped_forms_single_lines_and_url_passwords_are_masked():
    value = 'first "line" of the key\nsecond line of the kéy'
    masking.register_secret("KEY", value)
    masking.register_secret("DSN", "postgres://app:p4ss-word@db/app")
    text = f"{json.dumps(value)} {value.splitlines()[1]} p4ss-word"
    assert masking.mask_secrets(text) == '"[masked:KEY]" [masked:KEY] [masked:DSN]'


def test_log_handler_masks_arguments_and_tracebacks():
    masking.register_secret("API_KEY", SECRET)
    record = logging.LogRecord("x", logging.ERROR, "", 0, "%s", (SECRET,), (ValueError, ValueError(SECRET), None))
    [handler] = [handler for handler in logging.getLogger().handlers if handler.name == "stderr"]
    assert handler.format(record).count(MASK) == 2


@pytest.mark.parametrize("prefix", ["key: ", "x" * (MAX_MESSAGE_LENGTH - 10)], ids=["short", "at_message_boundary"])
def test_secret_streamed_by_character_is_never_saved(prefix):
    masking.register_secret("API_KEY", SECRET)
    transcript = Transcript(SimpleNamespace(task_id=uuid4(), session_id=uuid4(), run_id=uuid4()), get_adapter(""))
    saved_texts = {}
    for chunk in [prefix, *SECRET, " and sk-"]:
        transcript.add_update({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": chunk}})
        saved_texts |= {message.id: message.content for message in transcript.pop_unsaved_messages()}
        assert SECRET[:3] not in "".join(saved_texts.values())
    transcript.close_tool_calls()
    saved_texts |= {message.id: message.content for message in transcript.pop_unsaved_messages()}
    assert "".join(saved_texts.values()) == f"{prefix}{MASK} and sk-"


@pytest.mark.slow
def test_no_output_of_an_agent_or_a_script_reveals_a_variable(shared_server):
    server = shared_server
    profile = create_profile(server, env_vars={"API_KEY": SECRET})
    crashing_command = ["sh", "-c", 'echo "crashed with $API_KEY" >&2; exit 1', *AGENT_COMMAND]
    crashing_profile = create_profile(server, name="Crashing", command=crashing_command, env_vars={"API_KEY": SECRET})
    # The second check's output is cut inside the secret.
    checks = {"whole": "cat leak", "cut": "cat leak; head -c 15990 /dev/zero | tr '\\0' x"}
    repository = server.create_repository(checks=checks)
    workflow = server.create_workflow({**WORK, "required_checks": list(checks)}, DONE)

    def escape_secret(op):
        """The script is the task's description, so it spells the secret with JSON escapes."""
        return json.dumps(op).replace(SECRET, "".join(f"\\u{ord(character):04x}" for character in SECRET))

    ops = [
        ["sh", "echo $API_KEY | tee leak"],
        ["say", SECRET],
        ["ask", {"toolCallId": "1", "title": f"curl {SECRET}", "rawInput": {"header": SECRET}}],
        build_signal_op(f"Used {SECRET}."),
    ]
    description = f"<<S {escape_secret(ops)} S>>"
    task = server.create_task(workflow, repository=repository, agent_profile_id=profile, description=description)
    crashed_task = server.create_task(server.create_workflow(WORK, DONE), agent_profile_id=crashing_profile)
    reason = server.wait_for_reason(task, "permission")
    assert f"curl {MASK}" in reason["detail"]
    answer = {"answers": [{"question_id": "permission", "selected_options": ["Allow"]}]}
    question = server.call_api("POST", f"/questions/{reason['question_id']}/answer", answer)
    server.wait_for_state(task, "COMPLETED")
    assert f"crashed with {MASK}" in wait_until(lambda: server.get_task(crashed_task)["error"])

    [session] = server.list_history(task, "sessions")
    messages = server.call_api("GET", f"/task-sessions/{session['id']}/messages")
    runs = server.list_history(task, "runs")
    assert MASK in str(messages) and MASK in str(runs)
    exposed_text = str([messages, runs, question, *map(server.format_task_history, (task, crashed_task))])
    assert SECRET[:7] not in exposed_text and SECRET[-7:] not in exposed_text
