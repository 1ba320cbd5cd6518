"""Transitions, completion, states and prompts."""

from functools import partial

import pytest

from kandev.core.errors import Conflict
from tasks import lifecycle
from tasks.lifecycle.dispatch.run_outcome import RunOutcome
from tests.factories import (
    AUTO_START,
    DONE,
    NEXT,
    QUEUE_RUN,
    WAIT,
    WORK,
    TaskFactory,
    build_user_actor,
    create_workflow,
)
from tests.lifecycle.helpers import (
    UNGATED,
    build_action,
    build_external_agent_actor,
    build_guarded_move,
    build_work_step,
    complete_tasks,
    create_child_task,
    create_task_in_workspace,
    create_task_with_steps,
    create_waiting_parent,
    get_task_state,
    move_task,
    send_message,
    set_state,
    skip_retry_delays,
    start_task,
    update_step,
)
from tests.support.fake_runner import claim_next_turn, claim_run, get_step_name, get_wait_reason, reload_task
from workflows.models import SavedPrompt

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


def test_every_other_action_runs_and_the_first_move_whose_guard_matches_is_applied():
    data_actions = [build_action("set_workflow_data", key=key, value=1) for key in "ab"]
    moves = [build_guarded_move("move_to_previous", blockers=True), *NEXT, build_action("move_to_previous")]
    task = create_task_with_steps(
        {}, build_work_step([data_actions[0], *moves, data_actions[1]], is_start_step=True), {}
    )
    claim_next_turn().finish()
    assert (get_step_name(task), reload_task(task).workflow_data) == ("s2", {"a": 1, "b": 1})


@pytest.mark.parametrize("kind", ["move_to_next", "move_to_previous", "move_to_step"])
def test_a_move_past_either_end_or_to_the_same_step_does_nothing_and_needs_a_user(kind):
    task = create_task_with_steps(WORK)
    moves = [build_action(kind, step_id=str(task.workflow_step_id))]
    update_step(task, "s0", events={**AUTO_START, "on_turn_complete": moves})
    claim_next_turn().finish()
    assert (reload_task(task).visit, claim_run(), get_wait_reason(task).kind, get_wait_reason(task).needs_person) == (
        1,
        None,
        "nothing",
        True,
    )


def test_a_users_move_to_the_same_step_does_nothing():
    task = create_task_with_steps(WORK)
    claim_next_turn().end()
    assert (move_task(task, "s0"), reload_task(task).visit, claim_run()) == ("already_there", 1, None)


def test_a_move_made_by_on_turn_start_skips_on_enter_and_the_message_is_the_turn():
    target_step = build_work_step(
        on_enter=[build_action("auto_start_agent"), build_action("set_workflow_data", key="entered", value=True)]
    )
    task = create_task_with_steps({"events": {"on_turn_start": NEXT}}, target_step, DONE)
    send_message(task, "Message text.")
    turn = claim_next_turn().end()
    assert "Message text." in turn.prompt and "last action" in turn.prompt
    assert (get_step_name(task), reload_task(task).workflow_data, claim_run()) == ("s1", {}, None)


def test_on_turn_start_fires_once_for_a_message_that_is_sent_again():
    task = create_task_with_steps(*[{"events": {"on_turn_start": NEXT}}] * 3)
    send_message(task)
    claim_next_turn().end(RunOutcome.LOST)
    claim_next_turn().end()
    assert get_step_name(task) == "s1"


@pytest.mark.parametrize("state", ["CREATED", "CANCELLED"])
def test_starting_a_task_in_a_backlog_moves_it_to_the_agent_step(state):
    task = create_task_with_steps(
        {"events": {"on_turn_start": NEXT}}, build_work_step(prompt="Build it."), DONE, state=state
    )
    start_task(task)
    assert "Build it." in claim_next_turn().finish().prompt
    assert get_task_state(task) == "COMPLETED"


def test_one_event_never_prompts_a_session_twice():
    parent = create_waiting_parent(
        [*NEXT, *QUEUE_RUN, build_action("auto_start_agent"), build_action("queue_run", reason="And this.")]
    )
    complete_tasks(create_child_task(parent))
    prompt = claim_next_turn(parent).end().prompt
    assert all(prompt.count(part) == 1 for part in ("# Step: s2", "children_completed", "And this."))
    assert claim_run() is None


