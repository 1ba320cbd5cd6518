"""A task's card on the board: its status, its subtasks' progress and its cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from django.db.models import Count, Q

from kandev.core.versions import encode_version
from tasks.board.presenters.merge_statuses import get_merge_statuses
from tasks.board.presenters.pull_requests import PullRequestView, get_pull_request_views
from tasks.models import ACTIVE_CHILD, State, Task
from tasks.queries.display_status import DisplayStatus, StatusVariant, get_display_status
from tasks.queries.subtree_usage import SubtreeUsage, get_subtree_usages
from tasks.queries.task_versions import get_position_values
from tasks.queries.wait_context import WAIT_FIELDS, TaskRow
from tasks.queries.wait_reasons import get_wait_reasons

CARD_FIELDS = (*WAIT_FIELDS, "priority", "cost", "tokens", "entered_at", "summary")


@dataclass(frozen=True)
class SubtaskProgress:
    total_count: int
    completed_count: int
    failed_count: int

    @property
    def completed_percent(self) -> float:
        return round(100 * self.completed_count / self.total_count, 1)

    @property
    def failed_percent(self) -> float:
        return round(100 * self.failed_count / self.total_count, 1)


@dataclass(frozen=True)
class Card:
    task: TaskRow
    status: DisplayStatus
    merge_status: DisplayStatus | None
    progress: SubtaskProgress | None
    parent_title: str
    usage: SubtreeUsage
    pull_requests: list[PullRequestView]
    attempt_agent_name: str = ""  # The attempts of a task have the same title.

    @property
    def version(self) -> str:
        return encode_version(get_position_values(self.task))

    @property
    def shows_merge_status(self) -> bool:
        """False if a pull request of the task's branch is open, or has the same status."""
        return not any(view.is_controlled or view.state == self.merge_status for view in self.pull_requests)

    @property
    def status_detail(self) -> str:
        """The text under the title. A task in review shows its summary, if it has one, instead of the wait reason."""
        if self.status.inbox_kind == "review":
            return str(self.task["summary"] or self.status.detail)
        return "" if self.status.variant in (StatusVariant.IDLE, StatusVariant.WORKING) else self.status.detail


def build_cards(rows: Sequence[TaskRow]) -> list[Card]:
    """`rows` hold `CARD_FIELDS`. The number of queries does not depend on the number of rows."""
    wait_reasons, merge_statuses = get_wait_reasons(rows), get_merge_statuses(rows)
    usages, pull_requests = get_subtree_usages(rows), get_pull_request_views(rows)
    progress_by_parent = _get_subtask_progress([row["id"] for row in rows])
    parents = Task.objects.filter(id__in={row["parent_id"] for row in rows if row["parent_id"]})
    parent_titles = dict(parents.values_list("id", "title"))
    attempts = Task.objects.filter(id__in=[row["id"] for row in rows if row["attempt_status"]])
    agent_names = dict(attempts.values_list("id", "agent_profile__name"))
    return [
        Card(
            task=row,
            status=get_display_status(row, wait_reasons.get(row["id"])),
            merge_status=merge_statuses.get(row["id"]),
            progress=progress_by_parent.get(row["id"]),
            parent_title=parent_titles.get(row["parent_id"], ""),
            usage=usages[row["id"]],
            pull_requests=pull_requests[row["id"]],
            attempt_agent_name=agent_names.get(row["id"]) or "",
        )
        for row in rows
    ]


def _get_subtask_progress(parent_ids: list[UUID]) -> dict[UUID, SubtaskProgress]:
    rows = (
        Task.objects.filter(ACTIVE_CHILD, parent__in=parent_ids)
        .values_list("parent")
        .annotate(
            total_count=Count("*"),
            completed_count=Count("pk", filter=Q(state=State.COMPLETED)),
            failed_count=Count("pk", filter=Q(state__in=(State.FAILED, State.CANCELLED))),
        )
    )
    return {parent_id: SubtaskProgress(*aggregates) for parent_id, *aggregates in rows}
