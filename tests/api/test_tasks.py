import uuid

import pytest

from tasks import lifecycle
from tasks.models import Run, Task
from tasks.schemas.requests import QuestionItem
from tests.factories import AUTO_START, DONE, WORK, RepositoryFactory, TaskFactory, WorkspaceFactory, create_workflow
from tests.support.fake_runner import claim_next_turn


@pytest.fixture
def task(workflow):
    return TaskFactory(workflow=workflow)


@pytest.fixture
def turn(workspace):
    return claim_next_turn(TaskFactory(workflow=create_workflow(WORK, DONE, workspace=workspace)))


def test_a_created_task_round_trips_its_fields(api, workflow, task):
    body = {
        "workflow_id": str(workflow.id),
        "title": "Añadir <b>búsqueda</b> 🔍",
        "description": "Two\nlines",
        "priority": "high",
        "external_id": "T-1",
        "repositories": [{"repository_id": str(RepositoryFactory(workspace=task.workspace).id), "base_branch": "dev"}],
        "blocked_by": [str(task.id)],
        "metadata": {"tags": ["a", 1, None]},
    }
    response = api.send_request("POST", "/tasks", body)
    created = response.json()
    assert (response.status_code, created.pop("deduplicated")) == (201, False)
    no_files = {"branch": "", "base_commit": "", "head_commit": "", "worktree_path": None, "merge_status": "empty"}
    no_files |= {"pushed_commit": "", "is_push_behind": False}
    expected = {**body, "repositories": [body["repositories"][0] | no_files], "revision": "", "merge_status": "empty"}
    assert expected.items() <= created.items()
    assert created["waiting_on"]["kind"] == "predecessor"
    assert created == api("GET", f"/tasks/{created['id']}") == api("GET", f"/workflows/{workflow.id}/tasks")["tasks"][1]


def test_workspace_id_is_optional_only_for_a_user_with_one_workspace(api, workspace):
    assert api("POST", "/tasks", {"title": "T"})["workspace_id"] == str(workspace.id)
    api.user.workspaces.add(WorkspaceFactory())
    assert "workspace_id" in api.assert_error(400, "POST", "/tasks", {"title": "T"})["fields"]


def test_a_duplicate_external_id_returns_the_existing_task(api):
    first = api("POST", "/tasks", {"title": "First", "external_id": "x"})
    duplicate = api.send_request("POST", "/tasks", {"title": "Second", "external_id": "x"})
    assert (duplicate.status_code, duplicate.json()) == (200, {**first, "deduplicated": True})


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("title", " "),
        ("title", None),
        ("title", "a\x00b"),
        ("state", "DONE"),
        ("priority", 3),
        ("is_ephemeral", "yes"),
        ("workflow_step_id", uuid.UUID(int=1)),
        ("parent_id", uuid.UUID(int=1)),
        ("agent_profile_id", uuid.UUID(int=1)),
        ("blocked_by", [uuid.UUID(int=1)]),
        ("titel", "T"),
    ],
)
def test_an_invalid_field_returns_400_with_the_field_name(api, task, field, value):
    assert list(api.assert_error(400, "POST", "/tasks", {"title": "T", field: value})["fields"]) == [field]
    assert list(api.assert_error(400, "PATCH", f"/tasks/{task.id}", {field: value})["fields"]) == [field]
    assert Task.objects.get().updated_at == task.updated_at


def test_a_parent_cycle_is_rejected(api, task):
    child = TaskFactory(parent=task)
    assert "parent_id" in api.assert_error(400, "PATCH", f"/tasks/{task.id}", {"parent_id": child.id})["fields"]


def test_patch_keeps_omitted_fields(api, task):
    before = api("PATCH", f"/tasks/{task.id}", {"priority": "low", "description": "Kept."})
    after = api("PATCH", f"/tasks/{task.id}", {"title": "New"})
    assert after == {**before, "title": "New", "updated_at": after["updated_at"]}


