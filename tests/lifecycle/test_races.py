"""Concurrent operations, each in its own thread with its own database connection."""

from functools import partial

import pytest
from django.db import connection
from django_q.models import OrmQ

from kandev.core.db.transactions import read_snapshot
from tasks import lifecycle
from tasks.lifecycle.dispatch import claims
from tasks.lifecycle.maintenance.reconciler import reconcile_tasks
from tasks.queries import wait_reasons
from tests.api.client import Api
from tests.factories import DONE, QUEUE_RUN, WAIT, WORK, TaskFactory, build_user_actor, create_workflow
from tests.lifecycle.concurrency import run_concurrently
from tests.lifecycle.helpers import (
    answer_question,
    ask_question,
    build_work_step,
    complete_tasks,
    count_wake_events,
    create_child_task,
    create_child_tasks,
    create_task_with_steps,
    create_waiting_parent,
    get_child_summaries,
    get_task_state,
    move_task,
    send_message,
    set_state,
)
from tests.support.fake_runner import Turn, claim_next_turn, claim_run, reload_task

pytestmark = pytest.mark.usefixtures("transactional_db")


def save_completed(task):
    task.state = "COMPLETED"
    task.save()


def test_sixteen_children_finishing_concurrently_wake_the_parent_once(caplog):
    parent = create_waiting_parent(QUEUE_RUN)
    completion_paths = [
        complete_tasks,
        save_completed,
        lambda child: move_task(child, "s1"),
        lambda child: set_state(child, "FAILED"),
    ]
    run_concurrently(
        *(
            partial(complete, child)
            for complete, child in zip(completion_paths * 4, create_child_tasks(parent, 16), strict=True)
        )
    )
    assert (
        count_wake_events(parent),
        len(get_child_summaries(parent)),
        parent.runs.filter(cause="queued").count(),
    ) == (1, 16, 1)
    assert not OrmQ.objects.exists()
    assert {record.levelname for record in caplog.records} <= {"INFO"}


def test_a_parents_turn_ending_as_its_last_child_finishes_loses_no_wake():
    for _ in range(4):
        parent = create_task_with_steps(WORK, WAIT, DONE)
        turn = claim_next_turn(parent)
        run_concurrently(turn.finish, partial(complete_tasks, create_child_task(parent)), reconcile_tasks)
        assert (count_wake_events(parent), get_task_state(parent)) == (1, "COMPLETED")


def test_identical_concurrent_calls_take_effect_once():
    task = create_task_with_steps(WORK, DONE)
    [claim] = filter(None, run_concurrently(*[partial(claims.claim_next_run, ())] * 4))
    turn = Turn(claim)
    assert sorted(result["accepted"] for result in run_concurrently(*[turn.signal] * 4)) == [False, False, False, True]
    assert len(set(run_concurrently(*[partial(send_message, task, key="k")] * 4))) == 1
    assert len(set(run_concurrently(*[partial(TaskFactory, parent=task, external_id="x")] * 4))) == 1
    run_concurrently(*[partial(answer_question, ask_question(turn))] * 4)
    assert task.runs.filter(cause="answer").count() == 1
    run_concurrently(*(partial(save_completed, reload_task(task)) for _ in range(4)))
    assert reload_task(task).completion_cycle == 1


def test_tasks_entering_a_step_concurrently_do_not_exceed_its_wip_limit():
    tasks = TaskFactory.create_batch(8, workflow=create_workflow({}, build_work_step(wip_limit=2)))
    run_concurrently(*(partial(move_task, task, "s1") for task in tasks))
    assert len(list(iter(claim_run, None))) == 2


def test_concurrent_dependencies_cannot_form_a_cycle():
    first, second = TaskFactory.create_batch(2, workflow=create_workflow({}))
    results = run_concurrently(
        *(
            partial(lifecycle.add_dependency, dependent.id, build_user_actor(), predecessor.id)
            for dependent, predecessor in [(first, second), (second, first)]
        )
    )
    assert results.count(None) == 1


@pytest.mark.skipif(connection.vendor != "postgresql", reason="Only PostgreSQL ends an idle transaction.")
def test_the_idle_transaction_timeout_is_disabled_only_in_a_read_snapshot():
    def get_idle_timeout():
        with connection.cursor() as cursor:
            return cursor.execute("SHOW idle_in_transaction_session_timeout").fetchone()[0]

    with read_snapshot():
        assert get_idle_timeout() == "0"
    assert get_idle_timeout() == "10s"


@pytest.mark.parametrize(
    "path",
    [
        "/api/v1/tasks/{task.id}",
        "/api/v1/workflows/{task.workflow_id}/tasks",
        "/api/v1/workspaces/{task.workspace_id}/tasks?state=IN_PROGRESS",
        "/boards/{task.workflow_id}",
        "/tasks/{task.id}",
    ],
)
def test_a_task_that_is_read_as_its_turn_ends_comes_from_one_snapshot(monkeypatch, path):
    task = create_task_with_steps(WORK, DONE)
    turns, derive_wait_reasons, api = (
        [claim_next_turn(task)],
        wait_reasons.derive_wait_reasons,
        Api.for_member(task.workspace),
    )
    api.client.force_login(api.user)

    def finish_turn_and_derive_reasons(rows):
        if turns:
            run_concurrently(turns.pop().finish)
        return derive_wait_reasons(rows)

    monkeypatch.setattr(wait_reasons, "derive_wait_reasons", finish_turn_and_derive_reasons)
    response = api.client.get(path.format(task=task))
    if path.startswith("/api/"):
        [task_data] = response.json().get("tasks", [response.json()])
        assert (task_data["state"], task_data["waiting_on"]["kind"]) == ("IN_PROGRESS", "agent")
    else:
        assert ('class="card working"' if path.startswith("/boards/") else "The agent is working.") in response.text
    assert get_task_state(task) == "COMPLETED"
