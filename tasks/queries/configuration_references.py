"""The references between tasks and configuration, which `workflows.references` checks before a delete."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from django.db.models import Count, Q

from kandev.core.text import format_count, truncate_text
from tasks.models import PullRequest, Task
from workflows.models import AgentProfile, CodeHost, Repository, Workflow, WorkflowStep, Workspace
from workflows.references import Reference, find_queue_run_references, register_finder


@register_finder(Workspace, Workflow, WorkflowStep, Repository)
def _count_tasks(rows: Sequence[Any]) -> Iterator[Reference]:
    for row in rows:
        for workspace_id, task_count in row.tasks.order_by().values_list("workspace").annotate(Count("id")):
            description = f"{format_count(task_count, 'task')}, archived ones included"
            yield Reference(row.id, workspace_id, description, "Move or delete those tasks first.")


@register_finder(AgentProfile)
def _count_tasks_of_profiles(profiles: Sequence[AgentProfile]) -> Iterator[Reference]:
    """A finished task counts too: a message to it would otherwise go to another agent, in a new conversation."""
    for profile in profiles:
        uses_profile = Q(agent_profile=profile) | Q(primary_session__agent_profile=profile)
        tasks = Task.objects.filter(uses_profile, archived_at=None).order_by()
        for workspace_id, name, task_count in tasks.values_list("workspace", "workspace__name").annotate(Count("id")):
            title = truncate_text(tasks.filter(workspace=workspace_id).values_list("title", flat=True)[0], 60)
            description = f'{format_count(task_count, "task")} in "{name}", such as "{title}"'
            remedy = "Archive those tasks, or continue them with another agent."
            yield Reference(profile.id, workspace_id, description, remedy)


@register_finder(CodeHost)
def _count_open_pull_requests(code_hosts: Sequence[CodeHost]) -> Iterator[Reference]:
    rows = PullRequest.objects.filter(code_host__in=code_hosts, state=PullRequest.State.OPEN).order_by()
    groups = rows.values_list("code_host", "task__workspace", "task__workspace__name").annotate(Count("id"))
    for code_host_id, workspace_id, name, count in groups:
        description = f'{format_count(count, "open pull request")} in "{name}"'
        yield Reference(code_host_id, workspace_id, description, "Merge or close those first, or delete their tasks.")


@register_finder(Workflow, WorkflowStep)
def _find_pending_moves(rows: Sequence[Workflow | WorkflowStep]) -> Iterator[Reference]:
    key: Literal["workflow_id", "step_id"] = "workflow_id" if isinstance(rows[0], Workflow) else "step_id"
    target_ids = {str(row.id): row.id for row in rows}
    workspace_ids = {(row if isinstance(row, Workflow) else row.workflow).workspace_id for row in rows}
    tasks = Task.objects.filter(workspace__in=workspace_ids, visit_row__pending_move__isnull=False)
    for workspace_id, task_id, move in tasks.values_list("workspace", "id", "visit_row__pending_move"):
        if move and (target_id := target_ids.get(move[key])):
            title = Task.objects.values_list("title", flat=True).get(id=task_id)
            description = f'the pending move of "{truncate_text(title, 60)}"'
            yield Reference(target_id, workspace_id, description, "Move that task to another step first.")


@register_finder(Task)
def _find_actions(tasks: Sequence[Task]) -> Iterator[Reference]:
    task_ids = {task.id for task in tasks}
    for workspace_id in {task.workspace_id for task in tasks}:
        yield from (item for item in find_queue_run_references(workspace_id) if item.target_id in task_ids)
