"""`on_comment`, `on_blocker_resolved`, `on_approval_resolved` and `on_budget_alert`."""

import pytest

from tasks import lifecycle
from tasks.lifecycle.dispatch import file_claims
from tasks.models import Comment, Review
from tests.factories import DONE, NEXT, WORK, build_user_actor
from tests.lifecycle import helpers
from tests.lifecycle.helpers import APPROVAL, build_action, build_work_step, create_task_with_steps
from tests.support.fake_runner import (
    claim_next_turn,
    claim_run,
    get_step_name,
    get_wait_reason,
    list_events,
    reload_task,
)
from workflows.models import Workspace

pytestmark = pytest.mark.usefixtures("run_commit_hooks")

WAKE = [build_action("queue_run", reason="Trigger reason.")]
SET_DATA = [build_action("set_workflow_data", key="fired", value=True)]


def list_fired_triggers(task):
    return [event.data["trigger"] for event in list_events(task, "trigger")]


def add_comment(task, actor=None, body="Rename it.", **options):
    return lifecycle.add_comment(task.id, actor or build_user_actor(), Comment(body=body), **options)


def submit_review(task, decision, comment_count=2):
    comments = [Comment(body=f"Comment {index}.") for index in range(comment_count)]
    lifecycle.submit_review(task.id, build_user_actor(), Review.Decision(decision), body="Body.", new_comments=comments)


def test_comments_during_a_turn_fire_after_it_and_share_one_prompt_before_the_step_completes():
    task = create_task_with_steps(build_work_step(on_comment=WAKE), DONE)
    turn = claim_next_turn(task)
    add_comment(task, body="First.")
    add_comment(task, body="Second.")
    assert list_fired_triggers(task) == []
    turn.finish()
    assert (get_step_name(task), list_fired_triggers(task)) == ("s0", ["on_comment"] * 2)
    turn = claim_next_turn(task)
    assert [turn.prompt.count(text) for text in ("First.", "Second.", "Trigger reason.")] == [1, 1, 1]
    turn.finish()
    assert (get_step_name(task), claim_run()) == ("s1", None)


def test_a_draft_and_a_comment_of_the_own_agent_fire_nothing():
    task = create_task_with_steps(build_work_step(on_comment=WAKE), DONE)
    turn = claim_next_turn(task)
    add_comment(task, turn.actor)
    add_comment(task, is_draft=True)
    turn.end()
    assert (list_fired_triggers(task), claim_run()) == ([], None)


def test_a_pending_trigger_does_not_undo_a_cancel():
    task = create_task_with_steps(build_work_step(on_comment=WAKE), DONE)
    turn = claim_next_turn(task)
    add_comment(task)
    helpers.cancel_turn(turn)
    assert claim_run() is None
    helpers.send_message(task)
    assert "Rename it." in claim_next_turn(task).prompt


def test_a_comment_during_the_checks_is_read_before_the_task_moves():
    task = helpers.create_repository_task(build_work_step(on_comment=WAKE, required_checks=["tests"]), DONE)
    claim_next_turn(task).finish()
    check = helpers.claim_run_of_type(task, file_claims.CheckClaim)
    add_comment(task)
    helpers.finish_checks(check)
    assert get_step_name(task) == "s0" and "Rename it." in claim_next_turn(task).prompt


def test_the_comments_of_one_review_move_the_task_once():
    step = {"events": {"on_comment": NEXT}}
    task = create_task_with_steps(step, step, DONE)
    submit_review(task, "commented", comment_count=3)
    assert (get_step_name(task), list_fired_triggers(task)) == ("s1", ["on_comment"] * 3)


def test_a_pending_trigger_fires_without_its_move_when_the_task_leaves():
    task = create_task_with_steps(build_work_step(on_comment=[*SET_DATA, *WAKE, *NEXT]), {}, {}, DONE)
    turn = claim_next_turn(task)
    add_comment(task)
    helpers.move_task(task, "s2")
    turn.end()
    assert (get_step_name(task), reload_task(task).workflow_data, claim_run()) == ("s2", {"fired": True}, None)


