"""Uploading, reading and deleting attachments, and attaching an agent's own file."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Annotated
from uuid import UUID

from django.conf import settings
from django.core.files.uploadedfile import UploadedFile
from django.db import transaction
from django.db.models import Q, QuerySet
from django.http import HttpResponseBase
from django.utils.http import content_disposition_header
from pydantic import Field, WithJsonSchema

from kandev.core import thread_pool
from kandev.core.api.spooled_response import build_spooled_file_response
from kandev.core.errors import Conflict, ValidationFailed
from kandev.core.types import RequestModel, Text
from tasks import lifecycle
from tasks.actor import Actor
from tasks.attachments import storage
from tasks.attachments.agent_files import store_agent_file
from tasks.attachments.content_types import BINARY_MIME_TYPE
from tasks.attachments.delivery import deliver_files, describe_deliveries
from tasks.authentication import TaskPrincipal
from tasks.confinement import Confinement
from tasks.models import Attachment, AttachmentRequest, Run, TaskSession
from workflows.permissions import build_not_found_error, require_user
from workflows.sandbox_settings import SandboxSettings

REQUEST_TIMEOUT_SECONDS = 45  # MCP clients time a call out after 60 seconds.
REQUEST_POLL_SECONDS = 0.1
# It applies if a browser displays the content in spite of the other headers.
CONTENT_POLICY = "default-src 'none'; sandbox"


class Upload(RequestModel, arbitrary_types_allowed=True):
    file: Annotated[UploadedFile, WithJsonSchema({"type": "string", "format": "binary"})]  # type: ignore[type-arg]
    name: Annotated[Text, Field(description="Default: the file name of `file`.")] = ""


def upload_attachment(principal: TaskPrincipal, upload: Upload) -> Attachment:
    assert upload.file.file
    return storage.store_file(upload.file.file, upload.name or upload.file.name or "", require_user(principal))


def filter_unused_uploads(principal: TaskPrincipal) -> QuerySet[Attachment]:
    return Attachment.objects.filter(task=None, uploader=require_user(principal))


def get_attachment(principal: TaskPrincipal, attachment_id: UUID) -> Attachment:
    is_visible = Q(task__workspace__in=principal.workspace_ids) | Q(task=None, uploader=require_user(principal))
    if attachment := Attachment.objects.filter(is_visible, id=attachment_id).first():
        return attachment
    raise build_not_found_error(Attachment, attachment_id)


def delete_upload(principal: TaskPrincipal, attachment_id: UUID) -> None:
    if not storage.delete_unused_upload(get_attachment(principal, attachment_id).id):
        raise Conflict("The attachment belongs to a task. Edit the task's attachments, or delete the task.")


def build_content_response(attachment: Attachment, *, shows_image: bool) -> HttpResponseBase:
    """Anything but a raster image is a download, so that no content runs as a page of this origin."""
    is_inline = shows_image and attachment.is_image
    headers = {
        "Content-Type": attachment.mime_type if is_inline else BINARY_MIME_TYPE,
        "Content-Disposition": content_disposition_header(not is_inline, attachment.name) or "attachment",
        "Content-Security-Policy": CONTENT_POLICY,
        "Cross-Origin-Resource-Policy": "same-origin",  # A dev server on another port is the same site.
    }
    return build_spooled_file_response(storage.read_chunks(attachment), headers, settings.DATA_DIR)


def attach_agent_file(actor: Actor, path: str) -> Callable[[], Awaitable[Attachment]]:
    """Return the function that completes the call, and that holds no database thread while it waits."""
    if actor.token_hash:
        return partial(_wait_for_runner, lifecycle.request_attachment(actor, path).id)
    return partial(thread_pool.run_in_attachment_thread, _attach_local_file, actor, path)


def _attach_local_file(actor: Actor, path: str) -> Attachment:
    """An attached agent's MCP server runs on its host, in its working directory."""
    directory = Path(TaskSession.objects.get(id=actor.session_id or UUID(int=0)).metadata["working_directory"])
    confinement = Confinement(roots=(directory,), home_directory=directory, settings=SandboxSettings(enabled=False))
    attachment = store_agent_file(path, confinement, {})
    try:
        lifecycle.attach_stored_file(actor, attachment)
    finally:
        storage.delete_unused_upload(attachment.id)
    return attachment


async def _wait_for_runner(request_id: int) -> Attachment:
    deadline = time.monotonic() + REQUEST_TIMEOUT_SECONDS
    open_request = AttachmentRequest.objects.filter(id=request_id, is_answered=False)
    while time.monotonic() < deadline and await thread_pool.run_in_database_thread(open_request.exists):
        await asyncio.sleep(REQUEST_POLL_SECONDS)
    return await thread_pool.run_in_database_thread(_close_request, request_id)


def _close_request(request_id: int) -> Attachment:
    with transaction.atomic():
        if request := AttachmentRequest.objects.select_for_update().filter(id=request_id).first():
            request.delete()
    if request and request.attachment_id:
        return Attachment.objects.get(id=request.attachment_id)
    if request and request.error:
        raise ValidationFailed(request.error)
    raise Conflict(f"The runner did not store the file within {REQUEST_TIMEOUT_SECONDS} seconds. Call again.")


def describe_local_copies(session_id: UUID, prompt_count: int, directory: Path) -> str:
    """Copy the attachments of an attached agent's latest prompts into `directory`. Return the text that lists them."""
    runs = Run.objects.filter(session=session_id, kind=Run.Kind.PROMPT, task__may_have_attachments=True)
    run_ids = runs.order_by("-started_at").values_list("id", flat=True)[:prompt_count]
    deliveries = {delivery.path: delivery for run_id in run_ids for delivery in deliver_files(run_id, directory)}
    return describe_deliveries(deliveries.values()) if deliveries else ""
