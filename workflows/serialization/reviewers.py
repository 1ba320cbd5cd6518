"""Participants and review actions in a file, which has a profile's spec or a username where the database has an id."""

import json
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from workflows import profile_matching
from workflows.engine.actions import Action, QueueRun, RunCodeReview
from workflows.engine.definitions import StepDefinition
from workflows.participants import get_member_names, get_reviewer_profiles
from workflows.profile_matching import ProfileSpec
from workflows.serialization.document import FileParticipant, FileProfile

PROFILE_ACTION_TYPES = ("queue_run", "run_code_review")


def build_placeholder_id(spec: ProfileSpec, occurrence: int = 0) -> uuid.UUID:
    """Return an id that is equal for equal profile specs, so that lint and the simulator can compare agents."""
    return uuid.uuid5(uuid.NAMESPACE_OID, json.dumps([spec, occurrence], sort_keys=True))


def set_action_profile(action: dict[str, Any], profile_id: uuid.UUID) -> None:
    """`action` has one of PROFILE_ACTION_TYPES."""
    if action["type"] == "queue_run":
        action["config"]["target"] = f"agent_profile_id:{profile_id}"
    else:
        action["config"]["agent_profile_id"] = str(profile_id)


@dataclass
class Placeholders:
    """The ids that a draft's steps have for reviewers, until import replaces them with this installation's."""

    specs: dict[uuid.UUID, ProfileSpec] = field(default_factory=dict)
    user_ids: dict[str, int] = field(default_factory=dict)  # By username.

    @property
    def names(self) -> dict[uuid.UUID | int, str]:
        names: dict[uuid.UUID | int, str] = {user_id: username for username, user_id in self.user_ids.items()}
        names.update((key, profile_matching.format_spec(spec)) for key, spec in self.specs.items())
        return names

    def add_profile(self, profile: FileProfile, occurrence: int = 0) -> uuid.UUID:
        self.specs[profile_id := build_placeholder_id(profile.spec, occurrence)] = profile.spec
        return profile_id

    def add_participants(self, participants: Sequence[FileParticipant]) -> list[dict[str, Any]]:
        """Two profiles can have equal specs, so a spec that is repeated within a role stands for another profile."""
        rows, occurrences = [], Counter[tuple[str, uuid.UUID]]()
        for participant in participants:
            identity: dict[str, object]
            if profile := participant.agent_profile:
                key = (participant.role, build_placeholder_id(profile.spec))
                identity = {"agent_profile_id": str(self.add_profile(profile, occurrences[key]))}
                occurrences[key] += 1
            else:
                identity = {"user_id": self.user_ids.setdefault(participant.username or "", len(self.user_ids) + 1)}
            rows.append({"role": participant.role, **identity, "decision_required": participant.decision_required})
        return rows


class ReviewerWriter:
    """Converts the reviewers of one workflow for export. A row that no longer exists gets a name that matches none."""

    def __init__(
        self, workspace_id: uuid.UUID, steps: Iterable[StepDefinition], serialize_spec: Callable[[ProfileSpec], Any]
    ) -> None:
        self.profiles, self.usernames = get_reviewer_profiles(steps), get_member_names(workspace_id)
        self.serialize_spec = serialize_spec

    def serialize_participants(self, step: StepDefinition) -> list[dict[str, Any]]:
        rows = []
        for participant in step.participants:
            if profile_id := participant.agent_profile_id:
                identity = {"agent_profile": self._serialize_profile(profile_id)}
            else:
                identity = {"username": self.usernames.get(participant.user_id or 0, "(a removed member)")}
            rows.append({"role": participant.role, **identity, "decision_required": participant.decision_required})
        return rows

    def serialize_config(self, action: Action, config: Mapping[str, Any]) -> dict[str, Any]:
        """`config` is the stored form of `action`."""
        if not isinstance(action, QueueRun | RunCodeReview) or not action.target_profile_id:
            return dict(config)
        id_key = "target" if isinstance(action, QueueRun) else "agent_profile_id"
        other_items = {key: value for key, value in config.items() if key not in (id_key, "agent_profile")}
        return {"agent_profile": self._serialize_profile(action.target_profile_id), **other_items}

    def _serialize_profile(self, profile_id: uuid.UUID) -> Any:
        profile = self.profiles.get(profile_id)
        spec = profile_matching.build_spec(profile) if profile else FileProfile(agent_name="(a deleted profile)").spec
        return self.serialize_spec(spec)
