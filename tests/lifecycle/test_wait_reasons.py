"""Wait reasons, and which tasks appear in the inbox."""

import pytest

from tasks import lifecycle
from tasks.lifecycle.dispatch import run_reports
from tasks.queries.inbox import list_inbox_items
from tests.factories import (
    DONE,
    QUEUE_RUN,
    WAIT,
    WORK,
    TaskFactory,
    WorkspaceFactory,
    build_user_actor,
    create_workflow,
)
from tests.lifecycle.helpers import (
    build_guarded_move,
    build_work_step,
    create_child_task,
    create_task_in_workspace,
    create_task_with_steps,
    create_waiting_parent,
    fail_turns,
    move_task,
    send_message,
    set_state,
    start_task,
)
from tests.support.fake_runner import claim_next_turn, claim_run, get_wait_reason

pytestmark = pytest.mark.usefixtures("run_commit_hooks")
LIMITED_PARENT_STEP = build_work_step(wip_limit=1, on_children_completed=QUEUE_RUN)


def get_wait_status(task):
    """Return the wait reason's `kind` and `needs_person`, and assert that the inbox agrees with `needs_person`."""
    reason = get_wait_reason(task)
    assert reason.needs_person == (task.id in [row["id"] for row, _ in list_inbox_items([task.workspace_id])])
    return reason.kind, reason.needs_person


def test_a_task_has_a_wait_reason_at_every_stage_until_it_completes():
    task = create_task_with_steps({}, WORK, {}, DONE)
    assert get_wait_status(task) == ("start", False)
    move_task(task, "s1")
    assert get_wait_status(task) == ("slot", False)
    turn = claim_next_turn()
    assert get_wait_status(task) == ("agent", False)
    for stalled, expected in [(True, ("stalled", True)), (False, ("agent", False))]:
        run_reports.mark_stalled(task.id, turn.claim.run_id, stalled=stalled)
        assert get_wait_status(task) == expected
    turn.end()
    assert get_wait_status(task) == ("signal", True)
    start_task(task)
    claim_next_turn().finish()
    assert get_wait_status(task) == ("review", True)
    move_task(task, "s3")
    assert (get_wait_reason(task), list_inbox_items([task.workspace_id])) == (None, [])


def test_with_no_runner_a_queued_task_waits_for_a_host():
    task = create_task_with_steps(WORK)
    [(row, reason)] = list_inbox_items([task.workspace_id])
    assert (row["id"], reason.kind) == (task.id, "host")


def test_a_waiting_step_with_no_children_has_the_wait_kind_nothing():
    assert get_wait_status(create_waiting_parent()) == ("nothing", True)


def test_a_turn_whose_guards_do_not_match_has_the_wait_kind_nothing():
    task = create_task_with_steps(build_work_step([build_guarded_move("move_to_next", blockers=False)]), DONE)
    claim_next_turn().finish(blockers="No key.")
    assert get_wait_status(task) == ("nothing", True)
    assert "guard" in get_wait_reason(task).detail


def test_a_wake_whose_guards_do_not_match_has_the_wait_kind_nothing():
    parent = create_waiting_parent([build_guarded_move("move_to_next", children="all_succeeded")])
    set_state(create_child_task(parent), "FAILED")
    assert get_wait_status(parent) == ("nothing", True)


def test_a_task_that_a_user_reopened_by_setting_its_state_needs_a_user():
    task = create_task_with_steps(WORK, DONE)
    claim_next_turn().finish()
    set_state(task, "IN_PROGRESS")
    assert get_wait_status(task)[1]


def test_a_task_whose_entry_prompt_was_cancelled_needs_a_user():
    task = create_task_with_steps(WORK, WORK)
    claim_next_turn().finish()
    lifecycle.cancel_turn(task, build_user_actor())
    assert get_wait_status(task)[1]


def test_a_child_that_nothing_starts_needs_a_user_if_an_agent_waits_for_it():
    assert get_wait_status(create_child_task(create_waiting_parent())) == ("start", True)
    assert get_wait_status(create_child_task(create_task_with_steps({}))) == ("start", False)


