"""The fragments that load earlier messages and keep an open conversation up to date."""

import re
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from kandev.core.errors import NotFound
from tasks import permissions
from tasks.authentication import TaskPrincipal
from tasks.board.decorators import board_view
from tasks.board.forms import get_query_id, get_query_integer
from tasks.board.http import build_text_response
from tasks.board.presenters.conversation import ConversationEntry, Cursor, build_page_context, build_update_context

_MESSAGES_TEMPLATE = "board/tabs/conversation.html#messages"


@board_view("GET")
def list_messages(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    permissions.get_task(principal, task_id)
    session_id = get_query_id(request, "session_id")
    if before_seq := get_query_integer(request, "before"):
        return render(request, _MESSAGES_TEMPLATE, build_page_context(task_id, before_seq, session_id))
    cursor = Cursor(*(get_query_integer(request, name) for name in ("first", "after", "since")))
    if update_context := build_update_context(task_id, cursor, session_id):
        return render(request, _MESSAGES_TEMPLATE, update_context)
    response = render(request, _MESSAGES_TEMPLATE, build_page_context(task_id, session_id=session_id))
    response["HX-Reswap"] = "inner-morph"  # The last page replaces the client's messages instead of extending them.
    return response


@board_view("GET")
def show_full_message(request: HttpRequest, principal: TaskPrincipal, task_id: UUID, seq: int) -> HttpResponse:
    if not (message := permissions.get_task(principal, task_id).messages.filter(seq=seq).first()):
        raise NotFound(f"The task has no message {seq}.")
    sections = [f"{name}:\n{text}" for name, text in ConversationEntry(message).tool_sections]
    return build_text_response("\n\n".join([message.content, *sections]))


@board_view("GET")
def show_attachment(request: HttpRequest, principal: TaskPrincipal, task_id: UUID, seq: int) -> HttpResponse:
    """The agent chooses the type and the content, so anything but a raster image is a download."""
    message = permissions.get_task(principal, task_id).messages.filter(seq=seq).first()
    if not message or message.attachment is None:
        raise NotFound(f"The task has no message {seq} with a stored attachment.")
    if ConversationEntry(message).is_image:
        return HttpResponse(message.attachment, content_type=message.data["mime_type"])
    file_name = re.sub(r"[^\w.-]", "_", message.content.rpartition("/")[2], flags=re.ASCII)[-100:] or "attachment"
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    return HttpResponse(message.attachment, content_type="application/octet-stream", headers=headers)
