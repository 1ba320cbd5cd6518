import pytest

from kandev.core.errors import ApplicationError
from tests.workflows.document_builders import (
    build_agent_fields,
    build_move,
    build_step,
    build_workflow_file,
    parse_definition,
)
from workflows.engine.actions import MAX_ACTIONS, EventsErrorCode, InvalidEventsError, QueueRun, Trigger, parse_events
from workflows.engine.guards import GuardContext
from workflows.engine.transitions import NoMoveReason, evaluate_trigger, find_skipped_gate


def evaluate_actions(*actions, trigger=Trigger.TURN_COMPLETE, **context):
    definition = parse_definition(
        build_workflow_file(
            build_step("A"), build_step("B", events={trigger: actions}), build_step("C"), build_step("D")
        )
    )
    return evaluate_trigger(definition, definition.steps[1], trigger, GuardContext(**context))


@pytest.mark.parametrize(
    ("moves", "context", "target"),
    [
        ([build_move(), build_move("previous")], {}, "C"),
        ([build_move("previous", blockers=True), build_move(to=3)], {}, "D"),
        ([build_move("previous", blockers=True), build_move(to=3)], {"blockers": True}, "A"),
        ([build_move(), build_move("previous", checks="failed")], {"checks": "failed"}, "A"),
        ([build_move(checks="passed", blockers=False), build_move(to=3)], {"checks": "passed", "blockers": True}, "D"),
        (
            [build_move(children="all_succeeded"), build_move(to=0, children="any_failed")],
            {"children": "any_failed"},
            "A",
        ),
    ],
)
def test_first_move_with_a_matching_guard_is_selected(moves, context, target):
    assert evaluate_actions(*moves, **context).target.name == target


@pytest.mark.parametrize(
    ("moves", "context", "reason"),
    [
        ([build_move()], {"checks": "failed"}, NoMoveReason.NO_GUARD_MATCHED),
        ([build_move(checks="passed")], {}, NoMoveReason.NO_GUARD_MATCHED),
        ([build_move(to=1, approval=True), build_move()], {}, NoMoveReason.NO_TARGET),
        ([], {}, None),
    ],
)
def test_decision_without_a_target_has_a_no_move_reason(moves, context, reason):
    decision = evaluate_actions(*moves, **context)
    assert (decision.target, decision.requires_approval, decision.no_move_reason) == (None, False, reason)


def test_move_out_of_range_has_no_target():
    definition = parse_definition(
        build_workflow_file(
            build_step("A", **build_agent_fields(build_move("previous"))), build_step("B", **build_agent_fields())
        )
    )
    assert [evaluate_trigger(definition, step, Trigger.TURN_COMPLETE).target for step in definition.steps] == [
        None,
        None,
    ]


def test_actions_after_the_selected_move_still_run():
    data = {"type": "set_workflow_data", "config": {"key": "k", "value": 1}}
    decision = evaluate_actions(
        build_move(approval=True), {"type": "queue_run"}, data, trigger=Trigger.CHILDREN_COMPLETED
    )
    assert (decision.actions, decision.data, decision.requires_approval) == ((QueueRun(),), {"k": 1}, True)


def test_find_skipped_gate_returns_the_first_gate_before_the_target():
    definition = parse_definition(
        build_workflow_file(
            build_step("A"),
            build_step("B", required_checks=["t"]),
            build_step("C", **build_agent_fields(build_move(to=0, approval=True))),
        )
    )
    step_a, step_b, step_c = definition.steps
    assert [find_skipped_gate(definition, step_a, target) for target in (step_b, step_c, None)] == [
        None,
        step_b,
        step_b,
    ]
    assert [find_skipped_gate(definition, step_c, target) for target in (step_b, step_a)] == [None, step_c]


@pytest.mark.parametrize(
    ("events", "message"),
    [
        ([], "must map each trigger"),
        ({"on_enter": {"type": "auto_start_agent"}}, "must be a list"),
        ({"on_enter": [{"type": "auto_start_agent"}] * (MAX_ACTIONS + 1)}, "at most"),
        ({"on_enter": ["auto_start_agent"]}, "needs a `type`"),
        ({"on_enter": [build_move()]}, "cannot run on_enter"),
        ({"on_enter": [{"type": "set_session_mode"}]}, r"on_enter\[0\].config.mode"),
        ({"on_turn_start": [{"type": "move_to_next", "requires_approval": True}]}, "belongs inside `config`"),
        ({"on_turn_start": [build_move(blockers="yes")]}, "if.blockers"),
        ({"on_agent_error": [{"type": "queue_run", "config": {"target": "everyone"}}]}, "target"),
    ],
)
def test_invalid_events_raise_a_descriptive_error(events, message):
    with pytest.raises(ApplicationError, match=message):
        parse_events(events)


@pytest.mark.parametrize(
    ("actions", "expected_code", "expected_path"),
    [
        ("move_to_next", EventsErrorCode.INVALID_STRUCTURE, ()),
        ([{"type": "deploy"}], EventsErrorCode.UNKNOWN_ACTION, (0,)),
        ([build_move(), {"type": "queue_run"}], EventsErrorCode.ACTION_NOT_ALLOWED, (1,)),
        ([{"type": "move_to_next", "if": {}}], EventsErrorCode.MISPLACED_KEY, (0,)),
        ([build_move(quorum=2)], EventsErrorCode.UNKNOWN_GUARD, (0, "config", "if", "quorum")),
        ([{"type": "move_to_step"}], EventsErrorCode.INVALID_CONFIG_VALUE, (0, "config", "step_id")),
    ],
)
def test_events_error_has_a_code_and_a_field_path(actions, expected_code, expected_path):
    with pytest.raises(InvalidEventsError) as error:
        parse_events({"on_turn_start": actions})
    assert (error.value.code, error.value.path) == (expected_code, ("on_turn_start", *expected_path))
    assert list(error.value.fields) == ["events"]
