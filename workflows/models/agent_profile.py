from collections.abc import Mapping
from typing import Annotated

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import models
from pydantic import StringConstraints

from kandev.core.db.encrypted_field import EncryptedField, UnreadableSecretError
from kandev.core.types import MAX_NAME, Name, ShortText, Text
from workflows.agent_presets import PRESETS, get_preset_choices
from workflows.models.base import TimestampedModel, validate_json_field
from workflows.sandbox_settings import SandboxSettings, get_default_sandbox

MAX_VARIABLE_COUNT = 200
Variable = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class AgentProfile(TimestampedModel):
    name = models.CharField(max_length=MAX_NAME)
    agent_id = models.CharField("agent", max_length=40, blank=True, choices=get_preset_choices)
    command = models.JSONField(default=list, blank=True, help_text='Any other ACP agent: ["my-agent", "--acp"].')
    model = models.CharField(max_length=MAX_NAME, blank=True)
    mode = models.CharField(max_length=MAX_NAME, blank=True)
    config_options = models.JSONField(default=dict, blank=True)
    env_vars = EncryptedField("environment variables", default=dict)
    auto_approve = models.BooleanField(default=False, help_text="Grant every permission that the agent asks for.")
    sandbox = models.JSONField(default=get_default_sandbox, blank=True)

    class Meta:
        ordering = ("created_at", "id")

    def __str__(self) -> str:
        return self.name

    @property
    def is_sandboxed(self) -> bool:
        return SandboxSettings.combine(self.sandbox).enabled

    def change_env_vars(self, changes: Mapping[str, str | None]) -> None:
        """Set each variable, or remove it if its value is None. No other one is decrypted, so it needs no old key."""
        variables = {**vars(self)["env_vars"], **changes}
        self.env_vars = {name: value for name, value in variables.items() if value is not None}

    env_var_changes = property(fset=change_env_vars)  # So that `save_record` can assign it.

    def list_env_var_names(self) -> list[str]:
        return sorted(vars(self)["env_vars"])

    def find_decryption_error(self) -> str:
        try:
            _ = self.env_vars
        except UnreadableSecretError as error:
            return error.message
        return ""

    def clean(self) -> None:
        self.sandbox = validate_json_field("sandbox", self.sandbox or {}, SandboxSettings)
        # Not errors of `env_vars`, which is no field of the admin's form.
        if problem := self.find_decryption_error():
            raise ValidationError({NON_FIELD_ERRORS: problem})
        if len(self.env_vars or {}) > MAX_VARIABLE_COUNT:
            raise ValidationError({NON_FIELD_ERRORS: f"A profile may have {MAX_VARIABLE_COUNT} variables at most."})
        self.command = validate_json_field("command", self.command or [], list[Text])
        self.config_options = validate_json_field("config_options", self.config_options or {}, dict[Name, ShortText])
        self.env_vars = validate_json_field("env_vars", self.env_vars or {}, dict[Variable, Text])
        if self.command and not self.command[0].strip():
            raise ValidationError({"command": "The first item of the command must name a program."})
        if not self.agent_id and not self.command:
            raise ValidationError({"agent_id": f"Choose an agent ({', '.join(PRESETS)}), or give a command."})
