"""The selection of a step's agent profile and session, session modes, and usage."""

import pytest

from kandev.core.errors import Forbidden
from tasks.lifecycle.dispatch import claims, run_reports
from tasks.lifecycle.dispatch.run_outcome import RunOutcome
from tests.factories import DONE, WORK, ProfileFactory, TaskFactory, create_workflow
from tests.lifecycle.helpers import (
    build_action,
    build_work_step,
    create_repository_task,
    create_task_with_steps,
    get_step,
    patch_task,
    send_message,
    start_task,
    update_step,
)
from tests.support.fake_runner import Turn, claim_next_turn, claim_run, get_wait_reason, reload_task

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


def finish_turns_and_get_session_ids(count):
    return [claim_next_turn().finish().claim.session_id for _ in range(count)]


@pytest.mark.parametrize("first_set_index", range(4), ids=["step", "workflow", "task", "workspace"])
def test_the_profile_is_the_steps_else_the_workflows_else_the_tasks_else_the_workspaces(first_set_index):
    step_profile, workflow_profile, task_profile, default_profile = profiles = [
        None
    ] * first_set_index + ProfileFactory.create_batch(4 - first_set_index)
    workflow = create_workflow(
        build_work_step(agent_profile=step_profile),
        agent_profile=workflow_profile,
        workspace__default_agent_profile=default_profile,
    )
    TaskFactory(workflow=workflow, agent_profile_id=task_profile and task_profile.id)
    assert claim_next_turn().claim.profile == profiles[first_set_index]


def test_with_no_profile_the_task_needs_a_user_and_continues_once_it_has_one():
    task = TaskFactory(workflow=create_workflow(WORK, workspace__default_agent_profile=None))
    assert (claim_run(), get_wait_reason(task).kind, get_wait_reason(task).needs_person) == (None, "setup", True)
    patch_task(task, agent_profile_id=ProfileFactory().id)
    start_task(task)
    claim_next_turn(task).end()
    assert claim_run() is None


def test_a_change_of_profile_changes_the_primary_session_in_the_same_worktree():
    task = create_repository_task(WORK, build_work_step(agent_profile=ProfileFactory()), DONE)
    first = claim_next_turn().finish(handoff="Handoff text.")
    second = claim_next_turn()
    assert first.claim.session_id != second.claim.session_id == reload_task(task).primary_session_id
    assert first.claim.worktree == second.claim.worktree
    assert "You are working on" in second.prompt and "Handoff text." in second.prompt
    with pytest.raises(Forbidden):
        first.signal()


@pytest.mark.parametrize(
    ("end_policy", "start_policy", "is_reused"),
    [("park", "reuse", True), ("park", "new", False), ("complete", "reuse", False)],
)
def test_the_policies_decide_whether_a_profile_resumes_its_conversation(end_policy, start_policy, is_reused):
    steps = (
        build_work_step(profile_session_end_policy=end_policy),
        build_work_step(agent_profile=ProfileFactory()),
        build_work_step(profile_session_start_policy=start_policy),
    )
    task = create_task_with_steps(*steps, DONE)
    first, _, third = finish_turns_and_get_session_ids(3)
    assert (first == third) == is_reused
    assert task.sessions.get(id=first).has_ended == (end_policy == "complete")


def test_a_new_conversation_is_started_once_in_a_visit():
    task = create_task_with_steps(WORK, build_work_step(profile_session_start_policy="new"))
    claim_next_turn().finish()
    claim_next_turn().end()
    send_message(task)
    claim_next_turn()
    assert task.sessions.count() == 2


@pytest.mark.parametrize(("kind", "index"), [("initial", 0), ("step", 1)])
def test_a_session_target_resumes_an_earlier_conversation(kind, index):
    task = create_task_with_steps(*[build_work_step(agent_profile=ProfileFactory()) for _ in range(3)], WORK, DONE)
    step_id = str(get_step(task, "s1").id) if kind == "step" else None
    update_step(task, "s3", session_target={"kind": kind, "step_id": step_id})
    session_ids = finish_turns_and_get_session_ids(4)
    assert session_ids[3] == session_ids[index]


