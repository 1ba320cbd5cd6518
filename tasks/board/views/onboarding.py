"""Onboarding: one form creates the agent profile, the repository and the first task.

The form is submitted twice if there is something to confirm: a new repository's setup, or the replacement of a default
agent that does not start. The first submission then stores nothing.
"""

from os.path import expanduser
from pathlib import Path
from typing import Any
from uuid import UUID

from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from kandev.core.errors import ApplicationError
from kandev.core.forms import validate_form_data
from kandev.core.text import truncate_text
from kandev.core.types import MAX_NAME
from tasks.authentication import TaskPrincipal
from tasks.board.decorators import board_view
from tasks.board.forms import CUSTOM_AGENT, OnboardingForm
from tasks.board.repository_setup_form import RepositorySetupForm
from tasks.board.views.board import render_board
from tasks.models import Task
from tasks.schemas.requests import NewTask
from tasks.services import agent_setup, create_task, repository_setup
from workflows import permissions, services
from workflows.agent_presets import PRESETS
from workflows.models import AgentProfile, Repository, Workspace
from workflows.remote_urls import parse_remote_url


@board_view("GET")
def show_home(request: HttpRequest, principal: TaskPrincipal) -> HttpResponse:
    """The board of the newest root task, or the onboarding form while there is no agent profile or no task."""
    tasks = permissions.filter_visible(principal, Task)
    if not AgentProfile.objects.exists() or not tasks.exists():
        return _render_form(request, principal, OnboardingForm(principal))
    workflow_ids = tasks.values_list("workflow", flat=True)
    newest_workflow_id = workflow_ids.filter(archived_at=None, parent=None).order_by("-created_at").first()
    return render_board(request, principal, newest_workflow_id or workflow_ids[0])


@board_view("GET", "POST")
def handle_onboarding(request: HttpRequest, principal: TaskPrincipal) -> HttpResponse:
    form = OnboardingForm(principal, request.POST if request.method == "POST" else None)
    setup_form = RepositorySetupForm.bind_if_current(request.POST)
    if not form.is_valid():
        return _render_form(request, principal, form, setup_form)
    data, broken_default = form.cleaned_data, None
    workspace: Workspace = data["workflow"].workspace
    try:
        profile = _get_or_build_profile(principal, data["agent"], data["command"])
        if principal.is_staff:
            if not data["skip_agent_test"]:
                agent_setup.verify_agent(principal, profile)
            broken_default = agent_setup.find_broken_default(principal, workspace, profile)
        repository, setup_values = _get_or_build_repository(data), {}
        if repository and repository._state.adding:
            if not setup_form:
                proposal = repository_setup.propose_setup(principal, repository)
                setup_form = RepositorySetupForm.from_proposal(data["local_path"], proposal)
            if not setup_form.is_valid():  # An unbound form is not valid.
                return _render_form(request, principal, form, setup_form, broken_default)
            setup_values = setup_form.get_repository_values()
            services.validate_checkout(principal, repository, setup_values)
        if broken_default and broken_default.profile.id != data["shown_default_id"]:
            return _render_form(request, principal, form, setup_form, broken_default)
        replaced_default = broken_default.profile if broken_default and data["replace_default"] else None
        with transaction.atomic():  # An invalid repository or task rolls back the new agent profile.
            if repository and setup_values:
                values = {
                    name: getattr(repository, name) for name in ("workspace_id", "name", "local_path", "remote_url")
                }
                repository = services.create_record(principal, Repository, values | setup_values)
            profile = agent_setup.save_agent(principal, workspace, profile, replaced_default)
            task = _create_first_task(principal, data, profile, repository)
    except ApplicationError as error:
        for field_name, message in (error.fields or {"": error.message}).items():
            name = "local_path" if field_name == "remote_url" else field_name  # One input takes both.
            target_form = setup_form if setup_form and name in setup_form.fields else form
            target_form.add_error(name if name in target_form.fields else None, message)
        return _render_form(request, principal, form, setup_form, broken_default)
    return redirect("board:task", task.id)


def _render_form(
    request: HttpRequest,
    principal: TaskPrincipal,
    form: OnboardingForm,
    setup_form: RepositorySetupForm | None = None,
    broken_default: agent_setup.BrokenDefault | None = None,
) -> HttpResponse:
    context = {"form": form, "setup_form": setup_form, "broken_default": broken_default, "is_staff": principal.is_staff}
    return render(request, "board/onboarding.html", context)


def _create_first_task(
    principal: TaskPrincipal, data: dict[str, Any], profile: AgentProfile, repository: Repository | None
) -> Task:
    values = {
        "title": data["title"],
        "description": data["description"],
        "workflow_id": data["workflow"].id,
        "agent_profile_id": profile.id,
        "repositories": [{"repository_id": repository.id}] if repository else [],
        "start_agent": True,
    }
    return create_task(principal, validate_form_data(NewTask, values)).task


def _get_or_build_profile(principal: TaskPrincipal, choice: str, command: list[str]) -> AgentProfile:
    if choice in (*PRESETS, CUSTOM_AGENT):
        return agent_setup.build_profile(choice if choice in PRESETS else "", command)
    return permissions.get_visible(principal, AgentProfile, UUID(choice))


def _get_or_build_repository(data: dict[str, Any]) -> Repository | None:
    """The repository is unsaved if `local_path`, which may be a URL, is new to the workspace."""
    workspace: Workspace = data["workflow"].workspace
    selected_repository: Repository | None = data["repository"]
    if not (local_path := data["local_path"]):
        return selected_repository
    if url := parse_remote_url(local_path):
        name = truncate_text(url.path.rpartition("/")[2] or "repository", MAX_NAME)
        cloned_repository = workspace.repositories.filter(local_path="", remote_url=local_path).first()
        return cloned_repository or Repository(workspace=workspace, name=name, remote_url=local_path)
    expanded_path = Path(expanduser(local_path))  # noqa: PTH111  # `Path.expanduser` raises for an unknown user.
    if repository := workspace.repositories.filter(local_path=str(expanded_path)).first():
        return repository
    name = truncate_text(Path(local_path).name or "repository", MAX_NAME)
    return Repository(workspace=workspace, name=name, local_path=local_path)
