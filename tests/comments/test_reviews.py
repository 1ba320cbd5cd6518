"""What a review does to its task, and how comments reach the agent."""

from types import SimpleNamespace

import pytest

from tasks import lifecycle
from tasks.lifecycle.dispatch.run_outcome import RunOutcome
from tasks.models import Comment
from tests.board.action_scenarios import create_task_with_files
from tests.comments.helpers import add_comment, list_comments, submit_review
from tests.factories import DONE, WORK, ProfileFactory, TaskFactory, build_user_actor, create_workflow
from tests.lifecycle.helpers import APPROVAL, build_action, build_work_step, send_message, set_state, skip_retry_delays
from tests.mcp_gateway.clients import start_turn
from tests.support.fake_runner import claim_next_turn, claim_run, get_step_name, get_wait_reason, reload_task

KANBAN_REVIEW = {"events": {"on_turn_start": [build_action("move_to_previous")], "on_turn_complete": APPROVAL}}


@pytest.fixture
def create_reviewed_task(workflow):
    """Create a task with these steps, whose agent has completed the first one."""

    def create_task(*steps):
        task = TaskFactory(workflow=create_workflow(*steps, workspace=workflow.workspace))
        claim_next_turn(task).finish()
        return task

    return create_task


@pytest.mark.parametrize("decision", ["changes_requested", "rejected"])
@pytest.mark.parametrize(
    "steps",
    [
        pytest.param((build_work_step(APPROVAL), DONE), id="awaiting approval"),
        pytest.param((WORK, KANBAN_REVIEW, DONE), id="on Kanban's Review"),
        pytest.param((WORK, {}, DONE), id="on a step without triggers"),
        pytest.param((WORK, DONE), id="completed"),
    ],
)
def test_a_rejection_sends_the_work_back_and_the_agent_can_complete_it_again(
    api, create_reviewed_task, steps, decision
):
    task = create_reviewed_task(*steps)
    expected_position = get_step_name(task), reload_task(task).state
    submit_review(api, task, decision, body="Close.", comments=[{"body": "Add a test."}])
    turn = claim_next_turn(task)
    assert get_step_name(task) == "s0" and not reload_task(task).current_visit.pending_move
    assert all(text in turn.prompt for text in ("> Close.", "> Add a test.", "step_complete_kandev"))
    turn.finish()
    assert (get_step_name(task), reload_task(task).state) == expected_position and claim_run() is None


def test_a_rejection_during_a_turn_keeps_that_turn_from_completing_the_step(api, task):
    turn = claim_next_turn(task)
    submit_review(api, task, comments=[{"body": "Add a test."}])
    turn.finish()
    assert get_step_name(task) == "s0"
    assert "> Add a test." in claim_next_turn(task).prompt


def test_a_rejection_reopens_a_failed_task(api, task):
    claim_next_turn(task).end()
    set_state(task, "FAILED")
    submit_review(api, task, body="Try again.")
    assert "> Try again." in claim_next_turn(task).prompt and reload_task(task).is_open


def test_a_rejection_cancels_a_queued_merge(api, workflow):
    task = create_task_with_files(SimpleNamespace(workflow=workflow))
    api("POST", f"/tasks/{task.id}/merge")
    submit_review(api, task, body="Not yet.")
    assert task.runs.get(kind="land").status == "cancelled"


def test_an_approval_moves_the_task_and_its_comments_reach_the_next_step(api, create_reviewed_task):
    task = create_reviewed_task(build_work_step(APPROVAL), WORK, DONE)
    api("PUT", f"/tasks/{task.id}/plan", {"content": "Read.\nWrite."})
    submit_review(api, task, "approved", comments=[{"body": "In Python.", "target": "plan", "line": 2}])
    assert get_step_name(task) == "s1"
    assert "the plan, line 2\nText:\n> Write.\nalice (person) wrote:\n> In Python." in claim_next_turn(task).prompt


