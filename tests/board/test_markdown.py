"""How the text of users and agents is displayed."""

import itertools

import pytest

from tasks import lifecycle
from tasks.board import markdown
from tasks.board.markdown import limit_rendering_time, render_markdown
from tasks.schemas.requests import QuestionItem
from tests.board.helpers import create_running_task
from tests.board.html_page import get_page
from tests.factories import build_user_actor
from tests.support.fake_runner import claim_next_turn


def test_message_is_shown_as_typed_before_and_after_its_delivery(client, workflow):
    text = "# Fix __init__.py, a*b*c, `x` and C:\\_y\n    1. [z](https://example.com)"
    task, turn = create_running_task(workflow)
    lifecycle.send_message(task, build_user_actor(), text)
    assert f'verbatim">{text}</div>' in get_page(client, f"/tasks/{task.id}").html
    turn.end()
    claim_next_turn(task)
    page = get_page(client, f"/tasks/{task.id}")
    assert f'verbatim">{text}</div>' in page.html and "not delivered yet" not in page.text


def test_underscores_are_not_emphasis():
    assert render_markdown("**Edit** __init__.py and _a_") == "<p><strong>Edit</strong> __init__.py and _a_</p>\n"


def test_text_that_is_dense_with_brackets_is_not_scanned_for_links():
    html = render_markdown("*a* [b](https://example.com) " + "![" * 4000)
    assert "<em>a</em> [b](https://example.com) ![![" in html


@pytest.mark.parametrize("pattern", ["![", "[a](", "*a ", "`a``", "<a", "&", "> a\n", "- a\n", "a\n", "|a|\n|-|\n"])
def test_parser_stops_at_the_deadline_and_shows_the_escaped_text(monkeypatch, pattern):
    clock = itertools.count(step=markdown.MAX_PAGE_CPU_SECONDS / 50)
    monkeypatch.setattr(markdown.time, "thread_time", clock.__next__)
    with limit_rendering_time():
        assert render_markdown("<b>" + pattern * 1000).startswith('<p class="verbatim">&lt;b&gt;')
    assert next(clock) < 1.1 * markdown.MAX_PAGE_CPU_SECONDS


def test_page_that_exceeds_the_deadline_still_shows_every_question(client, workflow, monkeypatch):
    task, turn = create_running_task(workflow)
    lifecycle.ask_question(task, turn.actor, [QuestionItem(prompt=f"*Question {index}*") for index in range(4)])
    with monkeypatch.context() as patch:
        patch.setattr(markdown, "MAX_PAGE_CPU_SECONDS", -1)
        assert get_page(client, "/inbox").text.count("*Question 3*") == 1
    assert "<em>Question 3</em>" in get_page(client, "/inbox").html
