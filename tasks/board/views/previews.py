"""The Preview tab, and the link that leads to a preview's own origin."""

from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render

from tasks import permissions
from tasks.authentication import TaskPrincipal
from tasks.board.decorators import board_view
from tasks.models import PreviewStatus
from tasks.queries.display_status import StatusVariant
from tasks.queries.previews import get_preview_state
from tasks.services import previews
from workflows.models import Repository

MAX_PATH_LENGTH = 4000
_VARIANTS = {
    PreviewStatus.QUEUED: StatusVariant.WAITING,
    PreviewStatus.STARTING: StatusVariant.WORKING,
    PreviewStatus.RUNNING: StatusVariant.DONE,
    PreviewStatus.STOPPED: StatusVariant.IDLE,
    PreviewStatus.FAILED: StatusVariant.FAILED,
}


def build_preview_context(task_id: UUID) -> dict[str, Any]:
    preview = get_preview_state(task_id)
    repositories = Repository.objects.filter(task_links__task=task_id).exclude(dev_script="").only("name")
    return {"preview": preview, "preview_variant": _VARIANTS[preview.status], "preview_repositories": repositories}


@board_view("GET")
def show_preview_panel(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    """The tab polls this while the preview is active, because its log causes no event."""
    context = {"task": permissions.get_task(principal, task_id), "task_id": task_id, **build_preview_context(task_id)}
    return render(request, "board/tabs/preview.html#preview_panel", context)


@board_view("GET")
def open_preview(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    path = request.GET.get("path", "/")[:MAX_PATH_LENGTH]
    url = previews.create_entry_url(principal, task_id, request.session.session_key or "", path)
    return HttpResponseRedirect(url) if url else redirect("board:preview", task_id)
