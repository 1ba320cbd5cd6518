from html.parser import HTMLParser

import pytest
from django.contrib.admin.utils import quote
from django.contrib.auth.models import Permission
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tasks import lifecycle
from tasks.admin import tasks
from tasks.models import Operation, Run, State, Task, TaskEvent, TaskSession
from tests.board.helpers import create_running_task, get_base_branches
from tests.board.html_page import HtmlPage, get_page
from tests.factories import RepositoryFactory, TaskFactory, build_user_actor
from tests.support.fake_runner import claim_next_turn, get_step_name, list_events, reload_task

TASKS_URL = "/admin/tasks/task/"


@pytest.fixture(autouse=True)
def grant_staff_permissions(user):
    user.is_staff = True
    user.save()
    user.user_permissions.set(Permission.objects.filter(content_type__app_label="tasks"))


class AdminForm(HTMLParser):
    """The form fields of a page, as a browser would submit them."""

    def __init__(self, client, url):
        super().__init__()
        self.client, self.url, self.values, self._open_field_name = client, url, {}, None
        self.feed(client.get(url).text)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        if (
            tag == "input"
            and "name" in attributes
            and (attributes.get("type") != "checkbox" or "checked" in attributes)
        ):
            default_value = "on" if attributes.get("type") == "checkbox" else ""
            self.values.setdefault(attributes["name"], []).append(attributes.get("value", default_value))
        elif tag in ("select", "textarea"):
            self._open_field_name = attributes["name"]
        elif tag == "option" and "selected" in attributes:
            self.values[self._open_field_name] = attributes["value"]

    def handle_data(self, data):
        if self.lasttag == "textarea" and self._open_field_name:
            self.values[self._open_field_name], self._open_field_name = (
                data.removeprefix("\n").replace("\n", "\r\n"),
                None,
            )

    def save(self, **changes):
        return self.client.post(self.url, {**self.values, **changes})


def open_change_form(client, task):
    return AdminForm(client, f"{TASKS_URL}{task.id}/change/")


def test_adding_a_task_starts_its_step(client, workflow):
    step = workflow.steps.get(name="Work")
    response = AdminForm(client, f"{TASKS_URL}add/").save(title="New", workflow_step=step.id, _continue="1")
    task = Task.objects.get()
    assert response.url == f"{TASKS_URL}{task.id}/change/"
    assert list_events(task, "created")[0].actor == "member" and "New" in claim_next_turn(task).prompt


def test_changes_to_step_parent_state_and_archived_go_through_the_lifecycle(client, workflow):
    task, parent = TaskFactory.create_batch(2, workflow=workflow)
    open_change_form(client, task).save(workflow_step=workflow.steps.get(name="Work").id, parent=parent.id)
    claim_next_turn(task)
    open_change_form(client, task).save(state=State.FAILED)
    assert task.runs.get().stop == Run.Stop.STOP
    open_change_form(client, task).save(archived="on")
    open_change_form(client, task).save(archived="")
    kinds = [event.kind for event in task.events.filter(actor="member")]
    assert kinds == ["parent", "moved", "state", "archived", "unarchived"]


def test_saving_a_stale_form_keeps_concurrent_changes(client, workflow):
    task, turn = create_running_task(workflow, description="a\nb", metadata={"k": 1})
    form = open_change_form(client, task)
    turn.finish()
    form.save(title="Renamed")
    assert (reload_task(task).title, reload_task(task).state, get_step_name(task)) == (
        "Renamed",
        State.REVIEW,
        "Review",
    )
    assert [event.text for event in list_events(task, "edited")] == ["Changed its title."]


def test_rejected_edit_keeps_the_form_input_and_changes_nothing(client, workflow):
    parent = TaskFactory(workflow=workflow, title="Before")
    page = HtmlPage(open_change_form(client, parent).save(title="After", parent=TaskFactory(parent=parent).id))
    assert "would wait for each other" in page.text and page.get_attribute("id_title", "value") == "After"
    assert reload_task(parent).title == "Before"


def test_unstorable_metadata_is_a_form_error(client, workflow):
    form = open_change_form(client, TaskFactory(workflow=workflow))
    for text in ("[" * 5000, r'"\ud800"'):
        assert "Give JSON of at most" in form.save(metadata=text).text
    form.save(metadata='{"k": 1}')
    assert Task.objects.get().metadata == {"k": 1}


def test_delete_lists_the_subtasks_and_records_a_timeline_event(client, workflow):
    parent, _ = create_running_task(workflow)
    TaskFactory(parent=parent, title="Its child")
    assert "Its child" in get_page(client, f"{TASKS_URL}{parent.id}/delete/").text
    client.post(f"{TASKS_URL}{parent.id}/delete/", {"post": "yes"})
    assert not Task.objects.exists()
    assert "(deleted)" in get_page(client, f"/admin/tasks/taskevent/?q={parent.id}").text
    assert get_page(client, f"/admin/tasks/taskevent/{TaskEvent.objects.last().id}/change/").text.count("was deleted")


def test_bulk_actions_apply_to_a_tree_that_exceeds_one_batch(client, workflow, settings, run_commit_hooks):
    settings.KANDEV_BATCH_SIZE = 1
    parent = TaskFactory(workflow=workflow)
    selection = {"_selected_action": [task.id for task in (parent, *TaskFactory.create_batch(3, parent=parent))]}
    for action, archived_count in (("archive", 4), ("unarchive", 0)):
        client.post(TASKS_URL, {**selection, "action": f"{action}_selected"})
        assert Task.objects.exclude(archived_at=None).count() == archived_count
    client.post(TASKS_URL, {**selection, "action": "delete_selected", "post": "yes"})
    assert not Task.objects.exists()


