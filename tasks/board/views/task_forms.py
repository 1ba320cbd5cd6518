"""The dialogs that create and edit a task."""

from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render

from kandev.core.errors import ValidationFailed
from kandev.core.forms import validate_form_data
from kandev.core.text import format_count
from kandev.core.versions import encode_version
from tasks import permissions, services
from tasks.authentication import TaskPrincipal
from tasks.board.decorators import board_view
from tasks.board.forms import get_attachment_choices
from tasks.board.http import build_text_response
from tasks.board.presenters.repositories import RepositoryRow, list_repository_rows
from tasks.board.task_list import ListedTask, parse_task_list
from tasks.board.versions import EDITABLE_FIELDS, expect_task_version, get_editable_values
from tasks.board.views.attempts import parse_profile_ids
from tasks.models import Attachment, Priority, Task
from tasks.queries.default_agent import has_default_agent
from tasks.schemas.requests import NewTask, TaskPatch
from tasks.services import attempts, repository_setup
from workflows.models import AgentProfile, Repository, Workflow
from workflows.permissions import filter_visible, get_visible


@board_view("GET", "POST")
def create_task(
    request: HttpRequest, principal: TaskPrincipal, workflow_id: UUID, is_list: bool = False
) -> HttpResponse:
    workflow = get_visible(principal, Workflow, workflow_id)
    needs_agent = _check_agent_choice(request, workflow)
    if request.method == "POST":
        return _submit_new_task(request, principal, is_list, workflow_id=workflow.id)
    newest_tasks = workflow.tasks.filter(archived_at=None).order_by("-created_at")
    last_used_id = newest_tasks.values_list("repositories", flat=True).first()
    repositories = _list_repository_options(principal, workflow.workspace_id, [])
    repositories.sort(key=lambda row: row.repository.id != last_used_id)
    default_ids = [row.repository.id for row in repositories[:1]]
    heading = f"New {'tasks' if is_list else 'task'} in {workflow.name}"
    return _render_form(
        request,
        principal,
        heading,
        repositories=repositories,
        selected_repository_ids=default_ids,
        needs_agent=needs_agent,
        is_list=is_list,
    )


@board_view("GET", "POST")
def create_subtask(
    request: HttpRequest, principal: TaskPrincipal, task_id: UUID, is_list: bool = False
) -> HttpResponse:
    parent = permissions.get_task(principal, task_id)
    needs_agent = _check_agent_choice(request, parent)
    if request.method == "POST":
        return _submit_new_task(request, principal, is_list, parent_id=parent.id)
    return _render_form(
        request, principal, "New subtasks" if is_list else "New subtask", needs_agent=needs_agent, is_list=is_list
    )


