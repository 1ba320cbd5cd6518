"""The Runs tab, and the marks that stopped turns leave in the conversation."""

from datetime import timedelta
from uuid import uuid4

import pytest
from django.utils import timezone

from tasks import lifecycle
from tasks.lifecycle.dispatch.run_outcome import RunOutcome
from tasks.models import Run, State
from tasks.queries.run_status import get_run_status
from tasks.templatetags.board import format_duration
from tests.board.helpers import create_running_task
from tests.board.html_page import get_page
from tests.factories import TaskFactory, build_user_actor

PASSED_CHECK, FAILED_CHECK = ({"name": name, "passed": name == "lint", "output": ""} for name in ("lint", "tests"))


@pytest.mark.parametrize(
    ("fields", "expected_label"),
    [
        ({"kind": "check", "result": {"checks": [PASSED_CHECK]}}, "Passed"),
        ({"kind": "check", "result": {"checks": [PASSED_CHECK, FAILED_CHECK]}}, "Failed"),
        ({"kind": "merge", "source_id": uuid4(), "result": {"conflicts": []}}, "Merged"),
        ({"kind": "merge", "result": {"conflicts": []}}, "Done"),
        ({"kind": "merge", "result": {"conflicts": ["a"]}}, "Conflict"),
        ({"error": "It reached its output limit."}, "Ended early"),
        ({"result": {"sent_with": "id"}}, "Sent later"),
        ({"status": "cancelled", "stop": "stop"}, "Stopped"),
        ({"status": "running", "stop": "cancel"}, "Stopping"),
        ({"status": "ready"}, "Queued"),
        ({"status": "ready", "not_before": timezone.now() + timedelta(days=1)}, "Retrying"),
    ],
)
def test_status_is_the_result_of_the_run(fields, expected_label):
    assert get_run_status(Run(**{"status": "done", **fields})).label == expected_label


def test_every_stored_status_has_a_label():
    assert all(get_run_status(Run(status=status)).label for status in Run.Status)


def test_duration_has_its_two_largest_units():
    expected = {0.04: "0.0s", 9.97: "10s", 59.6: "1m", 119: "1m 59s", 7140: "1h 59m", 3605: "1h", 172_000: "1d 23h"}
    assert {seconds: format_duration(seconds) for seconds in expected} == expected


@pytest.mark.parametrize(("tab", "id_prefix", "page_size"), [("runs", "run-", 50), ("checks", "check-", 10)])
def test_pages_list_every_run_once(client, workflow, tab, id_prefix, page_size):
    task, now = TaskFactory(workflow=workflow), timezone.now()
    fields = {"kind": "check", "status": "done", "result": {"checks": [FAILED_CHECK]}, "visit": 1, "ended_at": now}
    runs = Run.objects.bulk_create(
        Run(task=task, number=number, step_id=task.workflow_step_id, started_at=now - timedelta(seconds=119), **fields)
        for number in range(page_size + 1)
    )
    first, second = (get_page(client, f"/tasks/{task.id}/{tab}?from={start}") for start in (0, page_size))
    listed_ids = [element_id[:36] for page in (first, second) for element_id in page.list_ids(id_prefix)]
    assert listed_ids == [str(run.id) for run in reversed(runs)]
    assert f"1–{page_size} of {page_size + 1} Next" in first.text and f'href="?from={page_size}"' in first.html
    assert tab == "checks" or ("#0 Check Failed checks: tests Failed" in second.text and "1m 59s" in second.text)


@pytest.mark.parametrize(
    ("stop_turn", "expected_mark"),
    [
        (lifecycle.cancel_turn, "The turn was cancelled."),
        (lifecycle.stop_agent, "The agent was stopped during this turn."),
        (lifecycle.archive_task, "The agent was stopped during this turn."),
        (lambda *arguments: lifecycle.send_message(*arguments, "Wait.", interrupt=True), "The turn was interrupted."),
    ],
)
def test_stopped_turn_leaves_a_mark_in_an_open_conversation(client, workflow, stop_turn, expected_mark):
    task, turn = create_running_task(workflow)
    update_url = get_page(client, f"/tasks/{task.id}").get_attribute("cursor", "data-url")
    stop_turn(task.id, build_user_actor())
    turn.end(RunOutcome.HALTED)
    assert get_page(client, update_url).text.endswith(expected_mark)


@pytest.mark.parametrize(
    ("outcome", "expected_mark"),
    [(RunOutcome.FAILED, "The turn failed. Exit 1."), (RunOutcome.LOST, "The turn was interrupted. Exit 1.")],
)
def test_crashed_turn_leaves_a_mark_in_an_open_conversation(client, workflow, outcome, expected_mark):
    task, turn = create_running_task(workflow)
    update_url = get_page(client, f"/tasks/{task.id}").get_attribute("cursor", "data-url")
    turn.end(outcome, error="Exit 1.")
    assert get_page(client, update_url).text.endswith(expected_mark)


def test_completed_task_does_not_show_the_error_of_its_earlier_failure(client, workflow):
    task = TaskFactory(workflow=workflow)
    task.state, task.error = State.FAILED, "Exit 1."
    task.save()
    assert "Exit 1." in get_page(client, f"/tasks/{task.id}").text
    lifecycle.set_state(task, build_user_actor(), State.COMPLETED)
    assert "Exit 1." not in get_page(client, f"/tasks/{task.id}").text


@pytest.mark.parametrize(("is_own_worktree", "expected_label"), [(True, "Commit the work"), (False, "Merge in")])
def test_chart_and_table_give_a_merge_run_the_same_label(client, workflow, is_own_worktree, expected_label):
    task, turn = create_running_task(workflow)
    turn.end()
    task.refresh_from_db()
    payload = {"title": "Other", "worktree_id": str(task.worktree_id if is_own_worktree else uuid4())}
    task.runs.update(kind="merge", cause="", payload=payload)
    page = get_page(client, f"/tasks/{task.id}/runs")
    assert f"<title>{expected_label} #1" in page.html and f"#1 {expected_label}" in page.text
