"""Pasting, dropping and picking files, and seeing them in the conversation."""

import pytest
from playwright.sync_api import expect

from tests.attachments.helpers import build_image, download_files
from tests.browser.helpers import assert_accessible, click_button
from tests.support.server import build_script, wait_until

IMAGE = build_image((640, 360), color="steelblue")
ODD_NAME = '<b>"build" & a very long name that does not fit into its chip on a phone.log'
_DISPATCH_FILE = """(element, [type, name, bytes]) => {
  const transfer = new DataTransfer();
  transfer.items.add(new File([new Uint8Array(bytes)], name));
  const options = { bubbles: true, cancelable: true, clipboardData: transfer, dataTransfer: transfer };
  element.dispatchEvent(type === "paste" ? new ClipboardEvent(type, options) : new DragEvent(type, options));
}"""


def dispatch_file(locator, event_type, name, content):
    locator.evaluate(_DISPATCH_FILE, [event_type, name, list(content)])


def wait_for_images(page, selector, count):
    wait_until(lambda: page.locator(selector).evaluate_all("all => all.filter(i => i.naturalWidth).length") == count)


@pytest.mark.parametrize("width", [1400, 390])
def test_files_are_pasted_dropped_and_picked(page, site, workflow, screenshot, console_errors, width):
    page.set_viewport_size({"width": width, "height": 844})
    page.goto(f"{site.url}/boards/{workflow['id']}")
    page.locator("#new-task").click()
    page.get_by_label("Title").fill("Fix the layout")
    page.get_by_label("Start an agent now").uncheck()
    dispatch_file(page.get_by_label("Description"), "paste", "screen.png", IMAGE)
    dispatch_file(page.get_by_label("Title"), "drop", ODD_NAME, b"failed")
    expect(page.locator("[name=attachment_id]")).to_have_count(2)
    screenshot(f"attachments-form-{width}")
    assert_accessible(page)
    click_button(page, "Create task")
    page.get_by_role("link", name="Fix the layout").click()
    task = page.locator("#composer").get_attribute("hx-post").split("/")[2]
    page.wait_for_load_state()  # The button needs the scripts.
    assert download_files(site, task) == {"screen.png": IMAGE, ODD_NAME: b"failed"}

    with page.expect_file_chooser() as chooser:
        click_button(page, "Attach files")
    chooser.value.set_files([{"name": name, "mimeType": "image/png", "buffer": IMAGE} for name in ("a.png", "b.png")])
    wait_for_images(page, "#composer li img", 2)
    click_button(page, "Remove b.png")
    page.reload()
    expect(page.locator("#composer li")).to_have_count(1)
    copy_op = ["sh", "echo passed > report.txt"]
    page.get_by_label("Message to the agent").fill(
        build_script(copy_op, ["call", "attach_file_kandev", {"path": "report.txt"}])
    )
    pending_routes = []
    page.route("**/attachments", lambda route: pending_routes.append(route))
    dispatch_file(page.locator("h1"), "drop", "slow.log", b"slow")
    click_button(page, "Send")  # It waits for the upload.
    screenshot(f"attachments-composer-{width}")
    wait_until(lambda: page.evaluate("true") and pending_routes)[0].continue_()

    expect(page.locator(".entry.attachment").get_by_role("link", name="report.txt")).to_be_visible(timeout=60_000)
    expect(page.locator("#conversation .user-message").get_by_role("link", name="slow.log")).to_be_visible()
    expect(page.locator("#composer li")).to_have_count(0)
    wait_for_images(page, ".thumbnail img", 2)
    assert download_files(site, task).keys() == {"screen.png", ODD_NAME, "a.png", "slow.log", "report.txt"}
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    screenshot(f"attachments-conversation-{width}")
    assert_accessible(page)


def test_a_refused_upload_is_reported_and_a_file_alone_is_a_message(page, site, workflow):
    task = site.create_task(workflow)
    page.goto(f"{site.url}/tasks/{task}")
    message_box = page.get_by_label("Message to the agent")
    page.route("**/attachments", lambda route: route.abort(), times=1)
    dispatch_file(message_box, "paste", "lost.log", b"lost")
    expect(page.locator("#composer [data-error]")).to_contain_text("lost.log was not attached")
    for index in range(11):
        dispatch_file(message_box, "paste", f"{index}.log", b"text")
    expect(page.locator("#composer [data-error]")).to_contain_text("10.log was not attached. The limit is 10 files")
    click_button(page, "Send")
    expect(page.locator("#conversation .user-message .attachments li")).to_have_count(10, timeout=60_000)
