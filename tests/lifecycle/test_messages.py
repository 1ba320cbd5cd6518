"""Messages, questions, permissions, cancel and stop."""

import pytest

from kandev.core.errors import ApplicationError, Conflict, Forbidden
from tasks import lifecycle
from tasks.lifecycle.dispatch import run_reports
from tasks.lifecycle.dispatch.run_outcome import RunOutcome
from tasks.lifecycle.maintenance.reconciler import recover_host
from tasks.models import Question
from tasks.schemas.requests import Reply
from tests.factories import AUTO_START, DONE, NEXT, QUEUE_RUN, WORK, build_user_actor
from tests.lifecycle.helpers import (
    UNGATED,
    answer_question,
    ask_question,
    build_work_step,
    cancel_turn,
    count_wake_events,
    create_child_task,
    create_task_with_steps,
    create_waiting_parent,
    fail_turns,
    get_task_state,
    move_task,
    send_message,
    skip_retry_delays,
    start_task,
)
from tests.support.fake_runner import Turn, claim_next_turn, claim_run, get_step_name, get_wait_reason, reload_task

pytestmark = pytest.mark.usefixtures("run_commit_hooks")


def run_queued_turns():
    """Start and end turns until no run is ready. Return their prompts."""
    return [Turn(claim).end().prompt for claim in iter(claim_run, None)]


def create_idle_task(**fields):
    task = create_task_with_steps({"events": AUTO_START}, **fields)
    claim_next_turn().end()
    return task


def test_messages_are_separate_sequential_turns_in_order():
    task = create_idle_task()
    for text in "ABC":
        send_message(task, text)
    turn = claim_next_turn()
    assert (turn.prompt, claim_run()) == ("A", None)
    turn.end()
    assert run_queued_turns() == ["B", "C"]


def test_a_repeated_key_has_no_effect_not_even_on_a_later_signal():
    task = create_task_with_steps(WORK, DONE, start_agent=False)
    first = send_message(task, key="k")
    turn = claim_next_turn()
    turn.signal()
    assert send_message(task, key="k") == first
    turn.end()
    assert (get_task_state(task), claim_run()) == ("COMPLETED", None)
    assert send_message(create_idle_task(), key="k") != first


def test_a_message_survives_a_move_and_a_crash_and_keeps_its_queue_position():
    task = create_task_with_steps({}, {})
    send_message(task, "FIRST")
    send_message(task, "SECOND")
    turn = claim_next_turn()
    move_task(task, "s1")
    turn.end(RunOutcome.LOST)
    first, second = run_queued_turns()
    assert "FIRST" in first and second == "SECOND"


def test_a_message_whose_agent_keeps_failing_is_sent_when_the_task_is_started_again():
    task = create_idle_task()
    send_message(task, "Message text.")
    fail_turns(task)
    assert get_task_state(task) == "FAILED"
    start_task(task)
    assert any("Message text." in prompt for prompt in run_queued_turns())


def test_too_many_queued_messages_are_rejected(monkeypatch):
    monkeypatch.setattr("tasks.lifecycle.commands.messages.MAX_QUEUED", 2)
    task = create_idle_task()
    send_message(task, "A")
    send_message(task, "B")
    with pytest.raises(Conflict):
        send_message(task, "C")
    assert run_queued_turns() == ["A", "B"]


def test_a_cancel_parks_queued_messages_and_they_are_sent_with_the_users_next_message():
    task = create_idle_task()
    for text in "ABC":
        send_message(task, text)
    cancel_turn(claim_next_turn())
    assert (claim_run(), get_wait_reason(task).kind, get_wait_reason(task).needs_person) == (
        None,
        "parked_messages",
        True,
    )
    send_message(task, "D")
    assert run_queued_turns() == ["B\n\nC\n\nD"]