def test_queue_run_can_prompt_another_task_of_the_workspace_only():
    local_task, foreign_task = create_task_with_steps({}), create_task_with_steps({})
    actions = [
        build_action("queue_run", task_id=str(task.id), reason="Look.", payload={"k": 1})
        for task in (local_task, foreign_task)
    ]
    create_task_in_workspace(local_task, {"events": {"on_enter": actions}})
    assert 'Look.\n> {"k": 1}' in claim_next_turn(local_task).prompt
    assert claim_run() is None


@pytest.mark.parametrize(
    ("first_step", "start_agent", "run_count"),
    [(WORK, None, 1), (WORK, True, 1), (WORK, False, 0), ({}, None, 0), ({}, True, 1)],
)
def test_start_agent_overrides_the_step(first_step, start_agent, run_count):
    assert create_task_with_steps(first_step, start_agent=start_agent).runs.count() == run_count


def test_a_turn_sets_in_progress_and_its_end_with_nothing_queued_review():
    task = create_task_with_steps(WORK)
    turn = claim_next_turn()
    send_message(task)
    turn.end()
    assert get_task_state(task) == "IN_PROGRESS"
    claim_next_turn().end()
    assert get_task_state(task) == "REVIEW"


@pytest.mark.parametrize("state", ["COMPLETED", "FAILED", "CANCELLED"])
@pytest.mark.parametrize("outcome", [RunOutcome.FINISHED, RunOutcome.FAILED])
def test_the_end_of_a_turn_never_overwrites_a_terminal_state(state, outcome):
    task = create_task_with_steps(UNGATED, WORK)
    turn = claim_next_turn()
    set_state(task, state, turn.actor)
    turn.end(outcome)
    skip_retry_delays()
    assert (get_task_state(task), get_step_name(task), claim_run()) == (state, "s0", None)


def test_the_final_step_completes_a_task_on_every_entry_path():
    created, moved, woken = (
        create_task_with_steps(DONE),
        create_task_with_steps({}, DONE),
        create_task_with_steps(WORK, WAIT, DONE),
    )
    claim_next_turn().finish()
    complete_tasks(create_child_task(woken))
    move_task(moved, "s1")
    transferred = create_task_in_workspace(created, {})
    lifecycle.move_task(transferred, build_user_actor(), workflow_id=created.workflow_id, step_id=None)
    assert {get_task_state(task) for task in (created, moved, woken, transferred)} == {"COMPLETED"}


def test_moving_a_completed_task_off_the_completing_step_reopens_it():
    task = create_task_with_steps({}, WORK, DONE)
    move_task(task, "s2")
    move_task(task, "s0")
    assert get_task_state(task) == "TODO"
    move_task(task, "s2")
    move_task(task, "s1")
    claim_next_turn(task).finish()
    assert reload_task(task).completion_cycle == 3


def test_a_completing_step_may_still_prompt_its_agent():
    task = create_task_with_steps(WORK, {**DONE, "events": AUTO_START, "prompt": "Tidy up."})
    claim_next_turn().finish()
    assert "Tidy up." in claim_next_turn().end().prompt
    assert get_task_state(task) == "COMPLETED"


@pytest.mark.parametrize("build_actor", [build_user_actor, build_external_agent_actor])
def test_a_message_to_a_finished_task_neither_moves_nor_reopens_it(build_actor):
    task = create_task_with_steps(WORK, {**DONE, "events": {"on_turn_start": [build_action("move_to_previous")]}})
    claim_next_turn().finish()
    send_message(task, "Why so?", build_actor())
    assert "Why so?" in claim_next_turn().end().prompt
    assert (get_task_state(task), get_step_name(task), reload_task(task).completion_cycle) == ("COMPLETED", "s1", 1)


def test_start_reopens_a_finished_task_on_the_last_step_where_its_agent_worked():
    task = create_task_with_steps(WORK, WORK, {}, DONE)
    for _ in range(2):
        claim_next_turn().finish()
    move_task(task, "s3")
    send_message(task)
    claim_next_turn().end()
    start_task(task)
    assert "# Step: s1" in claim_next_turn().end().prompt
    assert (get_step_name(task), get_task_state(task), claim_run()) == ("s1", "REVIEW", None)