def test_bulk_actions_apply_to_trees_up_to_max_bulk(client, workflow, monkeypatch):
    parent = TaskFactory(workflow=workflow)
    selection = {"_selected_action": [parent.id, TaskFactory(parent=parent).id]}
    with monkeypatch.context() as patch:
        patch.setattr(tasks, "MAX_BULK", 1)
        assert (
            "1 tasks at most" in client.post(TASKS_URL, {**selection, "action": "archive_selected"}, follow=True).text
        )
    for action, state, archived in (("archive", "CREATED", 2), ("unarchive", "CREATED", 0), ("cancel", "CANCELLED", 0)):
        client.post(TASKS_URL, {**selection, "action": f"{action}_selected"})
        assert Task.objects.filter(state=state).count() == 2
        assert Task.objects.exclude(archived_at=None).count() == archived
    client.post(TASKS_URL, {**selection, "action": "delete_selected", "post": "yes"})
    assert not Task.objects.exists()


def test_unarchiving_a_parent_restores_the_subtasks_archived_with_it(client, workflow):
    parent = TaskFactory(workflow=workflow)
    child = TaskFactory(parent=parent)
    client.post(TASKS_URL, {"_selected_action": [parent.id, child.id], "action": "archive_selected"})
    selection = {"_selected_action": [parent.id, TaskFactory(workflow=workflow).id], "action": "unarchive_selected"}
    assert "Unarchived 1 task." in client.post(TASKS_URL, selection, follow=True).text
    assert not reload_task(child).archived_at


def test_change_list_is_paginated_in_the_selected_order(client, workflow, monkeypatch):
    monkeypatch.setattr(tasks.TaskAdmin, "list_per_page", 2)
    for title in "bca":
        TaskFactory(workflow=workflow, title=title)
    for query, titles in {"": "ac", "p=2": "b", "o=1": "ab", "o=1&p=2": "c"}.items():
        assert [task.title for task in client.get(f"{TASKS_URL}?{query}").context["cl"].result_list] == list(titles)


@pytest.mark.parametrize("model", [Task, TaskSession, Run, Operation, TaskEvent])
def test_change_list_is_searchable_scoped_to_workspaces_and_has_a_constant_query_count(client, workflow, model):
    url = f"/admin/tasks/{model._meta.model_name}/"

    def create_task_and_count_queries(title):
        task, _ = create_running_task(workflow, title=title)
        lifecycle.send_message(task, build_user_actor(), title, key="k")
        with CaptureQueriesContext(connection) as queries:
            client.get(url)
        return task, len(queries)

    (task, first_query_count), (_, second_query_count) = (
        create_task_and_count_queries("Matching"),
        create_task_and_count_queries("Other"),
    )
    assert second_query_count == first_query_count
    for term in ("matching", task.id):
        rows = client.get(url, {"q": term}).context["cl"].result_list
        assert {getattr(row, "task_id", row.pk) for row in rows} == {task.id}
    assert "Matching" in HtmlPage(client.get(f"{url}{quote(str(rows[0].pk))}/change/")).text
    assert model is Task or client.post(f"{url}{quote(str(rows[0].pk))}/change/").status_code == 403
    workflow.workspace.members.clear()
    assert not client.get(url).context["cl"].result_list


def test_task_search_matches_the_title_the_description_and_the_external_id(client, workflow):
    task = TaskFactory(workflow=workflow, title="Fix the login", description="Details", external_id="JIRA-1")
    for term, expected in {"login fix": [task], "jira-1": [task], "details": [task], "x " * 249 + "z": []}.items():
        assert list(client.get(TASKS_URL, {"q": term}).context["cl"].result_list) == expected, term


def test_task_gets_several_repositories_and_a_base_for_each(client, workflow):
    api, web, docs = (
        RepositoryFactory(workspace=workflow.workspace, name=name, local_path=f"/{name}")
        for name in ("api", "web", "docs")
    )
    AdminForm(client, f"{TASKS_URL}add/").save(
        title="New", workflow_step=workflow.steps.first().id, linked_repositories=[api.id, web.id], base_branch="next"
    )
    task = Task.objects.get()
    stale_form = open_change_form(client, task)
    assert get_base_branches(task) == {"api": "next", "web": "next"}

    open_change_form(client, task).save(**{f"base_branch_{web.id.hex}": "release"})
    assert get_base_branches(task) == {"api": "next", "web": "release"}
    open_change_form(client, task).save(linked_repositories=[web.id, docs.id])
    assert get_base_branches(task) == {"web": "release", "docs": ""}
    stale_form.save(title="Renamed")
    assert (reload_task(task).title, get_base_branches(task)) == ("Renamed", {"web": "release", "docs": ""})


def test_user_who_may_only_view_sees_the_repositories_and_their_bases(client, user, workflow):
    user.user_permissions.set(Permission.objects.filter(codename="view_task"))
    repository = RepositoryFactory(workspace=workflow.workspace, name="api")
    task = TaskFactory(workflow=workflow, repositories=[{"repository_id": repository.id, "base_branch": "release"}])
    assert "api (release)" in get_page(client, f"{TASKS_URL}{task.id}/change/").text
