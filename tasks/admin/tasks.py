"""The task admin. It never saves the model: changed fields go to the lifecycle, like a request to the API."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from django import forms
from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html_join
from pydantic import TypeAdapter
from unfold.widgets import (
    UnfoldAdminCheckboxSelectMultipleWidget,
    UnfoldAdminTextareaWidget,
    UnfoldAdminTextInputWidget,
    UnfoldBooleanSwitchWidget,
)

from kandev.core.errors import ValidationFailed
from kandev.core.forms import validate_form_data
from kandev.core.text import format_count
from kandev.core.types import MAX_DATA_BYTES, MAX_DATA_DEPTH, MAX_NAME, JsonValue
from tasks import authentication, lifecycle, permissions, services
from tasks.actor import Actor
from tasks.admin.base import LargeTableAdmin, get_principal
from tasks.models import State, Task, TaskRepository
from tasks.queries import wait_reasons
from tasks.queries.search import TASK_SEARCH_FIELDS
from tasks.queries.task_versions import get_position_values
from tasks.schemas.requests import MAX_BULK, NewTask, TaskPatch
from workflows.admin.base import format_with_workspace
from workflows.admin.fields import MultilineTextField
from workflows.models import Repository, Workflow, WorkflowStep
from workflows.permissions import filter_visible

_VALUE_FIELDS = ("title", "description", "state", "priority", "is_ephemeral", "autopilot")
_FOREIGN_KEY_FIELDS = ("workflow_step", "parent", "agent_profile")
_MAX_LISTED_DELETIONS = 20


class ValidatingJsonDecoder(json.JSONDecoder):
    """Rejects JSON that is nested too deeply or has a lone surrogate, which `JSONField` could not render again."""

    def decode(self, text: str, *_: Any) -> Any:
        try:
            return TypeAdapter(JsonValue).validate_python(super().decode(text))
        except (ValueError, RecursionError) as error:
            raise json.JSONDecodeError(str(error), text, 0) from None


class TaskForm(forms.ModelForm[Task]):
    description = MultilineTextField(required=False, widget=UnfoldAdminTextareaWidget({"rows": 6}))
    metadata = forms.JSONField(
        required=False,
        decoder=ValidatingJsonDecoder,
        widget=UnfoldAdminTextareaWidget,
        error_messages={"invalid": f"Give JSON of at most {MAX_DATA_BYTES:,} bytes and {MAX_DATA_DEPTH} levels."},
    )
    archived = forms.BooleanField(required=False, widget=UnfoldBooleanSwitchWidget, help_text="With its open subtasks.")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["archived"] = self.instance.archived_at is not None
        for field in self.fields.values():
            # Compare with the values that the page rendered, or saving a title would revert an agent's later move.
            field.show_hidden_initial = True
        if not self.instance._state.adding and "workflow_step" in self.fields:
            self._limit_choices(self.instance)

    def _limit_choices(self, task: Task) -> None:
        fields: dict[str, Any] = self.fields
        steps = fields["workflow_step"].queryset.filter(workflow__workspace=task.workspace_id)
        # A stale form submits, unchanged, a step that the task has left.
        kept_ids = {str(task.workflow_step_id), self.data.get("initial-workflow_step") or str(task.workflow_step_id)}
        fields["workflow_step"].queryset = steps.filter(Q(allow_manual_move=True) | Q(id__in=kept_ids))
        fields["parent"].queryset = fields["parent"].queryset.filter(workspace=task.workspace_id)
        autocomplete = fields["parent"].widget.widget
        url = f"{autocomplete.get_url()}?{urlencode({'child_id': task.id})}"
        autocomplete.get_url = lambda: url

    def clean(self) -> None:
        """A new task's form offers the rows of every workspace, because its step determines the workspace."""
        super().clean()
        if not (step := self.cleaned_data.get("workflow_step")):
            return
        parent, repositories = self.cleaned_data.get("parent"), self.cleaned_data.get("linked_repositories", ())
        for name, rows in {"parent": [parent] if parent else [], "linked_repositories": repositories}.items():
            if row := next((row for row in rows if row.workspace_id != step.workflow.workspace_id), None):
                self.add_error(name, f'"{row}" is not in "{step.workflow.workspace}", the workspace of the step.')


