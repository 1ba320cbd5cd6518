"""The board in a real browser, against a real `serve` and the scripted agent."""

import json
import re
import shlex

import pytest
from playwright.sync_api import expect

from kandev.demo.scripted_agent import build_script
from tests.browser.helpers import (
    ASK_QUESTION,
    OPTIONS,
    STEPS,
    assert_accessible,
    click_button,
    create_sign_in_link,
    get_column,
)
from tests.factories import AGENT_COMMAND, create_checkout, run_git
from tests.support.server import SIGNAL, Server, wait_until

pytestmark = pytest.mark.usefixtures("console_errors")


def test_sign_in_link_and_onboarding_lead_to_a_merged_branch(page, tmp_path):
    checkout, server = create_checkout(tmp_path / "project"), Server(tmp_path)
    commit_command = "echo hi > greeting; git add .; git -c user.name=A -c user.email=a@localhost commit -qm Greet"
    try:
        server.start()  # Not `with`, which would create an agent profile.
        page.goto(
            re.search(r"http\S+/login/\S+", wait_until(lambda: "/login/" in server.read_log() and server.read_log()))[0]
        )
        page.get_by_label("Another ACP agent").check()
        page.get_by_label("Command", exact=True).fill(shlex.join(AGENT_COMMAND))
        page.get_by_label("Path of a git checkout").fill(str(checkout))
        page.get_by_label("Title").fill("Greet")
        page.get_by_label("Description").fill(build_script(["sh", commit_command], ["say", "**Greeted.**"], SIGNAL))
        click_button(page, "Start the task")
        click_button(page, "Confirm and start the task")
        expect(page.locator("#conversation strong")).to_have_text("Greeted.")
        expect(page).to_have_title("(1) Greet · kandev")
        page.get_by_role("link", name="Changes", exact=True).click()
        expect(page.locator(".added")).to_have_text("hi")
        assert_accessible(page)
        click_button(page, "Merge into main")
        expect(page.locator("#merge-summary")).to_contain_text("Merged into main")
        assert run_git(checkout, "show", "main:greeting") == "hi"
    finally:
        server.stop()


def test_title_keeps_the_inbox_count_after_a_refresh(page, site, workflow):
    task = site.create_task(workflow, state="FAILED", title="Before")
    page.goto(f"{site.url}/tasks/{task}")
    expect(page).to_have_title(re.compile(r"^\(\d+\) Before"))
    page.route("**/count", lambda route: None)  # Block the count request, which would restore the title.
    site.call_api("PATCH", f"/tasks/{task}", {"title": "After"})
    expect(page).to_have_title(re.compile(r"^\(\d+\) After"))


def test_dragging_a_new_task_starts_its_agent_and_the_board_updates(page, site, workflow):
    page.goto(f"{site.url}/boards/{workflow['id']}")
    page.keyboard.press("n")
    page.get_by_label("Title").fill("Drag me")
    page.keyboard.press("Escape")
    page.keyboard.press("n")
    expect(page.get_by_label("Title")).to_be_visible()
    expect(page.get_by_label("Title")).to_have_value("Drag me")
    page.get_by_label("Description").fill(build_script(SIGNAL))
    page.get_by_label("Start an agent now").uncheck()
    assert_accessible(page)
    click_button(page, "Create task")
    get_column(page, "Backlog").locator(".card").drag_to(get_column(page, "Work"))
    expect(get_column(page, "Review")).to_contain_text("Drag me")
    page.keyboard.press("n")
    expect(page.get_by_label("Title")).to_be_visible()
    expect(page.get_by_label("Title")).to_have_value("")


