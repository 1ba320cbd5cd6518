"""The agents that a profile can select by `agent_id`. To add one, add a table to presets.toml."""

import shutil
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files

MIN_NODE_VERSION = 26  # The major version of Node.js that the presets' packages are run with.


@dataclass(frozen=True, kw_only=True)
class PresetSandbox:
    """What the agent needs in the sandbox. Paths are relative to the home directory."""

    mode: str = ""  # The default, if the agent offers it. The sandbox is the boundary, so it asks about nothing.
    granted_tool_kinds: Sequence[str] = ()  # ACP tool kinds that it asks about even in `mode`. They are granted.
    environment: Mapping[str, str] = field(default_factory=dict)
    variables: Sequence[str] = ()  # Globs of the server's variables that it inherits.
    hosts: Sequence[str] = ()  # Its model API and its token refresh.
    blocked_hosts: Sequence[str] = ()  # Its telemetry, about which nobody should be asked.
    uses_npm_registry: bool = False
    settings: Sequence[str] = ()  # It gets a copy of a file, and reads a directory.
    toml_defaults: Mapping[str, str] = field(default_factory=dict)  # A `table.key = value` to add to each copy.
    credentials: Sequence[str] = ()  # JSON files. A token refresh is written back.
    conversations: Sequence[str] = ()  # Globs of the files that a session `{id}` left while it was not sandboxed.
    relocations: Mapping[str, str] = field(default_factory=dict)  # The directory that each variable moves.


@dataclass(frozen=True, kw_only=True)
class Preset:
    name: str
    package: str  # The npm package. It has no version, so that the user's npm selects the release.
    program: str  # The executable that the package installs.
    arguments: Sequence[str] = ()
    sign_in: str  # The shell command that signs the user in.
    environment: Mapping[str, str] = field(default_factory=dict)  # A profile's `env_vars` override these.
    sandbox: PresetSandbox = field(default_factory=PresetSandbox)


def _load_presets() -> dict[str, Preset]:
    tables = tomllib.loads(files(__name__).joinpath("presets.toml").read_text())
    return {
        preset_id: Preset(**table | {"sandbox": PresetSandbox(**table.get("sandbox", {}))})
        for preset_id, table in tables.items()
    }


PRESETS: Mapping[str, Preset] = _load_presets()


def get_preset_choices() -> list[tuple[str, str]]:
    """The choices of `AgentProfile.agent_id`. Migrations refer to this function, so a new preset needs none."""
    return [(preset_id, preset.name) for preset_id, preset in PRESETS.items()]


def is_preset_installed(preset_id: str) -> bool:
    return shutil.which(PRESETS[preset_id].program) is not None
