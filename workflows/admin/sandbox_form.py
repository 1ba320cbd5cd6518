"""The admin's fields for the `sandbox` of an agent profile or a repository."""

from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from unfold.widgets import UnfoldBooleanSwitchWidget

from workflows.admin.fields import LineListField
from workflows.models.base import validate_json_field
from workflows.sandbox_settings import SANDBOX_LIST_FIELDS, SandboxSettings


class SandboxForm(forms.ModelForm[Any]):
    readable_paths = LineListField(help_text="Beyond the system and the toolchains on PATH, one per line: ~/.npmrc")
    writable_paths = LineListField(help_text="Beyond the task's own files, one per line.")
    allowed_hosts = LineListField(help_text="Reached without asking, one per line: name, *.name or name:port.")

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.initial.update({name: self.instance.sandbox.get(name, []) for name in SANDBOX_LIST_FIELDS})

    def clean(self) -> dict[str, Any] | None:
        for name in SANDBOX_LIST_FIELDS:
            try:
                values = validate_json_field(name, {name: self.cleaned_data.get(name, [])}, SandboxSettings)
                self.instance.sandbox = {**self.instance.sandbox, name: values[name]}
            except ValidationError as error:
                self.add_error(name, error.messages[0].rpartition("Value error, ")[2])
        return super().clean()


class ProfileSandboxForm(SandboxForm):
    disable_sandbox = forms.BooleanField(
        label="Run without a sandbox",
        required=False,
        widget=UnfoldBooleanSwitchWidget,
        help_text="Its tasks can then do all that the server's user can, including approving their own work.",
    )

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.initial["disable_sandbox"] = not self.instance.is_sandboxed

    def clean(self) -> dict[str, Any] | None:
        self.instance.sandbox = {**self.instance.sandbox, "enabled": not self.cleaned_data.get("disable_sandbox")}
        return super().clean()