@pytest.mark.parametrize("decision", ["approved", "commented"])
def test_without_a_pending_move_these_decisions_are_only_recorded(api, create_reviewed_task, decision):
    task = create_reviewed_task(WORK, {}, DONE)
    review = submit_review(api, task, decision, body="Good.")
    assert api("GET", f"/tasks/{task.id}/reviews")["reviews"] == [review]
    assert get_step_name(task) == "s1" and claim_run() is None


@pytest.mark.parametrize("field", ["expected_revision", "expected_plan_version"])
def test_a_stale_review_is_refused_and_its_drafts_are_kept(api, create_reviewed_task, field):
    task = create_reviewed_task(build_work_step(APPROVAL), DONE)
    add_comment(api, task, draft=True)
    api.assert_error(409, "POST", f"/tasks/{task.id}/reviews", {"decision": "approved", field: "old"})
    assert [comment["draft"] for comment in list_comments(api, task)] == [True]
    assert get_wait_reason(task).kind == "approval" and not task.reviews.exists()


def test_a_rejection_needs_text_or_an_unresolved_comment(api, task):
    api.assert_error(400, "POST", f"/tasks/{task.id}/reviews", {"decision": "rejected"})
    add_comment(api, task)
    assert submit_review(api, task, "rejected")["decision"] == "rejected"


def get_next_prompt(task):
    send_message(task)
    return claim_next_turn(task).end().prompt


def test_a_comment_is_delivered_once_as_quoted_text_and_again_only_if_its_turn_failed(api, task):
    add_comment(api, task, "One\nTwo {task_id}")
    add_comment(api, task, "Draft", draft=True)
    add_comment(api, task, "Resolved", resolved=True)
    failed_turn = claim_next_turn(task).end(RunOutcome.FAILED, error="Crash.")
    skip_retry_delays()
    for prompt in (failed_turn.prompt, claim_next_turn(task).end().prompt):
        assert "\n> One\n> Two {task_id}" in prompt and "Draft" not in prompt and "Resolved" not in prompt
    assert "> One" not in get_next_prompt(task) and not reload_task(task).has_undelivered_comments


def test_an_edit_and_a_reply_during_a_turn_come_with_the_next_prompt(api, task):
    comment = add_comment(api, task)
    turn, agent = start_turn(task)
    agent.call_tool("reply_to_comment", comment_id=comment["id"], body="To what?")
    add_comment(api, task, "To b.", parent_id=comment["id"])
    api("PATCH", f"/comments/{comment['id']}", {"body": "Rename a."})
    turn.end()
    prompt = get_next_prompt(task)
    assert "(edited)" in prompt and f"Reply to comment {comment['id']}" in prompt and "To what?" not in prompt


def test_comments_that_do_not_fit_are_listed_by_the_tool_and_come_with_the_next_prompt(task):
    for index in range(4):
        lifecycle.add_comment(task.id, build_user_actor(), Comment(body=str(index) * 19_000))
    turn, agent = start_turn(task)
    assert "222" * 20 in turn.prompt and "333" * 20 not in turn.prompt and "1 more did not fit" in turn.prompt
    next_offset = agent.call_tool("list_comments")["next_offset"]
    assert agent.call_tool("list_comments", offset=next_offset)["comments"][-1]["body"] == "3" * 19_000
    turn.end()
    assert "333" * 20 in get_next_prompt(task)


def test_findings_reach_the_agent_of_the_next_step_but_not_the_next_turn_of_their_author(workflow):
    steps = (WORK, {**WORK, "agent_profile": ProfileFactory()}, DONE)
    task = TaskFactory(workflow=create_workflow(*steps, workspace=workflow.workspace))
    turn, agent = start_turn(task)
    agent.call_tool("publish_review_findings", findings=[{"title": "Off by one", "severity": "blocker"}])
    turn.end()
    send_message(task)
    assert "Off by one" not in claim_next_turn(task).finish().prompt
    assert "severity blocker" in claim_next_turn(task).prompt
