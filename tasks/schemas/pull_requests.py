"""A pull request, as REST and MCP return it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, TypedDict
from uuid import UUID

from kandev.core.serialization import select_fields
from tasks.models.pull_request import PullRequestCheck, PullRequestReview


class PullRequest(TypedDict):
    """The state that was last read from its code host. `poll_error` says why that may be out of date."""

    id: UUID
    task_id: UUID
    repository_id: UUID
    repository_path: str
    number: int
    url: str
    title: str
    relation: Literal["own", "linked", "reference"]
    state: Literal["open", "closed", "merged"]
    is_draft: bool
    base_branch: str
    head_commit: str
    merge_commit: str
    has_conflict: bool | None
    checks: list[PullRequestCheck]
    reviews: list[PullRequestReview]
    has_required_reviews: bool
    has_unresolved_threads: bool
    auto_fix_enabled: bool
    auto_merge_enabled: bool
    fix_round_count: int
    poll_error: str
    merge_error: str
    created_at: datetime


def serialize_pull_request(row: Mapping[str, Any]) -> PullRequest:
    return select_fields(PullRequest, row)
