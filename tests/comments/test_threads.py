"""Writing, answering and resolving comments, through REST and MCP."""

import pytest

from tasks import lifecycle
from tasks.board.markdown import render_markdown
from tasks.models import Comment, Review
from tests.api.client import Api
from tests.board.html_page import get_page
from tests.comments.helpers import add_comment, list_comments, submit_review
from tests.factories import build_user_actor
from tests.mcp_gateway.clients import InProcessClient, start_turn
from tests.support.fake_runner import list_events, reload_task
from tests.teams.helpers import create_client


def test_a_draft_is_private_until_its_review_is_submitted(api, task):
    other_api, (_, agent) = Api.for_member(task.workspace), start_turn(task)
    draft = add_comment(api, task, "Secret.", draft=True)
    submit_review(other_api, task, "commented", body="Mine.")
    assert [comment["draft"] for comment in list_comments(api, task)] == [True]
    assert not list_comments(other_api, task) and not list_events(task, "comment")
    assert "Secret" not in get_page(create_client(other_api.user), f"/tasks/{task.id}/comments").text
    for client in (agent, InProcessClient.as_user(api.user)):
        assert client.call_tool("list_comments", task_id=task.id)["total"] == 0
    other_api.assert_error(404, "GET", f"/comments/{draft['id']}")

    review = submit_review(api, task, "commented")
    assert [(row["draft"], row["review_id"]) for row in list_comments(other_api, task)] == [(False, review["id"])]


def test_the_agent_replies_once_and_resolves_and_a_users_reply_reopens_the_thread(api, task):
    _, agent = start_turn(task)
    comment = add_comment(api, task)
    for _ in range(2):
        agent.call_tool("resolve_comment", comment_id=comment["id"], body="Renamed.")
    thread, reply = list_comments(api, task, "?resolved=true")
    assert thread["resolved_by"] == reply["author_name"] == task.workspace.default_agent_profile.name
    assert agent.call_tool("list_comments")["comments"] == []

    assert add_comment(api, task, "Not all.", parent_id=reply["id"])["parent_id"] == comment["id"]
    assert [row["body"] for row in agent.call_tool("list_comments")["comments"]] == [
        "Rename it.",
        "Renamed.",
        "Not all.",
    ]


def test_only_its_author_edits_or_deletes_a_comment_and_not_once_another_has_replied(api, task):
    other_api, path = Api.for_member(task.workspace), f"/comments/{add_comment(api, task)['id']}"
    other_api.assert_error(403, "PATCH", path, {"body": "Theirs."})
    assert api("PATCH", path, {"body": "Mine."})["edited_at"]
    reply = add_comment(other_api, task, parent_id=api("GET", path)["id"])
    api.assert_error(409, "DELETE", path)
    other_api("DELETE", f"/comments/{reply['id']}")
    api("DELETE", path)
    assert not list_comments(api, task)


def test_invalid_anchors_are_refused(api, task):
    lifecycle.save_plan(task, build_user_actor(), content="One line.")
    for status, fields in [
        (400, {"line": 1}),
        (400, {"path": "a", "line": 2, "line_end": 1}),
        (400, {"path": "a", "target": "plan"}),
        (400, {"target": "plan", "line": 2}),
        (400, {"parent_id": str(task.id)}),
        (409, {"target": "plan", "expected_plan_version": "old"}),
        (409, {"path": "a", "line": 1}),  # The task has no repository.
    ]:
        api.assert_error(status, "POST", f"/tasks/{task.id}/comments", {"body": "A.", **fields})
    assert not Comment.objects.exists()


def test_a_repeated_key_or_external_id_returns_the_first_row(api, task):
    path, headers = f"/tasks/{task.id}", {"Idempotency-Key": "a"}
    for _ in range(2):
        api("POST", f"{path}/comments", {"body": "A."}, **headers)
        add_comment(api, task, external_id="host-1")
        api("POST", f"{path}/reviews", {"decision": "rejected", "comments": [{"body": "B."}]}, **headers)
    assert (Comment.objects.count(), Review.objects.count(), task.runs.filter(cause="message").count()) == (3, 1, 1)


def test_a_comment_follows_its_line_of_the_plan_until_that_changes(api, task):
    def save_plan_and_get_position(content):
        api("PUT", f"/tasks/{task.id}/plan", {"content": content})
        return [(row["line"], row["outdated"], row["code"]) for row in list_comments(api, task)]

    save_plan_and_get_position("1. Read\n2. Write")
    add_comment(api, task, target="plan", line=2)
    assert save_plan_and_get_position("# Plan\n1. Read\n2. Write") == [(3, False, "2. Write")]
    assert save_plan_and_get_position("1. Read\n2. Test") == [(2, True, "2. Write")]


@pytest.mark.parametrize(
    ("text", "expected_html"),
    [
        ("a\nb", '<p data-source-line="1" data-source-line-end="2">'),
        ("- a\n  - b", '<li data-source-line="1" data-source-line-end="1">a'),
        ("- a\n\n- b", '<li>\n<p data-source-line="3" data-source-line-end="3">b'),
        ("```\na\n```", '<code data-source-line="1" data-source-line-end="3">'),
        ("a|b\n-|-\nc|d", '<td data-source-line="3" data-source-line-end="3">c</td>\n<td>d'),
    ],
)
def test_each_block_of_a_plan_has_its_line_numbers(text, expected_html):
    assert expected_html in render_markdown(text, marks_lines=True)


def test_findings_are_comments_of_the_session_and_a_retry_adds_none(api, task):
    turn, agent = start_turn(task)
    finding = {"severity": "major", "category": "logic", "title": "Off by one", "body": "B.", "suggestion": "n - 1"}
    arguments = {"findings": [{**finding, "file": "a.py", "line": 3}], "summary": "One bug."}
    first_result, second_result = (agent.call_tool("publish_review_findings", **arguments) for _ in range(2))
    comment, summary = list_comments(api, task)
    assert first_result == second_result and "were not found" in first_result["warning"]
    assert comment.items() >= (finding | {"path": "a.py", "line": 3, "author_kind": "agent"}).items()
    assert comment["author_session_id"] == str(turn.claim.session_id)
    assert comment["author_profile_id"] == str(turn.claim.profile.id)
    assert (summary["target"], summary["body"]) == ("task", "One bug.")


def test_a_comment_is_text_on_the_board(api, task):
    start_turn(task)[1].call_tool(
        "publish_review_findings", findings=[{"file": '"><b>', "title": "<b>", "body": "<b>"}]
    )
    submit_review(api, task, body="<b>")
    assert "<b>" not in get_page(create_client(api.user), f"/tasks/{task.id}/comments").html


def test_comments_and_reviews_are_deleted_with_their_task(api, task):
    add_comment(api, task, parent_id=add_comment(api, task)["id"], draft=True)
    submit_review(api, task)
    lifecycle.delete_task(reload_task(task), build_user_actor())
    assert not Comment.objects.exists() and not Review.objects.exists()
