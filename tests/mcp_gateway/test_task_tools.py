"""The tools that change tasks, called with a launched session's token."""

import pytest

from kandev.core.errors import ApplicationError, Forbidden, NotFound
from kandev.core.types import MAX_TEXT
from tasks.models import Task
from tests.factories import (
    DONE,
    NEXT,
    QUEUE_RUN,
    WAIT,
    WORK,
    RepositoryFactory,
    TaskFactory,
    UserFactory,
    create_workflow,
)
from tests.mcp_gateway.clients import InProcessClient, start_turn
from tests.support.fake_runner import claim_next_turn, claim_run, get_step_name, get_wait_reason, reload_task

pytestmark = pytest.mark.usefixtures("run_commit_hooks")
WAKE_STEP = {**WORK, "events": {**WORK["events"], "on_children_completed": QUEUE_RUN}}
QUESTIONS = [{"prompt": "Which colour?", "options": [{"label": "Red"}, {"label": "Blue"}]}]


def start_task_turn(*steps, **fields):
    task = TaskFactory(workflow=create_workflow(*(steps or (WORK, DONE))), **fields)
    return task, *start_turn(task)


def create_subtask(agent, **arguments):
    return Task.objects.get(id=agent.call_tool("create_task", title="Child", parent_id="self", **arguments)["id"])


def test_a_signal_is_accepted_once_and_applied_when_the_turn_ends():
    task, turn, agent = start_task_turn()
    result = agent.call_tool("step_complete", summary="Built it.", handoff=None)
    assert result.keys() == {"accepted", "step_id", "signaled_at"} and result["accepted"]
    assert agent.call_tool("step_complete", summary="Again.") == {"accepted": False, "reason": "already_signaled"}
    assert get_step_name(task) == "s0"
    turn.end()
    assert (reload_task(task).state, reload_task(task).summary) == ("COMPLETED", "Built it.")


def test_an_oversized_summary_is_truncated_and_a_blank_one_is_rejected():
    task, _, agent = start_task_turn()
    with pytest.raises(ApplicationError, match=r"^summary: "):
        agent.call_tool("step_complete", summary=" ")
    assert agent.call_tool("step_complete", summary="\x00" + "x" * 2 * MAX_TEXT, handoff="y" * 2 * MAX_TEXT)["accepted"]
    assert len(reload_task(task).summary) == MAX_TEXT


def test_create_task_accepts_prompt_or_description_but_not_both():
    task, _, agent = start_task_turn()
    first, second = (
        create_subtask(agent, prompt="Write the parser."),
        create_subtask(agent, description="Write the docs."),
    )
    assert first.parent_id == second.parent_id == task.id
    assert "Write the parser." in claim_next_turn(first).prompt and "Write the docs." in claim_next_turn(second).prompt
    with pytest.raises(ApplicationError, match="only one of them"):
        create_subtask(agent, prompt="This.", description="That.")


def test_null_and_blank_optional_arguments_are_treated_as_omitted():
    _, _, agent = start_task_turn()
    child = create_subtask(agent, workflow_id="", repository_id=None, external_id="", blocked_by=None, start_agent=None)
    assert claim_next_turn(child)


def test_a_duplicate_external_id_returns_the_existing_task():
    _, _, agent = start_task_turn()
    first = agent.call_tool("create_task", title="One", external_id="key")
    duplicate = agent.call_tool("create_task", title="Two", external_id="key")
    assert (duplicate["id"], duplicate["title"], duplicate["deduplicated"]) == (first["id"], "One", True)


@pytest.mark.parametrize(
    ("arguments", "should_start"),
    [
        ({}, True),
        ({"start_agent": False}, False),
        ({"start_when_unblocked": False}, False),
        ({"start_agent": False, "start_when_unblocked": True}, True),
    ],
)
def test_start_when_unblocked_overrides_start_agent_for_a_blocked_subtask(arguments, should_start):
    _, _, agent = start_task_turn()
    first = create_subtask(agent, start_agent=False)
    second = create_subtask(agent, blocked_by=[first.id], **arguments)
    assert claim_run() is None
    agent.call_tool("update_task", task_id=first.id, state="COMPLETED")
    assert getattr(claim_run(), "task_id", None) == (second.id if should_start else None)


