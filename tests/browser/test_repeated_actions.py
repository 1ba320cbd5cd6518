"""Double-clicks, lost responses and stale pages in a real browser. tests/board has the table of all actions."""

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import click_button, remove_conflict_errors
from tests.factories import DONE
from tests.landing.project import APPROVED_WORK
from tests.support.server import SIGNAL, wait_until

pytestmark = pytest.mark.usefixtures("console_errors")

DOUBLE_CLICK_INTERVALS_MS = (120, 250, 450)


def create_permission_request(site, workflow, command):
    request = ["ask", {"toolCallId": "1", "title": command, "kind": "execute"}]
    task = site.create_task(workflow, request, SIGNAL, title=command, workflow_step_id=workflow["steps"][1]["id"])
    site.wait_for_reason(task, "permission")
    return task


def get_inbox_button(page, title, label):
    return page.locator(".inbox-item", has_text=title).get_by_role("button", name=label)


def hover_without_scrolling(locator):
    """Playwright scrolls each time it retries a guarded control, and scroll anchoring would then hide a later move."""
    locator.evaluate("control => Promise.all(control.getAnimations().map((animation) => animation.finished))")
    box = locator.bounding_box()
    locator.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def get_center(locator):
    locator.hover()  # Waits until the control accepts a click.
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def has_open_question(site, task):
    return bool(site.call_api("GET", f"/questions?task_id={task}")["questions"])


@pytest.mark.parametrize("input_device", ["mouse", "touch"])
@pytest.mark.usefixtures("empty_inbox")
def test_double_click_on_allow_grants_only_the_first_request(page, site, workflow, input_device):
    """Under a mouse the next card does not move. On a touch screen it does, and takes no tap at first."""
    tasks = [create_permission_request(site, workflow, f"ls {interval}") for interval in DOUBLE_CLICK_INTERVALS_MS]
    tasks.append(create_permission_request(site, workflow, "git push --force"))
    page.goto(f"{site.url}/inbox")
    devtools = page.context.new_cdp_session(page)

    def press(x, y, click_count):
        if input_device == "mouse":
            page.mouse.down(click_count=click_count)
            page.mouse.up(click_count=click_count)
        else:
            devtools.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [{"x": x, "y": y}]})
            devtools.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    for index, interval in enumerate(DOUBLE_CLICK_INTERVALS_MS):
        button = get_inbox_button(page, f"ls {interval}", "Allow")
        x, y = get_center(button)
        press(x, y, 1)
        page.wait_for_timeout(interval)
        press(x, y, 2)
        expect(button).to_have_count(0)
        site.wait_for_reason(tasks[index], "review")
        assert has_open_question(site, tasks[index + 1])
    for task in tasks:
        site.call_api("POST", f"/tasks/{task}/archive")


@pytest.mark.usefixtures("empty_inbox")
def test_a_button_that_has_just_moved_is_no_click_target(page, site, workflow):
    """The hit test runs in the page right after the swap, so it does not depend on how long a refresh takes."""
    first_task, second_task = (create_permission_request(site, workflow, name) for name in ("cat one", "cat two"))
    page.goto(f"{site.url}/inbox")
    button = get_inbox_button(page, "cat two", "Allow")
    hover_without_scrolling(button)
    page.mouse.move(5, 5)
    button.evaluate("""button => {
        let initialY;
        document.addEventListener("htmx:beforeSwap", () => (initialY = button.getBoundingClientRect().y));
        document.addEventListener("htmx:afterSwap", () => {
            const { x, y } = button.getBoundingClientRect();
            if (y < initialY - 20) document.body.dataset.isHit ??= document.elementFromPoint(x + 9, y + 9) === button;
        });
    }""")
    site.call_api("POST", f"/tasks/{first_task}/archive")
    expect(page.locator("body")).to_have_attribute("data-is-hit", "false")
    button.click()
    site.wait_for_reason(second_task, "review")


@pytest.mark.usefixtures("empty_inbox")
def test_a_list_stays_in_position_under_the_mouse_and_closes_up_when_it_leaves(page, site, workflow):
    first_task, second_task = (create_permission_request(site, workflow, name) for name in ("make one", "make two"))
    page.goto(f"{site.url}/inbox")
    button = get_inbox_button(page, "make two", "Allow")
    hover_without_scrolling(button)
    expected_y = button.bounding_box()["y"]
    site.call_api("POST", f"/tasks/{first_task}/archive")
    expect(get_inbox_button(page, "make one", "Allow")).to_have_count(0)
    assert button.bounding_box()["y"] == pytest.approx(expected_y, abs=1)

    page.mouse.move(5, 5)
    expect(page.locator(".spacer")).to_have_count(0)
    assert button.bounding_box()["y"] < expected_y - 50
    site.call_api("POST", f"/tasks/{second_task}/archive")


def test_a_message_is_sent_once_after_a_lost_response(page, site, workflow, console_errors):
    task = site.create_task(workflow)
    page.goto(f"{site.url}/tasks/{task}")

    def drop_response(route):
        route.fetch()
        route.abort()

    page.route("**/do/message", drop_response, times=1)
    page.get_by_label("Message to the agent").fill("Only once")
    click_button(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("The server did not respond")
    expect(page.locator("#conversation .user-message")).to_contain_text("Only once")
    click_button(page, "Send")
    expect(page.locator("#toast")).to_contain_text("already done")
    expect(page.get_by_label("Message to the agent")).to_have_value("")
    assert [event["kind"] for event in site.list_history(task, "events")].count("message") == 1
    assert all("net::ERR_" in error or "htmx:" in error for error in console_errors)
    console_errors.clear()


def test_approve_is_refused_once_after_the_plan_has_changed(page, site, console_errors):
    task = site.create_task(site.create_workflow(APPROVED_WORK, DONE), SIGNAL)
    site.wait_for_reason(task, "approval")
    site.call_api("PUT", f"/tasks/{task}/plan", {"content": "Plan v1"})
    page.goto(f"{site.url}/tasks/{task}/plan")
    version = site.call_api("PUT", f"/tasks/{task}/plan", {"content": "Plan v2"})["version"]
    expect(page.get_by_role("region", name="Plan")).to_contain_text("Plan v2")
    click_button(page, "Approve")
    expect(page.locator("#toast")).to_contain_text("The plan has changed")
    remove_conflict_errors(console_errors)
    expect(page.locator("[name=expected_plan_version]")).to_have_value(version)
    click_button(page, "Approve")
    site.wait_for_state(task, "COMPLETED")


def test_a_conflicting_edit_is_refused_with_its_text_kept_and_can_be_saved_again(page, site, workflow, console_errors):
    task = site.create_task(workflow, title="Before")
    page.goto(f"{site.url}/tasks/{task}")
    page.get_by_label("More actions").click()
    click_button(page, "Edit")
    page.get_by_label("Title").fill("Mine")
    site.call_api("PATCH", f"/tasks/{task}", {"title": "Theirs"})
    click_button(page, "Save")
    expect(page.locator("#dialog [data-error]")).to_contain_text('its title is now "Theirs"')
    remove_conflict_errors(console_errors)
    click_button(page, "Save")
    wait_until(lambda: site.get_task(task)["title"] == "Mine")
