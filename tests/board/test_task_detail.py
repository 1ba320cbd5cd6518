from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from tasks import lifecycle
from tasks.actor import SYSTEM_ACTOR, Actor
from tasks.board.markdown import render_markdown
from tasks.board.presenters import conversation, task_tree
from tasks.board.presenters.run_chart import TimeAxis
from tasks.lifecycle.dispatch import file_reports, run_reports
from tasks.models import Message, Run
from tasks.schemas.requests import TaskPatch
from tests.board.helpers import create_running_task
from tests.board.html_page import HtmlPage, get_page
from tests.factories import DONE, WORK, RepositoryFactory, TaskFactory, UserFactory, build_user_actor, create_workflow
from tests.support.fake_runner import claim_run, reload_task

MARKUP = '<script>alert(1)</script><img src=x onerror=alert(1)>" hx-get="/x'


def create_messages(turn, *contents, role="agent", **fields):
    foreign_keys = {"task_id": turn.task_id, "session_id": turn.claim.session_id}
    return Message.objects.bulk_create(Message(**foreign_keys, role=role, content=text, **fields) for text in contents)


def test_duplicate_message_is_queued_once_and_shown_as_undelivered(client, workflow):
    task, _ = create_running_task(workflow)
    page = get_page(client, f"/tasks/{task.id}")
    page.submit_button("Send", content="Use tabs.")
    page.submit_button("Send", content="Use tabs.")
    assert task.runs.filter(cause="message").count() == 1
    assert "member · not delivered yet Use tabs." in get_page(client, f"/tasks/{task.id}").text
    assert page.submit_button("Send", 400, content=" ") == "Write a message first."


@pytest.mark.parametrize(
    ("label", "stop"),
    [("Cancel turn", "cancel"), ("Interrupt", "interrupt"), ("Stop the agent", "stop"), ("Cancel the task", "stop")],
)
def test_button_stops_the_running_turn(client, workflow, label, stop):
    task, _ = create_running_task(workflow)
    get_page(client, f"/tasks/{task.id}").submit_button(label, content="Wait.")
    assert task.runs.get(status=Run.Status.RUNNING).stop == stop


def test_edit_subtask_archive_and_unarchive_update_the_task(client, workflow):
    task = TaskFactory(workflow=workflow)
    get_page(client, f"/tasks/{task.id}/edit").submit_button("Save", title="Renamed", priority="high")
    get_page(client, f"/tasks/{task.id}/subtask").submit_button("Create task", title="Part")
    get_page(client, f"/tasks/{task.id}").submit_button("Archive")
    assert task.children.get(title="Part").archived_at
    get_page(client, f"/tasks/{task.id}").submit_button("Unarchive")
    assert (reload_task(task).title, reload_task(task).priority, reload_task(task).archived_at) == (
        "Renamed",
        "high",
        None,
    )


def test_long_conversation_is_paginated(client, workflow, monkeypatch):
    monkeypatch.setattr(conversation, "PAGE_SIZE", 3)
    task, turn = create_running_task(workflow)
    create_messages(turn, *"abcdefg")
    page, earlier_ids = get_page(client, f"/tasks/{task.id}"), []
    while page.list_ids("load-earlier"):
        earlier_ids = page.list_ids("entry-") + earlier_ids
        page = get_page(client, page.get_attribute("load-earlier", "hx-get"))
    assert page.list_ids("entry-") + earlier_ids == [str(message.seq) for message in task.messages.all()]


def test_page_size_is_limited_by_characters(client, workflow, monkeypatch):
    monkeypatch.setattr(conversation, "MAX_PAGE_CHARACTERS", 2 * conversation.MAX_CONTENT_LENGTH)
    task, turn = create_running_task(workflow)
    entry_ids = [
        str(message.seq) for message in create_messages(turn, *["long " * conversation.MAX_CONTENT_LENGTH] * 4)
    ]
    page = get_page(client, f"/tasks/{task.id}")
    assert page.list_ids("entry-") == entry_ids[2:]
    assert get_page(client, page.get_attribute("load-earlier", "hx-get")).list_ids("entry-") == entry_ids[:2]