def test_the_move_response_contains_the_final_task_state(api, workflow, task):
    move = {"workflow_id": workflow.id, "workflow_step_id": workflow.steps.last().id}
    moved = api("POST", f"/tasks/{task.id}/move", move)
    assert (moved["state"], moved["waiting_on"], moved["disposition"]) == ("COMPLETED", None, "applied")
    assert api("POST", f"/tasks/{task.id}/move", move)["disposition"] == "already_there"
    api.assert_error(400, "POST", f"/tasks/{task.id}/move", {})


def test_archive_unarchive_and_detach_update_the_task(api, workflow, task):
    child = TaskFactory(parent=task)
    assert api("POST", f"/tasks/{task.id}/archive")["archived_at"]
    assert api.list_titles(f"/workflows/{workflow.id}/tasks") == []
    assert api("POST", f"/tasks/{task.id}/unarchive")["archived_at"] is None
    assert api("POST", f"/tasks/{child.id}/detach")["parent_id"] is None


def test_deleting_a_parent_needs_cascade(api, task):
    TaskFactory(parent=task)
    api.assert_error(409, "DELETE", f"/tasks/{task.id}")
    api("DELETE", f"/tasks/{task.id}?cascade=1")
    assert not Task.objects.exists()


def test_bulk_creation_keeps_the_order_and_deduplicates(api):
    task_bodies = [{"title": "A", "external_id": "x"}, {"title": "B"}, {"title": "C", "external_id": "x"}]
    created = api("POST", "/tasks/bulk", {"tasks": task_bodies})["tasks"]
    assert [(task["title"], task["deduplicated"]) for task in created] == [("A", False), ("B", False), ("A", True)]


def test_bulk_requests_are_atomic(api, task):
    task_bodies = [{"title": "A"}, {"title": "B", "agent_profile_id": uuid.uuid4()}]
    assert list(api.assert_error(400, "POST", "/tasks/bulk", {"tasks": task_bodies})["fields"]) == [
        "tasks.1.agent_profile_id"
    ]
    api.assert_error(404, "PATCH", "/tasks/bulk", {"ids": [task.id, uuid.uuid4()], "state": "COMPLETED"})
    api.assert_error(400, "POST", "/tasks/bulk", {"tasks": [{"title": "A"}] * 1001})
    assert Task.objects.get().state == "CREATED"


def test_completing_the_children_in_bulk_wakes_their_parent_once(api, workspace):
    wait_step = {"events": {**AUTO_START, "on_children_completed": [{"type": "queue_run"}]}}
    parent = TaskFactory(workflow=create_workflow(wait_step, workspace=workspace))
    claim_next_turn(parent).end()
    task_bodies = [{"title": "Child", "parent_id": parent.id, "start_agent": False}] * 3
    ids = [child["id"] for child in api("POST", "/tasks/bulk", {"tasks": task_bodies})["tasks"]]
    completed = api("PATCH", "/tasks/bulk", {"ids": ids, "state": "COMPLETED"})["tasks"]
    assert [(child["id"], child["state"]) for child in completed] == [(task_id, "COMPLETED") for task_id in ids]
    assert parent.runs.filter(cause=Run.Cause.QUEUED).count() == 1


def test_a_message_is_deduplicated_by_the_idempotency_key_in_the_header_or_body(api, task):
    path = f"/tasks/{task.id}/messages"
    first = api("POST", path, {"content": "Hello."}, idempotency_key="k")
    assert api("POST", path, {"content": "Hello.", "idempotency_key": "k"})["id"] == first["id"]
    assert api("POST", path, {"content": "Hello."})["id"] != first["id"]
    api.assert_error(400, "POST", path, {"content": "Hello.", "idempotency_key": "other"}, idempotency_key="k")
    assert task.runs.count() == 2


def test_a_user_starts_a_task_completes_its_step_and_approves_the_move(api, workspace):
    approval_step = {"events": {"on_turn_complete": [{"type": "move_to_next", "config": {"requires_approval": True}}]}}
    task = TaskFactory(workflow=create_workflow({**WORK, **approval_step}, DONE, workspace=workspace))
    api("POST", f"/tasks/{task.id}/start")
    claim_next_turn(task).end()
    response = api("POST", f"/tasks/{task.id}/complete-step", {"summary": "By hand."})
    assert response["waiting_on"]["kind"] == "approval"
    api.assert_error(409, "POST", f"/tasks/{task.id}/approve", {"visit": response["visit"] + 1})
    assert api("POST", f"/tasks/{task.id}/approve", {"visit": response["visit"]})["state"] == "COMPLETED"


