"""The part of the onboarding form in which a user confirms or edits a new repository's proposed setup."""

from dataclasses import asdict
from typing import Any, Self

from django import forms
from django.http import QueryDict

from kandev.core.types import MAX_NAME, MAX_TEXT
from tasks.services.repository_setup import SetupProposal
from workflows.remote_urls import parse_remote_url

TEST_CHECK_NAME = "tests"
_CODE_ATTRIBUTES = {"spellcheck": "false", "autocapitalize": "off"}


def _build_text_field(label: str, help_text: str, row_count: int) -> forms.CharField:
    widget = forms.Textarea({"rows": row_count, **_CODE_ATTRIBUTES})
    return forms.CharField(label=label, help_text=help_text, required=False, max_length=MAX_TEXT, widget=widget)


class RepositorySetupForm(forms.Form):
    use_required_attribute = False  # The user may clear the path instead, and then needs no branch.

    inspected_path = forms.CharField(widget=forms.HiddenInput)
    default_branch = forms.CharField(
        label="Base branch",
        help_text="Tasks start from this branch, and are merged into it.",
        max_length=MAX_NAME,
        error_messages={"required": "Enter the branch that tasks start from."},
        widget=forms.TextInput({"autofocus": True, **_CODE_ATTRIBUTES}),
    )
    setup_script = _build_text_field("Setup script", "Runs with sh in each task's new checkout.", 3)
    test_command = _build_text_field(
        "Test command",
        f'The check "{TEST_CHECK_NAME}". The built-in workflows run it when an agent finishes, and before a merge.',
        1,
    )
    copy_files = _build_text_field(
        "Files to copy", "Globs of ignored files, one per line. Agents can read them. They are never committed.", 2
    )

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.is_for_url = parse_remote_url(self["inspected_path"].value() or "") is not None
        if self.is_for_url:
            del self.fields["copy_files"]
            self.fields["default_branch"].required = False
            self.fields["default_branch"].help_text += " Empty means the remote's default branch."

    @classmethod
    def from_proposal(cls, local_path: str, proposal: SetupProposal) -> Self:
        values = asdict(proposal) | {"inspected_path": local_path, "copy_files": "\n".join(proposal.copy_files)}
        return cls(initial=values)

    @classmethod
    def bind_if_current(cls, data: QueryDict) -> Self | None:
        """None if `data` has no setup fields, or if `local_path` has been edited since they were proposed."""
        inspected_path = data.get("inspected_path")
        return cls(data) if inspected_path and inspected_path == data.get("local_path", "").strip() else None

    def get_repository_values(self) -> dict[str, Any]:
        values = {name: text.replace("\r\n", "\n") for name, text in self.cleaned_data.items()}
        return {
            "default_branch": values["default_branch"],
            "setup_script": values["setup_script"],
            "checks": {TEST_CHECK_NAME: values["test_command"]} if values["test_command"] else {},
            "copy_files": [line.strip() for line in values.get("copy_files", "").split("\n") if line.strip()],
        }