def _filter_possible_parents(tasks: QuerySet[Task], request: HttpRequest) -> QuerySet[Task]:
    """`?child_id=` is the edited task, unless that is new."""
    if (child_id := request.GET.get("child_id")) and (child := tasks.filter(id=child_id).first()):
        tasks = tasks.filter(workspace=child.workspace_id).exclude(id=child.id)
    return tasks.filter(archived_at=None).exclude(state=State.CANCELLED)


def _list_repository_links(task: Task | None) -> list[TaskRepository]:
    return list(task.repository_links.select_related("repository")) if task else []


def _get_base_field_name(repository_id: UUID) -> str:
    return f"base_branch_{repository_id.hex}"


def _build_base_field(**options: Any) -> forms.CharField:
    return forms.CharField(required=False, max_length=MAX_NAME, widget=UnfoldAdminTextInputWidget, **options)


class RepositoryChoiceField(forms.ModelMultipleChoiceField[Repository]):
    def label_from_instance(self, repository: Repository) -> str:
        return format_with_workspace(repository)


def _build_repository_fields(request: HttpRequest, task: Task | None) -> dict[str, forms.Field]:
    """A base branch for each repository that `task` has, and one for those that the form adds."""
    links, repositories = _list_repository_links(task), filter_visible(get_principal(request), Repository)
    return {
        "linked_repositories": RepositoryChoiceField(
            (repositories.filter(workspace=task.workspace_id) if task else repositories).select_related("workspace"),
            label="Repositories",
            required=False,
            initial=[link.repository_id for link in links],
            widget=UnfoldAdminCheckboxSelectMultipleWidget,
        ),
        **{
            _get_base_field_name(link.repository_id): _build_base_field(
                label=f"Base branch of {link.repository}", initial=link.base_branch
            )
            for link in links
        },
        "base_branch": _build_base_field(label="Base branch of added repositories", help_text="Empty for the default."),
    }


class StepChoiceField(forms.ModelChoiceField[WorkflowStep]):
    def label_from_instance(self, step: WorkflowStep) -> str:
        return f"{format_with_workspace(step.workflow)} / {step}"


class WorkflowFilter(admin.SimpleListFilter):
    title = parameter_name = "workflow"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[Any, str]]:
        workflows = filter_visible(get_principal(request), Workflow).select_related("workspace")
        return [(str(workflow.id), format_with_workspace(workflow)) for workflow in workflows]

    def queryset(self, request: HttpRequest, tasks: QuerySet[Task]) -> QuerySet[Task]:
        selected_ids = [UUID(key) for key, _ in self.lookup_choices if key == self.value()]
        return tasks.filter(workflow__in=selected_ids) if self.value() else tasks


