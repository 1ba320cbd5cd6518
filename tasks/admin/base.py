"""The base of the change lists: restricted to the user's workspaces, and fast on large tables."""

from typing import Any

from django.contrib import admin
from django.contrib.auth.models import User
from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.http import HttpRequest

from tasks import authentication
from workflows.admin.base import ErrorHandlingAdmin
from workflows.permissions import filter_visible


def get_principal(request: HttpRequest) -> authentication.TaskPrincipal:
    assert isinstance(request.user, User)
    return authentication.build_user_principal(request.user)


class DeferredJoinPaginator(Paginator[Any]):
    """Sorts only primary keys, then fetches the page's rows, because sorting full rows copies every column."""

    def page(self, number: int | str) -> Page[Any]:
        page: Any = super().page(number)
        rows: Any = self.object_list
        ids = list(page.object_list.values_list("pk", flat=True))
        return Page(rows.filter(pk__in=ids), page.number, self)


class LargeTableAdmin(ErrorHandlingAdmin):
    paginator = DeferredJoinPaginator
    list_per_page = 50
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        principal = get_principal(request)
        # For a superuser the filter would cost a join and remove nothing.
        rows = self.model.objects.all() if request.user.is_superuser else filter_visible(principal, self.model)
        return rows.order_by(*self.get_ordering(request))