@pytest.mark.parametrize(
    ("actions", "expected_step", "expected_text"),
    [(WAKE, "s0", "Trigger reason."), ([build_action("auto_start_agent")], "s0", "Build."), (NEXT, "s1", "Rework.")],
)
def test_a_review_that_requests_changes_prompts_once(actions, expected_step, expected_text):
    first_step = build_work_step(APPROVAL, prompt="Build.", on_comment=actions, on_approval_resolved=SET_DATA)
    task = create_task_with_steps(first_step, build_work_step(prompt="Rework."), DONE)
    claim_next_turn(task).finish()
    submit_review(task, "changes_requested")
    turn = claim_next_turn(task).end()
    assert [turn.prompt.count(text) for text in ("Comment 0.", "Comment 1.", expected_text)] == [1, 1, 1]
    assert (get_step_name(task), claim_run()) == (expected_step, None)
    assert list_fired_triggers(task) == ["on_approval_resolved", "on_comment", "on_comment"]


def test_the_comments_of_an_approving_review_do_not_withdraw_the_approval():
    task = create_task_with_steps(build_work_step(APPROVAL, on_comment=WAKE), {}, DONE)
    claim_next_turn(task).finish()
    submit_review(task, "approved")
    assert (get_step_name(task), list_fired_triggers(task), claim_run()) == ("s1", ["on_comment"] * 2, None)


def test_an_approval_fires_once_and_its_move_overrides_that_of_the_trigger():
    actions = [*WAKE, build_action("move_to_previous")]
    task = create_task_with_steps({}, build_work_step(APPROVAL, on_approval_resolved=actions), {}, DONE)
    helpers.move_task(task, "s1")
    claim_next_turn(task).finish()
    assert list_fired_triggers(task) == []
    lifecycle.approve_move(task.id, build_user_actor())
    assert "Trigger reason." in claim_next_turn(task).end().prompt
    assert (get_step_name(task), list_fired_triggers(task), claim_run()) == ("s2", ["on_approval_resolved"], None)


def test_a_message_instead_of_an_approval_applies_the_move_of_the_trigger():
    task = create_task_with_steps(build_work_step(APPROVAL, on_approval_resolved=NEXT), WORK, DONE)
    claim_next_turn(task).finish()
    helpers.send_message(task, "Not yet.")
    assert "Not yet." in claim_next_turn(task).end().prompt
    assert (get_step_name(task), list_fired_triggers(task), claim_run()) == ("s1", ["on_approval_resolved"], None)


@pytest.mark.parametrize("step", [{"events": {"on_blocker_resolved": NEXT}}, build_work_step(on_blocker_resolved=WAKE)])
def test_only_the_last_blocker_fires_and_prompts_once(step):
    first = create_task_with_steps({}, DONE)
    second = helpers.create_task_in_workspace(first)
    task = helpers.create_task_in_workspace(first, step, WORK, DONE, blocked_by=[first.id, second.id])
    helpers.complete_tasks(first)
    assert (list_fired_triggers(task), claim_run()) == ([], None)
    helpers.complete_tasks(second)
    claim_next_turn(task).end()
    helpers.set_state(second, "TODO")
    helpers.complete_tasks(second)
    assert (list_fired_triggers(task), claim_run()) == (["on_blocker_resolved"], None)


def set_token_budget(task):
    Workspace.objects.filter(id=task.workspace_id).update(token_budget=100)


def test_each_budget_threshold_fires_once_until_the_budget_is_renewed():
    task = create_task_with_steps(build_work_step(on_budget_alert=SET_DATA), DONE)
    set_token_budget(task)
    fired_counts = []
    for token_count in (49, 1, 29, 1, 10, 5, 5):
        claim_next_turn(task).end(tokens=token_count)
        fired_counts.append(len(list_fired_triggers(task)))
        helpers.send_message(task)
    assert fired_counts == [0, 1, 1, 2, 3, 3, 4]
    assert claim_run() is None and get_wait_reason(task).kind == "brake"
    helpers.start_task(task)
    assert "100% of its budget" in claim_next_turn(task).end(tokens=95).prompt
    assert (len(list_fired_triggers(task)), reload_task(task).budget_alert_percentage) == (5, 90)


def test_the_usage_of_a_subtask_alerts_its_parent():
    parent = create_task_with_steps(build_work_step(on_budget_alert=WAKE), DONE)
    set_token_budget(parent)
    claim_next_turn(parent).end()
    claim_next_turn(helpers.create_child_task(parent, WORK, DONE)).end(tokens=80)
    assert "80% of its budget" in claim_next_turn(parent).prompt


def test_a_budget_alert_does_not_withdraw_a_completed_step():
    task = create_task_with_steps(build_work_step(on_budget_alert=WAKE), DONE)
    set_token_budget(task)
    turn = claim_next_turn(task)
    turn.signal()
    turn.end(tokens=100)
    assert (get_step_name(task), list_fired_triggers(task), claim_run()) == ("s1", ["on_budget_alert"], None)