@admin.register(Task)
class TaskAdmin(LargeTableAdmin):
    form = TaskForm
    warn_unsaved_form = True
    list_display = ("title", "state", "workspace", "workflow", "workflow_step", "priority", "created_at", "archived_at")
    list_filter = ("state", "priority", WorkflowFilter, ("archived_at", admin.EmptyFieldListFilter))
    list_select_related = ()  # A join would be made before the sort, for every row.
    ordering = ("-created_at",)
    search_fields = tuple(TASK_SEARCH_FIELDS.substring)
    whole_search_fields = TASK_SEARCH_FIELDS.whole
    uuid_search_fields = TASK_SEARCH_FIELDS.uuid
    search_help_text = "Words of the title or the description, or an id"
    autocomplete_fields = ("parent",)
    actions = ("archive_selected", "unarchive_selected", "cancel_selected")
    readonly_fields = (
        "id",
        "get_wait_detail",
        "render_history_links",
        "summary",
        "error",
        "tokens",
        "cost",
        "created_at",
        "finished_at",
    )

    def get_queryset(self, request: HttpRequest) -> QuerySet[Task]:
        return super().get_queryset(request).prefetch_related("workspace", "workflow", "workflow_step")

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Task], term: str) -> tuple[Any, bool]:
        if request.GET.get("field_name") == "parent":  # The autocomplete of that field.
            queryset = _filter_possible_parents(queryset, request)
        return super().get_search_results(request, queryset, term)

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        main_fields = ("title", "description", ("workflow_step", "state"), ("parent", "priority"))
        is_read_only = obj and not self.has_change_permission(request, obj)
        repository_fields = ["linked_repositories"] if is_read_only else _build_repository_fields(request, obj)
        agent_fields = ("agent_profile", *repository_fields, "autopilot", "is_ephemeral", "metadata")
        return [
            (None, {"fields": (*main_fields, "archived") if obj else main_fields}),
            *([("Progress", {"fields": self.readonly_fields})] if obj else []),
            ("Agent and files", {"fields": agent_fields}),
        ]

    def get_form(self, request: HttpRequest, obj: Any = None, change: bool = False, **kwargs: Any) -> Any:
        form_class = type(TaskForm.__name__, (TaskForm,), _build_repository_fields(request, obj))
        return super().get_form(request, obj, change, **kwargs | {"form": form_class})

    def formfield_for_foreignkey(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.related_model in (Task, WorkflowStep):
            kwargs["queryset"] = filter_visible(get_principal(request), db_field.related_model)
        if db_field.related_model is WorkflowStep:
            steps = kwargs["queryset"].select_related("workflow__workspace")
            kwargs |= {
                "queryset": steps.order_by("workflow", "position"),
                "form_class": StepChoiceField,
                "label": "Step",
            }
        return super().formfield_for_foreignkey(db_field, request, **kwargs)

    def get_row_version_value(self, obj: Task) -> object:
        return get_position_values(vars(obj))

    def view_on_site(self, task: Task) -> str:
        return reverse("board:task", args=[task.id])

    @admin.display(description="Repositories")
    def linked_repositories(self, task: Task) -> str:
        """Shown instead of the form field of this name to a user who may only view."""
        links = _list_repository_links(task)
        return ", ".join(f"{link.repository} ({link.base_branch or 'default branch'})" for link in links) or "-"

    @admin.display(description="Waits for")
    def get_wait_detail(self, task: Task) -> str:
        stored_task = Task.objects.get(id=task.id)  # Form validation has overwritten the fields of `task`.
        reason = wait_reasons.get_wait_reasons([vars(stored_task)]).get(task.id)
        return reason.detail if reason else "-"

    @admin.display(description="History")
    def render_history_links(self, task: Task) -> str:
        labels = {"taskevent": "Timeline", "tasksession": "Sessions", "run": "Runs", "operation": "Operations"}
        links = [(reverse(f"admin:tasks_{model}_changelist"), task.id, label) for model, label in labels.items()]
        return format_html_join(" · ", '<a class="text-primary-600 dark:text-primary-500" href="{}?q={}">{}</a>', links)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        principal = get_principal(request)
        if change:
            _update_task(principal, obj, form)
        else:
            new_task = validate_form_data(NewTask, _get_request_values(obj, form, form.fields))
            obj.id = services.create_task(principal, new_task).task.id
        obj.refresh_from_db()
        obj._state.adding = False

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """The default loads every related message and run, and requires the delete permission of each model."""
        ids = _get_bulk_ids(objs) if isinstance(objs, QuerySet) else [task.id for task in objs]
        deleted_ids, child_ids = set(ids), ids
        while child_ids := list(
            set(Task.objects.filter(parent__in=child_ids).values_list("id", flat=True)) - deleted_ids
        ):
            deleted_ids.update(child_ids)
        titles = [f"Task: {task}" for task in Task.objects.filter(id__in=[*ids, *deleted_ids][:_MAX_LISTED_DELETIONS])]
        remainder = [f"And {len(deleted_ids) - len(titles)} more"] if len(deleted_ids) > len(titles) else []
        return [*titles, *remainder], {"tasks, with their subtasks and history": len(deleted_ids)}, set(), []

    def delete_model(self, request: HttpRequest, obj: Task) -> None:
        self.delete_queryset(request, Task.objects.filter(id=obj.id))

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Task]) -> None:
        # Deepest first: deleting a parent cascades, and locking a deleted subtask would then raise `NotFound`.
        _apply_command(request, queryset.order_by("-depth"), partial(lifecycle.delete_task, cascade=True))

    @admin.action(description="Archive selected tasks", permissions=["change"])
    def archive_selected(self, request: HttpRequest, tasks: QuerySet[Task]) -> None:
        # Parents first: a subtask is unarchived with its parent only if it was archived with it.
        count = _apply_command(request, tasks.filter(archived_at=None).order_by("depth"), lifecycle.archive_task)
        self.message_user(request, f"Archived {format_count(count, 'task')}.")

    @admin.action(description="Unarchive selected tasks", permissions=["change"])
    def unarchive_selected(self, request: HttpRequest, tasks: QuerySet[Task]) -> None:
        count = _apply_command(request, tasks.exclude(archived_at=None).order_by("depth"), lifecycle.unarchive_task)
        self.message_user(request, f"Unarchived {format_count(count, 'task')}.")

    @admin.action(description="Cancel selected tasks", permissions=["change"])
    def cancel_selected(self, request: HttpRequest, tasks: QuerySet[Task]) -> None:
        cancelled = services.set_states(
            get_principal(request), _get_bulk_ids(tasks.filter(finished_at=None)), State.CANCELLED
        )
        self.message_user(request, f"Cancelled {format_count(len(cancelled), 'unfinished task')}.")


