"""Every unattended loop reaches a limit, which applies a brake. One user action releases the brake."""

from functools import partial

import pytest

from kandev.core.errors import Conflict, Forbidden
from tasks import lifecycle
from tasks.lifecycle.maintenance.reconciler import recover_host
from tasks.models import LimitKind, Task
from tasks.queries.inbox import list_inbox_items
from tasks.schemas.requests import NewTask
from tests.factories import DONE, QUEUE_RUN, WORK, TaskFactory, build_user_actor, create_workflow
from tests.lifecycle.helpers import (
    CHECKED,
    build_action,
    build_external_agent_actor,
    build_work_step,
    count_wake_events,
    create_child_task,
    create_child_tasks,
    create_repository_task,
    create_task_in_workspace,
    create_task_with_steps,
    create_waiting_parent,
    fail_turns,
    move_task,
    run_checks,
    send_message,
    set_state,
    start_task,
)
from tests.support.fake_runner import Turn, claim_next_turn, claim_run, get_wait_reason, reload_task
from workflows.models import Workspace

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


@pytest.fixture
def low_prompt_limit(monkeypatch):
    monkeypatch.setattr("tasks.lifecycle.rules.limits.MAX_PROMPTS", 3)


def run_turns_until_idle(handle_turn, max_turns=120):
    """Call `handle_turn` for each turn until no run is ready, with a restart before each. Return the turn count."""
    for count in range(max_turns):
        recover_host()
        if not (claim := claim_run()):
            return count
        handle_turn(Turn(claim))
    raise AssertionError(f"a run was still ready after max_turns={max_turns} turns")


def has_brake(task):
    return (get_wait_reason(task).kind, get_wait_reason(task).needs_person) == ("brake", True)


def test_two_steps_that_move_to_each_other_stop_after_ten_visits():
    task = create_task_with_steps(WORK, build_work_step([build_action("move_to_previous")]))
    assert run_turns_until_idle(Turn.finish) == 20
    assert has_brake(task) and '"s0" 10 time' in get_wait_reason(task).detail


@pytest.mark.parametrize(
    "release", [start_task, send_message, lambda task: lifecycle.approve_move(task, build_user_actor())]
)
def test_one_user_action_releases_a_brake_and_resets_the_visit_counts(release):
    task = create_task_with_steps(build_work_step(max_visits=2), build_work_step([build_action("move_to_previous")]))
    assert run_turns_until_idle(Turn.finish) == 4
    release(task)
    assert run_turns_until_idle(Turn.finish) >= 4
    assert has_brake(task)


def test_a_users_moves_never_apply_a_brake():
    task = create_task_with_steps({"max_visits": 1}, {"max_visits": 1})
    assert {move_task(task, step_name) for step_name in ("s1", "s0") * 3} == {"applied"}


def test_an_agent_cannot_release_a_brake():
    task = create_task_with_steps(
        build_work_step(max_visits=1), build_work_step([build_action("move_to_previous")]), DONE
    )
    run_turns_until_idle(Turn.finish)
    for attempt in (
        partial(move_task, task, "s2"),
        partial(set_state, task, "COMPLETED"),
        partial(set_state, task, "TODO"),
    ):
        with pytest.raises(Forbidden):
            attempt(build_external_agent_actor())
    send_message(task, actor=build_external_agent_actor())
    assert claim_run() is None and has_brake(task)


def test_a_task_receives_a_hundred_prompts_at_most():
    task = create_task_with_steps(build_work_step(signal_reminders=500))
    assert sum(1 for claim in iter(claim_run, None) if Turn(claim).end()) == 100
    assert has_brake(task)
    start_task(task)
    claim_next_turn(task)


@pytest.mark.parametrize("state", ["TODO", "COMPLETED"])
def test_agents_that_message_each_other_indefinitely_stop_and_need_a_user(state, low_prompt_limit):
    first, second = TaskFactory.create_batch(2, workflow=create_workflow({}), state=state)
    send_message(first)
    assert (
        run_turns_until_idle(
            lambda turn: (send_message(second if turn.task_id == first.id else first, actor=turn.actor), turn.end())
        )
        == 6
    )
    assert first.id in [row["id"] for row, reason in list_inbox_items([first.workspace_id]) if reason.kind == "brake"]


