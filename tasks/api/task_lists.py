"""Routes that list tasks."""

from functools import partial
from uuid import UUID

from pydantic import ConfigDict

from kandev.core.api.routing import Routes
from kandev.core.db.transactions import read_snapshot
from kandev.core.pagination import DEFAULT_PAGE_SIZE, OptionalPageQuery, Page, PageQuery, collect_batches
from tasks.authentication import TaskPrincipal
from tasks.queries import inbox, task_lists
from tasks.queries.task_lists import TaskScope
from tasks.schemas import responses
from workflows import permissions
from workflows.models import Workflow
lazy from tasks.api.filters import apply_filters

routes = Routes()
FILTERSET_PATH = "tasks.api.filters.TaskFilter"


class FilterQuery(PageQuery):
    """`TaskFilter` validates the extra parameters."""

    model_config = ConfigDict(extra="allow")


class OptionalPageFilterQuery(OptionalPageQuery, FilterQuery):
    model_config = ConfigDict(extra="allow")


class InboxQuery(PageQuery):
    workspace_id: UUID | None = None


@read_snapshot()
def _list_tasks(principal: TaskPrincipal, scope: TaskScope, scope_id: UUID, query: FilterQuery) -> Page[responses.Task]:
    window, serialize = query.window, partial(responses.serialize_tasks, is_staff=principal.is_staff)
    is_short_page = window.size is not None and window.size <= DEFAULT_PAGE_SIZE
    if not query.model_extra and (is_short_page or task_lists.fits_in_memory(scope, scope_id, window)):
        page = task_lists.get_unarchived_task_page(scope, scope_id, responses.TASK_FIELDS, window)
        return Page(serialize(page.items), page.total)
    tasks = apply_filters(task_lists.filter_by_scope(scope, scope_id), query.model_extra or {})
    if is_short_page:
        page = task_lists.get_task_page(tasks, responses.TASK_FIELDS, window)
        return Page(serialize(page.items), page.total)
    batches = map(serialize, task_lists.iterate_task_batches(tasks, responses.TASK_FIELDS, window))
    return collect_batches(batches, lambda row_count: window.get_total(row_count, tasks.count))


@routes.add("GET", "workspaces/{id}/tasks", "list_workspace_tasks", items_key="tasks", filterset_path=FILTERSET_PATH)
def list_workspace_tasks(principal: TaskPrincipal, id: UUID, query: FilterQuery) -> Page[responses.Task]:
    permissions.require_workspace(principal, id)
    return _list_tasks(principal, TaskScope.WORKSPACE, id, query)


@routes.add("GET", "workflows/{id}/tasks", "list_workflow_tasks", items_key="tasks", filterset_path=FILTERSET_PATH)
def list_workflow_tasks(principal: TaskPrincipal, id: UUID, query: OptionalPageFilterQuery) -> Page[responses.Task]:
    """Returns every task of the workflow, unless `page` or `page_size` is given."""
    return _list_tasks(principal, TaskScope.WORKFLOW, permissions.get_visible(principal, Workflow, id).id, query)


@routes.add("GET", "attention", "list_attention", items_key="tasks")
def list_inbox_items(principal: TaskPrincipal, query: InboxQuery) -> Page[responses.Attention]:
    """Lists the tasks that need a user's action, least recently updated first."""
    items = inbox.list_inbox_items(permissions.restrict_to_workspace(principal, query.workspace_id).workspace_ids)
    page = query.window.paginate_list(items)
    return Page([responses.serialize_inbox_item(*item) for item in page.items], page.total)
