"""External triggers and `configure_session` in files, lint and the dry run."""

import json

import pytest
from django.core.management import call_command
from jsonschema import validate

from tests.factories import NEXT, QUEUE_RUN, ProfileFactory, create_workflow
from tests.lifecycle.helpers import build_action
from tests.workflows.document_builders import build_agent_fields, build_move, build_step, build_workflow_file
from tests.workflows.test_lint import list_findings
from workflows.engine.actions import InvalidEventsError, parse_events
from workflows.engine.triggers import TRIGGER_SPECS
from workflows.lint import lint_workflow
from workflows.serialization import export_document, import_document
from workflows.serialization.json_schema import build_json_schema

DONE = build_step("Done")
EXTERNAL_TRIGGERS = [trigger.value for trigger, spec in TRIGGER_SPECS.items() if spec.is_external]
RULE = {"agent_name": "Claude", "operation": "set", "model": "opus", "config_options": {"effort": "high"}}
APPROVAL = build_move(approval=True)


def build_session_events(*rules):
    return {"on_enter": [build_action("configure_session", rules=list(rules))]}


def test_export_keeps_the_imported_events_and_matches_the_schema(workspace):
    events = {
        **build_session_events(RULE),
        **{name: [build_action("move_to_step", step_position=1)] for name in EXTERNAL_TRIGGERS},
        "on_heartbeat": [build_action("queue_run", cadence_seconds=5)],
    }
    import_document(workspace, build_workflow_file(build_step("A", events=events), DONE))
    document = json.loads(export_document(list(workspace.workflows.all()), "json"))
    assert document["workflows"][0]["steps"][0]["events"] == events
    validate(document, build_json_schema())


@pytest.mark.parametrize(
    ("events", "expected_message"),
    [
        (build_session_events(), "at least 1 item"),
        (build_session_events({"agent_name": "Claude", "operation": "set"}), "needs a `model` or"),
        (build_session_events({**RULE, "operation": "keep"}), "takes no `model` or"),
        (build_session_events({**RULE, "mode": "plan"}), r"rules\[0\].mode: Extra inputs"),
        (build_session_events(RULE, {**RULE, "agent_name": "claude"}), "two rules"),
        ({"on_heartbeat": [build_action("queue_run", cadence_seconds="60")]}, "cadence_seconds"),
    ],
)
def test_an_invalid_config_is_rejected(events, expected_message):
    with pytest.raises(InvalidEventsError, match=expected_message):
        parse_events(events)


@pytest.mark.parametrize(
    ("steps", "code"),
    [
        (
            [build_step("A", events={"on_comment": [build_action("queue_run", cadence_seconds=5)]}), DONE],
            "cadence-without-heartbeat",
        ),
        ([build_step("A", events={"on_approval_resolved": QUEUE_RUN}), DONE], "trigger-never-fires"),
        ([build_step("A", complete_task_on_enter=True, events={"on_heartbeat": QUEUE_RUN})], "trigger-never-fires"),
        ([build_step("A", **build_agent_fields(APPROVAL, on_comment=NEXT)), DONE], "trigger-skips-gate"),
    ],
)
def test_each_lint_rule_gives_one_warning(steps, code):
    assert list_findings(*steps) == [("warning", code, "A")]


def test_lint_reports_an_unknown_agent_and_a_missing_budget(db):
    ProfileFactory(name="Mine")
    rules = ({**RULE, "agent_name": name} for name in ("claude-acp", "mine", "Clyde"))
    step = {"events": {**build_session_events(*rules), "on_budget_alert": QUEUE_RUN}}
    findings = lint_workflow(create_workflow(step, {"complete_task_on_enter": True}))
    assert [finding.code for finding in findings] == ["unknown-agent", "no-budget"] and "Clyde" in findings[0].message


@pytest.mark.parametrize("trigger", EXTERNAL_TRIGGERS)
def test_the_dry_run_has_an_option_for_each_external_trigger(trigger, tmp_path, capsys):
    moves = [APPROVAL] if trigger == "on_approval_resolved" else []
    events = {**build_session_events(RULE), trigger: NEXT}
    first_step = build_step("A", **(build_agent_fields(*moves, **{trigger: NEXT}) if moves else {"events": events}))
    (path := tmp_path / "workflow.yml").write_text(build_workflow_file(first_step, DONE))
    call_command("workflow", "simulate", str(path), f"--{trigger.replace('_', '-')}")
    output = capsys.readouterr().out
    assert f"== Done: {TRIGGER_SPECS[trigger].reason}" in output and "never applied" not in output
    assert moves or "A session of Claude uses model=opus, effort=high." in output