def test_a_message_cancelled_before_it_reached_the_agent_is_parked():
    task = create_idle_task()
    send_message(task, "A")
    claim = claim_run()
    lifecycle.cancel_turn(task, build_user_actor())
    assert Turn(claim).end(RunOutcome.HALTED).prompt is None
    send_message(task, "B")
    assert run_queued_turns() == ["A\n\nB"]


def test_a_cancel_without_a_turn_is_a_conflict():
    with pytest.raises(Conflict):
        lifecycle.cancel_turn(create_idle_task(), build_user_actor())


def test_stop_ends_the_session_and_start_resumes_the_conversation():
    task = create_task_with_steps(WORK, DONE)
    turn = claim_next_turn()
    lifecycle.stop_agent(task, build_user_actor())
    with pytest.raises(Forbidden):
        turn.signal()
    turn.end(RunOutcome.HALTED)
    assert task.sessions.get().has_ended and reload_task(task).is_open and get_wait_reason(task).needs_person
    start_task(task)
    assert claim_next_turn().finish().claim.acp_session_id == "c"
    assert get_task_state(task) == "COMPLETED"


def test_starting_a_task_with_a_running_turn_queues_no_second_prompt():
    task = create_task_with_steps(WORK)
    start_task(task)
    turn = claim_next_turn()
    start_task(task)
    turn.end()
    assert claim_run() is None


def test_an_agent_cannot_message_its_own_task():
    task = create_task_with_steps(WORK)
    with pytest.raises(Forbidden):
        send_message(task, actor=claim_next_turn().actor)


def test_only_the_direct_parents_agent_interrupts_and_its_message_is_sent_first():
    root = create_task_with_steps(WORK)
    grandparent_actor = claim_next_turn().actor
    middle = create_child_task(root, WORK)
    parent_actor = claim_next_turn().actor
    child = create_child_task(middle, WORK)
    turn = claim_next_turn()
    with pytest.raises(Forbidden):
        send_message(child, actor=grandparent_actor, interrupt=True)
    send_message(child, "QUEUED", grandparent_actor)
    assert not child.runs.first().stop
    send_message(child, "URGENT", parent_actor, interrupt=True)
    assert child.runs.first().stop
    turn.end(RunOutcome.HALTED)
    first, second = run_queued_turns()
    assert "> URGENT" in first and "> QUEUED" in second


def test_a_child_stopped_by_its_parent_is_cancelled_and_wakes_the_parent():
    parent = create_task_with_steps(build_work_step(on_children_completed=QUEUE_RUN))
    turn = claim_next_turn()
    child = create_child_task(parent, WORK)
    claim_next_turn(child)
    lifecycle.stop_task(child, turn.actor)
    turn.end()
    assert (get_task_state(child), count_wake_events(parent), child.runs.get().stop) == ("CANCELLED", 1, "stop")


def test_a_question_survives_a_restart_and_its_answer_arrives_once_as_the_next_prompt():
    task = create_task_with_steps(UNGATED, DONE)
    turn = claim_next_turn()
    question = ask_question(turn)
    send_message(task, "Unrelated.")
    turn.end()
    recover_host()
    assert (claim_run(), get_wait_reason(task).question_id) == (None, question.id)
    answer_question(question)
    with pytest.raises(Conflict):
        answer_question(question)
    first, second = run_queued_turns()
    assert "Which colour?" in first and "Blue" in first and second == "Unrelated."
    assert get_task_state(task) == "COMPLETED"


def test_an_answer_that_comes_during_the_turn_is_read_before_the_step_moves():
    task = create_task_with_steps(UNGATED, DONE)
    turn = claim_next_turn()
    answer_question(ask_question(turn))
    turn.finish()
    assert get_step_name(task) == "s0"
    assert "Blue" in claim_next_turn().prompt


def test_a_rejected_question_gives_the_agent_the_reason():
    create_task_with_steps(WORK)
    turn = claim_next_turn()
    lifecycle.answer_question(
        ask_question(turn).id, build_user_actor(), Reply(rejected=True, reject_reason="You choose.")
    )
    turn.end()
    assert "You choose." in claim_next_turn().prompt


