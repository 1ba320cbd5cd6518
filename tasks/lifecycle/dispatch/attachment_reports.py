"""A runner's answers to the requests of its agent to attach a file."""

from uuid import UUID

from tasks.lifecycle.dispatch.fencing import lock_running_run
from tasks.lifecycle.rules.agent_attachments import add_agent_attachment
from tasks.lifecycle.store.sessions import get_run_session
from tasks.models import Attachment, AttachmentRequest
from tasks.unit_of_work import begin_unit_of_work


def list_open_requests(run_id: UUID) -> list[AttachmentRequest]:
    return list(AttachmentRequest.objects.filter(run_id=run_id, is_answered=False).order_by("id"))


def grant_request(request: AttachmentRequest, attachment: Attachment) -> None:
    """The attachment stays unused if the call has timed out, since the agent was told that it had failed."""
    with lock_running_run(request.task_id, request.run_id) as (task, run):
        open_request = AttachmentRequest.objects.filter(id=request.id, is_answered=False)
        if open_request.update(is_answered=True, attachment_id=attachment.id):
            add_agent_attachment(task, attachment, get_run_session(run).id, run.id)


def refuse_request(request: AttachmentRequest, error: str) -> None:
    with begin_unit_of_work():
        AttachmentRequest.objects.filter(id=request.id, is_answered=False).update(is_answered=True, error=error)
