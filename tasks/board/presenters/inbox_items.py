"""A task that needs a person, with the data for its actions in the inbox and on the task page."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from django.db.models import Exists, OuterRef, Subquery
from django.db.models.functions import Left

from kandev.core.text import truncate_text
from tasks.models import Message, PullRequest, Question, Run, Task
from tasks.models.message import AUTHOR_REPLY
from tasks.models.plan import get_plan_version
from tasks.queries.display_status import DisplayStatus, get_display_status
from tasks.queries.pull_requests import PullRequestCause
from tasks.queries.task_versions import get_task_versions
from tasks.queries.wait_context import TaskRow
from tasks.queries.wait_types import DecisionCause, DecisionWaitReason, PullRequestWaitReason, WaitKind, WaitReason
from workflows.engine.definitions import StepDefinition, WorkflowDefinition
from workflows.queries import get_workflow_definition

MAX_EXCERPT_LENGTH = 1200
_DETAIL_FIELDS = (
    *("id", "summary", "last_message", "has_open_run", "plan__content", "workflow_id", "workflow__revision"),
    *("worktree__branch", "worktree__revision", "worktree__awaits_landing", "workspace__name", "has_open_pull_request"),
)
# The button label for each wait kind that `start_task` resolves.
_START_LABELS: dict[WaitKind, str] = {
    "brake": "Release the brake",
    "setup": "Try again",
    "check": "Try again",
    "merge": "Try again",
    "push": "Try again",
    "reviewer": "Try again",
    "failed": "Retry",
    "retry": "Retry now",
    "start": "Start",
    "attached_agent": "Start an agent",
    "parked_messages": "Send them now",
    "nothing": "Start again",
}
_START_LABELS_BY_CAUSE: dict[StrEnum | None, str] = {
    PullRequestCause.HELD_RUN: "Try again",
    DecisionCause.NOT_STARTED: "Start",
}


@dataclass(frozen=True)
class InboxItem:
    task: TaskRow
    wait_reason: WaitReason
    workspace_name: str
    definition: WorkflowDefinition
    question: Question | None
    agent_excerpt: str  # The agent's summary or last message, for the wait kinds in which the user assesses it.
    has_branch: bool
    plan_version: str  # Empty if it has no plan.
    revision: str
    version: str
    has_work_to_land: bool  # Its own unmerged work, which no parent or pull request takes and no run may change.

    @property
    def cause(self) -> StrEnum | None:
        reason = self.wait_reason
        return reason.cause if isinstance(reason, PullRequestWaitReason | DecisionWaitReason) else None

    @property
    def key(self) -> str:
        """Part of the element ids. A new wait reason gets new elements, so a morph never changes a button's action."""
        kind = f"{self.wait_reason.kind}-{self.cause}" if self.cause else self.wait_reason.kind
        return f"{self.task['id']}-{kind}-{self.wait_reason.question_id or self.task['visit']}"

    @property
    def offers_merge(self) -> bool:
        """A failed landing is also repeated by Merge, unless it was the step's own, which `start_task` repeats."""
        kind = self.wait_reason.kind
        is_due = kind in ("ready_to_merge", "review") or (kind == "merge" and not self.step.merge_action)
        return is_due and self.has_work_to_land

    @property
    def offers_pull_request_merge(self) -> bool:
        return self.cause == PullRequestCause.MERGEABLE

    @property
    def status(self) -> DisplayStatus:
        return get_display_status(self.task, self.wait_reason)

    @property
    def step(self) -> StepDefinition:
        return self.definition.get_step(self.task["workflow_step_id"])

    @property
    def next_step(self) -> StepDefinition | None:
        later_steps = self.definition.steps[self.definition.step_indexes[self.step.id] + 1 :]
        return later_steps[0] if later_steps and later_steps[0].allow_manual_move else None

    @property
    def move_label(self) -> str:
        if not (step := self.next_step):
            return ""
        skips_merge = self.has_work_to_land and self.definition.completes_task(step) and not step.merge_action
        return f"Move to {step.name}{' without merging' if skips_merge else ''}"

    @property
    def start_label(self) -> str:
        label = _START_LABELS_BY_CAUSE.get(self.cause) or _START_LABELS.get(self.wait_reason.kind, "")
        return "" if self.offers_merge else label

    @property
    def accepts_message(self) -> bool:
        kinds = ("approval", "signal", "review", "ready_to_merge", "attempt", "nothing", "parked_messages", "decision")
        causes = (PullRequestCause.NEEDS_FIX, PullRequestCause.MERGEABLE, PullRequestCause.CLOSED)
        return self.wait_reason.kind in kinds or self.cause in causes or self.offers_merge


def build_inbox_items(waiting_tasks: Sequence[tuple[TaskRow, WaitReason]]) -> list[InboxItem]:
    questions = Question.objects.in_bulk([reason.question_id for _, reason in waiting_tasks if reason.question_id])
    agent_messages = Message.objects.filter(AUTHOR_REPLY, task=OuterRef("id")).order_by("-seq")
    open_pull_requests = PullRequest.objects.filter(
        task=OuterRef("id"), state=PullRequest.State.OPEN, relation=PullRequest.Relation.OWN
    )
    detail_rows = (
        Task.objects.filter(id__in=[row["id"] for row, _ in waiting_tasks])
        .annotate(last_message=Subquery(agent_messages.values(prefix=Left("content", MAX_EXCERPT_LENGTH + 1))[:1]))
        .annotate(has_open_run=Exists(Run.objects.filter(task=OuterRef("id"), ended_at=None)))
        .annotate(has_open_pull_request=Exists(open_pull_requests))
        .values(*_DETAIL_FIELDS)
    )
    details_by_id = {details["id"]: details for details in detail_rows}
    versions = get_task_versions(details_by_id)
    items = []
    for row, reason in waiting_tasks:
        details = details_by_id.get(row["id"])
        if not details or details["workflow_id"] != row["workflow_id"]:
            continue  # The task was deleted, or moved to another workflow, after `row` was read.
        summary, last_message = details["summary"], details["last_message"]
        excerpts = {"signal": last_message, "approval": summary}
        excerpts |= dict.fromkeys(("review", "ready_to_merge", "decision"), summary or last_message)
        awaits_landing = bool(details["worktree__awaits_landing"]) and not row["shares_parent_worktree"]
        item = InboxItem(
            task=row,
            wait_reason=reason,
            workspace_name=details["workspace__name"],
            definition=get_workflow_definition(row["workflow_id"], details["workflow__revision"]),
            question=questions.get(reason.question_id) if reason.question_id else None,
            agent_excerpt=truncate_text(excerpts.get(reason.kind) or "", MAX_EXCERPT_LENGTH),
            has_branch=bool(details["worktree__branch"]),
            plan_version=get_plan_version(details["plan__content"]),
            revision=details["worktree__revision"] or "",
            version=versions[row["id"]],
            has_work_to_land=awaits_landing and not (details["has_open_run"] or details["has_open_pull_request"]),
        )
        items.append(item)
    return items
