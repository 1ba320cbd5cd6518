"""Attached sessions: the user launches the agent, so the runner observes no turns."""

from pathlib import Path

import pytest

from kandev.core.errors import ApplicationError, Conflict, Forbidden
from tasks import lifecycle
from tasks.actor import Actor
from tasks.lifecycle.dispatch import file_claims
from tasks.schemas.requests import QuestionItem
from tests.factories import DONE, NEXT, QUEUE_RUN, WORK, build_user_actor
from tests.lifecycle.helpers import (
    CHECKED,
    answer_question,
    build_work_step,
    claim_run_of_type,
    complete_tasks,
    create_child_task,
    create_repository_task,
    create_task_in_workspace,
    create_task_with_steps,
    finish_checks,
    get_spec_branch,
    get_task_state,
    run_merge,
    send_message,
    start_task,
)
from tests.support.fake_runner import claim_next_turn, claim_run, get_step_name, get_wait_reason, reload_task

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


class AttachedAgent:
    def __init__(self, task):
        self.task = task
        self.session = lifecycle.attach_session(task.id, build_user_actor(), Path("/home/me/project"))
        self.actor = Actor.for_session(self.session.id, task.id)

    def collect_prompts(self):
        return lifecycle.collect_prompts(self.task.id, self.session.id)

    def signal(self):
        return lifecycle.signal_step(self.task.id, self.actor, summary="Done.")


def attach_prompted_agent(task):
    agent = AttachedAgent(task)
    agent.collect_prompts()
    return agent


def test_an_attached_agent_collects_its_prompts_once_and_none_is_launched():
    task = create_task_with_steps(build_work_step(prompt="Build it."), DONE)
    agent = AttachedAgent(task)
    send_message(task)
    assert claim_run() is None
    entry, message = agent.collect_prompts()
    assert "Build it." in entry and "last action" in entry and message == "Hello."
    assert (agent.collect_prompts(), get_wait_reason(task).kind) == ([], "agent")


def test_a_signal_ends_an_attached_agents_turn():
    task = create_task_with_steps(WORK, WORK, DONE)
    agent = attach_prompted_agent(task)
    assert agent.signal()["accepted"]
    assert get_step_name(task) == "s1"
    assert "# Step: s1" in agent.collect_prompts()[0]
    agent.signal()
    assert get_task_state(task) == "COMPLETED"


def test_a_repeated_signal_cannot_complete_a_step_whose_prompt_was_not_collected():
    task = create_task_with_steps(WORK, WORK, DONE)
    agent = attach_prompted_agent(task)
    agent.signal()
    with pytest.raises(Conflict):
        agent.signal()
    assert get_step_name(task) == "s1"


def test_an_uncollected_message_clears_the_signal():
    task = create_task_with_steps(WORK, DONE)
    agent = attach_prompted_agent(task)
    send_message(task, "One more thing.")
    agent.signal()
    [prompt] = agent.collect_prompts()
    assert get_step_name(task) == "s0" and "One more thing." in prompt and "signal again" in prompt


def test_uncollected_prompts_do_not_block_a_wake():
    parent = create_task_with_steps(build_work_step(on_children_completed=NEXT), WORK)
    agent = AttachedAgent(parent)
    complete_tasks(create_child_task(parent, title="The lexer"))
    assert get_step_name(parent) == "s1"
    [prompt] = agent.collect_prompts()
    assert "The lexer" in prompt


def test_checks_run_in_the_attached_working_directory():
    task = create_repository_task(CHECKED, DONE)
    agent = attach_prompted_agent(task)
    agent.signal()
    check = claim_run_of_type(task, file_claims.CheckClaim)
    assert (check.worktree.path, check.worktree.id) == (Path("/home/me/project"), None)
    finish_checks(check, passed=False, output="2 failed")
    assert "2 failed" in agent.collect_prompts()[0]


