"""Required checks and approvals, and the operations with which an agent must not bypass them."""

from functools import partial

import pytest

from kandev.core.errors import ApplicationError, Conflict, Forbidden
from tasks import lifecycle
from tasks.lifecycle.dispatch import file_claims, run_reports
from tasks.lifecycle.maintenance.reconciler import reconcile_tasks, recover_host
from tasks.models import State
from tasks.schemas.requests import AnswerItem, Reply, TaskPatch
from tests.factories import DONE, NEXT, WORK, TaskFactory, build_user_actor, create_workflow
from tests.lifecycle.helpers import (
    APPROVAL,
    CHECKED,
    answer_question,
    ask_question,
    build_action,
    build_external_agent_actor,
    build_guarded_move,
    build_work_step,
    cancel_turn,
    claim_run_of_type,
    complete_tasks,
    create_child_task,
    create_repository_task,
    create_task_in_workspace,
    create_task_with_steps,
    create_waiting_parent,
    finish_checks,
    get_step,
    get_stored_signal,
    get_task_state,
    move_task,
    run_checks,
    send_message,
    set_state,
    start_task,
)
from tests.support.fake_runner import claim_next_turn, claim_run, get_step_name, get_wait_reason, reload_task
from workflows.models import Repository

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


GATES = {"approval": build_work_step(APPROVAL), "check": CHECKED}
parametrize_gates = pytest.mark.parametrize("gate", GATES.values(), ids=GATES)


def test_checks_run_after_the_signal_and_the_step_moves_when_they_pass():
    task = create_repository_task(CHECKED, DONE)
    turn = claim_next_turn()
    turn.signal()
    assert claim_run() is None
    turn.end()
    check = claim_run_of_type(task, file_claims.CheckClaim)
    commands = {name: (command.command, command.timeout) for name, command in check.commands.items()}
    assert (commands, check.worktree) == ({"tests": ("make test", 1800)}, turn.claim.worktree)
    assert (get_step_name(task), get_wait_reason(task).kind) == ("s0", "check")
    finish_checks(check)
    assert get_task_state(task) == "COMPLETED"


def test_a_failed_check_keeps_the_step_clears_the_signal_and_sends_the_output_back():
    task = create_repository_task(CHECKED, DONE)
    claim_next_turn().finish()
    run_checks(task, passed=False, output="2 failed\n{task_id}")
    assert (get_step_name(task), get_stored_signal(task)) == ("s0", None)
    prompt = claim_next_turn().finish().prompt
    assert "> 2 failed\n> {task_id}" in prompt and "signal again" in prompt
    run_checks(task)
    assert get_task_state(task) == "COMPLETED"


def test_a_guard_routes_a_failed_check_and_the_next_prompt_has_its_output():
    routes = [
        build_guarded_move("move_to_next", checks="passed"),
        build_guarded_move("move_to_previous", checks="failed"),
    ]
    task = create_repository_task(WORK, build_work_step(routes, required_checks=["tests"]), DONE)
    for _ in range(2):
        claim_next_turn().finish()
    run_checks(task, passed=False, output="2 failed")
    assert get_step_name(task) == "s0"
    assert "2 failed" in claim_next_turn().end().prompt
    assert claim_run() is None


def test_an_unrelated_guard_does_not_bypass_a_failed_check():
    task = create_repository_task(
        build_work_step([build_guarded_move("move_to_next", blockers=True)], required_checks=["tests"]), DONE
    )
    claim_next_turn().finish(blockers="The tests fail.")
    run_checks(task, passed=False)
    assert get_step_name(task) == "s0"


@pytest.mark.parametrize(
    "create_task", [create_repository_task, create_task_with_steps], ids=["undefined", "no repository"]
)
def test_a_check_that_is_not_defined_is_held_and_named_in_the_wait_reason(create_task):
    task = create_task(build_work_step(required_checks=["lint"]), DONE)
    claim_next_turn().finish()
    assert (claim_run(), get_step_name(task)) == (None, "s0")
    assert get_wait_reason(task).needs_person and '"lint"' in get_wait_reason(task).detail


def test_a_held_check_runs_once_it_is_defined_and_the_task_is_started():
    task = create_repository_task(build_work_step(required_checks=["lint"]), DONE)
    claim_next_turn().finish()
    assert claim_run() is None
    Repository.objects.update(checks={"lint": "make lint"})
    start_task(task)
    run_checks(task)
    assert get_task_state(task) == "COMPLETED"


@pytest.mark.parametrize("completion_path", ["manual", "cancel", "ungated"])
def test_checks_run_however_the_step_is_completed(completion_path):
    task = create_repository_task(
        {
            **CHECKED,
            "cancel_triggers_turn_complete": True,
            "auto_advance_requires_signal": completion_path != "ungated",
        },
        DONE,
    )
    turn = claim_next_turn()
    cancel_turn(turn) if completion_path == "cancel" else turn.end()
    if completion_path == "manual":
        lifecycle.complete_step_manually(task, build_user_actor())
    assert get_step_name(task) == "s0"
    run_checks(task)
    assert get_step_name(task) == "s1"