def test_a_parent_on_a_waiting_step_is_told_to_end_its_turn_and_is_then_woken():
    task, turn, agent = start_task_turn(WAKE_STEP, DONE)
    result = agent.call_tool("create_task", title="Child", parent_id="self")
    assert "end your turn without signalling. Do not poll" in result["note"]
    turn.end()
    claim_next_turn().finish("The child's result.")
    assert "The child's result." in claim_next_turn(task).prompt


def test_a_parent_before_its_waiting_step_gets_a_note_to_signal_that_names_the_step():
    _, _, agent = start_task_turn(WORK, {**WAIT, "name": "Wait"}, DONE)
    note = agent.call_tool("create_task", title="Child", parent_id="self")["note"]
    assert "call step_complete_kandev and end your turn" in note and 'your task is on "Wait"' in note


def test_a_parent_without_a_waiting_step_gets_a_note_that_no_wake_follows():
    _, _, agent = start_task_turn()
    assert "you will not be told" in agent.call_tool("create_task", title="Child", parent_id="self")["note"]


def test_base_branch_applies_to_the_parents_sole_repository(workspace):
    repositories = [{"repository_id": RepositoryFactory(workspace=workspace).id}]
    _, agent = start_turn(TaskFactory(workflow=create_workflow(WORK, workspace=workspace), repositories=repositories))
    assert create_subtask(agent, base_branch="release").repository_links.get().base_branch == "release"


def test_base_branch_requires_a_repository():
    _, _, agent = start_task_turn()
    with pytest.raises(ApplicationError, match="pass the repository_id"):
        create_subtask(agent, base_branch="main")


def test_update_task_changes_only_the_provided_fields():
    task, _, agent = start_task_turn(description="Keep this.")
    assert agent.call_tool("update_task", task_id="self", title="New", description=None)["title"] == "New"
    assert reload_task(task).description == "Keep this."
    with pytest.raises(ApplicationError, match="Pass a title"):
        agent.call_tool("update_task", task_id="self")


def test_set_task_title_renames_the_callers_task():
    task, _, agent = start_task_turn()
    assert agent.call_tool("set_task_title", title=" Add search ")["title"] == reload_task(task).title == "Add search"
    with pytest.raises(ApplicationError, match=r"^title: "):
        agent.call_tool("set_task_title", title=" ")


def test_a_task_error_is_returned_as_last_error_and_does_not_fail_the_call():
    _, _, agent = start_task_turn()
    result = agent.call_tool("stop_task", task_id=create_subtask(agent).id)
    assert result["state"] == "CANCELLED" and "Stopped by" in result["last_error"] and "error" not in result


def test_moving_the_callers_own_task_is_deferred_until_the_turn_ends():
    task, turn, agent = start_task_turn(WORK, WORK, DONE)
    current_step, next_step, _ = (
        {"workflow_id": task.workflow_id, "workflow_step_id": step.id} for step in task.workflow.steps.all()
    )
    assert agent.call_tool("move_task", task_id=task.id, **current_step)["disposition"] == "already_there"
    assert (
        agent.call_tool("move_task", task_id=create_subtask(agent, start_agent=False).id, **next_step)["disposition"]
        == "applied"
    )
    result = agent.call_tool("move_task", task_id=task.id, prompt="Mind the cache.", **next_step)
    assert (result["disposition"], get_step_name(task)) == ("deferred", "s0") and "until your turn ends" in result[
        "note"
    ]
    turn.end()
    assert get_step_name(task) == "s1" and "Mind the cache." in reload_task(task).notes[0]


def test_a_user_token_cannot_skip_an_approval(workspace, external):
    gate = {"events": {"on_turn_complete": [{**NEXT[0], "config": {"requires_approval": True}}]}}
    task = TaskFactory(workflow=create_workflow(gate, DONE, workspace=workspace))
    done = task.workflow.steps.last()
    with pytest.raises(Forbidden, match="approval"):
        external.call_tool("move_task", task_id=task.id, workflow_id=task.workflow_id, workflow_step_id=done.id)
    with pytest.raises(Forbidden, match="approval"):
        external.call_tool("update_task_state", task_id=task.id, state="COMPLETED")
    assert external.call_tool("update_task_state", task_id=task.id, state="FAILED")["state"] == "FAILED"


