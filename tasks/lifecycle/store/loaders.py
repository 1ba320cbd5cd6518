"""Locking tasks, and loading them and their workflows through the unit of work's identity map."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from uuid import UUID

from django.db import connection
from django.db.models import BooleanField, ExpressionWrapper, F, QuerySet

from kandev.core.db.compiled_query import compiled_query
from kandev.core.errors import NotFound, ValidationFailed
from tasks.models import OPEN, StepVisit, Task, build_stable_tree_filter
from tasks.unit_of_work import begin_unit_of_work, get_unit_of_work
from workflows.engine.definitions import StepDefinition, WorkflowDefinition
from workflows.models import Workflow, Workspace
from workflows.queries import get_workflow_definition


@compiled_query
def _lock_workspace_of_task(task_id: UUID) -> QuerySet[Workspace, UUID]:
    workspaces = Workspace.objects.filter(tasks=task_id).order_by()
    return workspaces.select_for_update(of=["self"], no_key=True).values_list("id", flat=True)


@compiled_query
def _select_tasks(task_ids: list[UUID]) -> QuerySet[Task]:
    has_changing_tree = ExpressionWrapper(~build_stable_tree_filter("root_id"), BooleanField())
    tasks = Task.objects.filter(id__in=task_ids)
    return tasks.annotate(workflow_revision=F("workflow__revision"), has_changing_tree=has_changing_tree)  # type: ignore[no-redef]


@compiled_query
def _select_first_open_id(task_ids: list[UUID]) -> QuerySet[Task, UUID]:
    return Task.objects.filter(OPEN, id__in=task_ids).values_list("id", flat=True)[:1]


@compiled_query
def _select_visits(visit_ids: list[UUID]) -> QuerySet[StepVisit]:
    return StepVisit.objects.filter(id__in=visit_ids)


@compiled_query
def _select_child_ids(parent_ids: list[UUID]) -> QuerySet[Task, UUID]:
    return Task.objects.filter(parent__in=parent_ids).values_list("id", flat=True)


@contextmanager
def lock_task(task: Task | UUID) -> Iterator[Task]:
    """Yield the task as it is stored now, in a unit of work. Leaving the outermost such block flushes and commits."""
    task_id = task.id if isinstance(task, Task) else task
    with begin_unit_of_work(task.workspace_id if isinstance(task, Task) else None) as unit:
        if not unit.locked_workspace_ids and connection.features.has_select_for_update:
            unit.locked_workspace_ids.update(_lock_workspace_of_task(task_id))
        yield get_task(task_id)


@contextmanager
def lock_tasks(task_ids: Sequence[UUID]) -> Iterator[None]:
    """Make the commands on these tasks one unit of work, so that they share one cascade."""
    with begin_unit_of_work() as unit:
        for workspace_id in sorted(set(Task.objects.filter(id__in=task_ids).values_list("workspace", flat=True))):
            unit.lock_workspace(workspace_id)
        get_tasks(task_ids)  # Load them all in one query.
        yield


def get_tasks(task_ids: Iterable[UUID]) -> list[Task]:
    """Those of the tasks that exist in a locked workspace, in the order of `task_ids`."""
    tasks, task_ids = get_unit_of_work().get_rows(Task), list(task_ids)
    if unloaded_ids := [task_id for task_id in task_ids if task_id not in tasks]:
        tasks.update((task.id, task) for task in _load_tasks(unloaded_ids))
    return [tasks[task_id] for task_id in task_ids if task_id in tasks]


def _load_tasks(task_ids: list[UUID]) -> list[Task]:
    unit, tasks = get_unit_of_work(), _select_tasks(task_ids)
    if tasks and not unit.locked_workspace_ids and not connection.features.has_select_for_update:
        unit.lock_workspace(tasks[0].workspace_id)
    tasks = [task for task in tasks if task.workspace_id in unit.locked_workspace_ids]
    for task in tasks:
        if task.workflow_id not in unit.definitions:
            revision = vars(task)["workflow_revision"]
            unit.definitions[task.workflow_id] = get_workflow_definition(task.workflow_id, revision)
    if tasks_by_visit_id := {task.visit_row_id: task for task in tasks if task.visit_row_id}:
        for visit in _select_visits(list(tasks_by_visit_id)):
            tasks_by_visit_id[visit.id].current_visit = visit
    return tasks


def find_task(task_id: UUID | None) -> Task | None:
    return next(iter(get_tasks([task_id])), None) if task_id else None


def get_task(task_id: UUID) -> Task:
    if task := find_task(task_id):
        return task
    raise NotFound(f"There is no task {task_id}.")


def get_referenced_task(task_id: UUID, workspace_id: UUID, field: str) -> Task:
    """The task that `field` of a request refers to."""
    if (task := find_task(task_id)) and task.workspace_id == workspace_id:
        return task
    raise ValidationFailed(f"{field}: there is no task {task_id} in this workspace.", field)


def get_matching_tasks(queryset: QuerySet[Task]) -> list[Task]:
    return get_tasks(queryset.values_list("id", flat=True))


def get_parent(task: Task) -> Task | None:
    return find_task(task.parent_id)


def has_open_descendants(task: Task) -> bool:
    return bool(_select_first_open_id(get_descendant_ids(task)))


def get_descendant_ids(task: Task) -> list[UUID]:
    """In breadth-first order."""
    descendant_ids: dict[UUID, None] = {}
    level = [task.id]
    while level := [
        row_id for row_id in _select_child_ids(level) if row_id not in descendant_ids and row_id != task.id
    ]:
        descendant_ids.update(dict.fromkeys(level))
    return list(descendant_ids)


def load_definition(workflow_id: UUID) -> WorkflowDefinition:
    definitions = get_unit_of_work().definitions
    if workflow_id not in definitions:
        definitions[workflow_id] = get_workflow_definition(workflow_id)
    return definitions[workflow_id]


def find_definition(workflow_id: UUID) -> WorkflowDefinition | None:
    with suppress(Workflow.DoesNotExist):
        return load_definition(workflow_id)
    return None


def get_definition(task: Task) -> WorkflowDefinition:
    return load_definition(task.workflow_id)


def get_step(task: Task) -> StepDefinition:
    return get_definition(task).get_step(task.workflow_step_id)