def test_nothing_is_merged_in_the_attached_working_directory_and_the_summaries_name_the_branches():
    parent = create_repository_task(build_work_step(on_children_completed=QUEUE_RUN))
    agent = attach_prompted_agent(parent)
    child = create_child_task(parent, WORK, DONE, actor=agent.actor)
    branch = get_spec_branch(claim_next_turn(child).finish().claim.worktree)
    assert get_spec_branch(run_merge(child).worktree) == branch
    assert claim_run() is None
    assert f"branch {branch}, not merged" in agent.collect_prompts()[0]


def test_a_question_blocks_an_attached_agents_move_and_the_answer_is_its_next_prompt():
    task = create_task_with_steps(WORK, DONE)
    agent = attach_prompted_agent(task)
    question = lifecycle.ask_question(task, agent.actor, [QuestionItem(prompt="Which?", options=[{"label": "Blue"}])])
    agent.signal()
    answer_question(question)
    assert get_step_name(task) == "s0" and "Blue" in agent.collect_prompts()[0]


def test_a_prompt_for_a_disconnected_agent_needs_a_user_and_stays_queued():
    task = create_task_with_steps(WORK)
    agent = attach_prompted_agent(task)
    lifecycle.disconnect_session(task.id, agent.session.id)
    send_message(task)
    assert (get_wait_reason(task).kind, get_wait_reason(task).needs_person) == ("attached_agent", True)
    reattached_agent = AttachedAgent(task)
    assert reattached_agent.session.id == agent.session.id and "Hello." in reattached_agent.collect_prompts()[0]


def test_start_replaces_the_attached_agent_with_a_launched_one():
    task = create_task_with_steps(WORK)
    agent = attach_prompted_agent(task)
    start_task(task)
    assert claim_next_turn(task).claim.session_id != agent.session.id
    with pytest.raises(Forbidden):
        agent.signal()


def test_no_agent_attaches_during_a_launched_turn():
    task = create_task_with_steps(WORK)
    claim_next_turn()
    with pytest.raises(Conflict):
        AttachedAgent(task)


def test_an_attached_agents_signal_does_not_bypass_predecessors():
    predecessor = create_task_with_steps({})
    task = create_task_in_workspace(predecessor, {"events": {"on_turn_complete": NEXT}}, DONE)
    agent = attach_prompted_agent(task)
    lifecycle.add_dependency(task, build_user_actor(), predecessor.id)
    agent.signal()
    assert reload_task(task).is_open
    complete_tasks(predecessor)
    assert get_task_state(task) == "COMPLETED"


def test_a_step_that_starts_an_agent_and_waits_for_children_sends_its_prompt_until_a_child_is_open():
    task = create_task_with_steps(
        build_work_step(on_children_completed=QUEUE_RUN, prompt="Build it."), DONE, start_agent=False
    )
    assert "Build it." in AttachedAgent(task).collect_prompts()[0]
    create_child_task(task)
    assert not AttachedAgent(task).collect_prompts()


def test_a_working_directory_that_is_not_utf8_is_rejected():
    with pytest.raises(ApplicationError, match="not UTF-8"):
        lifecycle.attach_session(create_task_with_steps(WORK, DONE), build_user_actor(), Path("/home/caf\udce9"))


def test_start_keeps_an_attached_agent_whose_check_is_pending():
    task = create_repository_task(CHECKED, DONE)
    agent = AttachedAgent(task)
    agent.collect_prompts()
    agent.signal()
    start_task(task)
    assert claim_run_of_type(task, file_claims.CheckClaim).worktree.path == Path("/home/me/project")


def test_attaching_withdraws_a_launched_agents_signal_instead_of_checking_other_files():
    task = create_repository_task(CHECKED, DONE)
    claim_next_turn(task).finish()
    agent = AttachedAgent(task)
    assert (claim_run(), get_step_name(task), len(agent.collect_prompts())) == (None, "s0", 1)
