from tasks import lifecycle
from tasks.lifecycle.dispatch import run_reports
from tasks.lifecycle.dispatch.run_outcome import RunOutcome
from tasks.models import Question, Run, State
from tasks.schemas.requests import QuestionItem
from tests.board.helpers import create_running_task
from tests.board.html_page import get_page
from tests.factories import DONE, WORK, TaskFactory, build_user_actor, create_workflow
from tests.support.fake_runner import claim_next_turn, claim_run, get_step_name, get_wait_reason, reload_task

COLOUR_QUESTION = QuestionItem(prompt="Which colour?", options=[{"label": "Red"}, {"label": "Deep\nblue"}])


def get_inbox(client):
    return get_page(client, "/inbox")


def create_task_with_question(workflow, *items):
    task, turn = create_running_task(workflow)
    question = lifecycle.ask_question(task, turn.actor, items)
    turn.end()
    return task, question


def test_selecting_an_option_answers_the_question_and_empties_the_inbox(client, workflow):
    task, _ = create_task_with_question(workflow, COLOUR_QUESTION)
    assert client.get("/inbox/count").json() == {"needs": 1}
    page = get_inbox(client)
    page.submit_button("Deep\nblue")
    assert "Deep\nblue" in claim_next_turn(task).prompt
    assert "Nothing needs you" in get_inbox(client).text
    assert page.submit_button("Red", 409) == "That question was answered already."


def test_several_questions_are_answered_in_one_submission(client, workflow):
    task, _ = create_task_with_question(workflow, COLOUR_QUESTION, QuestionItem(prompt="Why?"))
    get_inbox(client).submit_button("Answer", 400)
    assert 'no answer yet to "Why?"' in get_inbox(client).submit_button("Answer", 400, **{"option-0": "0"})
    get_inbox(client).submit_button("Answer", **{"option-0": "0", "text-1": "It is warm."})
    prompt = claim_next_turn(task).prompt
    assert "Red" in prompt and "It is warm." in prompt


def test_question_is_declined_with_a_reason(client, workflow):
    task, _ = create_task_with_question(workflow, COLOUR_QUESTION)
    get_inbox(client).submit_button("Decline", **{"text-0": "You choose."})
    prompt = claim_next_turn(task).prompt
    assert "declined" in prompt and "You choose." in prompt


def test_permission_is_granted_or_denied(client, workflow):
    task, turn = create_running_task(workflow)
    for label, status in (("Allow", "answered"), ("Deny", "rejected")):
        question_id = run_reports.request_permission(task.id, turn.claim.run_id, "Run a command", "make deploy")
        page = get_inbox(client)
        assert "make deploy" in page.text
        page.submit_button(label)
        assert Question.objects.get(id=question_id).status == status


def test_approval_shows_the_summary_and_performs_the_move(client, workflow):
    events = {**WORK["events"], "on_turn_complete": [{"type": "move_to_next", "config": {"requires_approval": True}}]}
    task, turn = create_running_task(
        create_workflow({**WORK, "name": "Work", "events": events}, DONE, workspace=workflow.workspace)
    )
    turn.finish("Ready to ship.")
    page = get_inbox(client)
    assert "Ready to ship." in page.text
    page.submit_button("Approve")
    assert reload_task(task).state == State.COMPLETED


def test_second_complete_submission_does_not_complete_the_next_step(client, workflow):
    task, turn = create_running_task(
        create_workflow({**WORK, "name": "Work"}, WORK, DONE, workspace=workflow.workspace)
    )
    turn.end()
    page, other_page = get_inbox(client), get_inbox(client)
    page.submit_button("Complete the step")
    assert "has moved" in other_page.submit_button("Complete the step", 409)
    assert get_step_name(task) == "s1"


def test_review_moves_to_the_next_step(client, workflow):
    task, turn = create_running_task(workflow)
    turn.finish()
    get_inbox(client).submit_button("Move to Done")
    assert reload_task(task).state == State.COMPLETED


def test_move_from_a_stale_review_page_is_rejected(client, workflow):
    task, turn = create_running_task(workflow)
    turn.finish()
    page = get_inbox(client)
    lifecycle.move_task(task.id, build_user_actor(), step_id=workflow.steps.get(name="Work").id)
    assert "has moved" in page.submit_button("Move to Done", 409)
    assert get_step_name(task) == "Work"


def test_stalled_turn_is_cancelled(client, workflow):
    task, turn = create_running_task(workflow)
    run_reports.mark_stalled(task.id, turn.claim.run_id, stalled=True)
    get_inbox(client).submit_button("Cancel the turn")
    assert task.runs.get().stop == Run.Stop.CANCEL


def test_failed_task_is_retried(client, workflow):
    task, turn = create_running_task(workflow)
    turn.end()
    lifecycle.set_state(task, build_user_actor(), State.FAILED)
    assert "Retry" in get_page(client, f"/tasks/{task.id}").buttons
    get_inbox(client).submit_button("Retry")
    assert claim_next_turn(task).prompt


def test_run_held_for_an_agent_login_is_retried(client, workflow):
    task, turn = create_running_task(workflow)
    turn.end(RunOutcome.USER_ACTION_REQUIRED, error="Run `agent login`.")
    page = get_inbox(client)
    assert "agent login" in page.text
    page.submit_button("Try again")
    assert claim_next_turn(task).prompt


def test_brake_is_released(client, workflow):
    workflow.workspace.token_budget = 10
    workflow.workspace.save()
    task, turn = create_running_task(create_workflow({**WORK, "name": "Work"}, WORK, workspace=workflow.workspace))
    turn.signal()
    turn.end(tokens=11)
    assert claim_run() is None and get_wait_reason(task).kind == "brake"
    get_inbox(client).submit_button("Release the brake")
    assert claim_next_turn(task).prompt


def test_dependency_on_an_archived_or_deleted_task_is_removed(client, workflow):
    for remove_task in (lifecycle.archive_task, lifecycle.delete_task):
        predecessor = TaskFactory(workflow=workflow)
        task = TaskFactory(workflow=workflow, blocked_by=[predecessor.id])
        remove_task(predecessor, build_user_actor())
        get_inbox(client).submit_button("Remove the dependency")
        assert not reload_task(task).awaits_predecessors
