"""What the attempts of one task share: their base commits, and so their host."""

from typing import Any

from tasks.lifecycle.store.loaders import get_tasks
from tasks.models import Attempt, Task
from tasks.queries.attempts import filter_group
from tasks.worktree_spec import CheckoutSpec, WorktreeSpec

_BASE_FIELDS = ("base_ref", "base_commit", "is_base_fetched")


def get_group_tasks(task: Task) -> list[Task]:
    return get_tasks(list(filter_group(task.id).values_list("task", flat=True)))


def collect_bases(worktree: WorktreeSpec) -> dict[str, Any]:
    """The value for `Attempt.bases`."""
    resolved_checkouts = (checkout for checkout in worktree.checkouts if checkout.state.base_ref)
    return {str(checkout.repository_id): _describe_base(checkout) for checkout in resolved_checkouts}


def _describe_base(checkout: CheckoutSpec) -> dict[str, Any]:
    state = {name: getattr(checkout.state, name) for name in _BASE_FIELDS}
    return {"candidates": list(checkout.base_candidates), "state": state}


def share_bases(task: Task, worktree: WorktreeSpec) -> WorktreeSpec:
    """Replace each newly resolved base with that of the first attempt, because the branch may have moved since."""
    attempt = Attempt.objects.get(task=task)
    bases = collect_bases(worktree) | attempt.bases
    if bases != attempt.bases:
        Attempt.objects.filter(group_id=attempt.group_id).update(bases=bases)
    for checkout in worktree.checkouts:
        base = bases.get(str(checkout.repository_id))
        # Other candidates mean that a user has given this attempt another base branch.
        if base and not checkout.state.head_commit and base["candidates"] == list(checkout.base_candidates):
            worktree = worktree.with_checkout(checkout.with_state(**base["state"]))
    return worktree
