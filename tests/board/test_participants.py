"""Participants, their votes and reviewers' sessions on the board."""

import pytest

from tasks.lifecycle.dispatch.run_outcome import RunOutcome
from tasks.lifecycle.store.children import select_children
from tasks.models import Message, Task
from tests.board.html_page import HTMX_HEADERS, HtmlPage, get_page
from tests.board.page_forms import FormPage
from tests.lifecycle.test_quorum import claim_reviews, create_reviewed_task, record_decision
from tests.support.fake_runner import get_step_name

pytestmark = pytest.mark.usefixtures("live_host")


def create_visible_task(user, *participants):
    task = create_reviewed_task(*participants)
    task.workspace.members.add(user)
    return task


@pytest.fixture
def task(user):
    return create_visible_task(user)


@pytest.fixture
def voted_task(user):
    return create_visible_task(user, {"role": "reviewer", "user_id": user.id})


def add_reply(turn, content):
    fields = {"task_id": turn.task_id, "session_id": turn.claim.session_id, "run_id": turn.claim.run_id}
    Message.objects.create(role=Message.Role.AGENT, content=content, **fields)


def test_each_review_is_one_entry_which_follows_its_decision(client, task):
    codex, _ = claim_reviews(task)
    add_reply(codex, "Reading the parser.")
    page = get_page(client, f"/tasks/{task.id}")
    assert "Review by Codex Reviewing Watch it" in page.text and "Reading the parser." not in page.text
    assert "Codex Reviewing Reviewer Gemini Reviewing Reviewer" in page.text
    assert page.list_ids("working-") == [str(task.id)]

    review_page = get_page(client, f"/tasks/{task.id}?session_id={codex.claim.session_id}")
    add_reply(codex, "Running the tests.")
    assert "Reading the parser." in review_page.text and "Send" not in review_page.buttons
    assert "Running the tests." in get_page(client, review_page.get_attribute("cursor", "data-url")).text

    record_decision(codex, reason="All good.").end()
    update = HtmlPage(client.get(page.get_attribute("cursor", "data-url"), headers=HTMX_HEADERS))
    assert "Review by Codex Approved Read it All good." in update.text and "Running the tests." not in update.text
    assert "All good. — Codex, as a reviewer" in get_page(client, f"/tasks/{task.id}/timeline").text
    assert "Review by Codex Done" in get_page(client, f"/tasks/{task.id}/runs").text


def test_an_unknown_session_is_refused(client, task):
    statuses = [client.get(f"/tasks/{task.id}?session_id={value}").status_code for value in (task.id, "x")]
    assert statuses == [404, 400]


def test_a_reviewers_message_is_not_the_tasks_last_message(task):
    add_reply(claim_reviews(task)[0], "I am a reviewer.")
    Task.objects.update(summary="")
    assert [child.result_text for child in select_children([task.id])] == [""]


def test_earlier_rounds_are_folded(client, task):
    codex, _ = claim_reviews(task)
    record_decision(codex, "changes_requested", "Handle empty input.").end()
    assert "1 earlier decision Codex Changes requested" in get_page(client, f"/tasks/{task.id}").text


def test_the_inbox_repeats_a_failed_review(client, task):
    codex, _ = claim_reviews(task)
    codex.end()
    assert "Codex Failed Reviewer Codex ended its review" in get_page(client, f"/tasks/{task.id}").text
    get_page(client, "/inbox").submit_button("Try again")
    assert claim_reviews(task, 1)[0].claim.profile.name == "Codex"


@pytest.mark.parametrize("label", ["Cancel the reviews", "Stop the agent"])
def test_reviews_can_be_stopped_and_started_again(client, task, label):
    turns = claim_reviews(task)
    get_page(client, f"/tasks/{task.id}").submit_button(label)
    for turn in turns:
        turn.end(RunOutcome.LOST)
    assert "Codex Stopped" in get_page(client, f"/tasks/{task.id}").text
    get_page(client, "/inbox").submit_button("Start")
    assert claim_reviews(task)


def test_a_participant_votes_on_a_task_without_a_repository(client, voted_task):
    review_url = f"/tasks/{voted_task.id}/review"
    assert f'data-url="{review_url}"' in get_page(client, "/inbox").html
    page = FormPage(client.get(review_url))
    assert "Your review is a vote." in page.text
    assert page.fill_form(decision="approved").submit().text == "Your vote is recorded."
    assert get_step_name(voted_task) == "s2"