@board_view("GET", "POST")
def edit_task(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    if request.method == "POST":
        changed_values = _get_changed_values(request.POST)
        expect_task_version(request, principal, task_id, changed_values)
        if "attachment_id" in request.POST or "removed_attachment_id" in request.POST:
            changed_values["attachments"] = _merge_attachments(permissions.get_task(principal, task_id), request.POST)
        services.update_task(principal, task_id, validate_form_data(TaskPatch, changed_values))
        return build_text_response()
    task = permissions.get_task(principal, task_id)
    rows = list_repository_rows(task)
    return _render_form(
        request,
        principal,
        "Edit task",
        task=task,
        attachments=task.attachments.filter(source=Attachment.Source.TASK),
        version=encode_version(get_editable_values(task)),
        repositories=[]
        if task.shares_parent_worktree
        else _list_repository_options(principal, task.workspace_id, rows),
        selected_repository_ids=[row.repository.id for row in rows],
    )


@board_view("GET")
def list_branches(request: HttpRequest, principal: TaskPrincipal, repository_id: UUID) -> HttpResponse:
    context = {"branch_names": repository_setup.list_base_branches(get_visible(principal, Repository, repository_id))}
    return render(request, "board/task_form.html#branch_options", context)


def _check_agent_choice(request: HttpRequest, owner: Workflow | Task) -> bool:
    """Return whether the form must ask for an agent. Refuse a submission that would start the task without one."""
    needs_agent = not has_default_agent(owner)
    if needs_agent and "start" in request.POST and not request.POST.get("agent_profile_id"):
        raise ValidationFailed("Choose an agent: this workspace has no default one.", "agent_profile_id")
    return needs_agent


def _list_repository_options(
    principal: TaskPrincipal, workspace_id: UUID, linked_rows: list[RepositoryRow]
) -> list[RepositoryRow]:
    """The task's repositories, then the workspace's other ones."""
    repositories = filter_visible(principal, Repository).filter(workspace=workspace_id)
    unlinked = repositories.exclude(id__in=[row.repository.id for row in linked_rows])
    return [*linked_rows, *(RepositoryRow(repository, requested_base="", base="") for repository in unlinked)]


def _render_form(request: HttpRequest, principal: TaskPrincipal, heading: str, **context: Any) -> HttpResponse:
    context |= {"heading": heading, "priorities": Priority, "profiles": filter_visible(principal, AgentProfile)}
    return render(request, "board/task_form.html", context)


def _get_changed_values(data: QueryDict) -> dict[str, Any]:
    """The fields that differ from their `initial-` inputs. Saving the others would overwrite an agent's later edit."""
    values: dict[str, Any] = {
        name: data[name] for name in EDITABLE_FIELDS if data.get(name) not in (None, data.get(f"initial-{name}"))
    }
    if values.get("agent_profile_id") == "":
        values["agent_profile_id"] = None
    if (repositories := _parse_repositories(data)) != _parse_repositories(data, "initial-"):
        values["repositories"] = repositories
    return values


def _merge_attachments(task: Task, data: QueryDict) -> list[dict[str, object]]:
    """The form sends only its additions and removals, so it keeps what another user has attached meanwhile."""
    current_ids = task.attachments.filter(source=Attachment.Source.TASK).values_list("id", flat=True)
    kept_ids = [row_id for row_id in current_ids if str(row_id) not in data.getlist("removed_attachment_id")]
    return [{"attachment_id": row_id} for row_id in (*kept_ids, *data.getlist("attachment_id"))]


def _parse_repositories(data: QueryDict, prefix: str = "") -> list[dict[str, str]]:
    return [
        {"repository_id": repository_id, "base_branch": str(data.get(f"{prefix}base-{repository_id}", "")).strip()}
        for repository_id in data.getlist(f"{prefix}repository_id")
        if repository_id
    ]


def _submit_new_task(request: HttpRequest, principal: TaskPrincipal, is_list: bool, **references: UUID) -> HttpResponse:
    values = _get_changed_values(request.POST) | references
    values |= {"start_agent": "start" in request.POST}
    if is_list:
        requests = [_build_listed_task(item, values) for item in parse_task_list(request.POST.get("tasks", ""))]
        services.create_task_list(principal, requests, is_sequence="is_sequence" in request.POST)
        return build_text_response(f"Created {format_count(len(requests), 'task')}.")
    values["attachments"] = get_attachment_choices(request.POST)
    new_task = validate_form_data(NewTask, values)
    if other_profile_ids := parse_profile_ids(request):
        task = attempts.create_attempts(principal, new_task, other_profile_ids)
        return build_text_response(f'Started {len(other_profile_ids) + 1} attempts of "{task.title}".')
    task = services.create_task(principal, new_task).task
    return build_text_response(f'Created "{task.title}".')


def _build_listed_task(item: ListedTask, shared_values: dict[str, Any]) -> NewTask:
    try:
        return validate_form_data(NewTask, shared_values | {"title": item.title, "description": item.description})
    except ValidationFailed as error:
        if error.fields.keys() & {"title", "description"}:
            raise ValidationFailed(f"Line {item.line_number}. {error.message}") from None
        raise