@pytest.mark.parametrize(
    "answers", [[], [{"question_id": "q9", "custom_text": "x"}], [{"question_id": "q1", "selected_options": ["Green"]}]]
)
def test_an_invalid_answer_is_rejected_and_the_question_stays_open(answers):
    task = create_task_with_steps(WORK)
    question = ask_question(claim_next_turn())
    with pytest.raises(ApplicationError, match="answers"):
        lifecycle.answer_question(question.id, build_user_actor(), Reply(answers=answers))
    assert get_wait_reason(task).kind == "answer"


def test_an_agent_has_one_question_open_at_a_time():
    create_task_with_steps(WORK)
    ask_question(turn := claim_next_turn())
    with pytest.raises(Conflict):
        ask_question(turn)


def test_an_agent_that_asks_and_then_fails_for_the_last_time_does_not_bypass_its_question():
    task = create_task_with_steps(build_work_step(on_agent_error=NEXT), DONE)
    fail_turns(task, 2)
    skip_retry_delays()
    turn = claim_next_turn()
    question = ask_question(turn)
    turn.end(RunOutcome.FAILED, error="Agent error.")
    assert (get_step_name(task), get_wait_reason(task).kind) == ("s0", "answer")
    answer_question(question)
    assert "Blue" in claim_next_turn().prompt


def create_child_with_question(parent):
    child = create_child_task(parent, WORK, DONE, autopilot=True)
    turn = claim_next_turn(child)
    question = ask_question(turn, to_parent=True)
    turn.end()
    return child, question


def test_an_autopilot_child_asks_its_parents_agent_which_answers_by_message():
    parent = create_waiting_parent()
    child, question = create_child_with_question(parent)
    assert not get_wait_reason(child).needs_person
    turn = claim_next_turn(parent)
    assert "> Question: Which colour?" in turn.prompt and str(question.id) in turn.prompt
    send_message(child, "Green.", turn.actor, reply_to=question.id)
    with pytest.raises(Conflict):
        send_message(child, "Green.", turn.actor, reply_to=question.id)
    turn.end()
    [prompt] = run_queued_turns()
    assert "> Green." in prompt


def test_a_question_that_the_parent_leaves_unanswered_needs_a_user():
    parent = create_waiting_parent()
    child, _ = create_child_with_question(parent)
    claim_next_turn(parent).end()
    assert get_wait_reason(child).needs_person


def test_a_question_for_a_parent_with_no_agent_needs_a_user():
    child, _ = create_child_with_question(create_task_with_steps({}))
    assert (claim_run(), get_wait_reason(child).needs_person) == (None, True)


def create_permission_request():
    task = create_task_with_steps(WORK, DONE)
    turn = claim_next_turn()
    return (
        task,
        turn,
        Question.objects.get(id=run_reports.request_permission(task.id, turn.claim.run_id, "Run make", "")),
    )


@pytest.mark.parametrize(("option", "status"), [("Allow", "answered"), ("Deny", "rejected")])
def test_a_permission_request_waits_for_a_user_and_its_answer_is_not_a_prompt(option, status):
    task, turn, request = create_permission_request()
    assert (get_wait_reason(task).kind, get_wait_reason(task).needs_person) == ("permission", True)
    answer_question(request, option)
    turn.finish()
    assert (task.questions.get().status, get_task_state(task), claim_run()) == (status, "COMPLETED", None)


def test_free_text_grants_no_permission():
    *_, request = create_permission_request()
    with pytest.raises(ApplicationError):
        lifecycle.answer_question(
            request.id, build_user_actor(), Reply(answers=[{"question_id": "permission", "custom_text": "No"}])
        )


def test_a_permission_request_ends_with_its_turn():
    task, *_ = create_permission_request()
    recover_host()
    assert task.questions.get().status == "withdrawn"
