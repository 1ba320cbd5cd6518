"""What a task's private home directory gets of the user's agent files. tests/agents has the real agents read them."""

import tomllib

import pytest

from tasks.confinement import Confinement
from tasks.runner.acp.agent_sandbox import build_agent_sandbox
from tasks.sandbox.home import prepare_home
from workflows.models import AgentProfile
from workflows.sandbox_settings import SandboxSettings

SESSION_ID, OTHER_SESSION_ID = (f"{digit * 8}-0000-4000-8000-000000000000" for digit in "12")


@pytest.fixture(autouse=True)
def user_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for name in ("CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "user"


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def build_sandbox_spec(directory, agent_id, session_id="", **variables):
    confinement = Confinement(
        roots=(directory / "work",), home_directory=directory / "home", settings=SandboxSettings()
    )
    profile = AgentProfile(agent_id=agent_id, env_vars=variables)
    spec, _ = build_agent_sandbox(profile, confinement, "", None, uses_npx=False, session_id=session_id)
    return spec


def create_private_home(*arguments, **variables):
    spec = build_sandbox_spec(*arguments, **variables)
    prepare_home(spec.confinement, (), spec.agent_files)
    return spec.confinement.home_directory


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (None, {"features": {"plugins": False}}),
        ("[a]\nb = 1", {"features": {"plugins": False}, "a": {"b": 1}}),
        ("a = 1\n[features] # Mine.\nb = true", {"features": {"plugins": False, "b": True}, "a": 1}),
        ("[features]", {"features": {"plugins": False}}),
        ("[features]\nplugins = true", {"features": {"plugins": True}}),
    ],
)
def test_codex_plugins_are_off_unless_the_user_config_sets_them(tmp_path, user_home, config, expected):
    if config:
        write_file(user_home / ".codex/config.toml", config)

    home = create_private_home(tmp_path, "codex")

    assert tomllib.loads((home / ".codex/config.toml").read_text()) == expected


@pytest.mark.parametrize(("session_id", "expected"), [(SESSION_ID, [SESSION_ID]), ("*", []), ("", [])])
def test_only_the_resumed_conversation_is_copied(tmp_path, user_home, session_id, expected):
    for name in (SESSION_ID, OTHER_SESSION_ID):
        write_file(user_home / f".claude/projects/work/{name}.jsonl", "{}")

    home = create_private_home(tmp_path, "claude", session_id)

    assert [path.stem for path in home.glob(".claude/projects/work/*")] == expected


@pytest.mark.parametrize(
    ("agent_id", "variable", "source", "destination"),
    [
        ("claude", "CLAUDE_CONFIG_DIR", ".claude.json", ".claude.json"),
        ("claude", "CLAUDE_CONFIG_DIR", f"projects/a/{SESSION_ID}.jsonl", f".claude/projects/a/{SESSION_ID}.jsonl"),
        ("codex", "CODEX_HOME", "AGENTS.md", ".codex/AGENTS.md"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini/settings.json", ".gemini/settings.json"),
    ],
)
def test_file_is_copied_from_a_relocated_directory(tmp_path, agent_id, variable, source, destination):
    write_file(tmp_path / "relocated" / source, "{}")

    home = create_private_home(tmp_path, agent_id, SESSION_ID, **{variable: str(tmp_path / "relocated")})

    assert (home / destination).read_text() == "{}"


def test_only_the_vendor_base_urls_are_allowed_hosts(tmp_path, user_home):
    settings = '{"env": {"ANTHROPIC_BASE_URL": "http://localhost:1", "BASE_URL": "http://localhost:2"}}'
    write_file(user_home / ".claude/settings.json", settings)
    variables = {"ANTHROPIC_BEDROCK_BASE_URL": "http://localhost:3", "APP_BASE_URL": "http://localhost:4"}

    hosts = build_sandbox_spec(tmp_path, "claude", **variables).network.allowed_hosts

    assert set(hosts) & {f"localhost:{port}" for port in range(1, 5)} == {"localhost:1", "localhost:3"}
