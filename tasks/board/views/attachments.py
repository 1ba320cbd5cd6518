"""The uploads of the task form and the message box, and the content of attachments."""

from typing import cast
from uuid import UUID

from django.http import HttpRequest, HttpResponse, JsonResponse

from kandev.core.api.routing import read_multipart_form
from kandev.core.forms import validate_form_data
from tasks.authentication import TaskPrincipal
from tasks.board.decorators import board_view
from tasks.board.http import build_text_response
from tasks.services import attachments


@board_view("POST")
def upload_attachment(request: HttpRequest, principal: TaskPrincipal) -> HttpResponse:
    upload = validate_form_data(attachments.Upload, read_multipart_form(request))
    attachment = attachments.upload_attachment(principal, upload)
    return JsonResponse({"id": attachment.id, "name": attachment.name, "isImage": attachment.is_image})


@board_view("GET")
def show_content(request: HttpRequest, principal: TaskPrincipal, attachment_id: UUID) -> HttpResponse:
    attachment = attachments.get_attachment(principal, attachment_id)
    return cast(HttpResponse, attachments.build_content_response(attachment, shows_image=True))


@board_view("POST")
def delete_upload(request: HttpRequest, principal: TaskPrincipal, attachment_id: UUID) -> HttpResponse:
    attachments.delete_upload(principal, attachment_id)
    return build_text_response()
