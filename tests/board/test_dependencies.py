"""Adding and removing a dependency on the task page."""

from tasks import lifecycle
from tasks.board.presenters import task_tree
from tasks.board.views import dependencies
from tests.board.html_page import get_page
from tests.factories import TaskFactory, build_user_actor
from tests.support.fake_runner import get_wait_reason, list_events


def test_dependency_is_added_and_removed(client, workflow):
    task, predecessor = TaskFactory(workflow=workflow), TaskFactory(workflow=workflow, title="First")
    form = get_page(client, f"/tasks/{task.id}/dependency")
    assert form.submit_button("Add the dependency", 400) == "Choose the task to wait for."
    form.submit_button("Add the dependency", predecessor_id=predecessor.id)
    assert get_wait_reason(task).detail == 'It waits for "First".'
    client.post(f"/tasks/{task.id}/do/remove-dependency", {"predecessor_id": predecessor.id})
    assert get_wait_reason(task).kind == "start"
    assert [event.text for event in list_events(task, "edited")] == ['No longer waits for "First".']


def test_dependency_on_a_deleted_task_is_removed_and_the_others_stay(client, workflow):
    deleted, kept = TaskFactory.create_batch(2, workflow=workflow)
    task = TaskFactory(workflow=workflow, blocked_by=[deleted.id, kept.id])
    lifecycle.delete_task(deleted.id, build_user_actor())
    get_page(client, f"/tasks/{task.id}").submit_button("Remove the deleted tasks")
    assert [dependency.predecessor_id for dependency in task.dependencies.all()] == [kept.id]


def test_only_tasks_that_can_become_predecessors_are_offered(client, workflow, monkeypatch):
    parent, predecessor = TaskFactory.create_batch(2, workflow=workflow)
    task = TaskFactory(parent=parent, blocked_by=[predecessor.id])
    TaskFactory(workflow=workflow, blocked_by=[parent.id])
    TaskFactory(workflow=workflow, state="CANCELLED")
    lifecycle.archive_task(TaskFactory(workflow=workflow), build_user_actor())
    TaskFactory(title="In another workspace")
    older, newer = TaskFactory(parent=parent, title="Écran"), TaskFactory(workflow=workflow)
    url = f"/tasks/{task.id}/dependency"
    assert get_page(client, url).list_ids("choice-") == [str(newer.id), str(older.id)]
    monkeypatch.setattr(dependencies, "MAX_CHOICES", 1)
    assert "These are the newest 1. Search for another." in get_page(client, url).text
    assert get_page(client, f"{url}?q=écran").list_ids("choice-") == [str(older.id)]


def test_blocked_task_is_said_to_start_only_if_it_will(workflow):
    predecessor_ids = [TaskFactory(workflow=workflow, title=title).id for title in "aa"]
    task = TaskFactory(workflow=workflow, blocked_by=predecessor_ids)
    assert get_wait_reason(task).detail == 'It waits for "a" and 1 other task.'
    lifecycle.start_task(task.id, build_user_actor())
    on_work = TaskFactory(
        workflow=workflow, workflow_step_id=workflow.steps.get(name="Work").id, blocked_by=predecessor_ids
    )
    assert {get_wait_reason(other).detail for other in (task, on_work)} == {'It starts after "a" and 1 other task.'}


def test_dependents_beyond_the_listed_ones_are_counted(client, workflow, monkeypatch):
    monkeypatch.setattr(task_tree, "MAX_NODES", 1)
    task = TaskFactory(workflow=workflow)
    TaskFactory.create_batch(3, workflow=workflow, blocked_by=[task.id])
    assert "And 2 more." in get_page(client, f"/tasks/{task.id}").text
