"""The dialog that starts attempts, and the page that compares them."""

from collections import Counter
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from kandev.core.db.transactions import read_snapshot
from kandev.core.forms import validate_form_data
from kandev.core.tokens import hash_text
from tasks import lifecycle, permissions
from tasks.authentication import TaskPrincipal
from tasks.board.decorators import board_view
from tasks.board.http import build_text_response
from tasks.board.versions import expect_task_version
from tasks.queries.attempts import list_attempts
from tasks.queries.display_status import get_display_status
from tasks.queries.task_versions import get_task_versions
from tasks.queries.wait_reasons import get_wait_reasons
from tasks.schemas.requests import AttemptProfiles
from tasks.services.attempts import read_changes
from workflows.models import AgentProfile
from workflows.permissions import filter_visible

MAX_LISTED_FILES = 300


def parse_profile_ids(request: HttpRequest) -> list[UUID]:
    """Those of the selects in attempt_form.html that are not empty."""
    values = list(filter(None, request.POST.getlist("agent_profile_ids")))
    return validate_form_data(AttemptProfiles, {"agent_profile_ids": values}).agent_profile_ids if values else []


@board_view("GET", "POST")
def duplicate_task(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    if request.method == "POST":
        expect_task_version(request, principal, task_id, ("archived",))
        with permissions.lock_task_for_update(principal, task_id) as task:
            lifecycle.duplicate_task(task, principal.actor, parse_profile_ids(request))
        return build_text_response('The attempts are starting. "Attempts" shows them side by side.')
    context = {
        "task": permissions.get_task(principal, task_id),
        "version": get_task_versions([task_id]).get(task_id),
        "profiles": filter_visible(principal, AgentProfile),
    }
    return render(request, "board/attempt_form.html", context)


@board_view("GET")
@read_snapshot()
def show_attempts(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    """It runs no git, because every event refreshes it. The diffs are loaded again only when `diffs_key` changes."""
    task = permissions.get_task(principal, task_id)
    if not (attempts := list_attempts(task_id)):
        return redirect("board:task", task_id)
    tasks = [figures.task for figures in attempts]
    reasons, versions = get_wait_reasons(list(map(vars, tasks))), get_task_versions([other.id for other in tasks])
    columns = [
        {
            **vars(figures),
            "status": get_display_status(vars(figures.task), reasons.get(figures.task.id)),
            "version": versions[figures.task.id],
        }
        for figures in attempts
    ]
    revisions = [(other.id, other.worktree.revision if other.worktree else "") for other in tasks]
    context = {"task": task, "workflow": task.workflow, "columns": columns, "diffs_key": hash_text(str(revisions))[:16]}
    return render(request, "board/attempts.html", context)


@board_view("GET")
def show_attempt_diffs(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    attempts = list_attempts(permissions.get_task(principal, task_id).id)
    columns = [(figures, read_changes(principal, figures.task.id)) for figures in attempts]
    attempt_counts = Counter(path for _, changes in columns for path in changes.files)
    generated_paths = {path for _, changes in columns for path, counts in changes.files.items() if counts.is_generated}
    paths = sorted(attempt_counts, key=lambda path: (path in generated_paths, -attempt_counts[path], path))
    rows = [
        (path, [(figures, changes.token, changes.files.get(path)) for figures, changes in columns])
        for path in paths[:MAX_LISTED_FILES]
    ]
    context = {"columns": columns, "rows": rows, "omitted_count": len(paths) - len(rows)}
    return render(request, "board/attempts.html#diffs", context | {"generated_paths": generated_paths})
