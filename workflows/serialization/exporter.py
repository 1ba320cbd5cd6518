"""Export workflows as a file. The output is deterministic, and the same on every database."""

from collections.abc import Iterable, Mapping
from typing import Any

from workflows import profile_matching
from workflows.engine.actions import MoveToStep, Trigger
from workflows.engine.definitions import StepDefinition
from workflows.models import Workflow, WorkflowStep
from workflows.serialization import codec
from workflows.serialization.document import (
    DOCUMENT_TYPE,
    VERBATIM_STEP_FIELDS,
    VERBATIM_WORKFLOW_FIELDS,
    VERSION_3_KEYS,
    FileStep,
    FileWorkflow,
)
from workflows.serialization.reviewers import ReviewerWriter


def export_document(workflows: Iterable[Workflow], format: str = "yaml") -> str:
    return codec.encode_document(build_document(workflows), format)


def build_document(workflows: Iterable[Workflow]) -> dict[str, Any]:
    workflows = list(workflows)
    profile_specs: list[dict[str, Any]] = []  # Those inside `entries`, whose keys depend on the version.
    entries = [_serialize_workflow(workflow, profile_specs) for workflow in workflows]
    sections = [section for entry in entries for section in (entry, *entry["steps"])]
    profile_specs += [section["agent_profile"] for section in sections if "agent_profile" in section]
    needs_version_3 = any(profile["config_options"] for profile in profile_specs) or any(
        section.get(key) not in unset_values for section in sections for key, unset_values in VERSION_3_KEYS.items()
    )
    if not needs_version_3:
        for profile in profile_specs:
            del profile["config_options"]
    document_keys = {
        key: value for workflow in workflows for key, value in workflow.extra.get("document_keys", {}).items()
    }
    return {
        "version": 3 if needs_version_3 else 2,
        "type": DOCUMENT_TYPE,
        **_sort_keys(document_keys),
        "workflows": entries,
    }


def _serialize_workflow(workflow: Workflow, reviewer_specs: list[dict[str, Any]]) -> dict[str, Any]:
    """Append the profile specs of its participants and actions to `reviewer_specs`."""

    def serialize_reviewer_spec(spec: profile_matching.ProfileSpec) -> dict[str, Any]:
        reviewer_specs.append(_serialize_spec(spec, {}))
        return reviewer_specs[-1]

    steps = {step: step.build_definition() for step in workflow.steps.select_related("agent_profile")}
    reviewers = ReviewerWriter(workflow.workspace_id, steps.values(), serialize_reviewer_spec)
    positions = {str(step.id): position for position, step in enumerate(steps)}
    subtask_workflow = workflow.subtask_workflow
    values = {name: getattr(workflow, name) for name in VERBATIM_WORKFLOW_FIELDS}
    values["subtask_workflow"] = subtask_workflow.name if subtask_workflow else workflow.extra.get("subtask_workflow")
    return {
        **_serialize_section(FileWorkflow, workflow, values),
        "steps": [_serialize_step(step, definition, positions, reviewers) for step, definition in steps.items()],
    }


def _serialize_step(
    step: WorkflowStep, definition: StepDefinition, positions: Mapping[str, int], reviewers: ReviewerWriter
) -> dict[str, Any]:
    values = {name: getattr(step, name) for name in VERBATIM_STEP_FIELDS}
    values["position"] = positions[str(step.id)]
    values["pull_from_step_position"] = positions.get(str(step.pull_from_step_id))
    if target := step.session_target:
        position = {"step_position": positions.get(target.get("step_id"))} if target["kind"] == "step" else {}
        values["session_target"] = {"kind": target["kind"], **position}
    values["participants"] = reviewers.serialize_participants(definition)
    values["events"] = {}
    for trigger in filter(definition.get_actions, Trigger):
        actions = values["events"][trigger.value] = []
        for raw_action, action in zip(step.events[trigger], definition.get_actions(trigger), strict=True):
            config = dict(raw_action.get("config") or {})
            if isinstance(action, MoveToStep):
                del config["step_id"]
                config["step_position"] = positions.get(str(action.step_id))
            other_keys = {key: value for key, value in raw_action.items() if key not in ("type", "config")}
            keys = _sort_keys({**other_keys, "config": config} if config else other_keys)
            if config:
                keys["config"] = reviewers.serialize_config(action, keys["config"])
            actions.append({"type": raw_action["type"], **keys})
    return _serialize_section(FileStep, step, values)


def _serialize_section(
    schema: type[FileWorkflow | FileStep], row: Workflow | WorkflowStep, values: dict[str, Any]
) -> dict[str, Any]:
    """Return the fields in the order of `schema`: every boolean, and every other value that is not the default."""
    spec = profile_matching.build_spec(row.agent_profile) if row.agent_profile else row.extra.get("agent_profile")
    if spec:
        values["agent_profile"] = _serialize_spec(spec, row.extra.get("profile_keys", {}))
    known_keys = {
        name: values[name]
        for name, field in schema.model_fields.items()
        if name in values and (isinstance(values[name], bool) or values[name] != field.default)
    }
    return {**known_keys, **_sort_keys(row.extra.get("keys", {}))}


def _serialize_spec(spec: profile_matching.ProfileSpec, unknown_keys: Mapping[str, Any]) -> dict[str, Any]:
    leading_keys = {key: spec[key] for key in ("agent_name", "model", "mode") if spec[key]}
    return {**leading_keys, **_sort_keys({"config_options": spec["config_options"], **unknown_keys})}


def _sort_keys(value: Any) -> Any:
    """PostgreSQL does not preserve the order of a JSON object's keys."""
    if isinstance(value, dict):
        return {key: _sort_keys(value[key]) for key in sorted(value)}
    return [_sort_keys(item) for item in value] if isinstance(value, list) else value