def _get_request_values(task: Task, form: TaskForm, names: Iterable[str]) -> dict[str, Any]:
    """The values of the form fields `names`, under the field names of the API."""
    names = set(names)
    values = {name: getattr(task, name) for name in _VALUE_FIELDS if name in names}
    values |= {f"{name}_id": getattr(task, f"{name}_id") for name in _FOREIGN_KEY_FIELDS if name in names}
    if "metadata" in names:
        values["metadata"] = task.metadata or {}
    data = form.cleaned_data
    base_field_names = {
        repository.id: _get_base_field_name(repository.id) for repository in data["linked_repositories"]
    }
    if names & {"linked_repositories", *base_field_names.values()}:
        values["repositories"] = [
            {"repository_id": repository_id, "base_branch": data.get(name, data["base_branch"])}
            for repository_id, name in base_field_names.items()
        ]
    return values


def _update_task(principal: authentication.TaskPrincipal, edited_task: Task, form: TaskForm) -> None:
    patch = validate_form_data(TaskPatch, _get_request_values(edited_task, form, form.changed_data))
    archived = form.cleaned_data["archived"] if "archived" in form.changed_data else None
    with permissions.lock_task_for_update(principal, edited_task.id) as task:
        if archived is False:
            lifecycle.unarchive_task(task, principal.actor)
        services.update_task(principal, task.id, patch)
        if archived:
            lifecycle.archive_task(task, principal.actor)


def _get_bulk_ids(tasks: QuerySet[Task]) -> list[UUID]:
    ids = list(tasks.values_list("id", flat=True)[: MAX_BULK + 1])
    if len(ids) > MAX_BULK:
        raise ValidationFailed(f"Select {MAX_BULK:,} tasks at most. Filter the list, then repeat the action.")
    return ids


def _apply_command(request: HttpRequest, tasks: QuerySet[Task], command: Callable[[Task, Actor], object]) -> int:
    principal, ids = get_principal(request), _get_bulk_ids(tasks)
    with lifecycle.lock_tasks(ids):
        for task_id in ids:
            with permissions.lock_task_for_update(principal, task_id) as task:
                command(task, principal.actor)
    return len(ids)
