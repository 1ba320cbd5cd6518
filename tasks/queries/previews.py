"""A task's preview as users see it, and who may open it."""

from dataclasses import dataclass
from datetime import timedelta
from uuid import UUID

from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db.models import Exists, F, OuterRef, QuerySet
from django.utils import timezone

from kandev.core.server_url import get_server_url
from kandev.core.tokens import hash_text
from tasks.models import Heartbeat, Preview, PreviewStatus
from tasks.models.heartbeat import get_lease_cutoff
from tasks.models.preview import ACTIVE_PREVIEW_STATUSES, PreviewGrant
from workflows.authentication import get_workspace_ids

TICKET_PATH = "/.kandev/enter"  # On a preview's origin.
TICKET_LIFETIME = timedelta(minutes=1)


@dataclass(frozen=True)
class PreviewState:
    """`url` is null unless it is running, and requires a sign-in to the board. `revision` is the one that it serves."""

    status: PreviewStatus
    detail: str = ""
    url: str | None = None
    repository_id: UUID | None = None
    revision: str = ""
    log: str = ""

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE_PREVIEW_STATUSES


def get_preview_link(task_id: UUID) -> str:
    return f"{get_server_url()}/tasks/{task_id}/preview/open"


def is_host_alive(host: str) -> bool:
    return Heartbeat.objects.filter(host=host, seen_at__gt=get_lease_cutoff()).exists()


def get_preview_state(task_id: UUID) -> PreviewState:
    """A runner that has crashed reports nothing, so its lease decides."""
    if not (preview := Preview.objects.filter(task=task_id).first()):
        return PreviewState(PreviewStatus.STOPPED)
    status, detail = PreviewStatus(preview.status), preview.detail
    if preview.is_active and not is_host_alive(preview.host):
        status, detail = PreviewStatus.STOPPED, f"The host {preview.host} is not answering."
    url = get_preview_link(task_id) if status == PreviewStatus.RUNNING else None
    return PreviewState(status, detail, url, preview.repository_id, preview.revision, preview.log)


def hash_cookie(token: str, user: User) -> str:
    """A new password ends the grant, as it ends the board's session."""
    return hash_text(f"{token} {user.password}")


def is_cookie_authorized(preview_id: UUID, token: str) -> bool:
    """The board's session is not decoded, because a runner on another host has another `SECRET_KEY`."""
    sessions = Session.objects.filter(session_key=OuterRef("session_key"), expire_date__gt=timezone.now())
    grants = PreviewGrant.objects.filter(Exists(sessions), preview=preview_id, is_redeemed=True).select_related("user")
    return any(
        grant.token_hash == hash_cookie(token, grant.user) and grant.workspace_id in get_workspace_ids(grant.user)
        for grant in grants.annotate(workspace_id=F("preview__task__workspace"))
    )


def filter_valid_tickets(preview_id: UUID, ticket: str) -> QuerySet[PreviewGrant]:
    grants = PreviewGrant.objects.filter(preview=preview_id, token_hash=hash_text(ticket), is_redeemed=False)
    return grants.filter(created_at__gt=timezone.now() - TICKET_LIFETIME)
