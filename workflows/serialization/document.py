"""The schema of a workflow file."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, create_model, model_validator

from kandev.core.types import MAX_ITEMS, JsonObject, Name, ShortText, Text
from workflows.engine.definitions import MAX_STEPS, NonNegativeInt
from workflows.engine.quorum import Role
from workflows.step_fields import STEP_FIELDS

MAX_WORKFLOWS = 100
MAX_TOTAL_STEPS = 2000  # An import holds the workspace's lock, which blocks every task write.
DOCUMENT_TYPE = "kandev_workflow"
Position = NonNegativeInt


class Section(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_fields(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            raise ValueError("Must be a map of keys to values")
        known_fields = cls.model_fields
        return {key: value for key, value in values.items() if key not in known_fields or value not in (None, "")}

    @property
    def unknown_keys(self) -> dict[str, Any]:
        return self.model_extra or {}


class FileProfile(Section):
    agent_name: Name
    """Claude, Codex, Gemini, OpenCode, or the name of one of your profiles."""
    model: ShortText = ""
    mode: ShortText = ""
    config_options: Annotated[dict[Name, ShortText], Field(max_length=MAX_ITEMS)] = {}

    @property
    def spec(self) -> dict[str, Any]:
        return self.model_dump(exclude=set(self.unknown_keys))


class FileParticipant(Section):
    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"oneOf": [{"required": ["agent_profile"]}, {"required": ["username"]}]}
    )

    role: Role
    agent_profile: FileProfile | None = None
    username: Name | None = None
    """Of a member of the workspace."""
    decision_required: StrictBool = True

    @model_validator(mode="after")
    def _require_one_identity(self) -> Self:
        if (self.agent_profile is None) == (self.username is None):
            raise ValueError("A participant needs either agent_profile or username")
        return self


class FileSessionTarget(Section):
    model_config = ConfigDict(extra="forbid")

    kind: Literal["initial", "step"]
    step_position: Position | None = None


# A file refers to a profile by its description and to a step by its position, where the database uses ids.
_FILE_KEYS = {"agent_profile_id": "agent_profile", "pull_from_step_id": "pull_from_step_position"}
# Export writes these keys first, in this order, and the others in the order of `StepDefinition`.
_LEADING_KEYS = (
    *("name", "position", "color", "prompt", "events"),
    *("is_start_step", "show_in_command_panel", "allow_manual_move", "complete_task_on_enter"),
    *("auto_advance_requires_signal", "cancel_triggers_turn_complete"),
)


def _build_step_model() -> type[Section]:
    definitions: dict[str, Any] = dict.fromkeys(_LEADING_KEYS)
    for name, field in STEP_FIELDS.items():
        annotation = field.build_input_type()
        definitions[_FILE_KEYS.get(name, name)] = (annotation, Field(field.default, description=field.description))
    return create_model("StepFields", __base__=Section, **definitions)


if TYPE_CHECKING:

    class _StepFields(Section):
        name: str

else:
    _StepFields = _build_step_model()


class FileStep(_StepFields):
    # Only the fields whose type or default in a file differs from `StepDefinition` are declared here.
    position: Position | None = Field(None, description=STEP_FIELDS["position"].description)
    events: JsonObject = {}
    allow_manual_move: bool = Field(False, description=STEP_FIELDS["allow_manual_move"].description)
    agent_profile: FileProfile | None = None
    pull_from_step_position: Position | None = None
    session_target: FileSessionTarget | None = None
    participants: list[FileParticipant] = Field(
        [], max_length=MAX_ITEMS, description=STEP_FIELDS["participants"].description
    )


class FileWorkflow(Section):
    name: Name
    description: Text = ""
    prompt: Text = ""
    """Sent before the prompt of every step."""
    style: Literal["kanban", "office"] = "kanban"
    subtask_workflow: Name | None = None
    """The name of the workflow that subtasks start in."""
    agent_profile: FileProfile | None = None
    steps: Annotated[list[FileStep], Field(max_length=MAX_STEPS)]


def _limit_total_steps(workflows: list[FileWorkflow]) -> list[FileWorkflow]:
    if sum(len(workflow.steps) for workflow in workflows) > MAX_TOTAL_STEPS:
        raise ValueError(f"A file may contain {MAX_TOTAL_STEPS:,} steps at most. Split it into several files")
    return workflows


class Document(Section):
    version: Annotated[int, Field(ge=1, le=3)]
    type: Literal["kandev_workflow"]
    workflows: Annotated[list[FileWorkflow], Field(max_length=MAX_WORKFLOWS), AfterValidator(_limit_total_steps)]


# The fields that have the same name and value in a file and in the database.
VERBATIM_WORKFLOW_FIELDS = ("name", "description", "prompt", "style")
_CONVERTED_STEP_FIELDS = ("position", "events", "session_target", "participants", *_FILE_KEYS)
VERBATIM_STEP_FIELDS = tuple(name for name in STEP_FIELDS if name not in _CONVERTED_STEP_FIELDS)
# Version 3 keys that are preserved for export but have no effect, each with the values that mean "unset".
VERSION_3_KEYS: dict[str, tuple[object, ...]] = {
    "stage_type": (None, "", "custom"),
    "disable_unclassified_fallback": (None, False),
}