def test_cursor_returns_only_new_and_updated_messages(client, workflow, monkeypatch):
    monkeypatch.setattr(conversation, "PAGE_SIZE", 5)
    task, turn = create_running_task(workflow)
    call, _, last = create_messages(turn, "call", "old", "last")
    update_time = timezone.now() + timedelta(seconds=1)
    Message.objects.filter(seq=last.seq).update(updated_at=update_time)
    cursor = get_page(client, f"/tasks/{task.id}").get_attribute("cursor", "data-url")
    Message.objects.filter(seq=call.seq).update(content="updated", updated_at=update_time + timedelta(seconds=1))
    create_messages(turn, "new")
    assert get_page(client, cursor).text == "updated last new"
    create_messages(turn, *"abcdef")
    overflow_response = client.get(cursor)
    assert (overflow_response["HX-Reswap"], HtmlPage(overflow_response).text) == (
        "inner-morph",
        "Show earlier messages b c d e f",
    )


def test_long_tool_output_is_truncated_and_available_in_full(client, workflow):
    task, turn = create_running_task(workflow)
    [call] = create_messages(
        turn, "cat log", role="tool", data={"output": "x" * conversation.MAX_TOOL_TEXT_LENGTH + "THE END"}
    )
    assert "THE END" not in get_page(client, f"/tasks/{task.id}").text
    full_message = client.get(f"/tasks/{task.id}/messages/{call.seq}")
    assert full_message.text.endswith("THE END") and full_message["Content-Type"].startswith("text/plain")


def test_timeline_shows_who_moved_the_task_and_why_a_trigger_did_not(client, workflow):
    task, turn = create_running_task(workflow)
    turn.end()
    client.post(f"/tasks/{task.id}/do/move", {"step_id": workflow.steps.get(name="Review").id})
    text = get_page(client, f"/tasks/{task.id}/timeline").text
    assert 'Moved from "Work" to "Review": member moved it.' in text
    assert 'The turn ended without a signal, so the task stays on "Work".' in text


def test_plan_and_check_output_are_shown(client, workflow):
    gated_workflow = create_workflow(
        {**WORK, "name": "Work", "required_checks": ["tests"]}, DONE, workspace=workflow.workspace
    )
    repository = RepositoryFactory(workspace=workflow.workspace, checks={"tests": "make test"})
    task, turn = create_running_task(gated_workflow, repositories=[{"repository_id": repository.id}])
    lifecycle.save_plan(task, turn.actor, content="1. **Think**")
    turn.finish()
    file_reports.finish_checks(task.id, claim_run().run_id, [{"name": "tests", "passed": False, "output": "2 failed"}])
    assert "<strong>Think</strong>" in get_page(client, f"/tasks/{task.id}/plan").html
    assert "2 failed" in get_page(client, f"/tasks/{task.id}/checks").text
    bars = [
        attributes["class"]
        for tag, attributes in get_page(client, f"/tasks/{task.id}/runs").elements
        if tag == "rect" and "rx" in attributes
    ]
    assert bars == ["prompt", "failed"]


def test_tree_is_in_preorder_and_a_large_one_shows_only_parent_and_children(client, workflow, monkeypatch):
    root = TaskFactory(workflow=workflow)
    first = TaskFactory(parent=root)
    second, grandchild = TaskFactory(parent=root, blocked_by=[first.id]), TaskFactory(parent=first)
    page = get_page(client, f"/tasks/{first.id}")
    assert page.list_ids("tree-node-") == [str(task.id) for task in (root, first, grandchild, second)]
    assert page.list_ids("dependent-node-") == [str(second.id)]
    monkeypatch.setattr(task_tree, "MAX_NODES", 3)
    page = get_page(client, f"/tasks/{first.id}")
    assert (
        page.list_ids("tree-node-") == [str(task.id) for task in (root, first, grandchild)]
        and "And 1 more" in page.text
    )


def test_long_idle_gap_is_compressed():
    start_time, minute = datetime(2026, 1, 1, tzinfo=UTC), timedelta(minutes=1)
    intervals = [(start, start + minute) for start in (start_time, start_time + timedelta(hours=12))]
    axis = TimeAxis(intervals)
    first, second = (axis.build_bar(*interval) for interval in intervals)
    assert (
        first.width_percent == second.width_percent > 45
        and second.x_percent + second.width_percent == pytest.approx(100, abs=0.02)
    )
    assert axis.compressed_gaps == [(intervals[0][1], intervals[1][0])]


