"""The tasks related to one task: its tree, its predecessors and its dependents."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from uuid import UUID

from kandev.core.pagination import PageWindow
from tasks.board.presenters.merge_statuses import get_merge_statuses
from tasks.models import Dependency, Task
from tasks.queries.display_status import DisplayStatus, get_display_status
from tasks.queries.subtree_usage import SubtreeUsage, get_subtree_usages
from tasks.queries.wait_context import WAIT_FIELDS, TaskRow
from tasks.queries.wait_reasons import get_wait_reasons

MAX_NODES = 100


@dataclass(frozen=True)
class TaskNode:
    task: TaskRow
    status: DisplayStatus
    merge_status: DisplayStatus | None
    depth: int = 0
    usage: SubtreeUsage | None = None  # Only for the nodes of the tree.


@dataclass(frozen=True)
class RelatedTasks:
    usage: SubtreeUsage  # Of the task itself.
    tree: list[TaskNode]  # In pre-order: each parent before its children.
    omitted_count: int
    predecessors: list[TaskNode]
    deleted_predecessor_titles: list[str]
    dependents: list[TaskNode]
    omitted_dependent_count: int


def get_related_tasks(task: Task) -> RelatedTasks:
    """A tree of more than `MAX_NODES` tasks is reduced to `task`, its parent and its first `MAX_NODES` children."""
    rows = Task.objects.order_by("depth", "created_at", "id").values(*WAIT_FIELDS, "tokens", "cost")
    full_tree = rows.filter(root_id=task.root_id)
    tree_rows, omitted_count = list(full_tree[: MAX_NODES + 1]), 0
    if len(tree_rows) > MAX_NODES:
        tree_rows = [*rows.filter(id__in=[task.parent_id, task.id]), *rows.filter(parent=task.id)[:MAX_NODES]]
        omitted_count = full_tree.count() - len(tree_rows)
    dependencies = Dependency.objects.filter(task=task)
    predecessors = list(rows.filter(id__in=dependencies.values("predecessor")))
    all_dependents = rows.filter(id__in=Dependency.objects.filter(predecessor=task).values("task"))
    dependent_page = PageWindow(size=MAX_NODES).paginate_queryset(all_dependents)
    dependents = dependent_page.items
    unique_rows = list({row["id"]: row for row in (*tree_rows, *predecessors, *dependents)}.values())
    wait_reasons, merge_statuses = get_wait_reasons(unique_rows), get_merge_statuses(unique_rows)
    usages = get_subtree_usages(tree_rows)

    def build_node(row: TaskRow, depth: int = 0, usage: SubtreeUsage | None = None) -> TaskNode:
        status = get_display_status(row, wait_reasons.get(row["id"]))
        return TaskNode(row, status, merge_statuses.get(row["id"]), depth, usage)

    return RelatedTasks(
        usage=usages[task.id],
        tree=[build_node(row, depth, usages[row["id"]]) for row, depth in _traverse_preorder(tree_rows)],
        omitted_count=omitted_count,
        predecessors=[build_node(row) for row in predecessors],
        deleted_predecessor_titles=list(dependencies.filter(predecessor=None).values_list("last_title", flat=True)),
        dependents=[build_node(row) for row in dependents],
        omitted_dependent_count=dependent_page.total - len(dependents),
    )


def _traverse_preorder(rows: Sequence[TaskRow]) -> Iterator[tuple[TaskRow, int]]:
    """Yield each row with its depth. A row whose parent is not in `rows` is a root."""
    task_ids = {row["id"] for row in rows}
    children_by_parent = defaultdict(list)
    for row in rows:
        children_by_parent[row["parent_id"] if row["parent_id"] in task_ids else None].append(row)

    def traverse_children(parent_id: UUID | None, depth: int) -> Iterator[tuple[TaskRow, int]]:
        for row in children_by_parent[parent_id]:
            yield row, depth
            yield from traverse_children(row["id"], depth + 1)

    return traverse_children(None, 0)
