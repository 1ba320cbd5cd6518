"""Replace the placeholders in a draft's participants and review actions with the ids of this installation.

A participant that matches nothing is an error: without its seat, a quorum would need fewer approvals.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from uuid import UUID

from kandev.core.errors import ValidationFailed
from workflows.engine.actions import QueueRun, RunCodeReview
from workflows.lint.findings import Finding, build_error, build_warning
from workflows.models import AgentProfile, WorkflowStep
from workflows.participants import validate_reviewers
from workflows.profile_matching import ProfileSpec, format_spec
from workflows.serialization.reviewers import Placeholders, set_action_profile

# Called with a spec, the ids to prefer, in order, and the ids to exclude.
type ProfileResolver = Callable[[ProfileSpec, Sequence[UUID | None], Collection[UUID]], AgentProfile | None]


class ReviewerBinder:
    def __init__(
        self, step: WorkflowStep, stored_step: WorkflowStep | None, placeholders: Placeholders, resolve: ProfileResolver
    ) -> None:
        self.step, self.placeholders, self.resolve = step, placeholders, resolve
        stored_references = list(stored_step.build_definition().get_reviewer_profile_ids()) if stored_step else []
        self.stored_participant_ids = [key for field, key in stored_references if field == "participants"]
        self.stored_action_ids = [key for field, key in stored_references if field == "events"]

    def bind_reviewers(self, workspace_id: UUID, member_names: dict[int, str]) -> list[Finding]:
        findings = [*self._bind_users(member_names), *self._bind_profiles(), *self._bind_actions()]
        try:
            if all(finding.level != "error" for finding in findings):  # An action may also have a profile's id.
                validate_reviewers(self.step.build_definition(), workspace_id)
        except ValidationFailed as error:
            findings.append(build_error("invalid", error.message, self.step.name))
        return findings

    def _bind_users(self, member_names: dict[int, str]) -> Iterator[Finding]:
        usernames = {key: username for username, key in self.placeholders.user_ids.items()}
        member_ids = {username: user_id for user_id, username in member_names.items()}
        for participant in (row for row in self.step.participants if "user_id" in row):
            if (username := usernames[participant["user_id"]]) in member_ids:
                participant["user_id"] = member_ids[username]
            else:
                message = (
                    f'participants: no member of this workspace is named "{username}". '
                    "Invite that user, or change the username."
                )
                yield build_error("invalid", message, self.step.name)

    def _bind_profiles(self) -> Iterator[Finding]:
        ids_by_role: dict[str, set[UUID]] = {}
        for index, participant in enumerate(row for row in self.step.participants if "agent_profile_id" in row):
            spec = self.placeholders.specs[UUID(participant["agent_profile_id"])]
            seated_ids = ids_by_role.setdefault(participant["role"], set())
            preferred_ids = [*self.stored_participant_ids[index:], *self.stored_participant_ids[:index]]
            if profile := self.resolve(spec, preferred_ids, seated_ids):
                seated_ids.add(profile.id)
                participant["agent_profile_id"] = str(profile.id)
            else:
                message = (
                    f'participants: no profile is left that matches the {participant["role"]} "{format_spec(spec)}". '
                    "Each participant of a role needs its own. Ask staff to add one, or remove that participant."
                )
                yield build_error("invalid", message, self.step.name)

    def _bind_actions(self) -> Iterator[Finding]:
        definition = self.step.build_definition()
        seated_ids = [participant.agent_profile_id for participant in definition.participants]
        pairs = [
            (raw_action, action.target_profile_id)
            for trigger, actions in definition.events.items()
            for raw_action, action in zip(self.step.events[trigger] or (), actions, strict=True)
            if isinstance(action, QueueRun | RunCodeReview) and action.target_profile_id in self.placeholders.specs
        ]
        for index, (raw_action, placeholder_id) in enumerate(pairs):
            spec = self.placeholders.specs[placeholder_id]
            if profile := self.resolve(spec, [*self.stored_action_ids[index:], *seated_ids], ()):
                set_action_profile(raw_action, profile.id)
                continue
            message = f'{raw_action["type"]}: no profile matches "{format_spec(spec)}"'
            if raw_action["type"] == "run_code_review":
                del raw_action["config"]["agent_profile_id"]
                yield build_warning("import", f"{message}, so the default agent reviews.", self.step.name)
            else:
                yield build_error("invalid", f"{message}. Ask staff to add one, or remove that action.", self.step.name)
