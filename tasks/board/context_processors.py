"""The template context of the sidebar, which every full board page renders."""

from collections import Counter
from typing import Any
from uuid import UUID

from django.db.models import Count, Exists, OuterRef
from django.http import HttpRequest
from django.utils.functional import SimpleLazyObject

from tasks.authentication import TaskPrincipal
from tasks.models import OPEN, Question, Run, Task
from workflows.models import Workflow, WorkflowStep
from workflows.permissions import filter_visible

MAX_SIDEBAR_RUNS = 30


def get_sidebar_context(request: HttpRequest) -> dict[str, Any]:
    """Add `sidebar` in views that `board_view` decorates. It is lazy, so a fragment without it runs no query."""
    if not (principal := getattr(request, "principal", None)):
        return {}
    return {"sidebar": SimpleLazyObject(lambda: _build_sidebar(principal))}


def _build_sidebar(principal: TaskPrincipal) -> dict[str, Any]:
    workflows = (
        filter_visible(principal, Workflow)
        .order_by("workspace__created_at", "workspace", "created_at", "id")
        .values("id", "name", "workspace_id", "workspace__name")
    )
    open_task_counts = _count_open_tasks_by_workflow()
    open_questions = Question.objects.filter(task=OuterRef("task"), answered_at=None)
    runs = (
        Run.objects.filter(status=Run.Status.RUNNING)
        .order_by("started_at")
        .annotate(has_open_question=Exists(open_questions))
        .values("task_id", "task__title", "task__workspace", "started_at", "stalled_at", "has_open_question")
    )
    # Filtered in Python, so that the query planner starts from the few running runs, not from a workspace's tasks.
    runs_by_task: dict[
        UUID, Any
    ] = {}  # Reviewers run side by side. A task has its oldest run, or one that has stalled.
    for run in runs:
        if run["task__workspace"] in principal.workspace_ids and (
            run["stalled_at"] or run["task_id"] not in runs_by_task
        ):
            runs_by_task[run["task_id"]] = run
    visible_runs = list(runs_by_task.values())
    return {
        "boards": [{**workflow, "open_task_count": open_task_counts[workflow["id"]]} for workflow in workflows],
        "running_runs": visible_runs[:MAX_SIDEBAR_RUNS],
        "omitted_run_count": len(visible_runs[MAX_SIDEBAR_RUNS:]),
        "has_multiple_workspaces": len(principal.workspace_ids) > 1,
    }


def _count_open_tasks_by_workflow() -> Counter[UUID]:
    """The query groups by step, not by workflow, because the index of open tasks then covers it."""
    step_counts = dict(Task.objects.filter(OPEN).values_list("workflow_step").annotate(count=Count("*")))
    workflow_counts: Counter[UUID] = Counter()
    for step_id, workflow_id in WorkflowStep.objects.filter(id__in=step_counts).values_list("id", "workflow"):
        workflow_counts[workflow_id] += step_counts[step_id]
    return workflow_counts
