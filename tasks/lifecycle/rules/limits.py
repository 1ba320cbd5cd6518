"""Limits on what happens with no user acting. Reaching one applies a brake, which parks the task until a user acts."""

from uuid import UUID

from django.db.models import Sum

from kandev.core.text import format_count
from tasks.lifecycle.store.loaders import find_task, get_task, get_tasks
from tasks.lifecycle.store.timeline import record_event
from tasks.lifecycle.store.workspaces import get_workspace_settings
from tasks.models import OPEN, EventKind, LimitKind, Run, Task
from tasks.unit_of_work import get_pending_work, mark_dirty
from workflows.engine import policies
from workflows.engine.definitions import StepDefinition
from workflows.engine.triggers import Trigger

MAX_PROMPTS = 100
MAX_TASKS = 200
MAX_AGENT_DEPTH = 8
_TREE_LIMIT_KINDS = (LimitKind.BUDGET, LimitKind.TASKS)  # These apply to a whole tree, which is released together.


def apply_brake(task: Task, kind: LimitKind, reason: str) -> None:
    task.limit_kind, task.limit_reason = kind, reason
    record_event(task, EventKind.BRAKE_APPLIED, f"Parked. {reason}")
    mark_dirty(task)


def enforce_visit_limit(task: Task, step: StepDefinition) -> bool:
    """Return true if the task may visit `step` again; otherwise apply the brake."""
    if not policies.has_reached_visit_limit(step, task.unattended_visit_counts.get(str(step.id), 0)):
        return True
    reason = f'It has entered "{step.name}" {format_count(step.max_visits, "time")} with no person acting.'
    apply_brake(task, LimitKind.VISITS, reason)
    return False


def enforce_prompt_limits(task: Task, run: Run | None = None) -> bool:
    """Return true if the task may be prompted again, with `run`; otherwise apply the brake."""
    if limit := find_reached_prompt_limit(task, run):
        apply_brake(task, *limit)
    return not limit


def find_reached_prompt_limit(task: Task, run: Run | None) -> tuple[LimitKind, str] | None:
    """Return its kind and its reason."""
    budget_percentage = get_budget_percentage(task)
    if run and budget_percentage is not None:  # So that the end of a turn needs no query to find that there is none.
        run.payload = {**run.payload, "has_budget": True}
    if task.unattended_prompt_count >= MAX_PROMPTS:
        return LimitKind.PROMPTS, f"It has taken {MAX_PROMPTS} prompts with no person acting."
    if (budget_percentage or 0) >= 100:
        return LimitKind.BUDGET, "This tree of tasks has used up the workspace's budget."
    return None


def get_budget_percentage(task: Task) -> float | None:
    """The larger share of the token and cost budgets that the task's tree has used. None if there is no budget."""
    _, token_budget, cost_budget = get_workspace_settings(task.workspace_id)
    if not token_budget and not cost_budget:
        return None
    root, (tokens, cost) = get_task(task.root_id), _sum_tree_usage(task)
    usages = ((tokens - root.budget_baseline_tokens, token_budget), (cost - root.budget_baseline_cost, cost_budget))
    return max(round(100 * usage / budget, 9) for usage, budget in usages if budget)


def schedule_budget_alerts(task: Task) -> None:
    """The tree's usage or its baseline has changed. `external_triggers` compares it with each task's last alert."""
    tasks = Task.objects.filter(OPEN, root_id=task.root_id, workflow_step__events__has_key=Trigger.BUDGET_ALERT.value)
    get_pending_work().task_ids_to_schedule.add_all(tasks.values_list("id", flat=True))


def _sum_tree_usage(task: Task) -> tuple[int, float]:
    totals = Task.objects.filter(root_id=task.root_id).aggregate(tokens=Sum("tokens"), cost=Sum("cost"))
    return totals["tokens"], totals["cost"]


def get_origin_task(task: Task) -> Task:
    """The task that counts the tasks which this one's agent creates. A root that an agent created shares its count."""
    return find_task(task.origin_id) or find_task(task.root_id) or task


def reset_limits(task: Task) -> None:
    """A user has acted on the task: reset its counters and release its brake."""
    task.unattended_visit_counts = {}
    task.unattended_prompt_count = task.unattended_task_count = task.wake_failures = 0
    if not (kind := task.limit_kind):
        return
    if kind in _TREE_LIMIT_KINDS:
        parked_tasks = Task.objects.filter(root_id=task.root_id, limit_kind=kind).exclude(id=task.id)
        get_pending_work().task_ids_to_release.add_all(parked_tasks.values_list("id", flat=True))
        if kind == LimitKind.BUDGET:
            root = get_task(task.root_id)
            root.budget_baseline_tokens, root.budget_baseline_cost = _sum_tree_usage(task)
            schedule_budget_alerts(task)
        else:
            root = get_origin_task(task)
            root.unattended_task_count = 0
        root.save()
    _release_brake(task)


def release_tree_brakes(task_ids: list[UUID]) -> None:
    for task in get_tasks(task_ids):
        if task.limit_kind in _TREE_LIMIT_KINDS:
            _release_brake(task)


def _release_brake(task: Task) -> None:
    task.limit_kind = task.limit_reason = ""
    record_event(task, EventKind.BRAKE_RELEASED, "The brake is released.")
    mark_dirty(task)
