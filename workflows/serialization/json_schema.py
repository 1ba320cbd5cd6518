"""The JSON Schema of a workflow file, for editors. It is stricter than import: it rejects unknown keys."""

from typing import Any

from workflows.engine.actions import ACTION_CLASSES, ALLOWED_ACTIONS, MAX_ACTIONS, Move
from workflows.serialization.document import VERSION_3_KEYS, Document
from workflows.serialization.reviewers import PROFILE_ACTION_TYPES


def build_json_schema() -> dict[str, Any]:
    schema = Document.model_json_schema()
    definitions = schema["$defs"]
    for action_type, action in ACTION_CLASSES.items():
        config = action.model_json_schema()
        definitions |= config.pop("$defs", {})
        if action_type == "move_to_step":
            del config["properties"]["step_id"]
            config["properties"]["step_position"] = {"type": "integer", "minimum": 0}
            config["required"] = ["step_position"]
        if issubclass(action, Move):
            config["properties"]["wait_for_quorum"] = {"$ref": "#/$defs/Quorum"}
        if action_type in PROFILE_ACTION_TYPES:
            config["properties"]["agent_profile"] = {"$ref": "#/$defs/FileProfile"}
        config_schema = {**config, "type": ["object", "null"], "additionalProperties": False}
        definitions[action_type] = {
            "type": "object",
            "properties": {"type": {"const": action_type}, "config": config_schema},
            "required": ["type", "config"] if config.get("required") else ["type"],
            "additionalProperties": False,
        }
    triggers = {
        trigger.value: {
            "type": ["array", "null"],
            "maxItems": MAX_ACTIONS,
            "items": {"oneOf": [{"$ref": f"#/$defs/{action_type}"} for action_type in action_types]},
        }
        for trigger, action_types in ALLOWED_ACTIONS.items()
    }
    step = definitions["FileStep"]["properties"]
    step["events"] = {"type": ["object", "null"], "properties": triggers, "additionalProperties": False}
    step |= {key: {"description": "Version 3. Kept for export, with no effect."} for key in VERSION_3_KEYS}
    for name in ("FileWorkflow", "FileStep", "FileProfile"):
        definitions[name]["additionalProperties"] = False
    requires_completion_flag = {"properties": {"steps": {"items": {"required": ["complete_task_on_enter"]}}}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "title": "Kandev workflow file",
        "if": {"properties": {"version": {"minimum": 2}}},
        "then": {"properties": {"workflows": {"items": requires_completion_flag}}},
    }
