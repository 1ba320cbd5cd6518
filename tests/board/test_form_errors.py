"""The board's forms report errors with their own labels."""

import pytest

from tasks.models import Task
from tests.board.html_page import HTMX_HEADERS, get_page
from tests.factories import RepositoryFactory, StepFactory, TaskFactory


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"title": " "}, "Title: this is required."),
        ({}, "Title: this is required."),
        ({"title": "x" * 501}, "Title: enter 500 characters at most."),
        ({"title": "a", "description": "\x00"}, "Description: remove the NUL character."),
        ({"title": "a", "priority": "x"}, "Priority: that is not one of the choices. Reload the page, then try again."),
        ({"title": "a", "agent_profile_id": "1" * 32}, "Agent: there is no such agent profile."),
    ],
)
def test_new_task_form_names_the_field(client, workflow, values, expected_message):
    form = get_page(client, f"/boards/{workflow.id}/new")
    assert form.submit_button("Create task", 400, **values) == expected_message


def test_invalid_base_branch_is_named(client, workflow):
    repository = RepositoryFactory(workspace=workflow.workspace)
    values = {"title": "a", "repository_id": repository.id, f"base-{repository.id}": "--x"}
    form = get_page(client, f"/boards/{workflow.id}/new")
    assert form.submit_button("Create task", 400, **values) == "Base branch: that is not a branch name."


def test_step_of_another_workspace_is_refused_without_its_id(client, workflow):
    url = f"/tasks/{TaskFactory(workflow=workflow).id}/do/move"
    response = client.post(url, {"step_id": StepFactory().id}, headers=HTMX_HEADERS)
    assert (response.status_code, response.text) == (400, "Step: there is no such step in this workspace.")


def test_cancelled_task_takes_no_subtask(client, workflow):
    task = TaskFactory(workflow=workflow, state="CANCELLED")
    assert "Add a subtask" not in get_page(client, f"/tasks/{task.id}").text
    message = get_page(client, f"/tasks/{task.id}/subtask").submit_button("Create task", 400, title="Part")
    assert message == "Parent: that task is cancelled. Start it again first." and Task.objects.count() == 1
