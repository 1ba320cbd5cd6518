"""From the new-task form to the kept attempt."""

from playwright.sync_api import expect

from tests.attempts.helpers import create_profile
from tests.browser.helpers import assert_accessible, click_button
from tests.landing.project import NO_BAD_FILE, Project
from tests.support.server import SIGNAL, build_script

NAMES = ("Ada", "Brian", "Carol")
SOURCE = 'def get_greeting(name):\n    return "Hello, " + name\n'


def test_three_attempts_are_compared_and_one_is_kept(page, site, screenshot, console_errors):
    project = Project(site, {"greeting.py": SOURCE}, checks=NO_BAD_FILE)
    profile_ids = [create_profile(site, name) for name in NAMES]
    site.create_task(project.workflow, repository=project.repository, start_agent=False)  # Selects the repository.
    page.goto(f"{site.url}/boards/{project.workflow['id']}")
    page.locator("#new-task").click()
    page.get_by_label("Title").fill("Improve the greeting")
    edit_op = ["sh", 'sed -i "s/Hello/Greetings from $AGENT_NAME/" greeting.py; echo "<b>x</b>" > $AGENT_NAME.md']
    page.get_by_label("Description").fill(build_script(edit_op, ["sh", "echo 1 > a.lock"], SIGNAL))
    page.get_by_text("Try with several agents").click()
    for select, profile_id in zip(page.locator("select[name^=agent_profile_id]").all(), profile_ids, strict=True):
        select.select_option(profile_id)
    screenshot("attempts-form")
    click_button(page, "Create task")
    cards = page.locator(".card", has_text="Improve the greeting")
    expect(cards.locator(".status")).to_have_text(["Compare"] * 3, timeout=90_000)
    screenshot("attempts-board")
    cards.filter(has_text="Brian").get_by_role("link").click()
    page.get_by_role("link", name="Compare the attempts").click()

    expect(page.locator(".attempt-check")).to_have_text(["Passed tests"] * 3)
    added_lines = page.locator('[data-path="greeting.py"] .diff-line.added')
    expect(added_lines).to_contain_text([f"Greetings from {name}" for name in NAMES], timeout=60_000)
    expect(page.locator('[data-path="Ada.md"] .diff-line')).to_have_text("<b>x</b>")
    expect(page.locator(".attempt-file:last-of-type:not([open]) > summary")).to_have_text("a.lock")
    assert_accessible(page)
    screenshot("attempts")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    screenshot("attempts-phone")

    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Keep this one").nth(1).press("Enter")
    expect(page.locator("[id^=decision-]")).to_have_text(["Not kept", "Kept", "Not kept"])
    site.wait_for_reason(page.url.split("/")[-2], "ready_to_merge")
