"""Malformed parameters and invalid choices in the admin."""

import pytest
from django.contrib import admin
from django.urls import reverse

from tasks.models import Run, Task, TaskSession
from tests.board.helpers import create_running_task
from tests.board.html_page import HtmlPage
from tests.factories import RepositoryFactory, TaskFactory

TASKS_URL = "/admin/tasks/task/"
AUTOCOMPLETE_QUERY = "app_label=tasks&model_name=task&field_name=parent"


@pytest.mark.parametrize(
    "path",
    [
        "task/?created_at__gte=0001-01-01T00:00%2B23:00",
        "run/?ended_at__in=9999-12-31T23:59-23:00",
        "task/?title__regex=(",
        "task/add/?parent=x",
    ],
)
def test_malformed_parameter_returns_400(admin_client, workflow, path):
    TaskFactory(workflow=workflow)
    assert admin_client.get(f"/admin/tasks/{path}").status_code == 400


@pytest.mark.parametrize("idempotency_key", ["", "key"])
def test_malformed_selection_returns_400(admin_client, idempotency_key):
    values = {"action": "archive_selected", "_selected_action": "x", "csrfmiddlewaretoken": idempotency_key}
    assert admin_client.post(TASKS_URL, values).status_code == 400


@pytest.mark.slow
def test_no_malformed_parameter_is_a_server_error(admin_client, workflow):
    create_running_task(workflow)
    suffixes = ["?pk__in=" + "9" * 30, "?pk__range=1", "?q=%00", "%00/change/", "9" * 30 + "/history/", "?o=-"]
    for model in admin.site._registry:
        url = reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_changelist")
        for suffix in suffixes:
            assert admin_client.get(url + suffix).status_code < 500, url + suffix
    for query in ("title=%00", "metadata__a__contains=1", "metadata__contains=1", "cost=nan", "created_at__year=0"):
        assert admin_client.get(f"{TASKS_URL}?{query}").status_code < 500, query


@pytest.mark.parametrize("model", [TaskSession, Run])
def test_row_is_found_by_its_listed_name(admin_client, workflow, model):
    tasks = [create_running_task(workflow, title="Same")[0] for _ in range(2)]
    TaskSession.objects.filter(task=tasks[1]).update(agent_name="")
    Run.objects.filter(task=tasks[1]).update(kind="check", cause="")
    for row in model.objects.all():
        response = admin_client.get(f"/admin/tasks/{model._meta.model_name}/", {"q": str(row).upper()})
        assert list(response.context["cl"].result_list) == [row]


def test_change_form_offers_only_steps_and_parents_that_the_task_can_have(admin_client, workflow):
    workflow.steps.filter(name__in=("Backlog", "Work")).update(allow_manual_move=False)
    task, candidate = TaskFactory.create_batch(2, workflow=workflow)
    TaskFactory(workflow=workflow, state="CANCELLED")
    TaskFactory()
    response = admin_client.get(f"{TASKS_URL}{task.id}/change/")
    steps = response.context["adminform"].form.fields["workflow_step"].queryset
    assert [step.name for step in steps] == ["Backlog", "Review", "Done"]
    autocomplete_url = HtmlPage(response).get_attribute("id_parent", "data-ajax--url")
    results = admin_client.get(f"{autocomplete_url}&{AUTOCOMPLETE_QUERY}").json()["results"]
    assert [result["id"] for result in results] == [str(candidate.id)]


def test_add_form_names_a_parent_and_a_repository_of_another_workspace(admin_client, workflow):
    values = {"title": "New", "state": "CREATED", "priority": "medium", "workflow_step": workflow.steps.first().id}
    values |= {"parent": TaskFactory(title="Far").id, "linked_repositories": RepositoryFactory(name="api").id}
    errors = admin_client.post(f"{TASKS_URL}add/", values).context["adminform"].form.errors
    problem = f'is not in "{workflow.workspace}", the workspace of the step.'
    assert errors == {"parent": [f'"Far" {problem}'], "linked_repositories": [f'"api" {problem}']}
    assert Task.objects.count() == 1
