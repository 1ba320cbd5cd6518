"""What a runner reads and reports about its host's previews."""

from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

from django.conf import settings
from django.db.models import F, Q

from kandev.core.errors import NotFound
from kandev.core.tokens import generate_token
from tasks.lifecycle.store.loaders import lock_task
from tasks.lifecycle.store.timeline import record_event
from tasks.models import EventKind, Preview, PreviewStatus
from tasks.models.preview import ACTIVE_PREVIEW_STATUSES
from tasks.queries.previews import filter_valid_tickets, hash_cookie
from tasks.unit_of_work import begin_unit_of_work


@dataclass(frozen=True, kw_only=True)
class PreviewRequest:
    id: UUID
    task_id: UUID
    repository_id: UUID
    status: str
    script: str
    worktree_id: UUID
    task_revision: str
    has_files: bool


def list_preview_requests() -> list[PreviewRequest]:
    """The previews that should run on this host."""
    previews = Preview.objects.filter(host=settings.KANDEV_HOST, status__in=ACTIVE_PREVIEW_STATUSES)
    rows = previews.values(
        *("id", "task_id", "repository_id", "status"),
        script=F("repository__dev_script"),
        worktree_id=F("task__worktree"),
        task_revision=F("task__worktree__revision"),
        has_files=Q(task__archived_at=None, task__worktree__is_prepared=True, task__worktree__released_at=None),
    )
    return [PreviewRequest(**row) for row in rows]


def report_status(request: PreviewRequest, status: PreviewStatus, detail: str = "", **fields: str) -> None:
    """Ignored once the preview was stopped, replaced or deleted."""
    with suppress(NotFound), lock_task(request.task_id) as task:
        previews = Preview.objects.filter(id=request.id, status__in=ACTIVE_PREVIEW_STATUSES)
        if previews.update(status=status, detail=detail, **fields) and status != PreviewStatus.STARTING:
            verb = "is running" if status == PreviewStatus.RUNNING else f"has {status}"
            record_event(task, EventKind.PREVIEW_CHANGED, f"The preview {verb}. {detail}".strip(), status=status)


def update_preview(preview_id: UUID, **fields: str) -> None:
    with begin_unit_of_work():
        Preview.objects.filter(id=preview_id).update(**fields)


def redeem_ticket(preview_id: UUID, ticket: str) -> str:
    """Return the value of the cookie, or an empty string if `ticket` is unknown, used or expired."""
    token, grants = generate_token(""), filter_valid_tickets(preview_id, ticket)
    if not (grant := grants.select_related("user").first()):  # An unauthenticated request takes no write lock.
        return ""
    with begin_unit_of_work():
        is_valid = grants.update(token_hash=hash_cookie(token, grant.user), is_redeemed=True)
    return token if is_valid else ""