def test_keyboard_search_and_move_keep_the_focus_on_the_card(page, site, workflow):
    site.create_task(workflow, title="Other")
    site.create_task(workflow, title="Matching")
    page.goto(f"{site.url}/boards/{workflow['id']}")
    page.keyboard.press("/")
    page.keyboard.type("matching")
    expect(page.locator(".card")).to_have_count(1)
    expect(page.get_by_label("Search tasks")).to_be_focused()
    page.get_by_role("link", name="Matching").focus()
    for key in ("m", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(get_column(page, "Review").get_by_role("link", name="Matching")).to_be_focused()
    page.reload()
    expect(page.locator(".card")).to_have_count(1)


@pytest.mark.usefixtures("empty_inbox")
def test_question_permission_and_review_are_resolved_in_the_inbox(page, site, workflow):
    page.goto(f"{site.url}/inbox")
    request_permission = ["ask", {"toolCallId": "1", "title": "make deploy", "kind": "execute"}]
    task = site.create_task(
        workflow,
        ["next", [request_permission, SIGNAL]],
        ASK_QUESTION,
        title="Asks a question",
        workflow_step_id=workflow["steps"][1]["id"],
    )
    inbox_item = page.locator(".inbox-item", has_text="Asks a question")
    inbox_item.get_by_role("button", name="Red").click()
    inbox_item.get_by_role("button", name="Allow").click()
    inbox_item.get_by_role("button", name="Move to Done").click()
    expect(inbox_item).to_have_count(0)
    site.wait_for_state(task, "COMPLETED")
    assert "Red" in site.list_messages(task, "prompt")[1] and "allow_once" in site.list_messages(task, "agent")[0]


@pytest.mark.usefixtures("empty_inbox")
def test_unsent_answer_is_kept_after_its_question_is_withdrawn(page, site, workflow):
    task = site.create_task(workflow, ASK_QUESTION, title="Withdrawn", workflow_step_id=workflow["steps"][1]["id"])
    page.goto(f"{site.url}/inbox")
    textarea = page.locator(".inbox-item", has_text="Withdrawn").get_by_label("Your answer")
    textarea.fill("Perhaps gre")
    site.call_api("POST", f"/tasks/{task}/archive")
    expect(page.locator("[data-stale]")).to_have_count(1)
    expect(textarea).to_have_value("Perhaps gre")
    expect(textarea).to_be_focused()


def test_streaming_turn_preserves_focus_draft_and_open_details(page, site, workflow, tmp_path):
    ops = (["sh", "echo expanded"], ["wait", str(tmp_path / "go")], ["stream", 30, 0.02], ["wait", "/nonexistent"])
    task = site.create_task(workflow, *ops, workflow_step_id=workflow["steps"][1]["id"])
    page.goto(f"{site.url}/tasks/{task}")
    page.locator(".tool summary").click()
    textarea = page.get_by_label("Message to the agent")
    textarea.fill("Hello world")
    textarea.press("Home")
    (tmp_path / "go").touch()
    site.call_api("PATCH", f"/tasks/{task}", {"title": "Renamed"})
    expect(page.locator(".entry.agent")).to_have_text(" ".join(map(str, range(30))))
    expect(page.get_by_role("heading", level=1)).to_have_text("Renamed")
    page.keyboard.type("Oh. ")
    expect(textarea).to_have_value("Oh. Hello world")
    expect(page.locator(".tool pre")).to_be_visible()

    page.reload()
    expect(textarea).to_have_value("Oh. Hello world")
    textarea.press("Control+Enter")
    expect(page.locator(".undelivered")).to_contain_text("Oh. Hello world")
    expect(textarea).to_have_value("")
    click_button(page, "Cancel turn")
    click_button(page, "Send them now")
    expect(page.locator("#conversation .user-message")).to_contain_text("Oh. Hello world")


def test_loading_earlier_messages_keeps_the_scroll_position(page, site, workflow):
    calls = [["send", {"sessionUpdate": "tool_call", "toolCallId": str(n), "title": f"call {n}"}] for n in range(90)]
    task = site.create_task(workflow, *calls, workflow_step_id=workflow["steps"][1]["id"])
    site.wait_for_reason(task, "signal")
    page.goto(f"{site.url}/tasks/{task}")
    expect(page.locator(".tool").last).to_be_in_viewport()
    click_button(page, "Show earlier messages")
    expect(page.locator(".tool")).to_have_count(90)
    expect(page.locator(".tool").nth(30)).to_be_in_viewport()


def test_agent_markup_runs_no_script_and_loads_no_resource(page, site, workflow):
    markup = '<img src=x onerror="document.title=1"> ![chart](http://127.0.0.1:9/a.png) [click](javascript:void(0))'
    task = site.create_task(workflow, ["say", markup], workflow_step_id=workflow["steps"][1]["id"])
    page.goto(f"{site.url}/tasks/{task}")
    expect(page.locator(".entry.agent")).to_contain_text("<img src=x")
    expect(page.locator(".entry.agent a[href]")).to_have_text("Image: chart")
    expect(page.locator("#conversation-panel img")).to_have_count(0)


def test_rejected_message_shows_the_error_and_keeps_the_input(page, site, workflow, console_errors):
    task = site.create_task(workflow)
    page.goto(f"{site.url}/tasks/{task}")
    page.get_by_label("Message to the agent").fill("x" * 200_001)
    click_button(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("200,000 characters at most")
    assert len(page.get_by_label("Message to the agent").input_value()) == 200_001
    assert all("400" in error for error in console_errors)
    console_errors.clear()


def test_eight_tabs_share_one_stream_and_update_after_a_tab_closes(page, site, workflow):
    tabs = [page, *(page.context.new_page() for _ in range(7))]
    for tab in tabs:
        tab.goto(f"{site.url}/boards/{workflow['id']}")
    for title in ("First", "Second"):
        site.create_task(workflow, title=title)
        for tab in tabs:
            expect(get_column(tab, "Backlog")).to_contain_text(title)
        held_locks = json.loads(page.evaluate("navigator.locks.query().then(JSON.stringify)"))["held"]
        assert len(held_locks) == 1
        tabs.pop().close()


def test_page_refreshes_after_a_server_restart(page, server, console_errors):
    task = server.create_task(server.create_workflow(*STEPS), title="Before")
    page.goto(create_sign_in_link(server))
    page.get_by_role("link", name="Before").click()
    page.wait_for_url(f"**/tasks/{task}")
    page.get_by_label("Message to the agent").fill("Half a thou")
    server.kill()
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    server.run_command("shell", "-c", f"Task.objects.filter(id='{task}').update(title='After')")
    server.start()
    expect(page.get_by_role("heading", level=1)).to_have_text("After")
    expect(page.get_by_text("Reconnecting")).to_be_hidden()
    expect(page.get_by_label("Message to the agent")).to_have_value("Half a thou")
    assert all("net::ERR_" in error or "htmx:" in error for error in console_errors)
    console_errors.clear()


def test_signing_out_notifies_another_tab_and_keeps_its_draft(page, site, workflow, console_errors):
    page.context.clear_cookies()  # The other tests share that session.
    page.goto(create_sign_in_link(site))
    other_tab = page.context.new_page()
    other_tab.goto(f"{site.url}/tasks/{site.create_task(workflow)}")
    other_tab.get_by_label("Message to the agent").fill("Unsent")
    click_button(page, "Sign out")
    expect(page.get_by_label("Password")).to_be_visible()
    assert_accessible(page)
    expect(other_tab.get_by_text("You are signed out.")).to_be_visible()
    expect(other_tab.get_by_label("Message to the agent")).to_have_value("Unsent")
    other_tab.close()
    assert all("401" in error for error in console_errors), console_errors
    console_errors.clear()


def test_event_stream_requires_authentication(site):
    assert site.request("GET", "/board/events")[0] == 401


@pytest.mark.parametrize(("scheme", "width"), [("light", 1400), ("dark", 390)])
def test_every_page_is_accessible_and_fits_the_viewport(page, site, workflow, screenshot, scheme, width):
    work_step_id = workflow["steps"][1]["id"]
    markdown = (
        "## Done\n\n| a | b |\n|---|---|\n| 1 | `2` |\n\n```\n" + "long" * 99 + "\n```\n[A link](https://example.com)"
    )
    task = site.create_task(
        workflow, ["sh", "echo hi"], ["say", markdown], ASK_QUESTION, title="Wide" * 40, workflow_step_id=work_step_id
    )
    site.create_task(
        workflow, ["wait", "/nonexistent"], parent_id=task, workflow_step_id=work_step_id, priority="critical"
    )
    site.create_task(workflow, parent_id=task, blocked_by=[site.create_task(workflow, state="FAILED")])
    site.create_task(workflow, state="COMPLETED")
    site.wait_for_reason(task, "answer")
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 800})
    pages = {"board": f"/boards/{workflow['id']}", "inbox": "/inbox", "start": "/start", "task": f"/tasks/{task}"}
    for name, path in {**pages, **{tab: f"/tasks/{task}/{tab}" for tab in ("timeline", "runs")}}.items():
        page.goto(site.url + path)
        assert_accessible(page)
        find_overflowing = (
            "nodes => nodes.filter(node => node.scrollWidth > node.clientWidth).map(node => node.outerHTML)"
        )
        assert not page.locator("html, #main, .page, .panel, .cards, .state").evaluate_all(find_overflowing), name
        screenshot(f"{name}-{scheme}")
    if width < 760:
        click_button(page, "Menu")
    page.get_by_role("link", name="Admin", exact=True).click()
    page.goto(f"{site.url}/admin/tasks/task/{task}/change/")
    screenshot(f"admin-task-{scheme}")
    page.get_by_label("Title").fill("Narrow")
    page.locator("[name=_save]").click()
    expect(page.locator("#result_list")).to_contain_text("Narrow")
    screenshot(f"admin-tasks-{scheme}")
    assert [event["text"] for event in site.list_history(task, "events")][-1] == "Changed its title."


