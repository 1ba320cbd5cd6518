"""The tokens and cost of a task together with all its descendants, including archived and ephemeral ones."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from django.db.models import Sum

from kandev.core.serialization import Row
from tasks.models import Task

USAGE_FIELDS = ("id", "root_id", "tokens", "cost")
COST_DECIMALS = 6  # A sum of floats depends on the order of its terms.


class SubtreeUsage(NamedTuple):
    own_tokens: int
    own_cost: float
    total_tokens: int
    total_cost: float


def get_subtree_usages(rows: Sequence[Row]) -> dict[UUID, SubtreeUsage]:
    """By task id. `rows` hold `USAGE_FIELDS`. The only query returns one row per parent in their trees."""
    child_sums = (
        Task.objects.filter(root_id__in={row["root_id"] for row in rows}, parent__isnull=False)
        .values_list("parent", "parent__parent", "parent__depth")
        .annotate(Sum("tokens"), Sum("cost"))
        .order_by("-parent__depth")  # A parent's totals are complete before they are added to its own parent's.
    )
    descendant_tokens, descendant_costs = defaultdict[UUID, int](int), defaultdict[UUID, float](float)
    for parent_id, grandparent_id, _, tokens, cost in child_sums:
        descendant_tokens[parent_id] += tokens
        descendant_costs[parent_id] += cost
        descendant_tokens[grandparent_id] += descendant_tokens[parent_id]
        descendant_costs[grandparent_id] += descendant_costs[parent_id]
    return {
        row["id"]: SubtreeUsage(
            own_tokens=row["tokens"],
            own_cost=round(row["cost"], COST_DECIMALS),
            total_tokens=row["tokens"] + descendant_tokens[row["id"]],
            total_cost=round(row["cost"] + descendant_costs[row["id"]], COST_DECIMALS),
        )
        for row in rows
    }
