import uuid
from dataclasses import replace

import pytest

from tests.factories import AUTO_START, NEXT, QUEUE_RUN, create_workflow
from tests.workflows.document_builders import (
    build_agent_fields,
    build_merge_fields,
    build_move,
    build_step,
    build_workflow_file,
    parse_definition,
)
from workflows.lint import lint_definition, lint_workflow
from workflows.models import SavedPrompt
from workflows.serialization.parser import check_document

DONE = build_step("Done")
WORK_STEP = build_step("A", **build_agent_fields())
MERGE = {"type": "merge_to_base"}
UNGATED = {"events": {**AUTO_START, "on_turn_complete": NEXT}}


def list_findings(*steps, **fields):
    return [
        (finding.level, finding.code, finding.step)
        for finding in check_document(build_workflow_file(*steps, **fields), {"known"})
    ]


@pytest.mark.parametrize(
    ("steps", "code", "step_name"),
    [
        ([build_step("A")], "never-completes", ""),
        ([build_step("A", complete_task_on_enter=True), DONE], "completion-not-final", "A"),
        ([build_step("A"), build_step("B", allow_manual_move=False), DONE], "unreachable", "B"),
        (
            [
                build_step("A", **build_agent_fields()),
                build_step("B", **build_agent_fields(build_move("previous"))),
                DONE,
            ],
            "unattended-loop",
            "A",
        ),
        ([build_step("A", **UNGATED), DONE], "no-gate", "A"),
        ([build_step("A", prompt="Work."), DONE], "unsent-prompt", "A"),
        ([build_step("A", prompt="Work.", events={"on_enter": [{"type": "queue_run"}]}), DONE], "unsent-prompt", "A"),
        ([build_step("A", prompt="@known @unknown", **build_agent_fields()), DONE], "missing-saved-prompt", "A"),
        ([build_step("A", **build_agent_fields(build_move("previous"))), DONE], "move-to-nowhere", "A"),
        ([build_step("A", **build_agent_fields(build_move(checks="passed"))), DONE], "guard-never-holds", "A"),
        ([build_step("A", **build_agent_fields(build_move(children="any_failed"))), DONE], "guard-never-holds", "A"),
        ([build_step("A"), build_step("Done", pull_from_step_position=0)], "pull-without-limit", "Done"),
        (
            [build_step("A", required_checks=["*"]), build_step("Done", wip_limit=1, pull_from_step_position=0)],
            "pull-from-gate",
            "Done",
        ),
        ([build_step("A", required_checks=["*"], **UNGATED), DONE], "no-gate", "A"),
        ([WORK_STEP, build_step("M", **build_merge_fields(on_merged=[])), DONE], "merge-without-move", "M"),
        (
            [WORK_STEP, build_step("M", **build_merge_fields(on_merge_failed=QUEUE_RUN)), DONE],
            "merge-not-repeated",
            "M",
        ),
        (
            [build_step("A", **build_agent_fields(on_enter=[*AUTO_START["on_enter"], MERGE])), DONE],
            "merge-skipped",
            "A",
        ),
        ([WORK_STEP, build_step("Done", events={"on_merged": QUEUE_RUN})], "merge-trigger-never-fires", "Done"),
        (
            [WORK_STEP, build_step("M", **build_merge_fields(on_merged=[build_move("previous")])), DONE],
            "unattended-loop",
            "A",
        ),
    ],
)
def test_each_lint_rule_gives_one_warning(steps, code, step_name):
    assert list_findings(*steps) == [("warning", code, step_name)]


@pytest.mark.parametrize(
    "steps",
    [
        [build_step("A", **build_agent_fields()), build_step("Done", allow_manual_move=False)],
        [build_step("A"), build_step("Done", allow_manual_move=False, wip_limit=1, pull_from_step_position=0)],
        [
            build_step("A", **build_agent_fields()),
            build_step("B", **build_agent_fields(build_move("previous", blockers=True), build_move())),
            DONE,
        ],
        [
            build_step("A", **build_agent_fields()),
            build_step("B", **build_agent_fields(build_move("previous", approval=True))),
            DONE,
        ],
        [build_step("A", required_checks=["tests"], **UNGATED), DONE],
        [build_step("A", required_checks=["*", "tests"], **UNGATED), DONE],
        [build_step("A", required_checks=["*"], **build_agent_fields(build_move(checks="passed"))), DONE],
        [WORK_STEP, build_step("M", **build_merge_fields(on_merge_failed=[build_move("previous")])), DONE],
        [WORK_STEP, build_step("Review", events={"on_merged": NEXT}), DONE],
        [WORK_STEP, build_step("Done", events={"on_enter": [MERGE]})],
        [build_step("A", prompt="Ask me@example.com about @known.", **build_agent_fields()), DONE],
    ],
)
def test_valid_workflow_has_no_findings(steps):
    assert list_findings(*steps) == []


def test_signal_gated_step_in_an_office_workflow_is_an_error():
    assert list_findings(build_step("A", **build_agent_fields()), DONE, style="office") == [
        ("error", "signal-in-office", "A")
    ]


def test_pull_cycle_is_one_error_sorted_before_warnings():
    steps = [
        build_step(name, wip_limit=1, pull_from_step_position=source_position)
        for name, source_position in [("A", 1), ("B", 2), ("C", 1)]
    ]
    assert list_findings(*steps) == [("error", "pull-cycle", "B"), ("warning", "never-completes", "")]


def test_reference_to_a_missing_step_is_an_error():
    definition = parse_definition(build_workflow_file(build_step("A", wip_limit=1), DONE))
    invalid_definition = replace(
        definition, steps=(replace(definition.steps[0], pull_from_step_id=uuid.uuid4()), definition.steps[1])
    )
    assert [(finding.level, finding.code) for finding in lint_definition(invalid_definition)] == [
        ("error", "dangling-step")
    ]


def test_every_invalid_step_of_a_file_is_reported():
    assert list_findings(
        build_step("A", events={"on_x": []}), build_step("B", **build_agent_fields(build_move(to=9)))
    ) == [
        ("error", "invalid-events", "A"),
        ("error", "dangling-step", "B"),
    ]


def test_stored_workflow_is_linted_against_the_saved_prompts_of_its_workspace(workspace):
    workflow, other_workspace_workflow = (
        create_workflow({"complete_task_on_enter": True}, prompt="@rules") for _ in range(2)
    )
    SavedPrompt.objects.create(workspace=workflow.workspace, name="rules", content="Be brief.")
    assert lint_workflow(workflow) == []
    assert [finding.code for finding in lint_workflow(other_workspace_workflow)] == ["missing-saved-prompt"]
