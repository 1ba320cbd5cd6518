"""An approval covers one plan, and an answer covers every question."""

import pytest

from tasks import lifecycle
from tasks.schemas.requests import QuestionItem
from tests.factories import AUTO_START, DONE, WORK, TaskFactory, create_workflow
from tests.support.fake_runner import claim_next_turn, get_step_name, get_wait_reason

APPROVED_MOVE = [{"type": "move_to_next", "config": {"requires_approval": True}}]


@pytest.fixture
def task(workspace):
    step = {**WORK, "events": {**AUTO_START, "on_turn_complete": APPROVED_MOVE}}
    return TaskFactory(workflow=create_workflow(step, DONE, workspace=workspace))


def save_plan(api, task, content):
    return api("PUT", f"/tasks/{task.id}/plan", {"content": content})["version"]


def test_approval_of_a_replaced_plan_returns_409(api, task):
    claim_next_turn(task).finish()
    first_version, second_version = save_plan(api, task, "v1"), save_plan(api, task, "v2")
    error = api.assert_error(409, "POST", f"/tasks/{task.id}/approve", {"expected_plan_version": first_version})
    assert list(error["fields"]) == ["expected_plan_version"] and get_step_name(task) == "s0"
    assert save_plan(api, task, "v2") == second_version
    assert api("POST", f"/tasks/{task.id}/approve", {"expected_plan_version": second_version})["state"] == "COMPLETED"


def test_a_plan_that_an_agent_saves_after_the_approval_needs_another_approval(api, workspace):
    step = {"events": {"on_turn_start": APPROVED_MOVE}}
    task = TaskFactory(workflow=create_workflow(step, {}, workspace=workspace))
    api("POST", f"/tasks/{task.id}/messages", {"content": "Plan it."})
    turn = claim_next_turn(task)
    lifecycle.save_plan(task.id, turn.actor, content="v1")
    api("POST", f"/tasks/{task.id}/approve")  # The move now waits for the end of the turn.
    lifecycle.save_plan(task.id, turn.actor, content="v2")
    turn.end()
    assert (get_step_name(task), get_wait_reason(task).kind) == ("s0", "approval")


def test_an_answer_to_one_of_two_questions_returns_400(api, task):
    items = [QuestionItem(prompt="Which colour?"), QuestionItem(prompt="Why?")]
    question = lifecycle.ask_question(task, claim_next_turn(task).actor, items)
    body = {"answers": [{"question_id": "q1", "custom_text": "Red"}]}
    assert '"Why?"' in api.assert_error(400, "POST", f"/questions/{question.id}/answer", body)["error"]
