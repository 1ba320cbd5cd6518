"""The task page: the task's wait reason, its related tasks, and one tab."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import Exists, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from kandev.core.db.transactions import read_snapshot
from kandev.core.errors import NotFound
from kandev.core.pagination import PageWindow
from tasks.authentication import TaskPrincipal
from tasks.board.decorators import board_view
from tasks.board.forms import get_query_id, get_query_integer
from tasks.board.http import is_htmx_request
from tasks.board.presenters.checkpoints import build_checkpoints_context
from tasks.board.presenters.conversation import build_page_context
from tasks.board.presenters.inbox_items import build_inbox_items
from tasks.board.presenters.merge_statuses import has_unqueued_work
from tasks.board.presenters.participants import build_participants_context, get_session_reviews
from tasks.board.presenters.pull_requests import are_all_ready, get_pull_request_views
from tasks.board.presenters.repositories import list_repository_rows
from tasks.board.presenters.run_chart import build_run_chart
from tasks.board.presenters.task_tree import RelatedTasks, get_related_tasks
from tasks.board.presenters.timeline import build_timeline_context
from tasks.board.views.previews import build_preview_context
from tasks.models import Attachment, Plan, Run, State, Task, TaskDocument
from tasks.models.plan import get_plan_version
from tasks.queries.display_status import get_display_status
from tasks.queries.run_status import annotate_commits
from tasks.queries.task_versions import get_task_versions
from tasks.queries.wait_reasons import derive_wait_reasons, get_wait_reasons
from tasks.queries.wait_types import WaitReason
from workflows.permissions import build_not_found_error, filter_visible

RUNS_PAGE_SIZE = 50
CHECK_RUNS_PAGE_SIZE = 10
_JOINED_RELATIONS = ("workflow", "worktree", "parent", "agent_profile", "primary_session__agent_profile")


@dataclass(frozen=True)
class Tab:
    name: str  # Its template is board/tabs/<name>.html.
    url_name: str
    path_suffix: str
    build_context: Callable[[HttpRequest, Task, RelatedTasks], dict[str, Any]] | None = None
    has_comments: bool = False

    @property
    def label(self) -> str:
        return self.name.replace("_", " ").capitalize()


def _build_conversation_context(request: HttpRequest, task: Task, related_tasks: RelatedTasks) -> dict[str, Any]:
    """A refresh of the page omits the messages, which `list_messages` updates separately."""
    session_id = get_query_id(request, "session_id")
    review = get_session_reviews(task.id, [session_id]).get(session_id) if session_id else None
    if session_id and not review:
        raise NotFound(f"session_id: the task has no review {session_id}.")
    messages = {} if is_htmx_request(request) else build_page_context(task.id, session_id=session_id)
    return {**messages, "shown_review": review}


def _build_pull_requests_context(request: HttpRequest, task: Task, related_tasks: RelatedTasks) -> dict[str, Any]:
    return {"last_run": task.runs.filter(kind=Run.Kind.PULL_REQUEST).last()}


def _build_plan_context(request: HttpRequest, task: Task, related_tasks: RelatedTasks) -> dict[str, Any]:
    plan = Plan.objects.filter(task=task).first()
    return {"plan": plan, "plan_version": get_plan_version(plan.content if plan else None)}


def _build_documents_context(request: HttpRequest, task: Task, related_tasks: RelatedTasks) -> dict[str, Any]:
    documents = list(task.documents.defer("content"))
    selected = (document for document in documents if document.key == request.GET.get("key"))
    return {"documents": documents, "document": next(selected, next(iter(documents), None))}


def _build_checks_context(request: HttpRequest, task: Task, related_tasks: RelatedTasks) -> dict[str, Any]:
    runs = task.runs.filter(Q(kind=Run.Kind.CHECK) | Q(kind=Run.Kind.LAND, result__checks__0__isnull=False))
    return _paginate_runs(request, runs, CHECK_RUNS_PAGE_SIZE)


def _paginate_runs(request: HttpRequest, runs: QuerySet[Run], page_size: int) -> dict[str, Any]:
    total = runs.count()
    window = PageWindow(get_query_integer(request, "from"), page_size).clamp_to_last_page(total)
    return {"runs": runs.defer("text").order_by("-number", "-attempt")[window.slice], "window": window, "total": total}


def _build_checkpoints_context(request: HttpRequest, task: Task, related_tasks: RelatedTasks) -> dict[str, Any]:
    return build_checkpoints_context(task, get_query_integer(request, "before"))


def _build_timeline_context(request: HttpRequest, task: Task, related_tasks: RelatedTasks) -> dict[str, Any]:
    return build_timeline_context(task, related_tasks.tree, get_query_integer(request, "before"))


def _build_runs_context(request: HttpRequest, task: Task, related_tasks: RelatedTasks) -> dict[str, Any]:
    return {
        "run_chart": build_run_chart(related_tasks.tree),
        **_paginate_runs(request, annotate_commits(task.runs.all()), RUNS_PAGE_SIZE),
    }


TABS = (
    Tab("conversation", "task", "", _build_conversation_context, has_comments=True),
    Tab("changes", "changes", "/changes", has_comments=True),  # The browser requests the diff after the page.
    Tab("pull_requests", "pull_requests", "/pull-request", _build_pull_requests_context),
    Tab("preview", "preview", "/preview", lambda request, task, related_tasks: build_preview_context(task.id)),
    Tab("checkpoints", "checkpoints", "/checkpoints", _build_checkpoints_context),
    Tab("plan", "plan", "/plan", _build_plan_context, has_comments=True),
    Tab("documents", "documents", "/documents", _build_documents_context),
    Tab("checks", "checks", "/checks", _build_checks_context),
    Tab("timeline", "timeline", "/timeline", _build_timeline_context),
    Tab("runs", "runs", "/runs", _build_runs_context),
)


@board_view("GET")
@read_snapshot()
def show_task(request: HttpRequest, principal: TaskPrincipal, task_id: UUID, tab: Tab) -> HttpResponse:
    tasks = filter_visible(principal, Task).annotate(has_documents=Exists(TaskDocument.objects.filter(task=task_id)))
    if not (task := tasks.select_related(*_JOINED_RELATIONS).filter(id=task_id).first()):
        raise build_not_found_error(Task, task_id)
    task_row = vars(task)
    open_runs = list(task.runs.filter(ended_at=None))
    wait_reason = _get_wait_reason(task, task_row, open_runs)
    related_tasks = get_related_tasks(task)
    inbox_items = []
    if wait_reason and (wait_reason.needs_person or wait_reason.question_id):
        inbox_items = build_inbox_items([(task_row, wait_reason)])
    running_turns = (run for run in open_runs if run.status == Run.Status.RUNNING and run.kind == Run.Kind.PROMPT)
    shows_documents = task.workflow.style == "office" or vars(task)["has_documents"]
    is_tab_shown = {"documents": shows_documents, "pull_requests": task.has_pull_requests}
    pull_requests = get_pull_request_views([task_row], with_logs=tab.name == "pull_requests")[task.id]
    context = {
        "task": task,
        "task_version": get_task_versions([task.id])[task.id],
        "current_tab": tab,
        "tabs": [other for other in TABS if other is tab or is_tab_shown.get(other.name, True)],
        "workflow": task.workflow,
        "steps": task.workflow.steps.all(),
        "wait_reason": wait_reason,
        "status": get_display_status(task_row, wait_reason),
        "inbox_item": next(iter(inbox_items), None),
        "related_tasks": related_tasks,
        "repositories": list_repository_rows(task),
        "has_unqueued_work": task.is_open and has_unqueued_work(task),
        "running_turn": next(running_turns, None),
        "undelivered_runs": [run for run in open_runs if run.is_user_message and "carried" not in run.result],
        "is_busy": any(run.status != Run.Status.PARKED for run in open_runs),
        "is_being_reviewed": any(
            (run.kind, run.status) == (Run.Kind.REVIEW, Run.Status.RUNNING) and not run.stop for run in open_runs
        ),
        "pull_requests": pull_requests,
        "are_pull_requests_ready": are_all_ready(pull_requests),
        **build_participants_context(task),
    }
    if task.may_have_attachments and tab.name == "conversation":
        context |= _build_attachments_context(task, open_runs)
    if tab.build_context:
        context |= tab.build_context(request, task, related_tasks)
    return render(request, "board/task.html", context)


def _build_attachments_context(task: Task, open_runs: list[Run]) -> dict[str, Any]:
    """Also gives each run its `attachments`, for the messages that are not delivered yet."""
    attachments = list(task.attachments.exclude(source=Attachment.Source.AGENT))
    for run in open_runs:
        vars(run)["attachments"] = [row for row in attachments if row.run_number == run.number]
    return {"task_attachments": [row for row in attachments if row.source == Attachment.Source.TASK]}


def _get_wait_reason(task: Task, task_row: dict[str, Any], open_runs: list[Run]) -> WaitReason | None:
    if reason := get_wait_reasons([task_row]).get(task.id):
        return reason
    has_active_run = any(run.status in (Run.Status.RUNNING, Run.Status.HELD) for run in open_runs)
    if not task.archived_at and (has_active_run or task.state == State.FAILED):
        return derive_wait_reasons([task_row])[task.id]
    return None