@pytest.mark.parametrize("interruption", ["message", "move"])
def test_superseded_checks_do_not_move_the_task(interruption):
    task = create_repository_task({}, CHECKED, DONE)
    move_task(task, "s1")
    claim_next_turn().finish()
    check = claim_run_of_type(task, file_claims.CheckClaim)
    send_message(task) if interruption == "message" else (move_task(task, "s0"), move_task(task, "s1"))
    finish_checks(check)
    assert get_step_name(task) == "s1"
    claim_next_turn(task)


def test_a_check_that_was_interrupted_runs_again():
    task = create_repository_task(CHECKED, DONE)
    claim_next_turn().finish()
    claim_run_of_type(task, file_claims.CheckClaim)
    recover_host()
    run_checks(task)
    assert get_task_state(task) == "COMPLETED"


@pytest.mark.parametrize(("blockers", "target"), [("No key.", "s0"), ("", "s2"), ("  ", "s2")])
def test_the_blockers_guard_routes_the_task(blockers, target):
    task = create_task_with_steps(
        {}, build_work_step([build_guarded_move("move_to_previous", blockers=True), *NEXT]), {}
    )
    move_task(task, "s1")
    claim_next_turn().finish(blockers=blockers)
    assert get_step_name(task) == target


def test_approval_holds_a_move_until_a_user_approves():
    task = create_task_with_steps(build_work_step(APPROVAL), WORK)
    claim_next_turn().finish(handoff="Handoff text.")
    reconcile_tasks()
    assert (get_step_name(task), get_wait_reason(task).kind, get_wait_reason(task).needs_person) == (
        "s0",
        "approval",
        True,
    )
    lifecycle.approve_move(task, build_user_actor())
    assert "Handoff text." in claim_next_turn().prompt
    assert get_step_name(task) == "s1"


def test_an_approval_cannot_be_given_in_advance_or_twice():
    task = create_task_with_steps(build_work_step(APPROVAL), build_work_step(APPROVAL), DONE)
    for step_name in ("s1", "s2"):
        with pytest.raises(Conflict):
            lifecycle.approve_move(task, build_user_actor())
        claim_next_turn().finish()
        lifecycle.approve_move(task, build_user_actor())
        assert get_step_name(task) == step_name


def test_an_approval_for_an_earlier_visit_is_rejected():
    task = create_task_with_steps(build_work_step(APPROVAL), build_work_step(APPROVAL), DONE)
    claim_next_turn().finish()
    lifecycle.approve_move(task, build_user_actor(), visit=1)
    claim_next_turn().finish()
    with pytest.raises(Conflict):
        lifecycle.approve_move(task, build_user_actor(), visit=1)
    assert get_step_name(task) == "s1"


def test_a_message_withdraws_the_move_that_waited_for_approval():
    task = create_task_with_steps(build_work_step(APPROVAL), DONE)
    claim_next_turn().finish()
    send_message(task, "Change it.")
    with pytest.raises(Conflict):
        lifecycle.approve_move(task, build_user_actor())
    claim_next_turn().finish()
    assert get_wait_reason(task).kind == "approval"


def test_a_wake_that_needs_approval_waits_for_it():
    parent = create_waiting_parent(APPROVAL)
    child = create_child_task(parent)
    complete_tasks(child)
    assert get_wait_reason(parent).kind == "approval"
    lifecycle.approve_move(parent, build_user_actor())
    assert str(child.id) in claim_next_turn(parent).prompt


def test_completing_a_step_manually_does_not_approve_its_move():
    task = create_task_with_steps(build_work_step(APPROVAL), DONE)
    lifecycle.complete_step_manually(task, build_user_actor())
    assert get_wait_reason(task).kind == "approval"


@pytest.mark.parametrize(
    "command", ["approve_move", "complete_step_manually", "start_task", "cancel_turn", "stop_agent"]
)
def test_an_agent_cannot_call_a_user_only_command(command):
    task = create_task_with_steps(build_work_step(APPROVAL, cancel_triggers_turn_complete=True), DONE)
    for actor in (claim_next_turn().finish().actor, build_external_agent_actor()):
        with pytest.raises(Forbidden):
            getattr(lifecycle, command)(task, actor)


@parametrize_gates
@pytest.mark.parametrize("steps_before", [0, 1])
def test_an_agent_cannot_move_or_complete_a_task_past_a_gate(gate, steps_before):
    task = create_repository_task(*[WORK] * steps_before, gate, {"name": "after"}, {**DONE, "name": "done"})
    other_workflow = create_workflow({}, DONE, workspace=task.workspace)
    for actor in (claim_next_turn().actor, build_external_agent_actor()):
        attempts = [
            partial(move_task, task, "after", actor),
            partial(move_task, task, "done", actor),
            partial(set_state, task, "COMPLETED", actor),
            partial(lifecycle.set_states, [task.id], actor, State.COMPLETED),
            partial(lifecycle.update_task, task, actor, TaskPatch(state="COMPLETED")),
            partial(lifecycle.update_task, task, actor, TaskPatch(workflow_step_id=get_step(task, "after").id)),
            partial(lifecycle.move_task, task, actor, workflow_id=other_workflow.id, step_id=None),
        ]
        for attempt in attempts:
            with pytest.raises(Forbidden):
                attempt()
    assert (get_step_name(task), reload_task(task).is_open, reload_task(task).current_visit.pending_move) == (
        "s0",
        True,
        None,
    )


