"""The board's request input: query parameters and the onboarding form."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django import forms
from django.http import HttpRequest, QueryDict

from kandev.core.errors import ValidationFailed
from kandev.core.text import sanitize_text
from kandev.core.types import MAX_TEXT, MAX_TITLE
from tasks.authentication import TaskPrincipal
from workflows.agent_presets import PRESETS, Preset, is_preset_installed
from workflows.models import AgentProfile, Repository, Workflow
from workflows.permissions import filter_visible

CUSTOM_AGENT = "other"
MAX_INTEGER_DIGITS = 15


def get_query_integer(request: HttpRequest, name: str) -> int:
    """Parse the query parameter `name` as a non-negative integer. The default is 0."""
    text = request.GET.get(name) or "0"
    if not (text.isascii() and text.isdigit() and len(text) <= MAX_INTEGER_DIGITS):
        raise ValidationFailed(f"{name}: give a non-negative integer of at most {MAX_INTEGER_DIGITS} digits.", name)
    return int(text)


def get_query_id(request: HttpRequest, name: str) -> UUID | None:
    try:
        return UUID(text) if (text := request.GET.get(name)) else None
    except ValueError:
        raise ValidationFailed(f"{name}: give a UUID.", name) from None


def get_search_text(request: HttpRequest) -> str:
    return sanitize_text(request.GET.get("q", "")[:MAX_TITLE])


def get_nonblank_values(data: QueryDict, names: Iterable[str]) -> dict[str, str]:
    return {name: value for name in names if (value := str(data.get(name, ""))).strip()}


def get_attachment_choices(data: QueryDict) -> list[dict[str, object]]:
    return [{"attachment_id": value} for value in data.getlist("attachment_id")]


@dataclass(frozen=True)
class AgentChoice:
    value: str  # A profile's id, a key of `PRESETS`, or `CUSTOM_AGENT`.
    name: str
    is_ready: bool
    preset: Preset | None = None


class OnboardingForm(forms.Form):
    agent = forms.ChoiceField(error_messages={"required": "Choose an agent."})
    command = forms.CharField(required=False, max_length=MAX_TEXT)
    skip_agent_test = forms.BooleanField(required=False)
    shown_default_id = forms.UUIDField(required=False)  # The default that the page reported as broken.
    replace_default = forms.BooleanField(required=False)
    repository = forms.ModelChoiceField(Repository.objects.none(), required=False)
    local_path = forms.CharField(required=False, max_length=1000)
    title = forms.CharField(max_length=MAX_TITLE, error_messages={"required": "Give the task a title."})
    description = forms.CharField(required=False, max_length=MAX_TEXT)
    workflow = forms.ModelChoiceField(Workflow.objects.none())

    def __init__(self, principal: TaskPrincipal, data: QueryDict | None = None) -> None:
        self.agents = _list_agent_choices(principal)
        self.workflows = filter_visible(principal, Workflow).select_related("workspace")
        self.repositories = filter_visible(principal, Repository)
        ready_agent = next((agent.value for agent in self.agents if agent.is_ready), "")
        initial = {"agent": ready_agent, "workflow": self.workflows.first(), "repository": self.repositories.first()}
        super().__init__(data, initial={name: getattr(value, "pk", value) for name, value in initial.items()})
        fields: dict[str, Any] = self.fields
        fields["agent"].choices = [(agent.value, agent.name) for agent in self.agents]
        fields["workflow"].queryset, fields["repository"].queryset = self.workflows, self.repositories

    def clean_command(self) -> list[str]:
        if self.cleaned_data.get("agent") != CUSTOM_AGENT:
            return []
        try:
            arguments = shlex.split(self.cleaned_data["command"])
        except ValueError as error:
            raise forms.ValidationError(f"{error}.") from None
        if not arguments:
            raise forms.ValidationError("Give the command that starts the agent.")
        return arguments


def _list_agent_choices(principal: TaskPrincipal) -> list[AgentChoice]:
    profiles = list(filter_visible(principal, AgentProfile))
    choices = [AgentChoice(str(profile.id), profile.name, is_ready=True) for profile in profiles]
    if principal.is_staff:
        used_preset_ids = {profile.agent_id for profile in profiles}
        choices += [
            AgentChoice(preset_id, preset.name, is_preset_installed(preset_id), preset)
            for preset_id, preset in PRESETS.items()
            if preset_id not in used_preset_ids
        ]
        choices.append(AgentChoice(CUSTOM_AGENT, "Another ACP agent", is_ready=False))
    return choices
