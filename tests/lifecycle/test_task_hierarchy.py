"""Creating tasks, and how cancelling, archiving, deleting or reparenting a task affects its descendants."""

from uuid import uuid4

import pytest

from kandev.core.errors import ApplicationError, Conflict
from tasks import lifecycle
from tasks.lifecycle.dispatch.fencing import StaleRunError
from tasks.models import Run, State, Task
from tasks.schemas.requests import NewTask
from tests.factories import WORK, ProfileFactory, TaskFactory, build_user_actor, create_workflow
from tests.lifecycle.helpers import (
    complete_tasks,
    count_wake_events,
    create_child_task,
    create_child_tasks,
    create_repository_task,
    create_task_in_workspace,
    create_task_with_steps,
    create_waiting_parent,
    get_task_state,
    move_task,
    patch_task,
    send_message,
    set_state,
    start_task,
)
from tests.support.fake_runner import claim_next_turn, claim_run, get_wait_reason, reload_task

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


def create_task_tree():
    root = create_waiting_parent()
    completed_child, child = create_child_tasks(root, 2)
    complete_tasks(completed_child)
    return root, completed_child, child, create_child_task(child, WORK)


def test_cancelling_a_parent_cancels_its_open_descendants_and_stops_their_turns():
    root, completed_child, child, grandchild = create_task_tree()
    turn = claim_next_turn(grandchild)
    set_state(root, "CANCELLED")
    assert [get_task_state(task) for task in (completed_child, child, grandchild)] == [
        "COMPLETED",
        "CANCELLED",
        "CANCELLED",
    ]
    assert grandchild.runs.get().stop
    turn.end()
    assert (count_wake_events(root), claim_run()) == (0, None)


def test_archiving_a_parent_archives_its_open_descendants_and_unarchiving_restores_them():
    root, completed_child, child, grandchild = create_task_tree()
    lifecycle.archive_task(root, build_user_actor())
    assert [bool(reload_task(task).archived_at) for task in (completed_child, child, grandchild)] == [False, True, True]
    assert (count_wake_events(root), claim_run()) == (0, None)
    lifecycle.unarchive_task(root, build_user_actor())
    assert not Task.objects.exclude(archived_at=None).exists()
    assert (count_wake_events(root), get_wait_reason(root).kind) == (0, "children")


def test_a_task_unarchived_after_losing_its_turn_needs_a_user():
    task = create_task_with_steps(WORK)
    turn = claim_next_turn()
    lifecycle.archive_task(task, build_user_actor())
    turn.end()
    lifecycle.unarchive_task(task, build_user_actor())
    assert (claim_run(), get_wait_reason(task).needs_person) == (None, True)


def test_deleting_a_parent_needs_cascade():
    root, *_ = create_task_tree()
    with pytest.raises(Conflict, match="cascade"):
        lifecycle.delete_task(root, build_user_actor())
    assert Task.objects.count() == 4
    lifecycle.delete_task(root, build_user_actor(), cascade=True)
    assert (Task.objects.count(), claim_run()) == (0, None)


def test_the_turn_of_a_deleted_task_is_fenced():
    task = create_task_with_steps(WORK)
    turn = claim_next_turn()
    lifecycle.delete_task(task, build_user_actor())
    with pytest.raises(StaleRunError):
        turn.end()


def test_an_archived_task_rejects_a_move_a_message_a_start_and_a_child():
    task = create_task_with_steps({}, {})
    lifecycle.archive_task(task, build_user_actor())
    for attempt in (lambda task: move_task(task, "s1"), send_message, start_task, create_child_task):
        with pytest.raises(ApplicationError, match="archived"):
            attempt(task)


def test_a_parent_cycle_is_rejected_with_the_field_name_and_also_by_a_model_save():
    root, _, _, grandchild = create_task_tree()
    for parent in (root, grandchild):
        with pytest.raises(ApplicationError) as error:
            patch_task(root, parent_id=parent.id)
        assert "parent_id" in error.value.fields
    root.parent = grandchild
    with pytest.raises(ApplicationError):
        root.save()
    assert reload_task(root).parent is None


def test_a_subtree_that_changes_parent_belongs_to_the_new_tree():
    root, _, child, grandchild = create_task_tree()
    other_root = create_task_in_workspace(root)
    patch_task(child, parent_id=create_child_task(other_root).id)
    assert (reload_task(grandchild).root_id, reload_task(grandchild).depth) == (other_root.id, 3)


def test_a_subtask_inherits_repository_and_profile_and_takes_the_subtask_workflow():
    parent = create_repository_task(WORK, agent_profile_id=ProfileFactory().id)
    parent.workflow.subtask_workflow = subtask_workflow = create_workflow({}, workspace=parent.workspace)
    parent.workflow.save()
    child = TaskFactory(parent=parent)
    assert (child.repositories.get(), child.agent_profile, child.workflow) == (
        parent.repositories.get(),
        parent.agent_profile,
        subtask_workflow,
    )


def test_a_repeated_external_id_returns_the_first_task_and_has_no_effect():
    first = create_task_with_steps(WORK, external_id="x")
    result = lifecycle.create_task(
        build_user_actor(), NewTask(title="Other", workspace_id=first.workspace_id, external_id="x")
    )
    assert (result.task, result.task.title, result.deduplicated, Run.objects.count()) == (first, first.title, True, 1)
    assert create_task_with_steps({}, external_id="x") != first


def test_bulk_changes_are_atomic():
    task = create_task_with_steps({})
    valid_request = NewTask(title="Valid", workspace_id=task.workspace_id)
    with pytest.raises(ApplicationError, match=r"tasks\.1"):
        lifecycle.create_tasks(
            build_user_actor(), [valid_request, valid_request.model_copy(update={"parent_id": uuid4()})]
        )
    with pytest.raises(ApplicationError):
        lifecycle.set_states([task.id, uuid4()], build_user_actor(), State.COMPLETED)
    assert list(Task.objects.values_list("state", flat=True)) == ["CREATED"]


def test_cancelled_task_gains_no_subtask_until_it_is_reopened():
    parent = TaskFactory(state="CANCELLED")
    other = create_task_in_workspace(parent)
    for add_subtask in (lambda: TaskFactory(parent=parent), lambda: patch_task(other, parent_id=parent.id)):
        with pytest.raises(ApplicationError, match="that task is cancelled"):
            add_subtask()
    set_state(parent, "TODO")
    assert TaskFactory(parent=parent).parent_id == parent.id
