"""The schema of a step's `events`: the actions that each trigger allows, and their `config`."""

import re
from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Annotated, Any, Literal, cast, get_args
from uuid import UUID

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from kandev.core.errors import ValidationFailed
from kandev.core.types import MAX_INTEGER, JsonObject, JsonValue, Name, Text
from workflows.engine.guards import Guard
from workflows.engine.quorum import Quorum, Role
from workflows.engine.session_rules import SessionRules
from workflows.engine.triggers import TRIGGER_SPECS
from workflows.engine.triggers import Trigger as Trigger
from workflows.engine.validation import get_error_message

MAX_ACTIONS = 50

MergeStrategy = Literal["merge", "squash", "rebase"]
_ROLE_NAMES = ", ".join(get_args(Role))
_UUID_PATTERN = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_TARGET_PATTERN = f"^(primary|participant_role:({'|'.join(get_args(Role))})|agent_profile_id:{_UUID_PATTERN})$"


class Action(BaseModel):
    """An action's `config`. Unknown keys are preserved for export."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)

    cadence_seconds: int | None = Field(None, strict=True, ge=0, le=MAX_INTEGER, description="For on_heartbeat.")


class Move(Action):
    requires_approval: StrictBool = False
    guard: Guard | None = Field(None, alias="if")

    @model_validator(mode="before")
    @classmethod
    def _move_quorum_into_guard(cls, config: Any) -> Any:
        """`wait_for_quorum` may also stand directly in `config`."""
        if "wait_for_quorum" not in config or not isinstance(guard := config.get("if") or {}, dict):
            return config
        if "wait_for_quorum" in guard:
            raise ValueError("`wait_for_quorum` is set both in `config` and in `if`; keep one")
        other_items = {key: value for key, value in config.items() if key != "wait_for_quorum"}
        return {**other_items, "if": {**guard, "wait_for_quorum": config["wait_for_quorum"]}}

    @property
    def quorum(self) -> Quorum | None:
        return self.guard.wait_for_quorum if self.guard else None


class MoveToNext(Move):
    pass


class MoveToPrevious(Move):
    pass


class MoveToStep(Move):
    step_id: UUID


class AutoStartAgent(Action):
    pass


class ResetAgentContext(Action):
    pass


class EnablePlanMode(Action):
    pass


class DisablePlanMode(Action):
    pass


class SetSessionMode(Action):
    mode: Name


class ConfigureSession(Action):
    rules: SessionRules


class MergeToBase(Action):
    strategy: MergeStrategy | None = None  # None: each repository's `merge_strategy`.


class CreatePullRequest(Action):
    draft: StrictBool = False
    auto_fix_enabled: StrictBool = True
    auto_merge_enabled: StrictBool = False


class MergePullRequest(Action):
    pass


class RunRequest(Action):
    reason: Text = ""
    payload: JsonObject = Field(default_factory=dict)


class QueueRun(RunRequest):
    target: Annotated[str, Field(json_schema_extra={"pattern": _TARGET_PATTERN})] = "primary"
    task_id: Literal["this"] | UUID = "this"

    @field_validator("task_id", "target", mode="before")
    @classmethod
    def _replace_blank_with_default(cls, value: Any, info: Any) -> Any:
        return value or cls.model_fields[info.field_name].default

    @field_validator("target")
    @classmethod
    def _validate_target(cls, value: str) -> str:
        if not re.fullmatch(_TARGET_PATTERN, value):
            raise ValueError(f"use primary, agent_profile_id:ID or participant_role:ROLE, with one of {_ROLE_NAMES}")
        return value

    @property
    def is_for_own_agent(self) -> bool:
        return self.target == "primary"

    @property
    def target_role(self) -> Role | None:
        kind, _, value = self.target.partition(":")
        return cast(Role, value) if kind == "participant_role" else None

    @property
    def target_profile_id(self) -> UUID | None:
        kind, _, value = self.target.partition(":")
        return UUID(value) if kind == "agent_profile_id" else None


class QueueRunForEachParticipant(RunRequest):
    role: Role

    @property
    def target_role(self) -> Role:
        return self.role

    @property
    def target_profile_id(self) -> None:
        return None


class EnsureParticipantSeat(Action):
    role: Role


class ClearDecisions(Action):
    pass


class RunCodeReview(Action):
    agent_profile_id: UUID | None = None  # None: the default profile.

    @field_validator("agent_profile_id", mode="before")
    @classmethod
    def _replace_blank_with_none(cls, value: Any) -> Any:
        return value or None

    @property
    def target_role(self) -> None:
        return None

    @property
    def target_profile_id(self) -> UUID | None:
        return self.agent_profile_id


class SetWorkflowData(Action):
    key: Name
    value: JsonValue = None


ACTION_CLASSES: Mapping[str, type[Action]] = {
    "move_to_next": MoveToNext,
    "move_to_previous": MoveToPrevious,
    "move_to_step": MoveToStep,
    "auto_start_agent": AutoStartAgent,
    "reset_agent_context": ResetAgentContext,
    "enable_plan_mode": EnablePlanMode,
    "disable_plan_mode": DisablePlanMode,
    "set_session_mode": SetSessionMode,
    "configure_session": ConfigureSession,
    "queue_run": QueueRun,
    "queue_run_for_each_participant": QueueRunForEachParticipant,
    "ensure_participant_seat": EnsureParticipantSeat,
    "clear_decisions": ClearDecisions,
    "run_code_review": RunCodeReview,
    "merge_to_base": MergeToBase,
    "create_pull_request": CreatePullRequest,
    "merge_pull_request": MergePullRequest,
    "set_workflow_data": SetWorkflowData,
}
ALLOWED_ACTIONS: Mapping[Trigger, tuple[str, ...]] = {trigger: TRIGGER_SPECS[trigger].actions for trigger in Trigger}

type Events = Mapping[Trigger, tuple[Action, ...]]
type ReviewRequest = QueueRun | QueueRunForEachParticipant | RunCodeReview
type FieldPath = tuple[str | int, ...]
_json_object_adapter = TypeAdapter(JsonObject)


class EventsErrorCode(StrEnum):
    INVALID_STRUCTURE = auto()
    UNKNOWN_TRIGGER = auto()
    UNKNOWN_ACTION = auto()
    ACTION_NOT_ALLOWED = auto()
    MISPLACED_KEY = auto()
    UNKNOWN_GUARD = auto()
    INVALID_CONFIG_VALUE = auto()


class InvalidEventsError(ValidationFailed):
    """`path` locates the invalid value inside `events`, such as `("on_enter", 0, "config", "mode")`."""

    def __init__(self, code: EventsErrorCode, path: FieldPath, detail: str) -> None:
        suffix = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
        super().__init__(f"events{suffix}: {detail}.", "events")
        self.code = code
        self.path = path


def parse_events(raw_events: object) -> Events:
    """Parse stored or submitted `events`. Raise InvalidEventsError for the first invalid value."""
    if not isinstance(raw_events, dict):
        raise InvalidEventsError(EventsErrorCode.INVALID_STRUCTURE, (), "must map each trigger to a list of actions")
    try:
        _json_object_adapter.validate_python(raw_events)
    except ValidationError as error:
        raise InvalidEventsError(EventsErrorCode.INVALID_STRUCTURE, (), get_error_message(error.errors()[0])) from None
    events = {}
    for name, actions in raw_events.items():
        if name not in ALLOWED_ACTIONS:
            detail = f"unknown trigger {name!r}; use one of {', '.join(ALLOWED_ACTIONS)}"
            raise InvalidEventsError(EventsErrorCode.UNKNOWN_TRIGGER, (name,), detail)
        if not isinstance(actions, list | None) or len(actions or ()) > MAX_ACTIONS:
            detail = f"must be a list of at most {MAX_ACTIONS} actions"
            raise InvalidEventsError(EventsErrorCode.INVALID_STRUCTURE, (name,), detail)
        trigger = Trigger(name)
        events[trigger] = tuple(_parse_action(trigger, index, action) for index, action in enumerate(actions or ()))
    return events


def _parse_action(trigger: Trigger, index: int, raw_action: object) -> Action:
    path = (trigger.value, index)
    if not isinstance(raw_action, dict) or not isinstance(action_type := raw_action.get("type"), str):
        raise InvalidEventsError(EventsErrorCode.INVALID_STRUCTURE, path, "an action needs a `type`")
    if action_type not in ALLOWED_ACTIONS[trigger]:
        hint = f"use one of {', '.join(ALLOWED_ACTIONS[trigger])}"
        if action_type in ACTION_CLASSES:
            detail = f"{action_type!r} cannot run {trigger}; {hint}"
            raise InvalidEventsError(EventsErrorCode.ACTION_NOT_ALLOWED, path, detail)
        raise InvalidEventsError(EventsErrorCode.UNKNOWN_ACTION, path, f"unknown action {action_type!r}; {hint}")
    config = raw_action.get("config") or {}
    if not isinstance(config, dict):
        raise InvalidEventsError(EventsErrorCode.INVALID_STRUCTURE, (*path, "config"), "must be a map")
    # If these were preserved like other unknown keys, the move would silently run without its guard.
    if misplaced_keys := {"if", "requires_approval", "wait_for_quorum"} & raw_action.keys():
        detail = f"`{misplaced_keys.pop()}` belongs inside `config`"
        raise InvalidEventsError(EventsErrorCode.MISPLACED_KEY, path, detail)
    try:
        return ACTION_CLASSES[action_type].model_validate(config)
    except ValidationError as error:
        first_error = error.errors()[0]
        value_path = (*path, "config", *first_error["loc"])
        if first_error["type"] == "extra_forbidden" and first_error["loc"][:-1] == ("if",):
            detail = f"unknown guard {value_path[-1]!r}; use children, checks, blockers or wait_for_quorum"
            raise InvalidEventsError(EventsErrorCode.UNKNOWN_GUARD, value_path, detail) from None
        detail = get_error_message(first_error)
        raise InvalidEventsError(EventsErrorCode.INVALID_CONFIG_VALUE, value_path, detail) from None
