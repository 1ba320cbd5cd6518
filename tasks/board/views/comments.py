"""The fragments and forms of comments and reviews. comments/threads.js puts each thread at its position."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from kandev.core.forms import validate_form_data
from kandev.core.types import RequestModel, ShortText
from tasks import permissions
from tasks.authentication import TaskPrincipal
from tasks.board.decorators import board_view
from tasks.board.forms import get_nonblank_values
from tasks.board.http import build_text_response
from tasks.board.presenters.comments import build_threads, hash_comments, list_review_entries
from tasks.board.versions import expect_task_version
from tasks.models import PUBLISHED, Comment, Plan, Review, Task
from tasks.models.json_types import MoveHold
from tasks.models.plan import get_plan_version
from tasks.queries.task_versions import get_task_versions
from tasks.schemas.comments import CommentPatch, NewComment, NewReview
from tasks.services import comments
from workflows.queries import get_workflow_definition

_TARGETS_BY_TAB = {"changes": Comment.Target.FILE, "plan": Comment.Target.PLAN}
_REVIEW_CONFIRMATIONS = {
    Review.Decision.APPROVED: "You approved it.",
    Review.Decision.COMMENTED: "Your review is published. The agent receives it with its next prompt.",
}


class ThreadQuery(RequestModel):
    tab: ShortText = ""
    revision: ShortText = ""  # That of the displayed diff.
    version: ShortText = ""  # That of the displayed threads.


@board_view("GET")
def list_threads(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    """The threads of one tab. If the page has them already, the response is 204, and no git has run."""
    task = permissions.get_task(principal, task_id)
    query = validate_form_data(ThreadQuery, get_nonblank_values(request.GET, ThreadQuery.model_fields))
    rows = list(comments.filter_comments(principal, task))
    draft_count = sum(row.is_draft for row in rows)
    if target := _TARGETS_BY_TAB.get(query.tab):
        rows, reviews = [row for row in rows if (row.parent or row).target == target], []
    else:
        rows, reviews = [row for row in rows if not row.is_draft], list(task.reviews.all())
    revision = query.revision or (task.worktree.revision if task.worktree else "")
    plan_time = Plan.objects.filter(task=task).values_list("updated_at", flat=True).first() if rows else None
    version = hash_comments(rows, draft_count, len(reviews), rows and revision, plan_time, task.archived_at)
    if version == query.version:
        return HttpResponse(status=204)
    context = {
        "task": task,
        "version": version,
        "draft_count": draft_count,
        "is_conversation": not target,
        "threads": build_threads(comments.defer_locate_comments(task, rows, revision)(), principal.actor),
        "reviews": list_review_entries(reviews),
    }
    return render(request, "board/comments/threads.html", context)


@board_view("POST")
def add_comment(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    """A form that saves a draft by default has a second button, named `publish`."""
    values = get_nonblank_values(request.POST, NewComment.model_fields.keys() - {"external_id"})
    form = validate_form_data(NewComment, values | ({"draft": False} if "publish" in request.POST else {}))
    expect_task_version(request, principal, task_id, ("archived",))
    comments.add_comment(principal, task_id, form, displayed_code=request.POST.get("code"))
    return build_text_response()


@board_view("POST")
def update_comment(request: HttpRequest, principal: TaskPrincipal, comment_id: UUID) -> HttpResponse:
    values = {name: request.POST[name] for name in CommentPatch.model_fields if name in request.POST}
    comments.update_comment(principal, comment_id, validate_form_data(CommentPatch, values))
    return build_text_response()


@board_view("POST")
def delete_comment(request: HttpRequest, principal: TaskPrincipal, comment_id: UUID) -> HttpResponse:
    comments.delete_comment(principal, comment_id)
    return build_text_response()


@board_view("GET", "POST")
def handle_review(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    """The dialog that finishes a review. With `?tab=plan` it is a review of the plan, and otherwise of the diff."""
    task = permissions.get_task(principal, task_id)
    if request.method == "POST":
        form = validate_form_data(NewReview, get_nonblank_values(request.POST, NewReview.model_fields))
        is_vote = form.decision != Review.Decision.COMMENTED and _list_voting_roles(principal, task)
        comments.submit_review(principal, task_id, form)
        if is_vote:
            return build_text_response("Your vote is recorded.")
        return build_text_response(_REVIEW_CONFIRMATIONS.get(form.decision, "Your review was sent to the agent."))
    move = task.current_visit.pending_move
    context = {
        "task": task,
        "voting_roles": _list_voting_roles(principal, task),
        "version": get_task_versions([task.id])[task.id],
        "drafts": list(comments.filter_comments(principal, task).exclude(PUBLISHED)),
        "awaits_approval": task.is_open and move and move["hold"] != MoveHold.TURN,
        "is_plan": request.GET.get("tab") == "plan",
        "plan_version": get_plan_version(Plan.objects.filter(task=task).values_list("content", flat=True).first()),
    }
    return render(request, "board/comments/review_form.html", context)


def _list_voting_roles(principal: TaskPrincipal, task: Task) -> list[str]:
    step = get_workflow_definition(task.workflow_id, task.workflow.revision).get_step(task.workflow_step_id)
    return [seat.role for seat in step.get_user_seats(principal.user.pk)] if principal.user and task.is_open else []
