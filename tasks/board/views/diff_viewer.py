"""The requests of static/board/diff/. `?token=` identifies the diff, and `?file=` is an index in its list of files."""

from pathlib import PurePosixPath
from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.utils.csp import CSP
from django.utils.http import content_disposition_header
from django.views.decorators.csp import csp_override

from kandev.core.serialization import encode_json
from tasks.authentication import TaskPrincipal
from tasks.board.decorators import board_view
from tasks.board.forms import get_query_integer
from tasks.board.presenters.diff import IMAGE_TYPES, serialize_page, serialize_repository
from tasks.services import diff_viewer
from tasks.services.diff_viewer import DiffReference

MAX_CONTEXT_LINES = 1000
_DOWNLOAD_POLICY: dict[str, Any] = {
    "default-src": [CSP.NONE],
    "style-src": [CSP.UNSAFE_INLINE],
    "img-src": ["data:"],
    "sandbox": True,
}


def _get_reference(request: HttpRequest, task_id: UUID) -> DiffReference:
    return DiffReference(task_id, request.GET.get("token", ""))


def _build_json_response(value: object) -> HttpResponse:
    return HttpResponse(encode_json(value), content_type="application/json")


@board_view("GET")
def list_files(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    repositories = diff_viewer.list_files(principal, _get_reference(request, task_id))
    return _build_json_response(list(map(serialize_repository, repositories)))


@board_view("GET")
def count_lines(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    counts = diff_viewer.count_lines(principal, _get_reference(request, task_id))
    return _build_json_response([(additions, deletions) for additions, deletions, _ in counts])


@board_view("GET")
def show_page(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    index, page_index = get_query_integer(request, "file"), get_query_integer(request, "page")
    page = diff_viewer.read_page(principal, _get_reference(request, task_id), index, page_index)
    return _build_json_response(serialize_page(page))


@board_view("GET")
def show_context(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    """`?count=` lines of the new version, from `?line=`."""
    index, first_line, count = (get_query_integer(request, name) for name in ("file", "line", "count"))
    diff = _get_reference(request, task_id)
    lines = diff_viewer.read_context(principal, diff, index, max(first_line, 1), min(count, MAX_CONTEXT_LINES))
    return _build_json_response(lines)


@csp_override(_DOWNLOAD_POLICY)
@board_view("GET")
def download_file(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    """An `<img>` displays an attachment, and runs no script of an SVG. A navigation only downloads it."""
    index, is_old = get_query_integer(request, "file"), request.GET.get("side") == "old"
    path, content = diff_viewer.read_file(principal, _get_reference(request, task_id), index, is_old=is_old)
    name = PurePosixPath(path)
    response = HttpResponse(content, content_type=IMAGE_TYPES.get(name.suffix.lower(), "application/octet-stream"))
    printable_name = "".join(character if character.isprintable() else "_" for character in name.name)
    response["Content-Disposition"] = content_disposition_header(True, printable_name) or "attachment"
    return response


@board_view("PUT", "DELETE")
def set_viewed(request: HttpRequest, principal: TaskPrincipal, task_id: UUID) -> HttpResponse:
    diff, index = _get_reference(request, task_id), get_query_integer(request, "file")
    diff_viewer.set_viewed(principal, diff, index, is_viewed=request.method == "PUT")
    return HttpResponse(status=204)
