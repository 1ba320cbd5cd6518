"""The dialog that adds a dependency. It posts to the action `add-dependency`."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from kandev.core.db.transactions import read_snapshot
from tasks import permissions
from tasks.authentication import TaskPrincipal
from tasks.board.decorators import board_view
from tasks.board.forms import get_search_text
from tasks.queries.search import search_tasks
from tasks.queries.task_versions import get_task_versions
from tasks.services.dependencies import filter_possible_predecessors

MAX_CHOICES = 20


@board_view("GET")
@read_snapshot()
def show_dependency_form(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    """With `?q=`, only the matching choices."""
    task = permissions.get_task(principal, task_id)
    candidates = search_tasks(filter_possible_predecessors(task), get_search_text(request))
    rows = candidates.order_by("-created_at").values("id", "title", "workflow__name", "workflow_step__name")
    choices = list(rows[: MAX_CHOICES + 1])
    context = {"task": task, "choices": choices[:MAX_CHOICES], "has_more_choices": len(choices) > MAX_CHOICES}
    if "q" in request.GET:
        return render(request, "board/dependency_form.html#choices", context)
    return render(request, "board/dependency_form.html", context | {"version": get_task_versions([task.id])[task.id]})
