"""Query counts and prompt sizes that must not grow with the number of tasks."""

from uuid import uuid4

import pytest
from django.db import connection
from django.db.models.functions import Now
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from kandev.core.errors import ApplicationError
from tasks import lifecycle
from tasks.lifecycle.maintenance.reconciler import reconcile_tasks, sweep_tasks
from tasks.lifecycle.rules import child_summaries
from tasks.models import Task
from tasks.queries.inbox import list_inbox_items
from tasks.queries.wait_reasons import get_wait_reasons
from tasks.schemas.requests import NewTask
from tests.factories import DONE, QUEUE_RUN, WORK, TaskFactory, build_user_actor
from tests.lifecycle.helpers import (
    ask_question,
    complete_tasks,
    copy_task,
    create_child_task,
    create_child_tasks,
    create_task_in_workspace,
    create_task_with_steps,
    create_waiting_parent,
    get_child_summaries,
    send_message,
    set_state,
)
from tests.support.fake_runner import claim_next_turn, claim_run
from workflows.services import records

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


def count_queries(operation, *arguments):
    with CaptureQueriesContext(connection) as captured:
        operation(*arguments)
    return len(captured)


def test_completing_a_child_costs_the_same_with_ten_siblings_as_with_a_thousand():
    def measure_query_counts(count):
        parent = create_waiting_parent(QUEUE_RUN)
        first, last, *_ = copy_task(create_child_task(parent), count)
        first_query_count = count_queries(complete_tasks, first)
        parent.children.exclude(id=last.id).update(state="COMPLETED", finished_at=Now(), completion_cycle=1)
        last_query_count = count_queries(complete_tasks, last)
        assert len(get_child_summaries(parent)) == count
        claim_next_turn(parent)
        return first_query_count, last_query_count

    assert measure_query_counts(10) == measure_query_counts(1000)


def test_a_wake_for_a_thousand_children_fits_a_prompt_with_failures_first():
    parent = create_waiting_parent(QUEUE_RUN)
    *_, last = copy_task(create_child_task(parent), 1000)
    siblings = parent.children.exclude(id=last.id)
    siblings.update(state="COMPLETED", finished_at=Now(), completion_cycle=1, summary="long " * 1000)
    Task.objects.filter(id=last.id).update(created_at=timezone.now())
    set_state(last, "FAILED")
    prompt = claim_next_turn(parent).prompt
    assert len(prompt) < 100_000 and "1000 subtasks" in prompt and "list_related_tasks_kandev" in prompt
    assert prompt.index(str(last.id)) < prompt.index("COMPLETED")


def test_a_wake_stores_a_bounded_number_of_summaries_and_counts_the_other_children(monkeypatch):
    monkeypatch.setattr(child_summaries, "MAX_SUMMARY_COUNT", 3)
    parent = create_waiting_parent(QUEUE_RUN)
    *completed, conflicting, failed = create_child_tasks(parent, 7)
    Task.objects.filter(id=conflicting.id).update(merge_conflicts=["a.py"])
    complete_tasks(*completed, conflicting)
    set_state(failed, "FAILED")
    listed_ids = [summary["task_id"] for summary in get_child_summaries(parent)]
    assert listed_ids == [str(task.id) for task in (completed[0], conflicting, failed)]
    prompt = claim_next_turn(parent).prompt
    assert "your 7 subtasks" in prompt and "4 more did not fit here, of which 0 did not succeed" in prompt


def test_an_oversized_summary_is_truncated_and_never_rejected():
    parent = create_waiting_parent()
    link = "https://example.com/org/repo/pull/7"
    claim_next_turn(create_child_task(parent, WORK, DONE)).finish(f"{'word ' * 10_000}{link} \x00 {'word ' * 100_000}")
    prompt = claim_next_turn(parent).prompt
    assert len(prompt) < 20_000 and link in prompt


