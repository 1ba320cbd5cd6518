"""The decisions that count now, and the names of a step's participants."""

from collections.abc import Collection
from uuid import UUID

from django.contrib.auth.models import User
from django.db.models import F, QuerySet

from kandev.core.db.compiled_query import compiled_query
from tasks.models import StepDecision
from workflows.engine.quorum import Seat
from workflows.models import AgentProfile


@compiled_query
def select_current_decisions(task_ids: list[UUID]) -> QuerySet[StepDecision]:
    return StepDecision.objects.filter(task__in=task_ids, visit=F("task__visit"), voided_at__isnull=True)


def get_seat_names(seats: Collection[Seat]) -> dict[str, str]:
    """By seat key."""
    profile_ids = {seat.agent_profile_id for seat in seats if seat.agent_profile_id}
    user_ids = {seat.user_id for seat in seats if seat.user_id}
    names: dict[UUID | int | None, str] = {None: "the default agent"}
    names.update(AgentProfile.objects.filter(id__in=profile_ids).values_list("id", "name"))
    names.update(User.objects.filter(id__in=user_ids).values_list("id", "username"))
    return {seat.key: names.get(seat.agent_profile_id or seat.user_id, "a deleted participant") for seat in seats}