def test_agent_text_is_escaped_on_every_page(client, workflow):
    task, turn = create_running_task(workflow, title=MARKUP, description=MARKUP)
    TaskFactory(parent=task, title=MARKUP)
    for role in Message.Role:
        create_messages(turn, MARKUP, role=role, data={"input": MARKUP, "output": MARKUP, "kind": MARKUP})
    lifecycle.save_plan(task, build_user_actor(), content=MARKUP, title=MARKUP)
    run_reports.request_permission(task.id, turn.claim.run_id, MARKUP, MARKUP)
    tabs = [f"/tasks/{task.id}{tab}" for tab in ("", "/plan", "/timeline", "/runs", "/edit")]
    for url in (f"/boards/{workflow.id}", "/inbox", *tabs):
        response = client.get(url)
        assert "default-src 'none'; script-src 'self';" in response["Content-Security-Policy"]
        assert "&lt;script&gt;" in response.text and "<script>" not in response.text, url
        assert not [
            attributes
            for _, attributes in HtmlPage(response).elements
            if "onerror" in attributes or attributes.get("hx-get") == "/x"
        ], url


@pytest.mark.parametrize(
    "text",
    ["[a](javascript:alert(1))", "[a](data:text/html,x)", "[a](/logout)", "[a](//example.com)", "![a](file:///x)"],
)
def test_markdown_links_only_to_absolute_web_urls(text):
    assert "href" not in render_markdown(text)


def test_markdown_image_becomes_a_link():
    html = render_markdown("![chart](https://example.com/a.png)")
    assert "<img" not in html and 'href="https://example.com/a.png"' in html and "noreferrer" in html


def test_markdown_renders_tables_with_bounded_output_size():
    assert "<td>1</td>" in render_markdown("|a|b|\n|-|-|\n|1|")
    repeated_url = f"[a]: https://example.com/{'x' * 500}\n\n{'[a] ' * 100}"
    short_rows = f"|{'a|' * 100}\n|{'-|' * 100}\n" + "a\n" * 100
    for text in (repeated_url, short_rows):
        assert len(render_markdown(text)) < 5 * len(text)


def test_edit_keeps_concurrent_changes_to_untouched_fields(client, workflow):
    task = TaskFactory(workflow=workflow, title="Old", description="a\nb")
    form = get_page(client, f"/tasks/{task.id}/edit")
    lifecycle.update_task(task.id, build_user_actor(), TaskPatch(title="New", description="The agent's notes"))
    form.submit_button("Save", title="Old", description="a\nb", priority="high", agent_profile_id="")
    assert (reload_task(task).title, reload_task(task).description, reload_task(task).priority) == (
        "New",
        "The agent's notes",
        "high",
    )


@pytest.mark.parametrize("role", Message.Role)
def test_truncated_message_links_to_its_full_text(client, workflow, monkeypatch, role):
    monkeypatch.setattr(conversation, "MAX_CONTENT_LENGTH", 5)
    task, turn = create_running_task(workflow)
    lifecycle.send_message(task, build_user_actor(), "Many words")
    [message] = create_messages(turn, "Many words", role=role, run_id=task.runs.get(cause="message").id)
    assert get_page(client, f"/tasks/{task.id}").html.count(f'href="/tasks/{task.id}/messages/{message.seq}"') == 1


def test_timeline_labels_actors_by_kind_and_task_id_not_by_name(client, workflow):
    parent, parent_turn = create_running_task(workflow, title="Parent")
    child, child_turn = create_running_task(workflow, parent=parent)
    for actor in (Actor.for_user(UserFactory(username=SYSTEM_ACTOR.name)), parent_turn.actor, child_turn.actor):
        lifecycle.save_plan(child, actor, content=f"Plan of {actor.name}")
    events = client.get(f"/tasks/{child.id}/timeline").context["events"]
    assert [label for event, _, label in events if event.kind == "plan"] == ["its agent", 'agent of "Parent"', "kandev"]
    assert {label for event, _, label in events if event.kind == "turn_started"} == {""}


def test_unstarted_parent_has_start_outside_the_menu(client, workflow):
    parent = TaskFactory(workflow=workflow, start_agent=False)
    TaskFactory(parent=parent, start_agent=False)
    controls = get_page(client, f"/tasks/{parent.id}").html.partition('id="controls"')[2].partition('id="more"')[0]
    assert "/do/start" in controls
