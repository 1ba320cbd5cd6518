"""The profiles and the members that a step's participants and review actions name."""

from collections.abc import Iterable
from uuid import UUID

from kandev.core.errors import ValidationFailed
from workflows.engine.definitions import StepDefinition
from workflows.models import AgentProfile, Membership


def get_member_names(workspace_id: UUID) -> dict[int, str]:
    """The usernames by user id, in alphabetical order. No other user may be a participant, or be named to one."""
    members = Membership.objects.filter(workspace=workspace_id).order_by("user__username")
    return dict(members.values_list("user", "user__username"))


def get_reviewer_profiles(steps: Iterable[StepDefinition]) -> dict[UUID, AgentProfile]:
    return AgentProfile.objects.in_bulk({key for step in steps for _, key in step.get_reviewer_profile_ids()})


def validate_reviewers(step: StepDefinition, workspace_id: UUID) -> None:
    """Needs the workspace's lock, which deleting a profile or a member takes too."""
    profiles = get_reviewer_profiles([step])
    for field, profile_id in step.get_reviewer_profile_ids():
        if profile_id not in profiles:
            raise ValidationFailed(f"{field}: there is no agent profile {profile_id}. Choose another profile.", field)
    user_ids = {participant.user_id for participant in step.participants if participant.user_id}
    if user_ids and (unknown_ids := user_ids - get_member_names(workspace_id).keys()):
        message = f"participants: no member of this workspace has the user_id {min(unknown_ids)}. Choose a member."
        raise ValidationFailed(message, "participants")
