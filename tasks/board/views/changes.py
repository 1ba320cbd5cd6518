"""A task's files: their diff, merging them, and their disk usage. Each view blocks on git or on the file system."""

from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from kandev.core.errors import Conflict, NotFound
from kandev.core.forms import validate_form_data
from kandev.core.types import RequestModel, ShortText
from kandev.core.versions import StaleVersion
from tasks import permissions
from tasks.authentication import TaskPrincipal
from tasks.board.decorators import board_view
from tasks.board.forms import get_nonblank_values
from tasks.board.http import build_text_response
from tasks.board.presenters.diff import list_scope_options
from tasks.board.presenters.merge_panel import build_merge_panel
from tasks.services import branches, diff_viewer, pull_requests, pushes
from tasks.services.branches import DiffScope
from workflows.engine.actions import MergeStrategy

MAX_CHECKPOINT_FILES = 100  # On the Checkpoints tab, which links to the whole diff.


class ScopeForm(RequestModel):
    checkpoint_id: UUID | None = None
    since_review: bool = False


class MergeForm(RequestModel):
    expected_revision: ShortText  # Required: the board merges only a revision that it has displayed.
    strategy: MergeStrategy | None = None
    force: bool = False


@board_view("GET")
def show_changes(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    """`?revision=` is that of the diff on the page. Then only the merge panel is replaced, never that diff."""
    task, displayed_revision = permissions.get_task(principal, task_id), request.GET.get("revision", "")
    form = validate_form_data(ScopeForm, get_nonblank_values(request.GET, ScopeForm.model_fields))
    scope = DiffScope(form.checkpoint_id, form.since_review)
    context: dict[str, Any] = {"task_id": task_id, "displayed_revision": displayed_revision, "scope": scope}
    context["offers_push"] = not pushes.lacks_remote(task)
    context["has_code_host"] = pull_requests.has_code_host(task)
    try:
        opened_diff = None if displayed_revision else diff_viewer.open_diff(principal, task_id, scope)
        diff = opened_diff
        if not diff or scope.checkpoint_id:  # The merge panel is about the current files.
            diff = diff_viewer.get_current_summary(principal, task_id)
    except (Conflict, NotFound) as error:
        context |= {"error_message": error.message, "panel": build_merge_panel(task)}
    else:
        if opened_diff and (opened_diff.has_changes or scope != DiffScope()):
            options = list_scope_options(task, principal.actor.user, scope)
            context |= {
                "displayed_revision": opened_diff.revision,
                "opened_diff": opened_diff,
                "scope_options": options,
            }
        is_stale = context["displayed_revision"] not in ("", diff.revision)
        refusal = None if is_stale else branches.find_merge_refusal(principal, task_id, diff.revision)
        context |= {"diff": diff, "is_stale": is_stale, "refusal": refusal, "panel": build_merge_panel(task)}
    if not displayed_revision:
        return render(request, "board/tabs/changes.html#content", context)
    response = render(request, "board/includes/merge_panel.html", context)
    response["HX-Retarget"], response["HX-Reswap"] = "#merge-summary", "morph"
    return response


@board_view("GET")
def show_checkpoint_diff(
    request: HttpRequest, principal: TaskPrincipal, task_id: UUID, checkpoint_id: UUID
) -> HttpResponse:
    try:
        diff = branches.get_diff(principal, task_id, checkpoint_id=checkpoint_id)
    except Conflict as error:
        # The status is 200, because htmx swaps no other response.
        return render(request, "board/includes/diff.html#error", {"error_message": error.message})
    files = diff.files[:MAX_CHECKPOINT_FILES]
    context = {"task_id": task_id, "checkpoint_id": checkpoint_id, "diff": diff, "files": files}
    return render(request, "board/tabs/checkpoints.html#diff", context)


@board_view("POST")
def merge_task(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    permissions.get_task(principal, task_id)
    form = validate_form_data(MergeForm, get_nonblank_values(request.POST, MergeForm.model_fields))
    try:
        branches.merge_task(
            principal,
            task_id,
            expected_revision=form.expected_revision,
            strategy=form.strategy or "",
            force=form.force,
        )
    except Conflict as error:
        has_own_reason = error.fields or isinstance(error, StaleVersion)
        refusal = None if has_own_reason else branches.find_merge_refusal(principal, task_id, form.expected_revision)
        if refusal and refusal.can_force:  # The lifecycle's message names `force`, a parameter of the API.
            raise Conflict(f'{refusal.reason} The Changes tab offers "Merge anyway".') from None
        raise
    return build_text_response("Queued for merging.")


@board_view("GET")
def show_disk_usage(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    context = {"disk_usage": branches.get_disk_usage(principal, task_id)}
    return render(request, "board/includes/task_properties.html#disk_usage", context)
