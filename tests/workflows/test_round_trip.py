"""Properties of files, on generated workflows."""

import json

import pytest
from django.db import transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kandev.core.errors import ApplicationError
from tasks.models import Task
from tests.factories import TaskFactory, WorkspaceFactory
from tests.workflows.document_builders import build_document
from workflows.serialization import codec, export_document, import_document, parser
from workflows.serialization.document import FileStep

AMBIGUOUS_SCALARS = [
    "no",
    "1e3",
    "010",
    "~",
    "<<",
    "=",
    "null",
    "a: b",
    "# c",
    " a\n",
    "a \n\n",
    "\n a",
    "\x85",
    "a\u2028\nb",
    "\r\n",
]
texts = st.sampled_from(AMBIGUOUS_SCALARS) | st.text(
    st.characters(exclude_categories=["Cs"], exclude_characters="\x00"), max_size=9
)
names = texts.map(lambda text: text if text.strip() == text != "" else f"a{text}z")
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=3,
)
profiles = st.fixed_dictionaries(
    {"agent_name": st.sampled_from(["Claude", "codex-acp", "Planner"])},
    optional={"model": texts, "config_options": st.dictionaries(names, texts, max_size=2), "x-tag": values},
)


def build_action_strategy(kind, required=(), **optional):
    config = st.fixed_dictionaries(dict(required), optional=optional)
    return st.fixed_dictionaries({"type": st.just(kind), "config": config})


@st.composite
def generate_workflow(draw):
    step_count = draw(st.integers(1, 3))
    position = st.integers(0, step_count - 1)
    guard = {"if": st.just({"blockers": True}), "requires_approval": st.booleans()}
    moves = build_action_strategy("move_to_step", {"step_position": position}, **guard) | build_action_strategy(
        "move_to_next", **guard
    )
    other_actions = build_action_strategy("queue_run", reason=texts) | build_action_strategy(
        "set_workflow_data", {"key": names, "value": values}
    )
    merge_action = build_action_strategy("merge_to_base", strategy=st.sampled_from(["merge", "squash", "rebase"]))
    events = {
        "on_enter": st.lists(other_actions | merge_action, max_size=2),
        "on_children_completed": st.lists(moves | other_actions, max_size=2),
        "on_merged": st.lists(moves, max_size=1),
        "on_merge_failed": st.lists(moves, max_size=1),
    }
    optional = {
        **{name: st.booleans() for name, field in FileStep.model_fields.items() if field.annotation is bool},
        "prompt": texts,
        "color": texts,
        "agent_profile": profiles,
        "x-note": values,
        "stage_type": texts,
        "events": st.fixed_dictionaries({}, optional=events),
        "max_visits": st.integers(1, 12),
        "required_checks": st.lists(names | st.just("*"), max_size=2),
        "session_target": st.fixed_dictionaries({"kind": st.just("step"), "step_position": position}),
    }
    steps = [draw(st.fixed_dictionaries({"name": names}, optional=optional)) for _ in range(step_count)]
    if step_count > 1 and draw(st.booleans()):
        steps[-1]["pull_from_step_position"] = 0
    workflow_fields = {"description": texts, "agent_profile": profiles, "subtask_workflow": names, "x-note": values}
    return {**draw(st.fixed_dictionaries({"name": names}, optional=workflow_fields)), "steps": steps}


@pytest.mark.slow
@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(workflow=generate_workflow(), format=st.sampled_from(["yaml", "yaml", "json"]), is_staff=st.booleans())
def test_export_after_reimport_is_byte_identical(db, workflow, format, is_staff):
    def import_and_export(content):
        with transaction.atomic():
            workspace = WorkspaceFactory()
            import_document(workspace, content, may_create_profiles=is_staff)
            exported_text = export_document(workspace.workflows.all(), format)
            transaction.set_rollback(True)
        return exported_text

    first_export = import_and_export(build_document(workflow, version=1))
    assert import_and_export(first_export.encode()) == first_export
    exported_steps = codec.decode_document(first_export)["workflows"][0]["steps"]
    assert [step.get("prompt", "") for step in exported_steps] == [step.get("prompt", "") for step in workflow["steps"]]


@given(st.dictionaries(texts, values, max_size=3))
def test_yaml_round_trip_preserves_every_value(value):
    assert json.dumps(codec.decode_document(codec.encode_document(value, "yaml"))) == json.dumps(value)


@given(st.sampled_from([*FileStep.model_fields, "on_enter", "type", "config"]), values)
def test_any_value_in_any_field_is_accepted_or_gives_a_located_error(key, value):
    move = {"type": "move_to_step", "config": {"step_position": value}}
    events = {"on_enter": value} if key == "on_enter" else {"on_turn_start": [{**move, key: value}]}
    step = {"name": "A", key: value} if key in FileStep.model_fields else {"name": "A", "events": events}
    try:
        messages = map(str, parser.check_document(build_document({"name": "W", "steps": [step]}, version=1)))
    except ApplicationError as error:
        messages = [error.message]
    assert all(message.startswith('Workflow "W"') and message.endswith(".") for message in messages)


@pytest.mark.parametrize("number", [1e30, -1e19, 2**63])
def test_large_number_is_read_from_the_database_as_it_was_stored(db, number):
    task = TaskFactory(metadata={"number": number})
    import_document(
        task.workspace, build_document({"name": "W", "x-note": number, "steps": [{"name": "A"}]}, version=1)
    )

    exported = codec.decode_document(export_document(task.workspace.workflows.filter(name="W"), "yaml"))

    assert repr(exported["workflows"][0]["x-note"]) == repr(Task.objects.get().metadata["number"]) == repr(number)