def test_a_live_process_gets_the_next_prompt_without_a_new_token_or_context():
    create_task_with_steps(WORK, WORK)
    first = claim_next_turn().finish().claim
    second = claims.claim_next_run({first.token_hash})
    assert (second.token, second.token_hash) == ("", first.token_hash)
    assert "# Step: s1" in second.prompt and "You are working on" not in second.prompt


def test_a_changed_variable_replaces_the_idle_process_and_keeps_the_conversation():
    task = create_task_with_steps(WORK, DONE)
    first = claim_next_turn().end().claim
    first.profile.env_vars = {"REGION": "new"}
    first.profile.save()
    send_message(task)
    second = claims.claim_next_run({first.token_hash})
    assert second.token and second.acp_session_id and second.profile.env_vars == {"REGION": "new"}


def test_a_replaced_process_can_change_nothing():
    task = create_task_with_steps(WORK, DONE)
    stale_turn = claim_next_turn().end(RunOutcome.LOST)
    claim_next_turn(task)
    with pytest.raises(Forbidden):
        stale_turn.signal()


def test_a_conversation_that_cannot_be_resumed_gets_the_context_and_instructions_again():
    task = create_task_with_steps(build_work_step(prompt="Build it."))
    claim_next_turn().end()
    send_message(task)
    prompt = run_reports.begin_turn(
        task.id, claim_run().run_id, acp_session_id="d", resumed=False, name="test", version="1"
    )
    assert all(part in prompt for part in ("You are working on", "Build it.", "Hello.", "last action"))


def test_reset_agent_context_starts_a_new_conversation_once():
    task = create_task_with_steps(
        WORK, build_work_step(on_enter=[build_action("reset_agent_context"), build_action("auto_start_agent")])
    )
    first = claim_next_turn().finish().claim
    second = Turn(claims.claim_next_run({first.token_hash})).end()
    assert second.claim.token and not second.claim.acp_session_id
    send_message(task)
    assert claim_next_turn().claim.acp_session_id == "c"


@pytest.mark.parametrize("trigger", ["on_exit", "on_turn_complete"])
def test_plan_mode_lasts_until_it_is_disabled(trigger):
    planning_step = build_work_step(on_enter=[build_action("enable_plan_mode"), build_action("auto_start_agent")])
    disabling_step = build_work_step()
    disabling_step["events"][trigger] = [*disabling_step["events"].get(trigger, []), build_action("disable_plan_mode")]
    create_task_with_steps(planning_step, disabling_step, WORK, DONE)
    assert [claim_next_turn().finish().claim.plan_mode for _ in range(3)] == [True, True, False]


def test_set_session_mode_applies_to_the_steps_session_alone():
    mode_step = build_work_step(
        on_enter=[build_action("set_session_mode", mode="careful"), build_action("auto_start_agent")]
    )
    create_task_with_steps(WORK, mode_step, build_work_step(agent_profile=ProfileFactory()), DONE)
    assert [claim_next_turn().finish().claim.mode for _ in range(3)] == ["", "careful", ""]


def test_usage_is_kept_for_each_run_and_task_from_running_totals():
    task = create_task_with_steps(WORK)
    for tokens, session_cost in [(100, 0.5), (40, 0.75), (7, None), (3, 0.25)]:
        send_message(task)
        claim_next_turn().end(tokens=tokens, session_cost=session_cost)
    usage = task.runs.filter(status="done").values_list("tokens", "cost")
    assert list(usage) == [(100, 0.5), (40, 0.25), (7, 0), (3, 0.25)]
    assert (reload_task(task).tokens, reload_task(task).cost) == (150, 1)


def test_a_failed_turns_usage_counts():
    task = create_task_with_steps(WORK)
    claim_next_turn().end(RunOutcome.FAILED, tokens=5)
    assert reload_task(task).tokens == 5
