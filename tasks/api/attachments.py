"""Routes that upload, list, download and delete attachments."""

from datetime import datetime
from typing import Literal, TypedDict
from uuid import UUID

from django.http import HttpResponseBase

from kandev.core.api.routing import Routes
from kandev.core.pagination import Page, PageQuery
from kandev.core.serialization import Row, select_fields
from tasks import permissions
from tasks.attachments.content_types import BINARY_MIME_TYPE
from tasks.authentication import TaskPrincipal
from tasks.services import attachments

routes = Routes()


class AttachedFile(TypedDict):
    """`attachment_id` repeats `id`. `task_id` and `source` are null for an unused upload."""

    id: UUID
    attachment_id: UUID
    task_id: UUID | None
    source: Literal["task", "message", "agent"] | None
    run_number: int | None
    name: str
    mime_type: str
    size: int
    created_at: datetime


def _serialize_attachment(row: Row) -> AttachedFile:
    return select_fields(AttachedFile, row, attachment_id=row["id"], source=row["source"] if row["task_id"] else None)


@routes.add("POST", "attachments", "upload_attachment", status=201)
def upload_attachment(principal: TaskPrincipal, form: attachments.Upload) -> AttachedFile:
    """Stores one file. Name it in the `attachments` of a task or a message within 24 hours."""
    return _serialize_attachment(vars(attachments.upload_attachment(principal, form)))


@routes.add("GET", "attachments", "list_unused_uploads", items_key="attachments")
def list_unused_uploads(principal: TaskPrincipal, query: PageQuery) -> Page[AttachedFile]:
    """Lists the caller's uploads that belong to no task, which count towards their quota."""
    return query.serialize_page(attachments.filter_unused_uploads(principal), _serialize_attachment)


@routes.add("GET", "attachments/{id}", "get_attached_file")
def get_attached_file(principal: TaskPrincipal, id: UUID) -> AttachedFile:
    return _serialize_attachment(vars(attachments.get_attachment(principal, id)))


@routes.add("DELETE", "attachments/{id}", "delete_upload", status=204)
def delete_upload(principal: TaskPrincipal, id: UUID) -> None:
    """Deletes an upload that belongs to no task."""
    attachments.delete_upload(principal, id)


@routes.add("GET", "attachments/{id}/content", "download_attachment", response_media_types=(BINARY_MIME_TYPE,))
def download_attachment(principal: TaskPrincipal, id: UUID) -> HttpResponseBase:
    return attachments.build_content_response(attachments.get_attachment(principal, id), shows_image=False)


@routes.add("GET", "tasks/{id}/attachments", "list_attachments", items_key="attachments")
def list_attachments(principal: TaskPrincipal, id: UUID, query: PageQuery) -> Page[AttachedFile]:
    """Lists the files of the task's description, of its messages and of its agents."""
    return query.serialize_page(permissions.get_task(principal, id).attachments.all(), _serialize_attachment)
