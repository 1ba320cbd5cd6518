"""Builders of small workflow files."""

import json

from tests.factories import WORK
from workflows.serialization import parser


def build_step(name, **fields):
    return {"name": name, "allow_manual_move": True, "complete_task_on_enter": name == "Done", **fields}


def build_workflow(*steps, name="Mine", **fields):
    return {"name": name, **fields, "steps": list(steps) or [build_step("Work", **WORK), build_step("Done")]}


def build_document(*workflows, version=2, **fields):
    return json.dumps({"version": version, "type": "kandev_workflow", "workflows": workflows, **fields})


def build_workflow_file(*steps, version=2, **fields):
    return build_document(build_workflow(*steps, **fields), version=version)


def parse_definition(content):
    document = parser.parse_document(content)
    return parser.build_draft(document, document.workflows[0]).definition


def build_move(kind="next", *, to=None, approval=False, **guard):
    config = {"step_position": to} if to is not None else {}
    config |= {"if": guard} if guard else {}
    config |= {"requires_approval": True} if approval else {}
    return {"type": "move_to_step" if to is not None else f"move_to_{kind}", "config": config}


def build_agent_fields(*moves, **events):
    """Return the fields of a signal-gated step that starts its agent."""
    return {**WORK, "events": {**WORK["events"], "on_turn_complete": list(moves) or [build_move()], **events}}


def build_merge_fields(**events):
    """Return the fields of a step that merges on entry, and by default moves to the next step when that succeeds."""
    return {"events": {"on_enter": [{"type": "merge_to_base"}], "on_merged": [build_move()], **events}}
