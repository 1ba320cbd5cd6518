"""What a user's move or completion does to a task that is working, or has finished."""

import pytest

from kandev.core.errors import Forbidden
from tasks.lifecycle.dispatch.run_outcome import RunOutcome
from tasks.models import Run
from tests.factories import DONE, WORK
from tests.lifecycle.helpers import create_task_with_steps, move_task, set_state
from tests.support.fake_runner import claim_next_turn, claim_run, get_step_name, reload_task

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


@pytest.mark.parametrize(
    ("state", "step_name", "expected_state", "starts_agent"),
    [
        ("FAILED", "s1", "TODO", False),
        ("FAILED", "s2", "SCHEDULING", True),
        ("FAILED", "s3", "COMPLETED", False),
        ("CANCELLED", "s2", "SCHEDULING", True),
        ("CANCELLED", "s3", "COMPLETED", False),
        ("COMPLETED", "s1", "COMPLETED", False),
        ("COMPLETED", "s2", "SCHEDULING", True),
    ],
)
def test_a_moved_finished_task_restarts_or_completes(state, step_name, expected_state, starts_agent):
    task = create_task_with_steps({}, {}, WORK, DONE, state=state)
    move_task(task, step_name)
    assert (get_step_name(task), reload_task(task).state) == (step_name, expected_state)
    assert (claim_run() is not None) == starts_agent


def test_an_agent_cannot_reopen_its_failed_task_by_moving_it():
    task = create_task_with_steps(WORK, WORK)
    turn = claim_next_turn(task)
    set_state(task, "FAILED", turn.actor)
    with pytest.raises(Forbidden, match="given this task up"):
        move_task(task, "s1", turn.actor)


@pytest.mark.parametrize(
    "complete_task", [lambda task: move_task(task, "s1"), lambda task: set_state(task, "COMPLETED")]
)
def test_completing_a_working_task_cancels_its_turn(complete_task):
    task = create_task_with_steps(WORK, DONE)
    turn = claim_next_turn(task)
    complete_task(task)
    assert task.runs.get().stop == Run.Stop.CANCEL
    turn.end(RunOutcome.HALTED)
    assert (reload_task(task).state, task.runs.get().status, claim_run()) == ("COMPLETED", "cancelled", None)


def test_an_agent_that_completes_its_own_task_finishes_its_turn():
    task = create_task_with_steps(WORK, DONE)
    set_state(task, "COMPLETED", claim_next_turn(task).actor)
    assert not task.runs.get().stop