def test_wait_reasons_take_a_fixed_number_of_queries():
    def measure_query_counts(count):
        parent = create_waiting_parent()
        copy_task(create_child_task(parent), count)
        rows = list(Task.objects.filter(workspace=parent.workspace).values())
        return count_queries(get_wait_reasons, rows), count_queries(list_inbox_items, [parent.workspace_id])

    assert measure_query_counts(3) == measure_query_counts(100)


def test_a_dependency_costs_the_same_at_the_end_of_a_long_chain_as_of_a_short_one():
    def measure_query_count(length):
        last = create_task_with_steps({})
        for _ in range(length):
            last = create_task_in_workspace(last, blocked_by=[last.id])
        return count_queries(lambda: create_task_in_workspace(last, blocked_by=[last.id]))

    assert measure_query_count(2) == measure_query_count(30)


def test_deleting_many_predecessors_checks_each_dependent_once():
    root = create_task_with_steps({})
    predecessors = [child.id for child in create_child_tasks(root, 10)]
    dependent = create_task_in_workspace(root, blocked_by=predecessors)
    with CaptureQueriesContext(connection) as captured:
        lifecycle.delete_task(root, build_user_actor(), cascade=True)
    assert sum(query["sql"].startswith('SELECT "tasks_dependency"."id"') for query in captured) <= 3
    assert [event.kind for event in dependent.events.all()].count("predecessor") == 10


def test_a_bulk_call_limits_the_total_number_of_predecessors():
    request = NewTask(title="T", workspace_id=create_task_with_steps({}).workspace_id, blocked_by=[uuid4()] * 200)
    with pytest.raises(ApplicationError, match="10,000 predecessors"):
        lifecycle.create_tasks(build_user_actor(), [request] * 51)


def test_a_prompt_costs_the_same_however_many_saved_prompts_it_names():
    def measure_query_count(count):
        return count_queries(
            claim_next_turn,
            create_task_with_steps({**WORK, "prompt": " ".join(f"@name{index}" for index in range(count))}),
        )

    measure_query_count(1)  # The first turn also registers the host.
    assert measure_query_count(1) == measure_query_count(100)


def test_a_full_step_does_not_scan_its_entry_queue_for_each_slot():
    def measure_query_count(queue_length):
        root = create_task_with_steps({"wip_limit": 3})
        *_, queued = (TaskFactory(parent=root) for _ in range(5))
        copy_task(TaskFactory(parent=queued), queue_length)
        return count_queries(lambda: TaskFactory(workflow=root.workflow))

    assert measure_query_count(2) == measure_query_count(50)


def test_a_rejected_delete_loads_no_task():
    task = create_task_with_steps({})
    for row in (task.workflow, task.workspace):
        with CaptureQueriesContext(connection) as captured, pytest.raises(ApplicationError, match="used by 1 task"):
            records.delete_records([row])
        assert not any('"tasks_task"."title"' in query["sql"] for query in captured)


def test_the_reconciler_and_the_sweep_skip_tasks_that_wait_for_a_user_or_a_predecessor():
    def add_tasks_and_count_queries():
        parent = create_waiting_parent()
        child = create_child_task(parent)
        send_message(parent, "Ask me.")
        ask_question(turn := claim_next_turn(parent))
        turn.end()
        complete_tasks(child)
        create_task_in_workspace(parent, blocked_by=[parent.id])
        return count_queries(reconcile_tasks), count_queries(sweep_tasks)

    assert add_tasks_and_count_queries() == add_tasks_and_count_queries()


def test_a_parent_gets_one_prompt_for_all_children_blocked_by_one_failure():
    parent = create_waiting_parent()
    first = create_child_task(parent)
    dependents = create_child_tasks(parent, 20, blocked_by=[first.id])
    set_state(first, "FAILED")
    prompt = claim_next_turn(parent).end().prompt
    assert all(str(task.id) in prompt for task in dependents) and claim_run() is None
