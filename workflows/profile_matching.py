"""Match the `agent_profile` spec in a workflow file with an AgentProfile of this installation."""

from typing import Any

from kandev.core.text import truncate_text
from kandev.core.types import MAX_NAME
from workflows.agent_presets import PRESETS
from workflows.models import AgentProfile
from workflows.models.base import validate_record

type ProfileSpec = dict[str, Any]  # The keys are `agent_name` and _SETTING_KEYS.
_SETTING_KEYS = ("model", "mode", "config_options")


def build_spec(profile: AgentProfile) -> ProfileSpec:
    """The spec never includes the profile's command or environment variables."""
    preset = PRESETS.get(profile.agent_id)
    settings = {key: getattr(profile, key) for key in _SETTING_KEYS}
    return {"agent_name": preset.name if preset else profile.name, **settings}


def format_spec(spec: ProfileSpec) -> str:
    options = (f"{name}={value}" for name, value in sorted(spec["config_options"].items()))
    details = ", ".join(filter(None, [spec["model"], spec["mode"], *options]))
    return truncate_text(f"{spec['agent_name']} ({details})" if details else spec["agent_name"], MAX_NAME)


def get_preset_id(spec: ProfileSpec) -> str:
    """Return the preset id for an `agent_name` such as `Claude`, `Claude Code` or `claude-acp`, or "" if none."""
    name: str = spec["agent_name"].lower()
    for suffix in ("-acp", " code", " cli"):
        name = name.removesuffix(suffix)
    return name if name in PRESETS else ""


def matches_agent_name(profile: AgentProfile, agent_name: str) -> bool:
    """Whether `agent_name` names the preset of `profile`, or the profile itself."""
    preset_id = get_preset_id({"agent_name": agent_name})
    return (preset_id != "" and preset_id == profile.agent_id) or agent_name.casefold() == profile.name.casefold()


def find_profile(spec: ProfileSpec, profiles: list[AgentProfile]) -> AgentProfile | None:
    """Return the first profile whose spec equals `spec`, else the first with its preset or name and its settings."""
    preset_id, requested_settings = get_preset_id(spec), _normalize_settings(spec)

    def is_compatible(profile: AgentProfile) -> bool:
        settings = _normalize_settings(build_spec(profile))
        if preset_id:
            return profile.agent_id == preset_id and settings == requested_settings
        return profile.name.casefold() == spec["agent_name"].casefold() and all(
            requested in (None, actual) for requested, actual in zip(requested_settings, settings, strict=True)
        )

    exact_matches = (profile for profile in profiles if build_spec(profile) == spec)
    return next(exact_matches, None) or next(filter(is_compatible, profiles), None)


def _normalize_settings(spec: ProfileSpec) -> list[Any]:
    return [None if not spec[key] or spec[key] == "default" else spec[key] for key in _SETTING_KEYS]


def create_profile(spec: ProfileSpec) -> AgentProfile:
    settings = {key: spec[key] for key in _SETTING_KEYS}
    profile = AgentProfile(name=format_spec(spec), agent_id=get_preset_id(spec), **settings)
    validate_record(profile)
    profile.save()
    return profile
