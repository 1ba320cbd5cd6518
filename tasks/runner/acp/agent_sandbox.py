"""What an agent needs in its sandbox: its own variables, settings, sign-in and model API."""

import fnmatch
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

from tasks.confinement import Confinement
from tasks.process_environment import build_child_environment
from tasks.runner.executors.base import SandboxSpec
from tasks.sandbox.files import read_file
from tasks.sandbox.gateway import HostAuthority, NetworkSpec
from tasks.sandbox.home import AgentFiles
from tasks.sandbox.host_paths import list_program_paths
from workflows.agent_presets import PRESETS, PresetSandbox
from workflows.models import AgentProfile
from workflows.sandbox_settings import format_host, split_host

NPM_TIMEOUT_SECONDS = 20
_SESSION_ID = re.compile(r"[0-9a-f-]{36}")
_BASE_URL = re.compile(r"""^[^#\n]*?(\w*(?:base_?url|api_base))["']?\s*[:=]\s*["']?(https?://[^\s"']+)""", re.I | re.M)
_BASE_URL_KEYS = ("base_url", "baseURL", "openai_base_url", "chatgpt_base_url")


def build_agent_sandbox(
    profile: AgentProfile,
    confinement: Confinement,
    server_url: str,
    authority: HostAuthority | None,
    *,
    uses_npx: bool,
    session_id: str = "",
) -> tuple[SandboxSpec, dict[str, str]]:
    """Also return the environment variables of the preset and the profile. It may block."""
    preset = PRESETS.get(profile.agent_id)
    needs = preset.sandbox if preset else PresetSandbox()
    inherited = {name: os.environ[name] for glob in needs.variables for name in fnmatch.filter(os.environ, glob)}
    variables = {
        **inherited,
        **(preset.environment if preset else {}),
        **{name: value for name, value in needs.environment.items() if name not in inherited},
        **profile.env_vars,
    }
    home = Path(variables.pop("HOME", Path.home()) if preset else Path.home())
    directories = {
        prefix: variables.pop(name, "") or os.environ.get(name) for name, prefix in needs.relocations.items()
    }
    agent_files = AgentFiles(
        settings=_locate_files(needs.settings, home, directories),
        toml_defaults=needs.toml_defaults,
        credentials=_locate_files(needs.credentials, home, directories),
        conversation=_find_conversation(needs.conversations, session_id, home, directories),
    )
    urls = _list_base_urls(variables, agent_files, needs.variables if preset else ["*"])
    if uses_npx or needs.uses_npm_registry:
        urls.append(variables.setdefault("npm_config_registry", _read_npm_registry()))
    network = NetworkSpec(
        allowed_hosts=(*needs.hosts, *_list_hosts(urls), *confinement.settings.allowed_hosts),
        blocked_hosts=needs.blocked_hosts,
        server_url=server_url,
        authority=authority,
    )
    readable_paths = _list_stdio_proxy_paths()
    return SandboxSpec(
        confinement=confinement, network=network, agent_files=agent_files, readable_paths=readable_paths
    ), variables


def _locate_files(names: Iterable[str], home: Path, directories: Mapping[str, str | None]) -> dict[str, Path]:
    """`directories` has the value of each variable that moves a directory of the agent's, such as `CODEX_HOME`."""
    sources = {}
    for name in names:
        sources[name] = home / name
        for prefix, directory in directories.items():
            if directory and name.startswith(prefix):
                sources[name] = Path(directory, name.removeprefix(f"{prefix}/"))
    return sources


def _find_conversation(
    patterns: Iterable[str], session_id: str, home: Path, directories: Mapping[str, str | None]
) -> dict[str, Path]:
    """The files of a session that began without a sandbox. The agent chose `session_id`, so it may be a glob."""
    sources: dict[str, Path] = {}
    for pattern in patterns if _SESSION_ID.fullmatch(session_id) else ():
        prefix, _, rest = pattern.format(id=session_id).partition("/*")
        directory = _locate_files([prefix], home, directories)[prefix]
        sources |= {f"{prefix}/{path.relative_to(directory)}": path for path in directory.glob(f"*{rest}")}
    return sources


def _list_base_urls(variables: Mapping[str, str], agent_files: AgentFiles, vendor_globs: Sequence[str]) -> list[str]:
    """The model's. A variable of the project's own, such as `APP_BASE_URL`, must not open its host."""

    def is_vendor_variable(name: str) -> bool:
        return any(fnmatch.fnmatchcase(name, glob) for glob in vendor_globs)

    # A file outside the agent's directory, ~/.claude.json, has the addresses of other services.
    config_files = (path for name, path in agent_files.settings.items() if "/" in name and path.suffix != ".md")
    texts = [f"{name}={value}" for name, value in variables.items() if is_vendor_variable(name)]
    texts += map(os.fsdecode, map(read_file, config_files))
    matches = (match for text in texts for match in _BASE_URL.findall(text.replace(",", "\n")))
    return [url for key, url in matches if key in _BASE_URL_KEYS or is_vendor_variable(key)]


def _list_hosts(urls: Iterable[str]) -> Iterator[str]:
    for url in urls:
        with suppress(ValueError):
            parts = urlsplit(url)
            host = format_host(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))
            if "*" not in split_host(host)[0]:
                yield host


@cache
def _read_npm_registry() -> str:
    """The sandbox has no ~/.npmrc, which may hold a token for publishing."""
    with suppress(OSError, subprocess.SubprocessError):
        command = ("npm", "config", "get", "registry")
        options = {"cwd": "/", "env": build_child_environment(), "timeout": NPM_TIMEOUT_SECONDS}
        return str(subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, **options).strip())  # type: ignore[call-overload]
    return ""


@cache
def _list_stdio_proxy_paths() -> tuple[str, ...]:
    """An agent without an HTTP client runs `run_mcp` in its sandbox."""
    packages = (str(files(name)) for name in ("kandev", "mcp_gateway", "tasks", "workflows"))
    return (*list_program_paths(sys.executable), *packages)
