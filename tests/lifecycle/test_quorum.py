"""Participants, reviewer agents and quorum, with the fake runner."""

import pytest

from kandev.core.errors import Forbidden
from tasks import lifecycle
from tasks.actor import Actor
from tasks.lifecycle.dispatch import run_reports
from tasks.lifecycle.dispatch.review_claims import ReviewClaim
from tasks.lifecycle.dispatch.run_outcome import RunOutcome
from tasks.lifecycle.maintenance.reconciler import recover_host
from tasks.models import Question, Review
from tasks.queries.inbox import list_inbox_items
from tests.factories import DONE, WORK, ProfileFactory, UserFactory, build_user_actor
from tests.lifecycle.helpers import (
    build_action,
    build_external_agent_actor,
    build_guarded_move,
    create_task_with_steps,
    move_task,
    send_message,
    skip_retry_delays,
    start_task,
)
from tests.support.fake_runner import claim_next_turn, claim_run, get_step_name, get_wait_reason, reload_task
from workflows.engine.quorum import Quorum, Tally, Verdict

pytestmark = pytest.mark.usefixtures("run_commit_hooks")

REQUEST_REVIEWS = build_action("queue_run_for_each_participant", role="reviewer")


def build_quorum_move(kind, threshold, role="reviewer"):
    return build_guarded_move(kind, wait_for_quorum={"role": role, "threshold": threshold})


def build_review_step(*participants, rejection="any_reject", on_enter=(REQUEST_REVIEWS,), **fields):
    moves = [build_quorum_move("move_to_next", "all_approve"), build_quorum_move("move_to_previous", rejection)]
    return {
        "participants": list(participants),
        "events": {"on_enter": list(on_enter), "on_turn_complete": moves},
        **fields,
    }


def build_agent_participant(name, **fields):
    return {"role": "reviewer", "agent_profile_id": str(ProfileFactory(name=name).id), **fields}


def create_reviewed_task(*participants, work_step=WORK, **options):
    participants = participants or map(build_agent_participant, ("Codex", "Gemini"))
    task = create_task_with_steps(work_step, build_review_step(*participants, **options), DONE)
    claim_next_turn(task).finish("Added the parser.")
    return task


def claim_reviews(task, count=2):
    turns = [claim_next_turn(task) for _ in range(count)]
    assert all(isinstance(turn.claim, ReviewClaim) for turn in turns) and claim_run() is None
    return sorted(turns, key=lambda turn: turn.claim.profile.name)


def record_decision(turn, verdict="approved", reason="Looks right."):
    lifecycle.record_agent_decision(turn.task_id, turn.actor, Verdict(verdict), reason)
    return turn


def submit_review(task, user, decision):
    lifecycle.submit_review(task.id, Actor.for_user(user), Review.Decision(decision), body="My reason.")


@pytest.mark.parametrize(
    ("threshold", "reached", "not_reached"),
    [
        ("all_approve", [(2, 2, 0)], [(2, 1, 0), (2, 1, 1), (0, 0, 0)]),
        ("all_decide", [(2, 1, 1), (1, 0, 1)], [(2, 1, 0), (0, 0, 0)]),
        ("any_reject", [(3, 0, 1)], [(2, 2, 0), (0, 0, 0)]),
        ("majority_approve", [(3, 2, 1), (1, 1, 0)], [(2, 1, 0), (4, 2, 2), (0, 0, 0)]),
        ("n_approve:2", [(5, 2, 3)], [(5, 1, 0), (1, 1, 0)]),
    ],
)
def test_thresholds(threshold, reached, not_reached):
    quorum = Quorum(role="reviewer", threshold=threshold)
    assert [counts for counts in reached + not_reached if quorum.is_reached(Tally(*counts))] == reached