@parametrize_gates
def test_an_agent_cannot_create_or_move_a_task_beyond_a_gate(gate):
    workflow = create_workflow({}, gate, {}, DONE)
    step_id_after_gate = workflow.steps.get(name="s2").id
    for fields in ({"workflow_step_id": step_id_after_gate}, {"state": "COMPLETED"}):
        with pytest.raises(Forbidden):
            TaskFactory(workflow=workflow, actor=build_external_agent_actor(), **fields)
    with pytest.raises(Forbidden):
        lifecycle.move_task(
            create_task_in_workspace(workflow), build_external_agent_actor(), step_id=step_id_after_gate
        )


@parametrize_gates
def test_an_agent_can_always_fail_a_task_but_not_complete_it_from_there(gate):
    task = create_repository_task(gate, DONE)
    turn = claim_next_turn()
    ask_question(turn)
    set_state(task, "FAILED", turn.actor)
    for attempt in (partial(set_state, task, "COMPLETED"), partial(move_task, task, "s1")):
        with pytest.raises(Forbidden):
            attempt(build_external_agent_actor())
    assert get_task_state(task) == "FAILED"


@parametrize_gates
def test_an_agent_on_a_rework_step_placed_after_the_gate_cannot_bypass_the_gate(gate):
    task = create_repository_task(gate, build_work_step([build_action("move_to_previous")]), DONE)
    move_task(task, "s1")
    turn = claim_next_turn()
    for attempt in (partial(move_task, task, "s2"), partial(set_state, task, "COMPLETED")):
        with pytest.raises(Forbidden):
            attempt(turn.actor)


def test_a_parent_cannot_reopen_a_child_beyond_a_gate_that_a_user_moved_it_back_before():
    parent = create_task_with_steps(WORK)
    parent_actor = claim_next_turn().actor
    child = create_child_task(parent, {}, build_work_step(APPROVAL), WORK, DONE)
    move_task(child, "s2")
    claim_next_turn(child).end()
    move_task(child, "s0")
    lifecycle.stop_task(child, parent_actor)
    send_message(child, "Carry on.", parent_actor)
    assert get_step_name(child) == "s0"


@parametrize_gates
def test_an_agent_may_move_a_task_up_to_a_gate_and_back_and_a_user_past_it(gate):
    task = create_repository_task({}, gate, DONE)
    for step_name, actor in [
        ("s1", build_external_agent_actor()),
        ("s0", build_external_agent_actor()),
        ("s2", build_user_actor()),
    ]:
        move_task(task, step_name, actor)
        assert get_step_name(task) == step_name


def test_an_agent_cannot_move_or_complete_a_task_past_an_open_question():
    task = create_task_with_steps(WORK, {}, DONE)
    turn = claim_next_turn()
    ask_question(turn)
    for actor in (turn.actor, build_external_agent_actor()):
        for attempt in (partial(move_task, task, "s1"), partial(set_state, task, "COMPLETED")):
            with pytest.raises(Forbidden, match="question"):
                attempt(actor)


def test_a_move_deferred_before_a_question_does_not_bypass_it():
    task = create_task_with_steps(WORK, DONE)
    turn = claim_next_turn()
    move_task(task, "s1", turn.actor)
    question = ask_question(turn)
    turn.end()
    answer_question(question)
    assert get_step_name(task) == "s0"


def test_an_agent_cannot_bypass_its_question_by_failing_and_reopening_its_task():
    task = create_task_with_steps(WORK, DONE)
    turn = claim_next_turn()
    ask_question(turn)
    set_state(task, "FAILED", turn.actor)
    for state in ("COMPLETED", "IN_PROGRESS"):
        with pytest.raises(ApplicationError):
            set_state(task, state, turn.actor)


def test_an_agent_cannot_answer_its_own_question_or_grant_its_own_permission():
    task = create_task_with_steps(WORK, DONE)
    turn = claim_next_turn()
    permission_id = run_reports.request_permission(task.id, turn.claim.run_id, "Run a command", "")
    for question_id, item_id, option in [(ask_question(turn).id, "q1", "Red"), (permission_id, "permission", "Allow")]:
        reply = Reply(answers=[AnswerItem(question_id=item_id, selected_options=[option])])
        with pytest.raises(Forbidden):
            lifecycle.answer_question(question_id, turn.actor, reply)


@pytest.mark.parametrize("build_actor", [build_user_actor, build_external_agent_actor])
def test_only_the_workflow_moves_a_task_to_a_step_that_forbids_manual_moves(build_actor):
    task = create_task_with_steps(WORK, {"allow_manual_move": False})
    with pytest.raises(Forbidden):
        move_task(task, "s1", build_actor())
    claim_next_turn().finish()
    assert get_step_name(task) == "s1"
