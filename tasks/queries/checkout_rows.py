"""What a serialized task shows of its files. One query serves a whole list, and builds no model instance."""

from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import F, QuerySet

from kandev.core.db.compiled_query import compiled_rows
from tasks.models import Checkout, MergeStatus


class CheckoutRow(NamedTuple):
    worktree_id: UUID
    repository_id: UUID
    subdirectory: str
    state: dict[str, Any]
    merge_status: MergeStatus
    pushed_commit: str
    worktree_path: str
    worktree_branch: str
    worktree_revision: str
    worktree_merge_status: MergeStatus


@compiled_rows(CheckoutRow)
def select_checkout_rows(worktree_ids: list[UUID]) -> QuerySet[Checkout]:
    columns = {f"worktree_{name}": F(f"worktree__{name}") for name in ("path", "branch", "revision", "merge_status")}
    return Checkout.objects.filter(worktree__in=worktree_ids).order_by().annotate(**columns)


def is_push_behind(pushed_commit: str, state: dict[str, Any]) -> bool:
    """Whether a checkout that has been pushed has changed since. `state` is its `Checkout.state`."""
    return bool(pushed_commit) and (state["is_dirty"] or state["head_commit"] != pushed_commit)
