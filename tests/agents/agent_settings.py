"""Launch settings that restrict a real agent to a temporary directory and the mock model."""

import json
import os
import shutil
from pathlib import Path
from urllib.parse import urlsplit

from workflows.agent_presets import PRESETS

API_KEY = "dummy-key"


def build_server_environment(directory):
    """The whole environment of a server that launches real agents. Never merge it with os.environ."""
    home, temporary_directory = Path(directory, "home"), Path(directory, "tmp")
    temporary_directory.mkdir(parents=True, exist_ok=True)
    write_file(home / ".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
    programs = filter(None, map(shutil.which, ["node", *(preset.program for preset in PRESETS.values())]))
    return {
        "PATH": os.pathsep.join(dict.fromkeys([*(str(Path(path).parent) for path in programs), "/usr/bin", "/bin"])),
        "HOME": str(home),
        "TMPDIR": str(temporary_directory),
        "SHELL": "/bin/bash",
        "LANG": "C.UTF-8",
        "NO_BROWSER": "1",
        "DO_NOT_TRACK": "1",
    }


def configure_agent(agent_id, home, mock_url):
    """Write the agent's settings under `home`, and return the `env_vars` of its profile.

    They exclude the preset's own `environment`, so that a test fails if the preset lacks a required variable.
    """
    if urlsplit(mock_url).hostname != "127.0.0.1":
        raise ValueError(f"A real agent may only be pointed at the mock model on 127.0.0.1, not at {mock_url}.")
    if not shutil.which(program := PRESETS[agent_id].program):
        raise FileNotFoundError(f"{program} is not on PATH. Run the tests through tests/agents/run.sh.")
    return AGENT_CONFIGURATORS[agent_id](Path(home), mock_url)


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


# Retries are off wherever an agent allows it: a scripted API error would take minutes to surface.


def configure_claude(home, mock_url):
    return {
        "ANTHROPIC_BASE_URL": mock_url,
        "ANTHROPIC_API_KEY": API_KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_AUTOUPDATER": "1",
        "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
    }


def configure_codex(home, mock_url):
    config = f"""\
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false

[model_providers.mock]
name = "Mock"
base_url = "{mock_url}/v1"
wire_api = "responses"
env_key = "MOCK_API_KEY"
request_max_retries = 0
stream_max_retries = 0
"""
    write_file(home / ".codex/config.toml", config)
    return {"MOCK_API_KEY": API_KEY}


def configure_gemini(home, mock_url):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 1},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "model": {"name": "gemini-2.5-flash"},  # With "auto", a second model picks one for each request.
    }
    write_file(home / ".gemini/settings.json", json.dumps(settings))
    return {"GEMINI_API_KEY": API_KEY, "GOOGLE_GEMINI_BASE_URL": mock_url}


def build_opencode_config(mock_url, **options):
    modalities = {"input": ["text", "image"], "output": ["text"]}
    model = {"limit": {"context": 200_000, "output": 8000}, "modalities": modalities}
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{mock_url}/v1", **options},
        "models": dict.fromkeys(("model", "other"), model),
    }
    return {"provider": {"mock": provider}, "model": "mock/model"}


def configure_opencode(home, mock_url):
    config = build_opencode_config(mock_url, apiKey=API_KEY) | {"enabled_providers": ["mock"], "share": "disabled"}
    disabled_features = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    return {
        "OPENCODE_CONFIG_CONTENT": json.dumps(config),
        "OPENCODE_PURE": "1",
        "npm_config_offline": "true",  # It installs its plugin package on start otherwise.
        **{f"OPENCODE_DISABLE_{name}": "1" for name in disabled_features},
    }


AGENT_CONFIGURATORS = {
    "claude": configure_claude,
    "codex": configure_codex,
    "gemini": configure_gemini,
    "opencode": configure_opencode,
}