def test_an_entry_prompt_has_its_parts_in_order():
    steps = WORK, WAIT, build_work_step(prompt="STEP PROMPT")
    parent = TaskFactory(workflow=create_workflow(*steps, prompt="WORKFLOW PROMPT"), description="DESCRIPTION")
    claim_next_turn().finish(handoff="HANDOFF")
    complete_tasks(create_child_task(parent, title="RESULT"))
    prompt = claim_next_turn().prompt
    parts = ["WORKFLOW PROMPT", "STEP PROMPT", "RESULT", "HANDOFF"]
    assert sorted(parts, key=prompt.index) == parts
    assert "DESCRIPTION" not in prompt


def test_an_empty_step_prompt_defaults_to_the_description():
    create_task_with_steps(WORK, description="Write a parser.")
    assert "Write a parser." in claim_next_turn().prompt


def test_a_queue_run_sends_only_its_reason_and_the_child_summaries():
    workflow = create_workflow(
        WORK, {"events": {"on_children_completed": QUEUE_RUN}, "prompt": "OMITTED"}, prompt="OMITTED"
    )
    parent = TaskFactory(workflow=workflow, description="OMITTED")
    claim_next_turn().finish()
    complete_tasks(create_child_task(parent))
    assert "OMITTED" not in claim_next_turn().prompt


def test_an_authors_placeholders_are_expanded_but_none_in_an_agents_text():
    workflow = create_workflow(WORK, WAIT, build_work_step(prompt="{task_title} {step_entry_number} @rules {other}"))
    SavedPrompt.objects.create(workspace=workflow.workspace, name="rules", content="SAVED")
    parent, agent_text = TaskFactory(workflow=workflow, title="Title"), "{task_title} @rules {{task_prompt}}"
    claim_next_turn().finish(handoff=agent_text)
    create_child_task(parent, WORK, DONE, description=agent_text)
    assert agent_text in claim_next_turn().finish(agent_text).prompt
    turn = claim_next_turn(parent)
    assert "Title 1 SAVED {other}" in turn.prompt and turn.prompt.count(f"> {agent_text}") == 2
    send_message(parent, agent_text, build_external_agent_actor())
    turn.end()
    assert f"> {agent_text}" in claim_next_turn().prompt


def test_a_handoff_is_consumed_only_when_a_turn_has_received_it():
    task = create_task_with_steps(WORK, WORK, WORK, WORK)
    claim_next_turn().finish(handoff="Handoff text.")
    move_task(task, "s2")
    assert "Handoff text." in claim_next_turn().end(RunOutcome.LOST).prompt
    assert "Handoff text." in claim_next_turn().finish().prompt
    assert "Handoff text." not in claim_next_turn().prompt


def test_a_users_move_applies_immediately_and_the_old_turn_cannot_finish_the_new_visit():
    task = create_task_with_steps(UNGATED, UNGATED, DONE)
    superseded_turn = claim_next_turn()
    superseded_turn.signal()
    assert (move_task(task, "s1"), get_step_name(task), claim_run()) == ("applied", "s1", None)
    for attempt in (partial(set_state, task, "COMPLETED"), partial(move_task, task, "s2")):
        with pytest.raises(Conflict):
            attempt(superseded_turn.actor)
    superseded_turn.end()
    assert get_step_name(task) == "s1"
    claim_next_turn(task).end()
    assert get_step_name(task) == "s2"


def test_a_superseded_turn_that_crashes_is_not_repeated():
    task = create_task_with_steps(WORK, {})
    superseded_turn = claim_next_turn()
    move_task(task, "s1")
    superseded_turn.end(RunOutcome.LOST)
    assert claim_run() is None


def test_an_agents_move_of_its_own_task_applies_when_its_turn_ends_instead_of_on_turn_complete():
    task = create_task_with_steps(UNGATED, {}, build_work_step(), {})
    turn = claim_next_turn()
    assert (move_task(task, "s2", turn.actor, prompt="Start with the lexer."), get_step_name(task)) == (
        "deferred",
        "s0",
    )
    turn.end()
    assert (get_step_name(task), reload_task(task).visit) == ("s2", 2)
    assert "> Start with the lexer." in claim_next_turn().prompt


def test_a_users_move_overrides_an_agents_deferred_one():
    task = create_task_with_steps(WORK, {}, {})
    turn = claim_next_turn()
    move_task(task, "s2", turn.actor)
    move_task(task, "s1")
    turn.end()
    assert get_step_name(task) == "s1"
