"""A dummy sign-in in each agent's own file format, with the agent's default settings apart from its model's URL."""

import getpass
import hashlib
import json
import os
import socket
import time

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tests.agents.agent_settings import build_opencode_config, write_file

TOKEN = "dummy-token-from-a-file"
SETTINGS_FILES = {
    "claude": ".claude/settings.json",
    "codex": ".codex/config.toml",
    "gemini": ".gemini/settings.json",
    "opencode": ".config/opencode/opencode.json",
}
CREDENTIAL_FILES = {
    "claude": ".claude/.credentials.json",
    "codex": ".codex/auth.json",
    "gemini": ".gemini/gemini-credentials.json",
    "opencode": ".local/share/opencode/auth.json",
}


def write_sign_in(agent_id, home, mock_url):
    """Return the `env_vars` of the agent's profile."""
    settings, credentials, variables = SIGN_IN_BUILDERS[agent_id](mock_url)
    write_file(home / SETTINGS_FILES[agent_id], settings)
    write_file(home / CREDENTIAL_FILES[agent_id], credentials)
    return variables


def build_claude_sign_in(mock_url):
    account = {
        "accessToken": TOKEN,
        "refreshToken": "dummy",
        "expiresAt": int(time.time() + 86400) * 1000,
        "scopes": ["user:inference", "user:profile", "user:mcp_servers"],
        "subscriptionType": "max",
    }
    return json.dumps({"env": {"ANTHROPIC_BASE_URL": mock_url}}), json.dumps({"claudeAiOauth": account}), {}


def build_codex_sign_in(mock_url):
    config = f"""\
model_provider = "mock"

[model_providers.mock]
name = "Mock"
base_url = "{mock_url}/v1"
wire_api = "responses"
requires_openai_auth = true
"""
    return config, json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": TOKEN}), {}


def build_gemini_sign_in(mock_url):
    """Without a keyring, Gemini encrypts the API key with a key that it derives from the host and user names."""
    entry = {"serverName": "default-api-key", "token": {"accessToken": TOKEN, "tokenType": "ApiKey"}}
    plaintext = json.dumps({"gemini-cli-api-key": {"default-api-key": json.dumps(entry)}}).encode()
    salt, nonce = f"{socket.gethostname()}-{getpass.getuser()}-gemini-cli".encode(), os.urandom(12)
    key = hashlib.scrypt(b"gemini-cli-oauth", salt=salt, n=16384, r=8, p=1, dklen=32)
    ciphertext = AESGCM(key).encrypt(nonce, plaintext, None)
    credentials = ":".join(part.hex() for part in (nonce, ciphertext[-16:], ciphertext[:-16]))
    settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "model": {"name": "gemini-2.5-flash"}}
    return json.dumps(settings), credentials, {"GOOGLE_GEMINI_BASE_URL": mock_url}


def build_opencode_sign_in(mock_url):
    return json.dumps(build_opencode_config(mock_url)), json.dumps({"mock": {"type": "api", "key": TOKEN}}), {}


SIGN_IN_BUILDERS = {
    "claude": build_claude_sign_in,
    "codex": build_codex_sign_in,
    "gemini": build_gemini_sign_in,
    "opencode": build_opencode_sign_in,
}
