"""`StepVisit`: when its row exists, and which visit its state belongs to."""

import pytest

from kandev.core.errors import Conflict
from tasks import lifecycle
from tasks.models import StepVisit
from tests.factories import WORK, build_user_actor
from tests.lifecycle.helpers import APPROVAL, build_work_step, create_task_with_steps, move_task, patch_task, start_task
from tests.support.fake_runner import claim_next_turn, get_step_name, reload_task

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


def test_a_task_in_a_backlog_has_no_visit_row():
    task = create_task_with_steps({}, {})
    patch_task(task, title="Renamed")
    move_task(task, "s1")
    assert (reload_task(task).current_visit.number, StepVisit.objects.count()) == (2, 0)


def test_the_state_of_a_visit_does_not_carry_over_to_the_next_visit_of_the_same_step():
    task = create_task_with_steps(build_work_step(APPROVAL), {})
    claim_next_turn().finish()
    lifecycle.stop_agent(task, build_user_actor())
    first_visit = reload_task(task).current_visit
    assert first_visit.is_prompted and first_visit.requires_new_signal and first_visit.stop_reason
    move_task(task, "s1")
    move_task(task, "s0")
    visit = reload_task(task).current_visit
    assert (visit.number, visit.step_id) == (3, first_visit.step_id)
    assert (visit.is_prompted, visit.requires_new_signal, visit.stop_reason) == (False, False, "")


def test_an_ended_visit_keeps_no_pending_move_or_wip_slot():
    task = create_task_with_steps(build_work_step(APPROVAL, wip_limit=1), {})
    claim_next_turn().finish()
    visit = reload_task(task).current_visit
    assert visit.pending_move and visit.wip_slot
    move_task(task, "s1")
    for row in (task.visits.get(number=1), reload_task(task).current_visit):
        assert (row.pending_move, row.wip_slot) == (None, None)


@pytest.mark.parametrize("has_visit_row", [False, True])
def test_saving_a_stale_instance_does_not_revert_the_current_visit(has_visit_row):
    task = create_task_with_steps(WORK, build_work_step(APPROVAL), {})
    turn = claim_next_turn()
    if has_visit_row:
        turn.end()
    stale_task = reload_task(task)
    assert (stale_task.current_visit.number, bool(stale_task.visit_row_id)) == (1, has_visit_row)
    if has_visit_row:
        start_task(task)
        turn = claim_next_turn()
    turn.finish()
    claim_next_turn().finish()
    expected_rows = list(task.visits.order_by("number").values())
    stale_task.title = "Renamed"
    stale_task.save()
    stored_task = reload_task(task)
    assert (stored_task.title, stored_task.visit, get_step_name(task)) == ("Renamed", 2, "s1")
    assert list(task.visits.order_by("number").values()) == expected_rows
    assert stored_task.current_visit.pending_move["hold"] == "approval"
    assert stale_task.current_visit == stored_task.current_visit


@pytest.mark.parametrize("has_visit_row", [False, True])
def test_saving_a_stale_instance_writes_only_its_changes_to_the_current_visit(has_visit_row):
    task = create_task_with_steps(build_work_step(APPROVAL), {})
    if has_visit_row:
        claim_next_turn().finish()
    stale_task = reload_task(task)
    assert bool(stale_task.visit_row_id) == has_visit_row
    stale_task.current_visit.session_mode = "plan"
    with lifecycle.lock_task(task.id) as locked_task:
        locked_task.current_visit.stop_reason = "Written concurrently."
        locked_task.save()
    stale_task.save()
    visit = reload_task(task).current_visit
    assert (visit.session_mode, visit.stop_reason, task.visits.count()) == ("plan", "Written concurrently.", 1)


def test_saving_changes_to_an_ended_visit_raises_a_conflict_and_writes_nothing():
    task = create_task_with_steps({}, {})
    stale_task = reload_task(task)
    stale_task.title, stale_task.current_visit.session_mode = "Renamed", "plan"
    move_task(task, "s1")
    for _ in range(2):  # A failed save must not discard the changes, or the second would succeed.
        with pytest.raises(Conflict, match="visit 1: the current visit is 2"):
            stale_task.save()
    assert (reload_task(task).title, StepVisit.objects.count()) == (task.title, 0)