def test_refresh_preserves_selected_options_and_unfocused_input(page, site, workflow):
    questions = [{"prompt": "Which colour?", "options": OPTIONS}, {"prompt": "Why?"}]
    ask = ["call", "ask_user_question_kandev", {"questions": questions}]
    task = site.create_task(workflow, ask, workflow_step_id=workflow["steps"][1]["id"])
    site.wait_for_reason(task, "answer")
    page.goto(f"{site.url}/tasks/{task}")
    page.get_by_label("Your answer").last.fill("Contrast")
    page.get_by_label("Blue").check()
    site.call_api("PATCH", f"/tasks/{task}", {"title": "Renamed"})
    expect(page.get_by_role("heading", level=1)).to_have_text("Renamed")
    expect(page.get_by_label("Blue")).to_be_checked()
    expect(page.get_by_label("Your answer").last).to_have_value("Contrast")


def test_reopened_edit_dialog_keeps_edited_fields_and_updates_the_others(page, site, workflow):
    task = site.create_task(workflow, title="Before")
    page.goto(f"{site.url}/tasks/{task}")
    page.get_by_label("More actions").click()
    click_button(page, "Edit")
    page.get_by_label("Priority").select_option("high")
    page.keyboard.press("Escape")
    site.call_api("PATCH", f"/tasks/{task}", {"title": "After"})
    page.get_by_label("More actions").click()
    click_button(page, "Edit")
    expect(page.get_by_label("Title")).to_have_value("After")
    expect(page.get_by_label("Priority")).to_have_value("high")


