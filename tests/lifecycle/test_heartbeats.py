"""`on_heartbeat`."""

from datetime import timedelta

import pytest
from django.db.models import F

from tasks import lifecycle
from tasks.job_worker import JobWorker
from tasks.lifecycle.maintenance.heartbeats import fire_due_heartbeats
from tasks.lifecycle.rules import limits
from tasks.models import StepVisit
from tests.factories import DONE, WORK, build_user_actor
from tests.lifecycle import helpers
from tests.lifecycle.helpers import APPROVAL, build_action, build_work_step, create_task_with_steps
from tests.support.fake_runner import claim_next_turn, claim_run, get_step_name, get_wait_reason, list_events

pytestmark = pytest.mark.usefixtures("run_commit_hooks")

WAKE = [build_action("queue_run", reason="Poll.", cadence_seconds=3600)]


def advance_clock(hours=1.0):
    StepVisit.objects.update(idle_since=F("idle_since") - timedelta(hours=hours))
    return fire_due_heartbeats()


def count_heartbeats(task):
    return len(list_events(task, "trigger"))


def test_a_heartbeat_fires_after_an_idle_cadence_and_never_accumulates():
    task = create_task_with_steps(build_work_step(on_heartbeat=WAKE), DONE)
    turn = claim_next_turn(task)
    advance_clock()
    turn.end()
    due_time, reason = advance_clock(0.5), get_wait_reason(task)
    assert (count_heartbeats(task), reason.kind, reason.needs_person, reason.until) == (0, "heartbeat", False, due_time)
    for _ in range(3):
        advance_clock(24)
    assert "Poll." in claim_next_turn(task).end().prompt
    assert (count_heartbeats(task), claim_run()) == (1, None)


@pytest.mark.parametrize("actions", [WAKE, [build_action("set_workflow_data", key="polled")]])
def test_the_prompt_limit_stops_a_heartbeat(actions, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PROMPTS", 2)
    task = create_task_with_steps({"events": {"on_heartbeat": actions}}, DONE)
    for _ in range(5):
        advance_clock()
        if actions is WAKE and count_heartbeats(task) < 3:
            claim_next_turn(task).end()
        else:
            assert claim_run() is None
    assert (count_heartbeats(task), get_wait_reason(task).kind) == (3 if actions is WAKE else 2, "brake")


@pytest.mark.parametrize(
    "wait_for_user",
    [
        lambda turn: turn.signal(),
        helpers.ask_question,
        lambda turn: lifecycle.stop_agent(turn.task_id, build_user_actor()),
    ],
    ids=["approval", "question", "stop"],
)
def test_no_heartbeat_fires_while_the_task_waits_for_a_user(wait_for_user):
    task = create_task_with_steps(build_work_step(APPROVAL, on_heartbeat=WAKE), DONE)
    wait_for_user(turn := claim_next_turn(task))
    turn.end()
    advance_clock()
    advance_clock()
    assert (count_heartbeats(task), get_wait_reason(task).needs_person) == (0, True)


def test_a_heartbeat_that_is_added_to_a_step_applies_to_its_idle_tasks():
    task = create_task_with_steps({}, DONE)
    helpers.update_step(task, "s0", events={"on_heartbeat": [build_action("move_to_next")]})
    fire_due_heartbeats()
    assert get_step_name(task) == "s0"
    advance_clock(1 / 60)
    assert get_step_name(task) == "s1"


def test_the_job_worker_scans_once_if_no_step_has_a_heartbeat(django_assert_num_queries):
    create_task_with_steps(WORK, DONE)
    worker = JobWorker(has_local_runner=True)
    with django_assert_num_queries(1):
        for _ in range(3):
            worker._scan_heartbeats_if_due()
