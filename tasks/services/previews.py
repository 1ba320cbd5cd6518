"""Letting a signed-in user's browser into a preview, whose origin gets none of the board's cookies."""

from urllib.parse import urlencode
from uuid import UUID

from django.utils import timezone

from kandev.core.tokens import generate_token, hash_text
from tasks import permissions
from tasks.authentication import TaskPrincipal
from tasks.models import Preview, PreviewStatus
from tasks.queries.previews import TICKET_LIFETIME, TICKET_PATH, is_host_alive


def create_entry_url(principal: TaskPrincipal, task_id: UUID, session_key: str, path: str) -> str:
    """A single-use URL that leads to `path` of the task's preview. Empty if that is not running."""
    with permissions.lock_task_for_update(principal, task_id):
        preview = Preview.objects.defer("log").filter(task=task_id, status=PreviewStatus.RUNNING).first()
        if not preview or not is_host_alive(preview.host):
            return ""
        assert principal.user
        ticket = generate_token("")
        preview.grants.filter(is_redeemed=False, created_at__lt=timezone.now() - TICKET_LIFETIME).delete()
        preview.grants.create(user=principal.user, session_key=session_key, token_hash=hash_text(ticket))
    return f"{preview.origin}{TICKET_PATH}?{urlencode({'ticket': ticket, 'path': path})}"
