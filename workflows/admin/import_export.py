"""The admin's import page and downloads."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.utils.http import content_disposition_header
from django.utils.text import slugify
from unfold.widgets import UnfoldAdminFileFieldWidget

from kandev.core.errors import ApplicationError, ValidationFailed
from kandev.core.tokens import hash_text
from workflows import builtin, serialization
from workflows.admin.base import get_visible_rows
from workflows.models import Workflow, Workspace
from workflows.queries import lock_workspace


@dataclass(frozen=True)
class ImportResult:
    report: serialization.ImportReport
    is_stored: bool
    is_stale: bool  # The confirmed preview is out of date, and `report` replaces it.
    confirmation_fields: dict[str, object]  # The hidden inputs that confirm this preview.


class ImportForm(forms.Form):
    """The first submission is a dry run. The second stores the file, if the result is the one that was previewed."""

    workspace = forms.ModelChoiceField(Workspace.objects.none(), empty_label="Choose a workspace")
    # Unfold's script throws on the change event of a file input that is not inside its own widget.
    file = forms.FileField(required=False, widget=UnfoldAdminFileFieldWidget, help_text="YAML or JSON, at most 1 MiB.")
    text = forms.CharField(label="Or its text", required=False, strip=False, widget=forms.Textarea({"rows": 12}))
    builtin_name = forms.ChoiceField(
        label="Or a built-in workflow",
        required=False,
        choices=[("", "None"), *((name, name.replace("-", " ").capitalize()) for name in builtin.WORKFLOW_NAMES)],
    )
    update = forms.BooleanField(
        label="Update workflows of the same name",
        required=False,
        help_text="Steps are matched by name, and tasks stay where they are. Otherwise such a workflow is skipped.",
    )
    # A browser cannot submit a file twice, and changes the line breaks of a text.
    encoded_content = forms.CharField(required=False, widget=forms.HiddenInput)
    expected_digest = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(*((request.POST, request.FILES) if request.method == "POST" else ()))
        workspaces = get_visible_rows(request, Workspace)
        workspace_field: Any = self.fields["workspace"]
        workspace_field.queryset = workspaces
        only_workspace = workspaces[0] if len(workspaces) == 1 else None
        self.initial["workspace"] = only_workspace or request.GET.get("workspace")

    def clean_encoded_content(self) -> bytes:
        try:
            return base64.b64decode(self.cleaned_data["encoded_content"])
        except ValueError:
            raise ValidationError("The previewed file was damaged. Choose it again.") from None

    def import_workflows(self, user: Any) -> ImportResult | None:
        if not self.is_valid():
            return None
        values = self.cleaned_data
        content = values["file"].read(serialization.MAX_BYTES + 1) if values["file"] else values["text"].encode()
        if not content and values["builtin_name"]:
            content = builtin.read_workflow_file(values["builtin_name"])
        try:
            if not (content := content or values["encoded_content"]):
                raise ValidationFailed("Choose a file, or paste its text.")
            if values["update"] and not user.has_perm("workflows.change_workflow"):
                raise ValidationFailed("You may add workflows, but not change them.")
            return self._run_import(user, content)
        except serialization.InvalidDocumentError as error:
            self.add_error(None, ValidationError(error.messages))
        except ApplicationError as error:
            self.add_error(None, error.message)
        return None

    def _run_import(self, user: Any, content: bytes) -> ImportResult:
        workspace, update, expected_digest = (
            self.cleaned_data[name] for name in ("workspace", "update", "expected_digest")
        )
        with transaction.atomic():
            lock_workspace(workspace.id)
            revisions = dict(workspace.workflows.values_list("name", "revision"))
            report = serialization.import_document(
                workspace,
                content,
                update=update,
                may_create_profiles=user.has_perm("workflows.add_agentprofile"),
                author=user.get_username(),
            )
            digest = hash_text(ascii((content, report, [revisions[name] for name in report.updated])))
            is_stored = digest == expected_digest
            transaction.set_rollback(not is_stored)
        fields = {
            "workspace": workspace.id,
            "update": update,
            "encoded_content": base64.b64encode(content).decode(),
            "expected_digest": digest,
        }
        return ImportResult(report, is_stored, bool(expected_digest) and not is_stored, fields)


def build_export_response(workflows: Iterable[Workflow], format: str = "yaml") -> HttpResponse:
    workflows = list(workflows)
    name = slugify(workflows[0].name, allow_unicode=True) if len(workflows) == 1 else "workflows"
    filename = f"{name or 'workflow'}.{'yml' if format == 'yaml' else format}"
    return HttpResponse(
        serialization.export_document(workflows, format),
        content_type=f"application/{format}; charset=utf-8",
        headers={"Content-Disposition": content_disposition_header(True, filename)},
    )