def test_a_child_that_is_reopened_indefinitely_stops():
    def request_or_finish_rework(turn):
        if turn.task_id == child.id:
            return turn.finish()
        send_message(child, "Again.", turn.actor)
        return turn.end()

    parent = create_waiting_parent(QUEUE_RUN)
    child = create_child_task(parent, build_work_step(max_visits=3), DONE)
    assert run_turns_until_idle(request_or_finish_rework) == 6
    assert has_brake(child) and get_wait_reason(parent).task_id == child.id
    start_task(child)
    assert "Again." in claim_next_turn(child).finish().prompt
    assert count_wake_events(parent) == 4


def test_a_check_that_fails_indefinitely_stops(low_prompt_limit):
    task = create_repository_task(CHECKED, DONE)
    for _ in range(3):
        claim_next_turn().finish()
        run_checks(task, passed=False)
    assert claim_run() is None and has_brake(task)


def test_an_agent_that_is_restarted_on_error_indefinitely_stops(low_prompt_limit):
    task = create_task_with_steps(build_work_step(on_agent_error=[build_action("auto_start_agent")]))
    fail_turns(task, 9)
    assert claim_run() is None and has_brake(task)


def test_agents_create_two_hundred_tasks_under_one_root_and_then_the_creator_is_parked():
    root = create_task_with_steps(WORK)
    turn = claim_next_turn()
    request = NewTask(title="Part", workspace_id=root.workspace_id, parent_id=root.id, start_agent=False)
    lifecycle.create_tasks(turn.actor, [request] * 199)
    child = create_child_task(root, WORK, actor=turn.actor)
    turn.end()
    turn = claim_next_turn(child)
    for parent_id in (child.id, None):
        with pytest.raises(Conflict, match="200"):
            lifecycle.create_task(turn.actor, request.model_copy(update={"parent_id": parent_id}))
    turn.end()
    assert (Task.objects.count(), claim_run(), has_brake(child)) == (201, None, True)
    start_task(child)
    assert create_child_task(child, actor=claim_next_turn(child).actor).depth == 2


def test_a_root_task_created_by_an_agent_shares_its_creators_task_limit(monkeypatch):
    monkeypatch.setattr("tasks.lifecycle.rules.limits.MAX_TASKS", 2)
    workflow = create_task_with_steps(WORK).workflow
    for _ in range(2):
        TaskFactory(workflow=workflow, actor=claim_next_turn().actor)
    with pytest.raises(Conflict):
        TaskFactory(workflow=workflow, actor=claim_next_turn().actor)


def test_agents_nest_subtasks_eight_deep_and_users_deeper():
    task = create_task_with_steps({})
    for _ in range(8):
        task = TaskFactory(parent=task, actor=build_external_agent_actor())
    with pytest.raises(Conflict, match="8 deep"):
        TaskFactory(parent=task, actor=build_external_agent_actor())
    assert TaskFactory(parent=task).depth == 9


@pytest.mark.parametrize(("budget_field", "usage_field"), [("token_budget", "tokens"), ("cost_budget", "session_cost")])
def test_a_budget_stops_a_whole_tree_and_one_start_releases_it(budget_field, usage_field):
    root = create_task_with_steps(WORK)
    Workspace.objects.update(**{budget_field: 10})
    claim_next_turn().end(**{usage_field: 6})
    first, second, third = create_child_tasks(root, 3, WORK)
    claim_next_turn(first).end(**{usage_field: 6})
    assert claim_run() is None and has_brake(second) and has_brake(third)
    claim_next_turn(create_task_in_workspace(root, WORK))
    start_task(second)
    assert {claim.task_id for claim in iter(claim_run, None)} == {second.id, third.id}


def test_a_budget_brake_is_released_by_limit_kind_whatever_limit_reason_says():
    root = create_task_with_steps(WORK)
    Workspace.objects.update(token_budget=10)
    claim_next_turn().end(tokens=10)
    first, second, third = create_child_tasks(root, 3, WORK)
    assert claim_run() is None
    assert {reload_task(task).limit_kind for task in (first, second, third)} == {LimitKind.BUDGET}
    Task.objects.filter(id__in=[first.id, third.id]).update(limit_reason="Reworded.")
    Task.objects.filter(id=second.id).update(limit_reason="")
    Task.objects.filter(id=third.id).update(limit_kind=LimitKind.PROMPTS)
    start_task(first)
    assert {claim.task_id for claim in iter(claim_run, None)} == {first.id, second.id}
    assert list(Task.objects.exclude(limit_kind="", limit_reason="")) == [third]
    assert reload_task(root).budget_baseline_tokens == 10
