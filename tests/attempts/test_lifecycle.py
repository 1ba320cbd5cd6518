"""Duplicating a task and keeping an attempt, with a fake runner."""

import pytest

from kandev.core.errors import Conflict, ValidationFailed
from tasks import lifecycle
from tasks.models import Attachment, Attempt, Run, Task
from tasks.queries.attempts import list_attempts
from tests.attempts.helpers import duplicate_task
from tests.factories import DONE, WORK, ProfileFactory, TaskFactory, build_user_actor, create_workflow
from tests.lifecycle.helpers import move_task, patch_task, set_state
from tests.support.fake_runner import claim_next_turn, claim_run, get_wait_reason, list_events, reload_task

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


def create_unstarted_task(**fields):
    return TaskFactory(workflow=create_workflow(WORK, DONE), start_agent=False, **fields)


def keep_attempt(task):
    return lifecycle.keep_attempt(task.id, build_user_actor())


def finish_turns(count):
    for turn in [claim_next_turn() for _ in range(count)]:
        turn.finish()


def test_an_unstarted_task_is_the_first_attempt_and_a_started_one_gets_further_attempts():
    task = create_unstarted_task(description="Add search.")
    first, second = duplicate_task(task, 2)
    assert (first.id, second.description) == (task.id, "Add search.")
    assert {claim_next_turn().task_id for _ in range(2)} == {first.id, second.id}
    attempts = duplicate_task(second, 1)
    assert len({attempt.agent_profile_id for attempt in attempts}) == 3
    claim_next_turn(attempts[2])


def test_a_copy_keeps_the_attachments_of_the_description_after_the_task_is_deleted():
    task = create_unstarted_task()
    Task.objects.filter(id=task.id).update(may_have_attachments=True)
    Attachment.objects.create(task=task, name="log.txt", size=3).chunks.create(offset=0, content=b"log")
    _, copy = duplicate_task(task, 2)
    lifecycle.delete_task(task.id, build_user_actor())
    assert reload_task(copy).may_have_attachments
    assert bytes(copy.attachments.get(name="log.txt").chunks.get().content) == b"log"


def test_no_attempt_completes_until_one_is_kept_and_that_happens_once():
    first, second, third = duplicate_task(create_unstarted_task(), 3)
    finish_turns(3)
    assert [get_wait_reason(task).kind for task in (first, second, third)] == ["attempt"] * 3
    for complete_task in (lambda: set_state(first, "COMPLETED"), lambda: move_task(first, "s1")):
        with pytest.raises(Conflict, match="one of several attempts"):
            complete_task()

    keep_attempt(second)
    keep_attempt(second)
    assert reload_task(second).state == "COMPLETED"
    assert [len(list_events(task, "archived")) for task in (first, second, third)] == [1, 0, 1]

    lifecycle.unarchive_task(first.id, build_user_actor())
    assert (reload_task(first).is_open, get_wait_reason(first).kind) == (True, "attempt")
    for revive_task in (keep_attempt, lambda task: set_state(task, "COMPLETED"), lambda task: duplicate_task(task, 1)):
        with pytest.raises(Conflict, match="Another attempt"):
            revive_task(first)


def test_only_the_kept_attempt_opens_the_pull_request_of_its_workflow():
    workflow = create_workflow(WORK, {"events": {"on_enter": [{"type": "create_pull_request"}]}}, DONE)
    attempts = duplicate_task(TaskFactory(workflow=workflow, start_agent=False), 2)
    finish_turns(2)
    assert claim_run() is None
    assert [get_wait_reason(task).kind for task in attempts] == ["attempt"] * 2
    keep_attempt(attempts[1])
    assert [run.task_id for run in Run.objects.filter(ended_at=None, status="ready")] == [attempts[1].id]


def test_dependents_follow_the_kept_attempt():
    first, second = duplicate_task(create_unstarted_task(), 2)
    dependents = [TaskFactory(workflow=first.workflow, blocked_by=ids) for ids in ([first.id], [first.id, second.id])]
    finish_turns(2)
    assert claim_run() is None
    keep_attempt(second)
    for dependent in dependents:
        assert [row.predecessor_id for row in dependent.dependencies.all()] == [second.id]
        assert not list_events(dependent, "predecessor")
    assert {claim_next_turn().task_id for _ in dependents} == {dependent.id for dependent in dependents}


def test_attempts_wait_for_the_predecessors_of_the_task():
    predecessor = create_unstarted_task()
    attempts = duplicate_task(TaskFactory(workflow=predecessor.workflow, blocked_by=[predecessor.id]), 2)
    assert claim_run() is None
    set_state(predecessor, "COMPLETED")
    assert {claim_next_turn().task_id for _ in attempts} == {attempt.id for attempt in attempts}


def test_the_figures_count_the_turns_and_the_usage_of_each_attempt():
    first, second = duplicate_task(create_unstarted_task(), 2)
    turns = {(turn := claim_next_turn()).task_id: turn for _ in range(2)}
    turns[second.id].signal("Used an index.")
    turns[second.id].end(tokens=1200)
    figures = list_attempts(first.id)
    assert [(row.tokens, row.turn_count) for row in figures] == [(0, 1), (1200, 1)]
    assert figures[1].summary == "Used an index."


def test_a_refused_duplicate_creates_nothing():
    task = create_unstarted_task()
    with pytest.raises(ValidationFailed, match="two or three agents"):
        duplicate_task(task, 1)
    TaskFactory(workflow=task.workflow, blocked_by=[task.id])
    set_state(task, "COMPLETED")
    with pytest.raises(Conflict, match="has been given its result"):
        duplicate_task(task, 2)
    workflow = create_workflow({**WORK, "agent_profile_id": ProfileFactory().id}, DONE)
    with pytest.raises(Conflict, match="sets the agent"):
        duplicate_task(TaskFactory(workflow=workflow), 2)
    assert (Task.objects.count(), Attempt.objects.count()) == (3, 0)


def test_an_undecided_attempt_cannot_change_its_parent():
    first, _ = duplicate_task(create_unstarted_task(), 2)
    with pytest.raises(Conflict, match="one parent"):
        patch_task(first, parent_id=TaskFactory(workflow=first.workflow).id)