def test_api_docs_render_without_csp_violations(page, site):
    page.goto(f"{site.url}/api/v1/docs")
    expect(page.locator(".opblock").first).to_be_visible()


def test_prepending_a_card_does_not_shift_a_scrolled_column(page, site, workflow):
    for number in range(20):
        site.create_task(workflow, title=f"Card {number}")
    page.goto(f"{site.url}/boards/{workflow['id']}")
    column = get_column(page, "Backlog")
    column.locator(".cards").evaluate("list => list.scrollTo(0, 300)")
    visible_card = column.get_by_role("link", name="Card 12")
    expected_y = visible_card.bounding_box()["y"]
    site.create_task(workflow, title="Newest")
    expect(column).to_contain_text("Newest")
    assert visible_card.bounding_box()["y"] == pytest.approx(expected_y, abs=2)


def test_pasted_tasks_get_a_dependency_that_is_then_removed(page, site, project, workflow):
    page.goto(f"{site.url}/boards/{workflow['id']}")
    click_button(page, "Paste a list")
    page.get_by_label("Tasks", exact=True).fill("- Écran partagé\n- Dependent")
    expect(page.locator("datalist option[value=main]").first).to_be_attached()
    assert_accessible(page)
    click_button(page, "Create tasks")
    page.get_by_role("link", name="Dependent").click()
    page.get_by_label("More actions").click()
    click_button(page, "Add a dependency")
    page.get_by_label("Search tasks").fill("éCRAN")
    expect(page.get_by_role("radio")).to_have_count(1)
    assert_accessible(page)
    page.get_by_role("radio").check()
    click_button(page, "Add the dependency")
    expect(page.get_by_role("region", name="State")).to_contain_text('It waits for "Écran partagé".')
    click_button(page, "Stop waiting for Écran partagé")
    expect(page.get_by_role("region", name="State")).to_contain_text("Not started")
