"""The Preview tab, and what a preview's page can do to the board in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import assert_accessible, click_button, create_sign_in_link
from tests.landing.project import Project
from tests.previews.helpers import DEV_SCRIPT

ECHO_SCRIPT = """() => new Promise((resolve, reject) => {
  const socket = new WebSocket(`ws://${location.host}/socket`);
  socket.onopen = () => socket.send("reload");
  socket.onmessage = ({ data }) => resolve(data);
  socket.onerror = reject;
})"""
COOKIE_SCRIPT = """async (boardUrl) => {
  for (const domain of ["", "; Domain=localhost"]) document.cookie = `kandev_session=other; Path=/tasks${domain}`;
  await fetch(`${boardUrl}/logout`, { method: "POST", mode: "no-cors", credentials: "include" });
  const isReadable = await fetch(`${boardUrl}/inbox`, { credentials: "include" }).then(() => true, () => false);
  return [isReadable, document.cookie, (await (await fetch("/headers")).json()).Cookie ?? ""];
}"""


@pytest.fixture
def page(browser):
    """Without the default fixture's filter, which allows no host name under localhost."""
    with browser.new_context(viewport={"width": 1400, "height": 900}, permissions=["clipboard-read"]) as context:
        context.set_default_timeout(30_000)
        yield context.new_page()


def test_a_preview_opens_on_another_site_and_cannot_use_the_boards_session(page, shared_server, screenshot):
    server, board_url = shared_server, f"http://localhost:{shared_server.port}"
    project = Project(server, dev_script=f"echo Listening on $PORT; {DEV_SCRIPT}")
    task = project.run_task(["sh", "echo '<h1>Shop</h1>' > index.html"], title="Add the shop page")
    page.goto(create_sign_in_link(server).replace(server.url, board_url))
    page.goto(f"{board_url}/tasks/{task}/preview")
    for name, field in (("branch", "branch"), ("path", "worktree_path")):
        click_button(page, f"Copy the {name}")
        assert page.evaluate("navigator.clipboard.readText()") == project.get_checkout(task)[field]

    click_button(page, "Start the preview")
    with page.context.expect_page(timeout=60_000) as popup:
        page.get_by_role("link", name="Open the preview").click(timeout=60_000)
    expect(popup.value.get_by_role("heading")).to_have_text("Shop")
    assert popup.value.evaluate("window.opener") is None
    assert popup.value.evaluate(ECHO_SCRIPT) == "reload"
    board_cookies = page.context.cookies(f"{board_url}/tasks/{task}")
    assert popup.value.evaluate(COOKIE_SCRIPT, board_url) == [False, "", ""]
    assert page.context.cookies(f"{board_url}/tasks/{task}") == board_cookies

    page.bring_to_front()
    expect(page.locator("#preview-log")).to_contain_text("GET /headers")
    assert_accessible(page)
    screenshot("preview")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    screenshot("preview-phone")
    page.get_by_role("button", name="Stop the preview").press("Enter")
    expect(page.locator("#preview-controls .status")).to_have_text("Stopped")