def test_reviewers_run_side_by_side_and_their_approvals_move_the_task():
    task = create_reviewed_task()
    codex, gemini = claim_reviews(task)
    assert "> Added the parser." in codex.prompt and "record_step_decision_kandev" in codex.prompt
    assert codex.claim.worktree.path != gemini.claim.worktree.path
    assert get_wait_reason(task).detail == "It is being reviewed by Codex, Gemini."
    record_decision(codex).end(session_cost=0.5)
    assert get_step_name(task) == "s1"
    record_decision(gemini).end(session_cost=0.25)
    task = reload_task(task)
    assert (task.state, task.cost) == ("COMPLETED", 0.75)


def test_a_rejection_returns_the_task_with_its_reason_and_fences_the_other_reviewer():
    task = create_reviewed_task()
    author_session_id = reload_task(task).primary_session_id
    codex, gemini = claim_reviews(task)
    record_decision(codex, "changes_requested", "Handle empty input.").end()
    with pytest.raises(Forbidden):
        record_decision(gemini)
    gemini.end(RunOutcome.LOST)
    turn = claim_next_turn(task)
    assert turn.claim.session_id == author_session_id
    assert "- Codex (reviewer): changes_requested\n> Handle empty input." in turn.prompt
    turn.finish()
    codex, _ = claim_reviews(task)
    assert "> Handle empty input." in codex.prompt


def test_a_later_decision_replaces_the_earlier_one():
    task = create_reviewed_task(build_agent_participant("Codex"))
    [codex] = claim_reviews(task, 1)
    record_decision(record_decision(codex, "rejected"), "approved").end()
    assert reload_task(task).state == "COMPLETED"
    assert [bool(decision.voided_at) for decision in task.decisions.all()] == [True, False]


def test_the_author_can_neither_decide_nor_move_past_the_quorum():
    task = create_reviewed_task()
    send_message(task)
    turn = claim_next_turn(task)
    assert claim_run() is None  # The reviewers wait for the turn.
    with pytest.raises(Forbidden, match="Only a reviewer"):
        record_decision(turn)
    for actor in (turn.actor, build_external_agent_actor()):
        with pytest.raises(Forbidden, match="skip the decisions"):
            move_task(task, "s2", actor)
    turn.end()
    assert get_step_name(task) == "s1" and claim_reviews(task)


def test_a_changed_plan_voids_the_decisions_and_repeats_the_reviews():
    task = create_reviewed_task()
    codex, gemini = claim_reviews(task)
    record_decision(codex).end()
    lifecycle.save_plan(task.id, build_user_actor(), content="Another approach.")
    with pytest.raises(Forbidden):
        record_decision(gemini)
    gemini.end(RunOutcome.LOST)
    codex, gemini = claim_reviews(task)
    record_decision(gemini).end()
    assert get_step_name(task) == "s1"
    record_decision(codex).end()
    assert get_step_name(task) == "s2"


def test_a_reviewer_that_does_not_decide_is_reminded_and_then_named_in_the_inbox():
    task = create_reviewed_task()
    codex, gemini = claim_reviews(task)
    assert "without a decision" in run_reports.begin_reminder(task.id, codex.claim.run_id, [])
    codex.end()
    assert run_reports.begin_reminder(task.id, record_decision(gemini).claim.run_id, []) == ""
    gemini.end()
    [(_, reason)] = list_inbox_items([task.workspace_id])
    assert reason.kind == "reviewer" and reason.detail.startswith("Codex ended its review without a decision.")
    start_task(task)
    [codex] = claim_reviews(task, 1)
    record_decision(codex).end()
    assert get_step_name(task) == "s2"


def test_a_reviewer_that_keeps_crashing_is_a_named_wait_and_does_not_fail_the_task():
    task = create_reviewed_task(build_agent_participant("Codex"))
    for _ in range(3):
        skip_retry_delays()
        claim_next_turn(task).end(RunOutcome.FAILED, error="Exit status 1.")
    reason = get_wait_reason(task)
    assert (reason.kind, reason.needs_person) == ("reviewer", True)
    assert reason.detail == "The review by Codex keeps failing: Exit status 1."
    assert reload_task(task).is_open