@pytest.mark.parametrize("action", ["cancel", "stop"])
def test_cancel_and_stop_set_the_stop_field_of_the_run(api, turn, action):
    api("POST", f"/tasks/{turn.task_id}/{action}")
    assert Run.objects.get(id=turn.claim.run_id).stop == action


def test_a_question_is_listed_in_the_inbox_until_it_is_answered(api, turn):
    lifecycle.ask_question(turn.task_id, turn.actor, [QuestionItem(prompt="Which?")])
    turn.end()
    [inbox_task], [question] = api("GET", "/attention")["tasks"], api("GET", "/questions")["questions"]
    assert (inbox_task["id"], inbox_task["waiting_on"]["question_id"]) == (str(turn.task_id), question["id"])
    reply = {"answers": [{"question_id": "q1", "custom_text": "The blue one."}]}
    assert api("POST", f"/questions/{question['id']}/answer", reply)["status"] == "answered"
    api.assert_error(409, "POST", f"/questions/{question['id']}/answer", reply)
    assert api("GET", "/attention")["total"] == api("GET", "/questions")["total"] == 0
    assert api("GET", f"/questions?status=answered&task_id={turn.task_id}")["total"] == 1
    assert "The blue one." in claim_next_turn().prompt


def test_history_routes_return_the_session_messages_runs_and_events_of_a_turn(api, turn):
    turn.signal("Nearly.")
    [session] = api("GET", f"/tasks/{turn.task_id}/sessions")["sessions"]
    assert session == api("GET", f"/task-sessions/{session['id']}")
    assert session["metadata"]["pending_step_completion_signal"]["summary"] == "Nearly."
    assert turn.claim.token_hash not in str(session)
    assert [row["role"] for row in api("GET", f"/task-sessions/{session['id']}/messages")["messages"]] == ["prompt"]
    assert [run["status"] for run in api("GET", f"/tasks/{turn.task_id}/runs")["runs"]] == ["running"]
    assert api("GET", f"/tasks/{turn.task_id}/events")["events"][0]["kind"] == "created"


def test_usage_is_reported_for_the_run_the_task_and_the_tree(api, turn):
    turn.end(tokens=100, session_cost=0.5)
    child = TaskFactory(parent=Task.objects.get())
    claim_next_turn(child).end(tokens=20, session_cost=0.25)
    usage = api("GET", f"/tasks/{child.id}/usage")
    assert usage["task"] == {"tokens": 20, "cost": 0.25}
    assert [(run["tokens"], run["cost"]) for run in usage["runs"]] == [(20, 0.25)]
    assert usage["tree"] == {"tokens": 120, "cost": 0.75, "root_id": str(turn.task_id), "tasks": 2}


def test_a_plan_is_saved_and_read(api, task):
    api.assert_error(404, "GET", f"/tasks/{task.id}/plan")
    saved = api("PUT", f"/tasks/{task.id}/plan", {"title": "Plan", "content": "1. Think."})
    assert saved["content"] == "1. Think."
    assert api("GET", f"/tasks/{task.id}/plan") == saved


def test_changing_a_metadata_value_from_1_to_true_is_saved(api, task):
    for value in (1, True):
        api("PATCH", f"/tasks/{task.id}", {"metadata": {"flag": value}})
        assert Task.objects.get(id=task.id).metadata["flag"] is value


def test_a_route_without_a_body_model_rejects_any_field(api, workflow):
    task = api("POST", "/tasks", {"workflow_id": workflow.id, "title": "A task"})["id"]
    assert "cascade" in api.assert_error(400, "POST", f"/tasks/{task}/archive", {"cascade": False})["fields"]
    assert api("POST", f"/tasks/{task}/archive", {})["archived_at"]