def test_a_parent_points_to_the_descendant_that_blocks_it():
    root = create_waiting_parent()
    claim_next_turn(create_child_task(root, WORK))
    middle = create_child_task(root, WORK, WAIT)
    claim_next_turn(middle).finish()
    leaf = create_child_task(middle, WORK)
    claim_next_turn(leaf).end()
    assert get_wait_status(root) == ("children", False)
    assert get_wait_reason(root).task_id == get_wait_reason(middle).task_id == leaf.id
    assert [row["id"] for row, _ in list_inbox_items([root.workspace_id])] == [leaf.id]


def test_a_failed_task_needs_a_user_until_it_is_archived():
    task = create_task_with_steps(WORK)
    fail_turns(task)
    [(_, reason)] = list_inbox_items([task.workspace_id])
    assert (reason.kind, reason.detail) == ("failed", "Agent error.")
    assert list_inbox_items([WorkspaceFactory().id]) == []
    lifecycle.archive_task(task, build_user_actor())
    assert list_inbox_items([task.workspace_id]) == []


def test_a_slot_deadlock_between_two_parents_and_their_children_needs_a_user():
    first_parent = create_task_with_steps(LIMITED_PARENT_STEP, DONE)
    second_parent = create_task_in_workspace(first_parent, LIMITED_PARENT_STEP, DONE)
    for turn in (claim_next_turn(first_parent), claim_next_turn(second_parent)):
        turn.end()
    children = [
        TaskFactory(parent=first_parent, workflow=second_parent.workflow),
        TaskFactory(parent=second_parent, workflow=first_parent.workflow),
    ]
    assert list(map(get_wait_status, children)) == [("slot", True)] * 2
    for child in children:
        send_message(child)  # A queued run that cannot start does not resolve the deadlock.
    assert list(map(get_wait_status, children)) == [("slot", True)] * 2


@pytest.mark.parametrize(
    "steps", [[LIMITED_PARENT_STEP], [{}, LIMITED_PARENT_STEP]], ids=["in entry queue", "on pull source"]
)
def test_a_task_whose_slot_is_held_by_the_parent_of_its_dependent_needs_a_user(steps):
    workflow = create_workflow(*steps, DONE)
    workflow.steps.filter(name="s1", wip_limit=1).update(pull_from_step=workflow.steps.first())
    parent, predecessor, unrelated_task = TaskFactory.create_batch(3, workflow=workflow)
    turn = claim_next_turn(parent)
    TaskFactory(parent=parent, blocked_by=[predecessor.id], actor=turn.actor)
    assert get_wait_status(predecessor) == ("slot", False)
    turn.end()
    assert (get_wait_status(predecessor), get_wait_status(unrelated_task)) == (("slot", True), ("slot", False))


def test_a_child_does_not_rely_on_a_parent_that_is_blocked_by_it():
    parent = create_waiting_parent()
    first = create_task_in_workspace(parent)
    child = create_child_task(parent, blocked_by=[first.id])
    lifecycle.add_dependency(parent, build_user_actor(), child.id)
    set_state(first, "CANCELLED")
    assert claim_run() is None and get_wait_status(child) == ("predecessor", True)


def test_a_task_that_was_never_started_does_not_expect_a_pull_that_needs_its_signal():
    parent = create_waiting_parent()
    workflow = create_workflow(build_work_step([]), LIMITED_PARENT_STEP, DONE, workspace=parent.workspace)
    workflow.steps.filter(name="s1").update(pull_from_step=workflow.steps.first())
    assert get_wait_status(TaskFactory(parent=parent, workflow=workflow, start_agent=False)) == ("start", True)


def test_an_agents_subtask_blocked_by_an_unstarted_task_needs_a_user():
    parent = create_task_with_steps(build_work_step(on_children_completed=QUEUE_RUN), DONE)
    claim_next_turn(parent).end()
    backlog_task = create_task_in_workspace(parent, {})
    child = TaskFactory(parent=parent, blocked_by=[backlog_task.id])
    assert [(row["id"], reason.task_id) for row, reason in list_inbox_items([parent.workspace_id])] == [
        (child.id, backlog_task.id)
    ]


def test_a_parent_that_never_ran_needs_a_start_once_its_children_have_finished():
    parent = create_task_with_steps(WAIT, DONE)
    set_state(create_child_task(parent), "COMPLETED")
    assert get_wait_status(parent) == ("start", True)
