"""The attempts of a task, with the figures by which they are compared."""

from dataclasses import dataclass
from uuid import UUID

from django.db.models import QuerySet
from django.db.models.functions import Left
from django.utils import timezone

from tasks.models import Attempt, Message, Run, Task
from tasks.models.message import AUTHOR_REPLY
from tasks.queries.subtree_usage import get_subtree_usages

MAX_SUMMARY_LENGTH = 2000


@dataclass(frozen=True)
class AttemptCheck:
    name: str
    passed: bool
    is_stale: bool


@dataclass(frozen=True)
class AttemptFigures:
    task: Task
    agent_name: str
    summary: str  # Its agent's summary, else its last message.
    checks: list[AttemptCheck]  # Of its last check run.
    tokens: int  # With its subtasks, like `cost`.
    cost: float
    turn_count: int
    agent_seconds: int  # The duration of its own turns, which excludes queues and checks.


def filter_group(task_id: UUID) -> QuerySet[Attempt]:
    return Attempt.objects.filter(group_id__in=Attempt.objects.filter(task=task_id).values("group_id"))


def list_attempts(task_id: UUID) -> list[AttemptFigures]:
    """Those of the task's group, including itself, oldest first. Empty if it is not an attempt."""
    relations = ("agent_profile", "primary_session__agent_profile", "worktree", "workflow_step")
    tasks = [row.task for row in filter_group(task_id).select_related(*(f"task__{name}" for name in relations))]
    usages, now, attempts = get_subtree_usages(list(map(vars, tasks))), timezone.now(), []
    for task in tasks:
        turns = task.runs.filter(kind=Run.Kind.PROMPT).values_list("started_at", "ended_at")
        durations = [((end or now) - start).total_seconds() for start, end in turns if start]
        profile = task.agent_profile or (task.primary_session.agent_profile if task.primary_session else None)
        figures = AttemptFigures(
            task=task,
            agent_name=profile.name if profile else "Default",
            summary=task.summary or _get_last_message(task),
            checks=_list_checks(task),
            tokens=usages[task.id].total_tokens,
            cost=usages[task.id].total_cost,
            turn_count=len(durations),
            agent_seconds=round(sum(durations)),
        )
        attempts.append(figures)
    return attempts


def _get_last_message(task: Task) -> str:
    messages = Message.objects.filter(AUTHOR_REPLY, task=task).order_by("-seq")
    return messages.values_list(Left("content", MAX_SUMMARY_LENGTH), flat=True).first() or ""


def _list_checks(task: Task) -> list[AttemptCheck]:
    if not (run := task.runs.filter(kind=Run.Kind.CHECK, result__checks__0__isnull=False).last()):
        return []
    is_stale = task.worktree is not None and run.revision != task.worktree.revision
    return [AttemptCheck(check["name"], check["passed"], is_stale) for check in run.result["checks"]]
