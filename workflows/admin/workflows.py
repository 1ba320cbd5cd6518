"""The admin of workflows: settings, step editor, diagram and lint findings."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.options import IS_POPUP_VAR
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import Count
from django.forms.models import model_to_dict
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.defaultfilters import pluralize
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.views.decorators.http import require_POST

from kandev.core.errors import ApplicationError, ValidationFailed
from workflows import serialization
from workflows.admin import labels
from workflows.admin.base import WorkspaceRecordAdmin, get_visible_rows
from workflows.admin.diagram import build_diagram
from workflows.admin.history import HistoryAdmin
from workflows.admin.import_export import ImportForm, build_export_response
from workflows.admin.step_forms import StepFormSet, build_empty_profile_label
from workflows.engine.definitions import MAX_STEPS
from workflows.lint import lint_workflow
from workflows.models import Workflow
from workflows.queries import get_workflow_definition
from workflows.services import records


class WorkflowForm(forms.ModelForm[Workflow]):
    class Meta:
        labels = {"agent_profile": "Agent", "subtask_workflow": "Workflow for subtasks"}
        help_texts = {
            "agent_profile": "The default for steps that have no agent.",
            "subtask_workflow": "Where the subtasks of its tasks start.",
            "style": "Office agents have no completion signal and cannot create tasks.",
        }

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        workflow = self.instance
        self.steps = StepFormSet(workflow, self.data if self.is_bound else None)  # type: ignore[arg-type]
        fields: Any = self.fields
        if "subtask_workflow" in fields:
            fields["agent_profile"].empty_label = build_empty_profile_label(
                workflow, "The task's agent, or the workspace's"
            )
            fields["subtask_workflow"].empty_label = "This workflow"
            if workflow.workspace_id:
                fields["subtask_workflow"].queryset = workflow.workspace.workflows.all()

    def clean(self) -> None:
        super().clean()
        values, workflow = self.cleaned_data, self.instance
        workspace_id = values["workspace"].id if values.get("workspace") else workflow.workspace_id
        try:  # `save_record` checks this too, but its error would discard the form's input.
            records.require_unused_name(
                Workflow(id=workflow.id, workspace_id=workspace_id, name=values.get("name", ""))
            )
        except ValidationFailed as error:
            self.add_error("name", error.fields["name"])
        if self.steps.exceeds_form_limit:
            raise ValidationError(f"A workflow has {MAX_STEPS} steps at most.")
        if not self.steps.is_valid():
            raise ValidationError("A step has invalid fields. Correct the errors in the expanded step below.")


@admin.register(Workflow)
class WorkflowAdmin(HistoryAdmin, WorkspaceRecordAdmin):
    form = WorkflowForm
    list_display = ("name", "description", "get_step_count", "format_lint_summary", "workspace")
    actions = ("export_selected",)
    allows_overwrite = False  # The form lacks the steps that were added since, and saving it would delete them.
    fieldsets = (
        ("Workflow", {"fields": ("workspace", "name", "description", "subtask_workflow")}),
        (
            "Prompt, agent and style of all steps",
            {"classes": ["collapse"], "fields": ("prompt", "agent_profile", "style")},
        ),
    )

    class Media:
        css = {"all": ["workflows/editor.css"]}
        js = [
            f"workflows/{name}.js" for name in ("actions", "session_rules", "review_settings", "participants", "editor")
        ]

    def get_queryset(self, request: HttpRequest) -> Any:
        return super().get_queryset(request).annotate(step_count=Count("steps")).order_by("created_at", "id")

    def get_version_values(self, request: HttpRequest, obj: Any) -> dict[str, Any]:
        steps = list(obj.steps.all())
        values = {f'the step "{step.name}"': model_to_dict(step, exclude=["position"]) for step in steps}
        values |= {"the list of steps": {step.id: step.name for step in steps}}
        return super().get_version_values(request, obj) | values

    @admin.display(description="Steps")
    def get_step_count(self, workflow: Any) -> int:
        return int(workflow.step_count)

    @admin.display(description="Lint")
    def format_lint_summary(self, workflow: Workflow) -> str:
        levels = [finding.level for finding in lint_workflow(workflow)]
        counts = {level: levels.count(level) for level in levels}
        return ", ".join(f"{count} {level}{pluralize(count)}" for level, count in counts.items()) or "Clean"

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **options: Any) -> Any:
        editor_labels = labels.build_editor_labels(options.get("obj"))
        context |= {"steps": context["adminform"].form.steps, "editor_labels": editor_labels}
        context |= {"show_save_and_continue": False, "show_save_and_add_another": False}
        if workflow := options.get("obj"):
            context |= {
                "diagram": build_diagram(get_workflow_definition(workflow.id)),
                "findings": lint_workflow(workflow),
            }
        return super().render_change_form(request, context, *args, **options)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        form.steps.save()

    def response_change(self, request: HttpRequest, obj: Workflow) -> Any:
        """Redirect to the editor, which shows the lint findings, instead of the change list."""
        if IS_POPUP_VAR in request.POST:
            return super().response_change(request, obj)
        return self._redirect_to_editor(request, obj, f'"{obj}" is saved.')

    def response_add(self, request: HttpRequest, obj: Workflow, post_url_continue: str | None = None) -> Any:
        if IS_POPUP_VAR in request.POST:
            return super().response_add(request, obj, post_url_continue)
        return self._redirect_to_editor(request, obj, f'"{obj}" is saved.')

    def _redirect_to_editor(self, request: HttpRequest, workflow: Workflow, message: str) -> HttpResponse:
        messages.success(request, message)
        return redirect("admin:workflows_workflow_change", workflow.id)

    def get_urls(self) -> list[URLPattern]:
        admin_view = self.admin_site.admin_view
        return [
            path("import/", admin_view(self.import_view), name="workflows_workflow_import"),
            path("<uuid:id>/export/", admin_view(self.export_view), name="workflows_workflow_export"),
            path(
                "<uuid:id>/duplicate/",
                admin_view(require_POST(self.duplicate_view)),
                name="workflows_workflow_duplicate",
            ),
            *super().get_urls(),
        ]

    @admin.action(description="Export selected workflows", permissions=["view"])
    def export_selected(self, request: HttpRequest, queryset: Any) -> HttpResponse:
        return build_export_response(queryset)

    def export_view(self, request: HttpRequest, id: str) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        return build_export_response(
            [get_object_or_404(get_visible_rows(request, Workflow), id=id)], "json" if "json" in request.GET else "yaml"
        )

    def duplicate_view(self, request: HttpRequest, id: str) -> HttpResponse:
        if not (self.has_add_permission(request) and self.has_view_permission(request)):
            raise PermissionDenied
        try:
            original = get_object_or_404(get_visible_rows(request, Workflow), id=id)
            copy = serialization.duplicate_workflow(original, request.user.get_username())
        except ApplicationError as error:
            messages.error(request, error.message)
            return redirect("admin:workflows_workflow_change", id)
        self.log_addition(request, copy, "Duplicated.")
        return self._redirect_to_editor(request, copy, f'Created the copy "{copy}".')

    def import_view(self, request: HttpRequest) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        form = ImportForm(request)
        context = {**self.admin_site.each_context(request), "opts": self.opts, "title": "Import workflows"}
        result = form.import_workflows(request.user)
        context |= {"form": form, "result": result}
        if result and result.is_stored:
            context["imported_workflows"] = form.cleaned_data["workspace"].workflows.filter(
                name__in=result.report.created + result.report.updated
            )
        return TemplateResponse(request, "admin/workflows/workflow/import.html", context)