def test_stop_task_accepts_only_descendants():
    task, _, agent = start_task_turn()
    grandchild = TaskFactory(parent=create_subtask(agent))
    assert agent.call_tool("stop_task", task_id=grandchild.id)["state"] == "CANCELLED"
    for other in (
        "self",
        agent.call_tool("create_task", title="Unrelated")["id"],
        TaskFactory(workflow=task.workflow).id,
    ):
        with pytest.raises(Forbidden):
            agent.call_tool("stop_task", task_id=other)


def test_a_subtask_can_be_archived_and_deleted_but_its_own_subtasks_need_cascade():
    _, _, agent = start_task_turn()
    child = create_subtask(agent)
    grandchild = TaskFactory(parent=child)
    assert agent.call_tool("archive_task", task_id=child.id)["archived_at"]
    with pytest.raises(ApplicationError, match="cascade"):
        agent.call_tool("delete_task", task_id=child.id)
    assert agent.call_tool("delete_task", task_id=child.id, cascade=True) == {"deleted": str(child.id)}
    assert not Task.objects.filter(id=grandchild.id).exists()


def test_dependencies_are_added_and_removed_and_a_cycle_is_rejected():
    _, _, agent = start_task_turn()
    first, second = create_subtask(agent, start_agent=False), create_subtask(agent, start_agent=False)
    dependency = {"task_id": second.id, "depends_on_task_id": first.id}
    assert agent.call_tool("add_task_dependency", **dependency)["blocked_by"] == [str(first.id)]
    with pytest.raises(ApplicationError, match="wait for each other"):
        agent.call_tool("add_task_dependency", task_id=first.id, depends_on_task_id=second.id)
    assert agent.call_tool("remove_task_dependency", **dependency)["blocked_by"] == []


def test_a_message_becomes_the_subtasks_next_turn_and_can_interrupt_the_current_one():
    _, _, agent = start_task_turn()
    child = create_subtask(agent)
    turn = claim_next_turn(child)
    agent.call_tool("message_task", task_id=child.id, prompt="Use tabs.", delivery_mode="interrupt")
    assert child.runs.get(id=turn.claim.run_id).stop == "interrupt"
    turn.end()
    assert "Use tabs." in claim_next_turn(child).prompt


def test_a_question_returns_immediately_and_its_answer_is_the_next_prompt(workspace, external):
    task = TaskFactory(workflow=create_workflow(WORK, DONE, workspace=workspace))
    turn, agent = start_turn(task)
    question = agent.call_tool("ask_user_question", questions=QUESTIONS, context="For the logo.")
    turn.end()
    [pending] = external.call_tool("list_pending_questions", workspace_id=workspace.id)["questions"]
    assert (pending["pending_id"], pending["questions"][0]["options"]) == (
        question["pending_id"],
        QUESTIONS[0]["options"],
    )
    answers = [{"question_id": pending["questions"][0]["id"], "selected_options": ["Blue"]}]
    assert (
        external.call_tool("answer_question", pending_id=question["pending_id"], answers=answers)["status"]
        == "answered"
    )
    assert "Blue" in claim_next_turn(task).prompt and external.call_tool("list_pending_questions")["total"] == 0


def test_a_parent_answers_its_autopilot_childs_question_with_a_message():
    _, _, agent = start_task_turn()
    child = create_subtask(agent, autopilot=True)
    turn, child_agent = start_turn(child)
    question = child_agent.call_tool("ask_parent_question", questions=QUESTIONS)
    turn.end()
    assert question["asked"] == "parent"
    agent.call_tool("message_task", task_id=child.id, prompt="Take green.", reply_to_question_id=question["pending_id"])
    assert "Take green." in claim_next_turn(child).prompt


