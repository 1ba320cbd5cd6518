"""Tools that list tasks."""

from typing import Annotated
from uuid import UUID

from pydantic import Field, StringConstraints

from kandev.core.pagination import PageNumber
from kandev.core.types import MAX_TITLE, NO_NUL
from mcp_gateway import serializers
from mcp_gateway.argument_types import OwnTaskId
from mcp_gateway.authentication import McpPrincipal
from mcp_gateway.registry import Effect, Mode, Result, register_tool
from tasks.models import State, Task, filter_unarchived
from tasks.queries import related_tasks, task_lists
from tasks.queries.search import search_tasks
from workflows import permissions
from workflows.models import Workflow

SearchText = Annotated[str, StringConstraints(max_length=MAX_TITLE, pattern=NO_NUL)]


@register_tool("list_related_tasks_kandev", Mode.TASK, Mode.OFFICE, effect=Effect.READS)
def list_related_tasks(
    principal: McpPrincipal,
    *,
    task_id: OwnTaskId = None,
    verbose: Annotated[bool, Field(description="Add descriptions, revisions, costs and longer summaries.")] = False,
    page: PageNumber = 1,
) -> Result:
    """Show a task with its parent, children, siblings, blockers (tasks that it waits for) and blocked_by (tasks that
    wait for it): the ids, state, summary and merge_status of each, and what it is waiting on. Do not poll it to wait
    for subtasks: end your turn."""
    task_id, window = principal.resolve_task_id(task_id), serializers.build_page_window(page)
    related = related_tasks.get_related_tasks(task_id, principal.workspace_ids, serializers.TASK_FIELDS, window)
    if not related:
        raise permissions.build_not_found_error(Task, task_id)
    return serializers.serialize_related_tasks(related, page, verbose=verbose)


@register_tool("list_tasks_kandev", Mode.TASK, Mode.CONFIG, Mode.EXTERNAL, effect=Effect.READS)
def list_tasks(
    principal: McpPrincipal,
    *,
    workflow_id: UUID,
    state: State | None = None,
    query: Annotated[SearchText, Field(description="Words of the title or description, or an id.")] = "",
    page: PageNumber = 1,
) -> Result:
    """List the tasks on a workflow's board, oldest first, with what each has cost and is waiting on."""
    workflow = permissions.get_visible(principal, Workflow, workflow_id)
    tasks = filter_unarchived(task_lists.filter_by_scope(task_lists.TaskScope.WORKFLOW, workflow.id))
    tasks = search_tasks(tasks, query)
    rows = task_lists.select_rows(tasks.filter(state=state) if state else tasks, serializers.TASK_FIELDS)
    return serializers.serialize_page("tasks", rows, page, serializers.serialize_tasks)
