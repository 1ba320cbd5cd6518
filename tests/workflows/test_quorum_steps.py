"""Quorums in lint and in the dry run."""

import pytest
from django.core.management import call_command

from tests.lifecycle.helpers import build_action
from tests.workflows.document_builders import build_agent_fields, build_move, build_step, build_workflow_file
from tests.workflows.test_lint import list_findings

BUILD, DONE = build_step("Build", **build_agent_fields()), build_step("Done")
ASK = build_action("queue_run_for_each_participant", role="reviewer")
CODEX, GEMINI = ({"role": "reviewer", "agent_profile": {"agent_name": name}} for name in ("Codex", "Gemini"))
ANN = {"role": "reviewer", "username": "ann"}


def build_quorum_move(kind, threshold):
    return build_move(kind, wait_for_quorum={"role": "reviewer", "threshold": threshold})


APPROVE, REJECT = build_quorum_move("next", "all_approve"), build_quorum_move("previous", "any_reject")


def build_review_step(participants=(CODEX, GEMINI), on_enter=(ASK,), moves=(APPROVE, REJECT), **fields):
    events = {"on_enter": on_enter, "on_turn_complete": moves}
    return build_step("Review", participants=participants, events=events, **fields)


@pytest.mark.parametrize(
    ("fields", "expected_codes"),
    [
        ({"prompt": "Be strict."}, []),
        ({"participants": [ANN], "on_enter": []}, []),
        ({"on_enter": [build_action("queue_run", target="participant_role:reviewer")], "prompt": "Look."}, []),
        ({"on_enter": [{"type": "auto_start_agent"}, ASK]}, []),
        ({"moves": [APPROVE, REJECT, build_move(approval=True)]}, []),
        ({"participants": []}, ["quorum-without-seat"]),
        ({"participants": [{**CODEX, "decision_required": False}]}, ["quorum-without-seat"]),
        ({"moves": [build_quorum_move("next", "n_approve:3"), REJECT]}, ["quorum-unreachable"]),
        ({"on_enter": [build_action("queue_run", agent_profile=CODEX["agent_profile"])]}, ["seat-never-asked"]),
        ({"on_enter": [ASK, build_action(ASK["type"], role="approver")]}, ["request-without-seat"]),
        ({"moves": [APPROVE]}, ["rejection-without-move"]),
        ({"moves": [APPROVE, REJECT, build_move()]}, ["move-skips-quorum"]),
        ({"moves": [build_quorum_move("previous", "all_decide"), APPROVE]}, ["unattended-loop", "guard-never-holds"]),
    ],
)
def test_lint_of_a_review_step(fields, expected_codes):
    assert [code for _, code, _ in list_findings(BUILD, build_review_step(**fields), DONE)] == expected_codes


@pytest.mark.parametrize(
    ("fields", "decisions", "expected_texts"),
    [
        ({}, ["approved", "rejected"], ["- Gemini (reviewer): rejected", "== Build: its participants", "COMPLETED"]),
        (
            {"participants": [CODEX, GEMINI, ANN], "moves": [build_quorum_move("next", "majority_approve")]},
            ["changes_requested"],
            ["The reviewer ann decides: approved.", "== Done: its participants"],
        ),
        ({"on_enter": [{"type": "auto_start_agent"}, ASK]}, ["approved"], ["== Done: its participants"]),
        ({"moves": [APPROVE]}, ["rejected"], ["no quorum is reached"]),
        ({"on_enter": []}, ["approved"], ["No action has asked Codex", "no quorum is reached"]),
        ({"on_enter": [{"type": "run_code_review"}], "moves": []}, ["approved"], ["advisory review", "never applied"]),
    ],
)
def test_the_dry_run_takes_decisions(fields, decisions, expected_texts, tmp_path, capsys):
    (path := tmp_path / "workflow.yml").write_text(build_workflow_file(BUILD, build_review_step(**fields), DONE))
    call_command("workflow", "simulate", str(path), "--decisions", *decisions)
    output = capsys.readouterr().out
    assert [text for text in expected_texts if text not in output] == []
