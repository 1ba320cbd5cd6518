"""When a child's or a predecessor's work is merged, and in which order."""

import pytest

from tasks import lifecycle
from tasks.lifecycle.dispatch import file_claims, file_reports, run_reports
from tasks.lifecycle.dispatch.fencing import StaleRunError
from tasks.lifecycle.dispatch.run_outcome import RunOutcome, RunResult
from tasks.lifecycle.maintenance.reconciler import reconcile_tasks, recover_host
from tests.factories import DONE, NEXT, WORK, TaskFactory, build_user_actor
from tests.lifecycle.helpers import (
    APPROVAL,
    CHECKED,
    build_work_step,
    claim_run_of_type,
    complete_tasks,
    count_wake_events,
    create_child_task,
    create_child_tasks,
    create_repository_task,
    create_waiting_parent,
    finish_checks,
    get_spec_branch,
    get_task_state,
    run_checks,
    run_merge,
    send_message,
    set_state,
    skip_retry_delays,
    start_task,
)
from tests.support.fake_runner import claim_next_turn, claim_run, get_step_name, get_wait_reason, reload_task

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


def create_completed_child(parent, **fields):
    child = create_child_task(parent, WORK, DONE, **fields)
    claim_next_turn(child).finish()
    return child


def get_branch(task):
    return reload_task(task).worktree.branch


def test_children_are_merged_in_the_order_that_they_completed_before_the_parent_is_prompted():
    parent = create_waiting_parent(create_parent=create_repository_task)
    first, second = create_child_tasks(parent, 2, WORK, DONE)
    for turn in reversed([claim_next_turn(first), claim_next_turn(second)]):
        turn.finish()
    for child in (second, first):
        assert count_wake_events(parent) == 0
        merge = run_merge(parent)
        assert (get_spec_branch(merge.source), get_spec_branch(merge.worktree)) == (
            get_branch(child),
            get_branch(parent),
        )
    assert claim_next_turn(parent).prompt.count("merged into yours") == 2


def test_a_child_starts_from_its_parents_branch_or_shares_its_worktree():
    parent = create_waiting_parent(create_parent=create_repository_task)
    own_worktree = claim_next_turn(create_child_task(parent, WORK)).claim.worktree
    shared_worktree = claim_next_turn(create_child_task(parent, WORK, workspace_mode="inherit_parent")).claim.worktree
    [checkout] = own_worktree.checkouts
    assert checkout.base_candidates[0] == get_spec_branch(shared_worktree) == get_branch(parent) != checkout.branch


def test_a_merge_never_runs_during_the_parents_turn_and_runs_before_its_next_prompt():
    parent = create_repository_task(WORK)
    turn = claim_next_turn()
    create_completed_child(parent)
    send_message(parent)
    assert claim_run() is None
    turn.end()
    run_merge(parent)
    claim_next_turn(parent)


def test_a_merge_waits_for_the_childs_last_turn():
    parent = create_waiting_parent(create_parent=create_repository_task)
    child = create_child_task(parent, WORK)
    turn = claim_next_turn(child)
    set_state(child, "COMPLETED", turn.actor)
    assert (claim_run(), get_wait_reason(parent).kind, get_wait_reason(parent).task_id) == (None, "merge", child.id)
    turn.end()
    run_merge(parent)
    assert count_wake_events(parent) == 1


def test_a_grandchilds_work_is_merged_into_the_child_before_the_childs_into_the_root():
    root = create_waiting_parent(create_parent=create_repository_task)
    child = create_child_task(root, WORK)
    claim_next_turn(child).end()
    create_completed_child(child)
    complete_tasks(child)
    merge = claim_run_of_type(child, file_claims.MergeClaim)
    assert claim_run() is None
    file_reports.finish_merge(child.id, merge.run_id, "branch", [])
    assert get_spec_branch(run_merge(root).source) == get_branch(child)


@pytest.mark.parametrize(
    "first_step", [WORK, CHECKED, build_work_step(APPROVAL)], ids=["completion", "checks", "review"]
)
def test_merges_come_before_the_parents_completion_checks_and_review(first_step):
    parent = create_repository_task(first_step, DONE)
    turn = claim_next_turn()
    create_completed_child(parent)
    turn.finish()
    assert (get_step_name(parent), reload_task(parent).current_visit.pending_move) == ("s0", None)
    run_merge(parent)
    if first_step is CHECKED:
        run_checks(parent)
    assert get_step_name(parent) == "s1" or get_wait_reason(parent).kind == "approval"


