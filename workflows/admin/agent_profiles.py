"""The admin of agent profiles."""

from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from unfold.widgets import (
    UnfoldAdminCheckboxSelectMultipleWidget,
)

from kandev.core.types import Text
from workflows.admin.base import RecordAdmin
from workflows.admin.fields import CommandLineField, KeyValueField, SecretKeyValueField
from workflows.admin.history import HistoryAdmin
from workflows.admin.sandbox_form import ProfileSandboxForm
from workflows.models import AgentProfile
from workflows.models.agent_profile import Variable
from workflows.models.base import validate_json_field
from workflows.sandbox_settings import SANDBOX_LIST_FIELDS


class ProfileForm(ProfileSandboxForm):
    command = CommandLineField(
        required=False,
        help_text="Any other ACP agent: my-agent --acp. It runs without a shell.",
    )
    config_options = KeyValueField(help_text="The agent's own options, one per line, such as effort=high.")
    set_variables = SecretKeyValueField(
        label="Set environment variables", help_text="NAME=value, one per line. A value is never shown again."
    )
    remove_variables = forms.MultipleChoiceField(
        required=False,
        label="Stored variables",
        help_text="Select the variables to remove.",
        widget=UnfoldAdminCheckboxSelectMultipleWidget,
    )

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        remove_field: Any = self.fields["remove_variables"]
        remove_field.choices = [(name, name) for name in self.instance.list_env_var_names()]
        if not remove_field.choices:
            remove_field.help_text = "None."

    def clean_set_variables(self) -> Any:
        try:
            return validate_json_field("set_variables", self.cleaned_data["set_variables"], dict[Variable, Text])
        except ValidationError:
            raise ValidationError("A variable name may contain only letters, digits and _.") from None

    def full_clean(self) -> None:
        super().full_clean()
        if self.errors and self.data.get("set_variables"):
            self.add_error("set_variables", "Nothing was saved, so enter these again.")

    def _post_clean(self) -> None:
        """Apply the changes before the model is validated, so that an unreadable variable can be replaced."""
        removed_variables = dict.fromkeys(self.cleaned_data.get("remove_variables", ()))
        self.instance.change_env_vars(removed_variables | self.cleaned_data.get("set_variables", {}))
        super()._post_clean()  # type: ignore[misc]


@admin.register(AgentProfile)
class AgentProfileAdmin(HistoryAdmin, RecordAdmin):
    form = ProfileForm
    list_display = ("name", "agent_id", "model", "mode", "auto_approve")
    fields = (
        *("name", "agent_id", "command", "model", "mode", "config_options"),
        *("auto_approve", "set_variables", "remove_variables"),
        *SANDBOX_LIST_FIELDS,
        "disable_sandbox",
    )
