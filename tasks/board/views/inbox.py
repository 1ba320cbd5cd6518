"""The inbox: every task that needs a person."""

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render

from kandev.core.db.transactions import read_snapshot
from kandev.core.pagination import PageWindow
from tasks.authentication import TaskPrincipal
from tasks.board.decorators import board_view
from tasks.board.forms import get_query_integer
from tasks.board.presenters.inbox_items import build_inbox_items
from tasks.queries.inbox import list_inbox_items

PAGE_SIZE = 30
# Permissions and questions block an agent, so they sort first. Reviews block none and may be many, so they sort last.
_SORT_RANKS = {"permission": 0, "answer": 1, "review": 3, "ready_to_merge": 3}
_DEFAULT_SORT_RANK = 2


@board_view("GET")
@read_snapshot()
def show_inbox(request: HttpRequest, principal: TaskPrincipal) -> HttpResponse:
    waiting_tasks = list_inbox_items(principal.workspace_ids)
    waiting_tasks.sort(key=lambda pair: _SORT_RANKS.get(pair[1].kind, _DEFAULT_SORT_RANK))
    total = len(waiting_tasks)
    window = PageWindow(get_query_integer(request, "from"), PAGE_SIZE).clamp_to_last_page(total)
    items = build_inbox_items(waiting_tasks[window.slice])
    return render(request, "board/inbox.html", {"inbox_items": items, "window": window, "total": total})


@board_view("GET")
def count_inbox_items(request: HttpRequest, principal: TaskPrincipal) -> HttpResponse:
    return JsonResponse({"needs": len(list_inbox_items(principal.workspace_ids))})