def test_work_that_arrives_during_the_checks_is_checked_too():
    parent = create_repository_task(CHECKED, DONE)
    claim_next_turn().finish()
    check = claim_run_of_type(parent, file_claims.CheckClaim)
    create_completed_child(parent)
    finish_checks(check)
    run_merge(parent)
    assert get_step_name(parent) == "s0"
    run_checks(parent)
    assert get_step_name(parent) == "s1"


def test_a_conflict_is_reported_in_that_childs_summary_with_the_files():
    parent = create_waiting_parent(create_parent=create_repository_task)
    child = create_completed_child(parent)
    run_merge(parent, ["a.py", "b.py"])
    assert f"branch {get_branch(child)} conflicts with yours in a.py, b.py" in claim_next_turn(parent).prompt


def test_a_conflict_reaches_a_parent_that_is_not_woken_with_its_next_prompt():
    parent = create_repository_task(WORK)
    claim_next_turn().end()
    create_completed_child(parent)
    run_merge(parent, ["a.py"])
    send_message(parent)
    assert "a.py" in claim_next_turn(parent).prompt


def test_a_task_does_not_complete_until_its_agent_has_resolved_a_childs_conflict():
    parent = create_repository_task(WORK, DONE)
    turn = claim_next_turn()
    create_completed_child(parent)
    turn.finish()
    run_merge(parent, ["a.py"])
    assert reload_task(parent).is_open
    assert "a.py" in claim_next_turn(parent).finish().prompt
    assert reload_task(parent).is_open
    run_merge(parent)
    assert get_task_state(parent) == "COMPLETED"


def test_a_wake_that_would_complete_the_parent_waits_until_its_agent_has_resolved_a_conflict():
    parent = create_repository_task(WORK, {"events": {"on_children_completed": NEXT}}, DONE)
    claim_next_turn().finish()
    create_completed_child(parent)
    run_merge(parent, ["a.py"])
    reconcile_tasks()
    turn = claim_next_turn(parent)
    assert "a.py" in turn.prompt and (count_wake_events(parent), get_step_name(parent)) == (0, "s1")
    turn.end()
    assert reload_task(parent).is_open
    run_merge(parent)
    assert (count_wake_events(parent), get_task_state(parent)) == (1, "COMPLETED")


@pytest.mark.parametrize("state", ["FAILED", "CANCELLED"])
def test_a_child_that_did_not_succeed_is_not_merged(state):
    parent = create_waiting_parent(create_parent=create_repository_task)
    child = create_child_task(parent, WORK)
    claim_next_turn(child).end()
    set_state(child, state)
    assert f"{get_branch(child)}, not merged" in claim_next_turn(parent).prompt


def test_a_child_reopened_before_its_merge_is_merged_when_it_completes_again():
    parent = create_waiting_parent(create_parent=create_repository_task)
    child = create_completed_child(parent)
    start_task(child)
    claim_next_turn(child).finish()
    run_merge(parent)
    claim_next_turn(parent)


@pytest.mark.parametrize("remove", [lifecycle.archive_task, lifecycle.delete_task])
def test_a_completed_child_that_is_archived_or_deleted_is_still_merged(remove):
    parent = create_waiting_parent(create_parent=create_repository_task)
    child = create_completed_child(parent)
    work_branch = get_branch(child)
    remove(child, build_user_actor())
    assert get_spec_branch(run_merge(parent).source) == work_branch


def test_a_merge_is_repeated_after_a_crash():
    parent = create_waiting_parent(create_parent=create_repository_task)
    create_completed_child(parent)
    lost_claim = claim_run_of_type(parent, file_claims.MergeClaim)
    recover_host()
    with pytest.raises(StaleRunError):
        file_reports.finish_merge(parent.id, lost_claim.run_id, "branch", [])
    assert run_merge(parent).source == lost_claim.source
    assert count_wake_events(parent) == 1


def test_a_merge_that_keeps_failing_needs_a_user():
    parent = create_waiting_parent(create_parent=create_repository_task)
    create_completed_child(parent)
    for _ in range(3):
        skip_retry_delays()
        run_reports.finish_run(
            parent.id, claim_run().run_id, RunResult(outcome=RunOutcome.FAILED, error="The disk is full.")
        )
    assert get_wait_reason(parent).needs_person and "The disk is full." in get_wait_reason(parent).detail
    start_task(parent)
    run_merge(parent)
    assert count_wake_events(parent) == 1


def test_a_dependent_has_its_predecessors_work_before_its_first_prompt():
    first = create_repository_task(WORK, DONE)
    repositories = [{"repository_id": first.repositories.get().id}]
    second = TaskFactory(workflow=first.workflow, repositories=repositories, blocked_by=[first.id])
    claim_next_turn(first).finish()
    run_merge(first)
    assert get_spec_branch(run_merge(second).source) == get_branch(first)
    claim_next_turn(second)
