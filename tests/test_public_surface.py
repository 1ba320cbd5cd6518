"""Snapshots of the names and schemas that other programs depend on. Descriptions are prose, and are left out.

After an intended change, run this file with `UPDATE_SNAPSHOTS=1` and review the diff.
"""

import json
import os
from pathlib import Path

from django.utils.module_loading import import_string

from mcp_gateway import dispatcher
from mcp_gateway.registry import Mode
from tasks import jobs
from tasks.api.openapi_views import get_openapi_document

SNAPSHOT_DIRECTORY = Path(__file__).parent / "snapshots"


def strip_descriptions(value):
    if isinstance(value, list):
        return [strip_descriptions(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: strip_descriptions(item) for key, item in value.items() if key != "description" or isinstance(item, dict)
    }


def assert_matches_snapshot(name, value):
    path = SNAPSHOT_DIRECTORY / f"{name}.json"
    actual = strip_descriptions(json.loads(json.dumps(value)))
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(json.dumps(actual, indent=1, sort_keys=True) + "\n")
    assert actual == json.loads(path.read_text())


def test_mcp_tool_names_modes_and_schemas_match_the_snapshot():
    tools = {}
    for mode in Mode:
        for autopilot in (False, True):
            for definition in dispatcher.list_tools(mode, autopilot)["tools"]:
                entry = tools.setdefault(definition["name"], {**definition, "modes": []})
                entry["modes"].append(f"{mode}, autopilot" if autopilot else mode)
    assert_matches_snapshot("mcp_tools", tools)


def test_openapi_operations_and_components_match_the_snapshot():
    assert_matches_snapshot("openapi", get_openapi_document())


def test_the_dotted_path_that_queued_jobs_store_is_importable():
    assert import_string("tasks.jobs.evaluate_parent") is jobs.evaluate_parent
