"""A workflow's board. Each column shows its newest cards; `?step=` pages through all the cards of one column."""

from dataclasses import dataclass
from uuid import UUID

from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from kandev.core.db.transactions import read_snapshot
from kandev.core.errors import NotFound
from kandev.core.pagination import PageWindow
from tasks.authentication import TaskPrincipal
from tasks.board.decorators import board_view
from tasks.board.forms import get_query_integer, get_search_text
from tasks.board.presenters.cards import CARD_FIELDS, Card, build_cards
from tasks.models import HAS_ENTERED, OPEN, USED_SLOT_COUNT, Run, Task
from tasks.queries.inbox import list_inbox_items
from tasks.queries.search import search_tasks
from workflows import permissions
from workflows.models import Workflow, WorkflowStep

COLUMN_SIZE = 25
PAGE_SIZE = 60
FILTER_LABELS = {"": "All", "needs": "Needs you", "working": "Working", "archived": "Archived"}


@dataclass(frozen=True)
class Column:
    step: WorkflowStep
    task_count: int
    used_slot_count: int
    cards: list[Card]


@board_view("GET")
def show_board(request: HttpRequest, principal: TaskPrincipal, workflow_id: UUID) -> HttpResponse:
    return render_board(request, principal, workflow_id)


@read_snapshot()
def render_board(request: HttpRequest, principal: TaskPrincipal, workflow_id: UUID) -> HttpResponse:
    workflow = permissions.get_visible(principal, Workflow, workflow_id)
    steps = displayed_steps = list(workflow.steps.all())
    search_text = get_search_text(request)
    selected_filter = request.GET.get("only", "")
    window = PageWindow(size=COLUMN_SIZE)
    if selected_step_id := request.GET.get("step"):
        window = PageWindow(get_query_integer(request, "from"), PAGE_SIZE)
        if not (displayed_steps := [step for step in steps if str(step.id) == selected_step_id]):
            raise NotFound(f'The workflow "{workflow.name}" has no such step.')
    tasks = _filter_tasks(workflow, search_text, selected_filter)
    context = {
        "workflow": workflow,
        "is_workspace_admin": permissions.is_workspace_admin(principal, workflow.workspace_id),
        "steps": steps,
        "columns": _build_columns(displayed_steps, tasks, window),
        "window": window,
        "search_text": search_text,
        "filter_labels": FILTER_LABELS,
        "selected_filter": selected_filter,
        "selected_step_id": selected_step_id,
    }
    return render(request, "board/board.html", context)


def _filter_tasks(workflow: Workflow, search_text: str, selected_filter: str) -> QuerySet[Task]:
    tasks = Task.objects.filter(archived_at__isnull=selected_filter != "archived")
    if selected_filter == "working":
        tasks = tasks.filter(id__in=Run.objects.filter(status=Run.Status.RUNNING).values("task"))
    if selected_filter == "needs":
        waiting_tasks = list_inbox_items([workflow.workspace_id])
        tasks = tasks.filter(id__in=[row["id"] for row, _ in waiting_tasks if row["workflow_id"] == workflow.id])
    return search_tasks(tasks, search_text)


def _build_columns(steps: list[WorkflowStep], tasks: QuerySet[Task], window: PageWindow) -> list[Column]:
    task_counts = dict(tasks.filter(workflow_step__in=steps).values_list("workflow_step").annotate(count=Count("*")))
    limited_steps = [step for step in steps if step.wip_limit]
    admitted_tasks = Task.objects.filter(OPEN, HAS_ENTERED, workflow_step__in=limited_steps)
    used_slot_counts = dict(admitted_tasks.values_list("workflow_step").annotate(count=USED_SLOT_COUNT))
    # Ordering by `archived_at` first matches the index: see `filter_unarchived`.
    newest_rows = tasks.order_by("-archived_at", "-entered_at").values(*CARD_FIELDS)
    cards = build_cards(
        [row for step_id in task_counts for row in newest_rows.filter(workflow_step=step_id)[window.slice]]
    )
    return [
        Column(
            step=step,
            task_count=task_counts.get(step.id, 0),
            used_slot_count=used_slot_counts.get(step.id, 0),
            cards=[card for card in cards if card.task["workflow_step_id"] == step.id],
        )
        for step in steps
    ]
