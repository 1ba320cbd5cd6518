import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tasks import lifecycle
from tasks.board.views import board as board_views
from tasks.models import State, Task
from tests.board.helpers import create_running_task
from tests.board.html_page import HTMX_HEADERS, get_page
from tests.factories import TaskFactory, build_user_actor
from tests.support.fake_runner import get_step_name


def get_board(client, workflow, query=""):
    return get_page(client, f"/boards/{workflow.id}?{query}")


def test_card_shows_the_wait_reason_subtask_progress_and_total_cost(client, workflow):
    parent = TaskFactory(workflow=workflow, title="Parent")
    completed_child, _ = TaskFactory(parent=parent), TaskFactory(parent=parent, title="Slow child")
    lifecycle.set_state(completed_child, build_user_actor(), State.COMPLETED)
    Task.objects.filter(id__in=[parent.id, completed_child.id]).update(cost=0.75)
    text = get_board(client, workflow, "q=Parent").text
    assert 'It is not started, and has 1 open subtask. "Slow child"' in text
    assert '"Slow child": It waits for a person to start it. 1/2 subtasks Waiting $1.50' in text


def test_column_counts_only_admitted_tasks_against_its_wip_limit(client, workflow):
    step = workflow.steps.get(name="Work")
    step.wip_limit = 2
    step.save()
    TaskFactory.create_batch(3, workflow=workflow, workflow_step_id=step.id)
    text = get_board(client, workflow).text
    assert "Work 3 WIP 2/2" in text and '"Work" is at its limit of 2.' in text


def test_search_and_filters_select_the_matching_cards(client, workflow):
    unsignaled_task, turn = create_running_task(workflow, title="Fix the login page")
    turn.end()
    running_task, _ = create_running_task(workflow, description="The LOGIN form")
    archived_task = lifecycle.archive_task(TaskFactory(workflow=workflow), build_user_actor())
    expected = {
        "q=login": [running_task, unsignaled_task],
        "q=login+fix": [unsignaled_task],
        f"q={running_task.id}": [running_task],
        "q=%25%00": [],
        "only=needs": [unsignaled_task],
        "only=working": [running_task],
        "only=archived": [archived_task],
    }
    for query, tasks in expected.items():
        assert get_board(client, workflow, query).list_ids("card-") == [str(task.id) for task in tasks], query


def test_long_column_is_paginated_with_a_constant_query_count(client, workflow, monkeypatch):
    monkeypatch.setattr(board_views, "COLUMN_SIZE", 3)
    monkeypatch.setattr(board_views, "PAGE_SIZE", 4)

    def count_queries():
        with CaptureQueriesContext(connection) as captured_queries:
            get_board(client, workflow)
        return len(captured_queries)

    tasks = [TaskFactory(workflow=workflow)]
    initial_query_count = count_queries()
    tasks += TaskFactory.create_batch(6, workflow=workflow)
    assert count_queries() == initial_query_count
    assert len(get_board(client, workflow).list_ids("card-")) == 3
    pages = [get_board(client, workflow, f"step={tasks[0].workflow_step_id}&from={offset}") for offset in (0, 4)]
    assert [card for page in pages for card in page.list_ids("card-")] == [str(task.id) for task in reversed(tasks)]


def test_duplicate_submission_creates_one_task_and_edited_input_creates_another(client, workflow):
    form = get_page(client, f"/boards/{workflow.id}/new")
    for title in ("One", "One", "Two"):
        form.submit_button("Create task", title=title, description="a\r\nb")
    assert list(Task.objects.order_by("title").values_list("title", "description")) == [
        ("One", "a\nb"),
        ("Two", "a\nb"),
    ]
    assert "Title" in form.submit_button("Create task", 400, title=" ")


def test_forbidden_move_returns_the_reason(client, workflow):
    task, step = TaskFactory(workflow=workflow), workflow.steps.get(name="Done")
    step.allow_manual_move = False
    step.save()
    response = client.post(f"/tasks/{task.id}/do/move", {"step_id": step.id}, headers=HTMX_HEADERS)
    assert (response.status_code, response.text) == (403, 'Only the workflow moves tasks to "Done".')
    assert get_step_name(task) == "Backlog"


def test_tasks_of_another_workspace_are_not_found(client, workflow):
    other_task = TaskFactory(title="Secret", start_agent=True)
    suffixes = ("", "/timeline", "/runs", "/diff", "/messages", "/messages/1", "/edit", "/subtask")
    suffixes += ("/diff/files", "/diff/download", "/disk-usage", "/checkpoints", f"/checkpoints/{other_task.id}/diff")
    for url in (f"/boards/{other_task.workflow_id}", *(f"/tasks/{other_task.id}{suffix}" for suffix in suffixes)):
        assert client.get(url).status_code == 404, url
    for suffix in ("do/archive", "do/restore", "approve", "merge", "edit", "subtask"):
        assert client.post(f"/tasks/{other_task.id}/{suffix}", {"title": "x"}).status_code == 404, suffix
    assert "Secret" not in get_page(client, "/inbox").text
    assert client.get("/inbox/count").json() == {"needs": 0}


def test_anonymous_request_is_redirected_and_anonymous_htmx_request_gets_401(client):
    client.logout()
    assert client.get("/inbox").url == "/login?next=/inbox"
    assert client.get("/inbox", headers=HTMX_HEADERS).status_code == 401
    assert "Username" in get_page(client, "/login").text


def test_action_requires_post_and_a_csrf_token(client, workflow):
    url = f"/tasks/{TaskFactory(workflow=workflow).id}/do/archive"
    assert client.get(url).status_code == 405
    client.handler.enforce_csrf_checks = True
    assert client.post(url).status_code == 403


@pytest.mark.parametrize("offset", ["-1", "x", "²", "9" * 30])
def test_invalid_offset_returns_400(client, offset):
    assert client.get(f"/inbox?from={offset}").status_code == 400


def test_pagination_links_show_the_range_and_the_adjacent_offsets(client, workflow, monkeypatch):
    monkeypatch.setattr(board_views, "PAGE_SIZE", 2)
    step_id = TaskFactory.create_batch(5, workflow=workflow)[0].workflow_step_id
    middle_page = get_board(client, workflow, f"step={step_id}&from=2")
    assert "Previous 3–4 of 5 Next" in middle_page.text
    assert 'from=0"' in middle_page.html and 'from=4"' in middle_page.html
    last_page = get_board(client, workflow, f"step={step_id}&from=4")
    assert "Previous 5–5 of 5" in last_page.text and "Next" not in last_page.text


def test_card_in_review_shows_the_summary(client, workflow):
    create_running_task(workflow)[1].finish("Added the flag.")
    assert "Added the flag." in get_board(client, workflow).text
