"""The summary of each child that a parent's wake carries."""

import re
from uuid import UUID

from kandev.core.text import truncate_text
from tasks.lifecycle.store.children import ChildRow, ChildState, select_children
from tasks.models import State, Task
from workflows.prompts import MAX_SUMMARY_LENGTH, MIN_SUMMARY_LENGTH, ChildSummary, OmittedChildren

MAX_SUMMARY_COUNT = 1000  # About as many children as one prompt can name.
MAX_TOTAL_LENGTH = 500_000
MAX_LINKS = 10
_PULL_REQUEST_URL = re.compile(
    r"https?://[\w.:-]{1,200}/[\w./~%-]{1,300}?/(?:pulls?|merge_requests|pull-?requests?)/\d+"
)


def build_child_summaries(parent: Task, children: list[ChildState]) -> list[ChildSummary]:
    """Beyond `MAX_SUMMARY_COUNT` children, those that the prompt would list last are only counted."""
    # An earlier wake may have stored summaries that no prompt has delivered yet. Those still count as new.
    undelivered_ids = {UUID(item["task_id"]) for item in parent.child_summaries if not item.get("reported_before")}

    def is_reported(child: ChildState) -> bool:
        return child.reported_cycle == child.completion_cycle and child.id not in undelivered_ids

    children = sorted(
        children, key=lambda child: (is_reported(child), child.state == State.COMPLETED, not child.has_conflicts)
    )
    listed, omitted = children[:MAX_SUMMARY_COUNT], children[MAX_SUMMARY_COUNT:]
    reported_ids = {child.id for child in listed if is_reported(child)}
    max_length = max(MIN_SUMMARY_LENGTH, min(MAX_SUMMARY_LENGTH, MAX_TOTAL_LENGTH // len(listed)))
    rows = select_children([child.id for child in listed])
    summaries = [_build_summary(row, max_length, is_reported=row.id in reported_ids) for row in rows]
    if omitted:
        states = [child.state for child in omitted if not is_reported(child)]
        summaries[-1]["omitted_children"] = OmittedChildren(
            count=len(omitted), new_count=len(states), new_failure_count=len(states) - states.count(State.COMPLETED)
        )
    return summaries


def _build_summary(child: ChildRow, max_length: int, *, is_reported: bool) -> ChildSummary:
    error = child.error if child.state != State.COMPLETED else ""
    text = f"{error}\n{child.result_text}".strip()
    summary = ChildSummary(
        task_id=str(child.id),
        title=child.title,
        status=child.state,
        summary=truncate_text(text, max_length),
        pr_links=list(dict.fromkeys(_PULL_REQUEST_URL.findall(text)))[:MAX_LINKS],
    )
    if child.branch and not child.shares_parent_worktree:
        summary["branch"] = child.branch
        summary["merged"] = child.merged_cycle == child.completion_cycle
        if child.merge_conflicts:
            summary["conflicts"] = child.merge_conflicts
    if is_reported:
        summary["reported_before"] = True
    return summary