def test_a_restart_repeats_only_the_review_that_has_no_decision():
    task = create_reviewed_task()
    codex, gemini = claim_reviews(task)
    record_decision(codex)
    recover_host()
    [repeated] = claim_reviews(task, 1)
    assert repeated.claim.session_id == gemini.claim.session_id
    record_decision(repeated).end()
    assert get_step_name(task) == "s2" and task.decisions.count() == 2


def test_a_person_is_a_participant_and_only_their_review_counts():
    user = UserFactory(username="ada")
    task = create_reviewed_task({"role": "reviewer", "user_id": user.pk}, build_agent_participant("Codex"))
    record_decision(*claim_reviews(task, 1)).end()
    submit_review(task, UserFactory(), "approved")
    reason = get_wait_reason(task)
    assert (reason.kind, reason.detail, reason.needs_person) == ("decision", "It waits for the decision of ada.", True)
    submit_review(task, user, "approved")
    assert reload_task(task).state == "COMPLETED"


def test_a_participants_rejection_waits_for_the_threshold():
    users = UserFactory.create_batch(2)
    task = create_reviewed_task(*({"role": "reviewer", "user_id": user.pk} for user in users), rejection="all_decide")
    submit_review(task, users[0], "changes_requested")
    assert get_step_name(task) == "s1" and claim_run() is None
    submit_review(task, users[1], "approved")
    assert "changes_requested" in claim_next_turn(task).prompt and get_step_name(task) == "s0"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, '"s1" waits for a quorum, but has no reviewer. Add one, or move the task.'),
        (
            {"on_enter": [build_action("ensure_participant_seat", role="reviewer")]},
            "It waits for the decision of the default agent. Start the task to request that review.",
        ),
    ],
)
def test_a_quorum_that_nothing_advances_is_in_the_inbox(options, expected):
    task = create_task_with_steps(WORK, build_review_step(**options), DONE)
    claim_next_turn(task).finish()
    assert [reason.detail for _, reason in list_inbox_items([task.workspace_id])] == [expected]


def test_a_brake_bounds_the_rounds():
    task = create_reviewed_task(build_agent_participant("Codex"), work_step={**WORK, "max_visits": 2})
    record_decision(*claim_reviews(task, 1), "rejected").end()
    claim_next_turn(task).finish()
    record_decision(*claim_reviews(task, 1), "rejected").end()
    assert get_wait_reason(task).kind == "brake" and claim_run() is None
    start_task(task)
    assert "rejected" in claim_next_turn(task).prompt and get_step_name(task) == "s0"


def test_stopping_the_agent_stops_its_reviewers_and_start_requests_them_again():
    task = create_reviewed_task()
    turns = claim_reviews(task)
    lifecycle.stop_agent(task.id, build_user_actor())
    for turn in turns:
        turn.end(RunOutcome.LOST)
    assert claim_run() is None and get_wait_reason(task).needs_person
    start_task(task)
    assert claim_reviews(task)


def test_a_reviewers_permission_request_outlives_another_turn():
    task = create_reviewed_task()
    codex, gemini = claim_reviews(task)
    question_id = run_reports.request_permission(task.id, codex.claim.run_id, "Run make", "")
    record_decision(gemini).end()
    assert get_wait_reason(task).detail.endswith("Run make (for the review by Codex)")
    codex.end(RunOutcome.FAILED)
    assert Question.objects.get(id=question_id).status == "withdrawn"


def test_an_advisory_review_decides_nothing_and_continues_on_the_next_step():
    task = create_task_with_steps(WORK, {"events": {"on_enter": [build_action("run_code_review")]}}, DONE)
    claim_next_turn(task).finish()
    [review] = claim_reviews(task, 1)
    assert "record_step_decision" not in review.prompt and get_wait_reason(task).kind == "review"
    move_task(task, "s2")
    review.end()
    assert task.runs.get(kind="review").status == "done" and not task.decisions.exists()
