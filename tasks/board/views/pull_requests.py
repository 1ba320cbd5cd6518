"""The dialogs that open and link a pull request. Opening one blocks on git, to read the revision of the files."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from kandev.core.forms import validate_form_data
from kandev.core.types import MAX_NAME, RequestModel, ShortText
from tasks import permissions
from tasks.authentication import TaskPrincipal
from tasks.board.decorators import board_view
from tasks.board.forms import get_nonblank_values
from tasks.board.http import build_text_response
from tasks.board.presenters.repositories import list_repository_rows
from tasks.models import Task
from tasks.queries.task_versions import get_task_versions
from tasks.services import pull_requests
from tasks.services.pull_requests import NewPullRequest, PullRequestNumber

_CHECKBOX_NAMES = ("draft", "auto_fix_enabled", "auto_merge_enabled")


class OpenForm(NewPullRequest):
    expected_revision: ShortText  # Required: the board publishes only a revision that it has displayed.


class LinkForm(RequestModel):
    number: PullRequestNumber
    repository_id: UUID | None = None


@board_view("GET", "POST")
def open_pull_request(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    task = permissions.get_task(principal, task_id)
    if request.method != "POST":
        return _render_dialog(request, task, "open_form")
    values = get_nonblank_values(request.POST, ("title", "body", "expected_revision"))
    form = validate_form_data(OpenForm, {**values, **{name: name in request.POST for name in _CHECKBOX_NAMES}})
    pull_requests.open_pull_requests(principal, task_id, form)
    return build_text_response("The pull request is being opened.")


@board_view("GET", "POST")
def link_pull_request(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    task = permissions.get_task(principal, task_id)
    if request.method != "POST":
        return _render_dialog(request, task, "link_form")
    form = validate_form_data(LinkForm, get_nonblank_values(request.POST, LinkForm.model_fields))
    pull_requests.link_pull_request(principal, task_id, form.number, form.repository_id)
    return build_text_response(f"The pull request #{form.number} is being linked.")


def _render_dialog(request: HttpRequest, task: Task, partial_name: str) -> HttpResponse:
    context = {
        "task": task,
        "version": get_task_versions([task.id])[task.id],
        "repositories": list_repository_rows(task),
        "max_title_length": MAX_NAME,
    }
    return render(request, f"board/pull_request_forms.html#{partial_name}", context)