def test_a_plan_is_saved_replaced_and_read_in_chunks():
    _, _, agent = start_task_turn()
    with pytest.raises(NotFound, match="no plan"):
        agent.call_tool("get_task_plan")
    agent.call_tool("create_task_plan", content="First.", title="The plan")
    agent.call_tool("update_task_plan", content=(long_content := "abc" * 20_000))
    first = agent.call_tool("get_task_plan")
    second = agent.call_tool("get_task_plan", offset=first["next_offset"])
    assert (first["title"], first["content"] + second["content"]) == (
        "The plan",
        long_content,
    ) and "next_offset" not in second


def test_a_deferred_move_into_a_deleted_workflow_needs_user_action():
    task, turn, agent = start_task_turn()
    other = create_workflow({}, workspace=task.workspace)
    agent.call_tool("move_task", task_id="self", workflow_id=other.id, workflow_step_id=other.steps.get().id)
    other.delete()
    turn.end()
    assert get_wait_reason(task).needs_person and "has been deleted" in get_wait_reason(task).detail


def test_a_cascading_delete_is_forbidden_if_another_actor_created_a_subtask():
    task, _, agent = start_task_turn()
    created_task = Task.objects.get(id=agent.call_tool("create_task", title="Mine", start_agent=False)["id"])
    foreign_child = TaskFactory(parent=created_task, start_agent=False)
    with pytest.raises(Forbidden):
        agent.call_tool("delete_task", task_id=created_task.id, cascade=True)
    assert reload_task(foreign_child).parent_id == created_task.id
    TaskFactory(parent=(own_child := create_subtask(agent, start_agent=False)), start_agent=False)
    agent.call_tool("delete_task", task_id=own_child.id, cascade=True)
    assert not task.children.exists()


def test_deleting_a_subtask_adds_its_usage_to_the_parent():
    task, _, agent = start_task_turn()
    child = create_subtask(agent, start_agent=False)
    Task.objects.filter(id=child.id).update(tokens=5000, cost=2)
    agent.call_tool("delete_task", task_id=child.id)
    assert (reload_task(task).tokens, reload_task(task).cost) == (5000, 2)


def test_nested_null_and_blank_arguments_are_treated_as_omitted():
    task, _, agent = start_task_turn(description="The job.")
    agent.call_tool("update_task", task_id="self", title=None, description="", state="BLOCKED")
    assert reload_task(task).description == "The job."
    item = {"id": " db ", "title": None, "prompt": "Which?", "options": [{"label": "A", "description": None}]}
    question = agent.call_tool("ask_user_question", questions=[item], context=None)
    answers = [{"question_id": " db ", "selected_options": ["A"], "custom_text": None}]
    user = InProcessClient.as_user(UserFactory(is_superuser=True))
    result = user.call_tool("answer_question", pending_id=question["pending_id"], answers=answers, rejected=None)
    assert result["status"] == "answered"


def test_a_duplicate_of_a_finished_subtask_gets_a_note_that_no_wake_follows():
    _, _, agent = start_task_turn(WAKE_STEP, DONE)
    agent.call_tool("update_task", task_id=create_subtask(agent, external_id="k", start_agent=False).id, state="FAILED")
    result = agent.call_tool("create_task", title="Again", parent_id="self", external_id="k")
    assert result["deduplicated"] and "no wake follows" in result["note"]


def test_a_verbose_result_with_long_related_tasks_is_under_60000_characters():
    task, _, agent = start_task_turn()
    TaskFactory.create_batch(25, parent=task, description="x" * 3000, start_agent=False)
    task.children.update(summary="y" * 3000)
    assert len(str(agent.call_tool("list_related_tasks", verbose=True))) < 60_000


def test_an_argument_of_the_wrong_shape_is_reported_with_its_field_and_the_expected_shape():
    _, _, agent = start_task_turn()
    with pytest.raises(ApplicationError) as raised:
        agent.call_tool("ask_user_question", questions=[{"prompt": "Which?", "options": ["Red"]}])
    assert "questions.0.options.0: Input should be an object." in raised.value.message
    assert '"options": [{"label": string (required), "description": string}]' in raised.value.message


def test_a_parent_whose_next_step_only_waits_is_told_to_signal():
    _, _, agent = start_task_turn(WAKE_STEP, WAIT, DONE)
    assert "call step_complete_kandev" in agent.call_tool("create_task", title="Child", parent_id="self")["note"]
