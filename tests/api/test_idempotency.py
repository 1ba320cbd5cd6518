"""Every task action takes `Idempotency-Key`. A replay has the first request's status, and no effect."""

import pytest

from tasks import lifecycle
from tasks.api.actions import IdempotencyHeaders
from tasks.api.urls import ROUTES
from tasks.models import Run, Task, TaskEvent
from tests.factories import DONE, WORK, TaskFactory, build_user_actor, create_workflow
from tests.support.fake_runner import claim_next_turn, get_step_name, reload_task

APPROVAL_STEP = {"events": {"on_turn_complete": [{"type": "move_to_next", "config": {"requires_approval": True}}]}}


@pytest.fixture
def task(workspace):
    return TaskFactory(workflow=create_workflow(WORK, WORK, DONE, workspace=workspace), start_agent=False)


def post_action(api, task, action, body=None):
    return api("POST", f"/tasks/{task.id}/{action}", body, idempotency_key="key")


def assert_replay_has_no_effect(api, task, action, body=None):
    def read_rows():
        return [list(model.objects.order_by("id").values()) for model in (Task, Run, TaskEvent)]

    rows = read_rows()
    response = post_action(api, task, action, body)
    assert read_rows() == rows
    assert api("GET", f"/tasks/{task.id}").items() <= response.items()
    return response


def test_every_task_action_declares_the_header():
    actions = [route for route in ROUTES if route.method == "POST" and route.path.startswith("tasks/{id}/")]
    assert {route.annotations.get("headers") for route in actions} == {IdempotencyHeaders}


def test_a_replayed_start_does_not_restart_a_stopped_task(api, task):
    post_action(api, task, "start")
    lifecycle.stop_agent(task, build_user_actor())
    assert_replay_has_no_effect(api, task, "start")


@pytest.mark.parametrize("action", ["cancel", "stop"])
def test_a_replayed_cancel_or_stop_leaves_a_later_turn_running(api, task, action):
    api("POST", f"/tasks/{task.id}/start")
    post_action(api, task, action)
    api("POST", f"/tasks/{task.id}/start")
    claim_next_turn(task)
    assert_replay_has_no_effect(api, task, action)


def test_replayed_archive_and_unarchive_do_not_undo_each_other(api, task):
    post_action(api, task, "archive")
    post_action(api, task, "unarchive")
    assert assert_replay_has_no_effect(api, task, "archive")["archived_at"] is None
    api("POST", f"/tasks/{task.id}/archive")
    assert assert_replay_has_no_effect(api, task, "unarchive")["archived_at"]


def test_a_replayed_detach_keeps_a_later_parent(api, task):
    child = TaskFactory(parent=task, start_agent=False)
    post_action(api, child, "detach")
    api("PATCH", f"/tasks/{child.id}", {"parent_id": task.id})
    assert assert_replay_has_no_effect(api, child, "detach")["parent_id"] == str(task.id)


def test_a_replayed_move_returns_the_first_disposition(api, task):
    first_step, second_step = ({"workflow_step_id": step.id} for step in task.workflow.steps.all()[:2])
    post_action(api, task, "move", second_step)
    api("POST", f"/tasks/{task.id}/move", first_step)
    assert assert_replay_has_no_effect(api, task, "move", second_step)["disposition"] == "applied"


def test_a_replayed_complete_step_does_not_complete_the_next_step(api, task):
    api("POST", f"/tasks/{task.id}/start")
    claim_next_turn(task).end()
    post_action(api, task, "complete-step")
    claim_next_turn(task).end()
    assert_replay_has_no_effect(api, task, "complete-step")
    assert get_step_name(task) == "s1"


def test_a_replayed_approval_does_not_approve_the_next_move(api, workspace):
    task = TaskFactory(workflow=create_workflow(APPROVAL_STEP, APPROVAL_STEP, DONE, workspace=workspace))
    api("POST", f"/tasks/{task.id}/complete-step")
    post_action(api, task, "approve")
    api("POST", f"/tasks/{task.id}/complete-step")
    assert assert_replay_has_no_effect(api, task, "approve")["waiting_on"]["kind"] == "approval"


def test_a_failed_request_does_not_use_up_its_key(api, task):
    api.assert_error(409, "POST", f"/tasks/{task.id}/cancel", idempotency_key="key")
    api("POST", f"/tasks/{task.id}/start")
    claim_next_turn(task)
    post_action(api, task, "cancel")
    assert task.runs.get().stop == "cancel"


def test_a_key_is_scoped_to_one_task(api, task):
    other_task = TaskFactory(workflow=task.workflow)
    post_action(api, task, "archive")
    post_action(api, other_task, "archive")
    assert reload_task(task).archived_at and reload_task(other_task).archived_at


def test_the_longest_key_is_accepted_and_a_longer_one_returns_400(api, task):
    api("POST", f"/tasks/{task.id}/unarchive", idempotency_key="k" * 200)
    error = api.assert_error(400, "POST", f"/tasks/{task.id}/unarchive", idempotency_key="k" * 201)
    assert list(error["fields"]) == ["Idempotency-Key"]
